"""The tour, in a real kernel. Needs nbclient, ipykernel, ipywidgets, pandas and Matplotlib."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers.support import ROOT

TOUR = ROOT / "examples" / "tour.ipynb"
WIDGET = "application/vnd.jupyter.widget-view+json"


@pytest.fixture(scope="module")
def client():
    """A kernel that has run the whole tour."""
    client = NotebookClient(nbformat.read(TOUR, as_version=4), timeout=120)
    with client.setup_kernel(cwd=str(TOUR.parent)):
        for index, cell in enumerate(client.nb.cells):
            client.execute_cell(cell, index)
        yield client


def run(client, code):
    """The outputs of one more cell."""
    client.nb.cells.append(nbformat.v4.new_code_cell(code))
    return client.execute_cell(client.nb.cells[-1], len(client.nb.cells) - 1).outputs


def test_the_tour_is_committed_without_outputs():
    assert not any(cell.get("outputs") for cell in nbformat.read(TOUR, as_version=4).cells)


@pytest.mark.parametrize(
    ("source", "kind", "expected"),
    [
        ('open("sample")', "text/html", "model.ckpt-300"),
        ('open("sample")', "text/plain", "27 tensors"),
        ("ckpt.tensors[", "text/html", "<img"),
        ("records(roles=True", "text/html", "<td>moving averages</td>"),
        ("tfckpt.history", "text/html", "<th>modified</th>"),
        ('open("saved_model")', "text/html", ">hidden/kernel<"),
        ("tfckpt.diff", "text/html", "6 changed"),
        ("sizes = ", "text/plain", "with 1 Axes"),
        ("moved.records()", "text/plain", "with 1 Axes"),
        ("saves[5]", "text/html", "2 weights didn&#x27;t move: right/bias, right/kernel"),
        ("growth = ", "text/plain", "9"),
        ("waves = ", "text/html", "18 filters, in colour"),
        ("norms = ", "text/plain", "with 1 Axes"),
        ("tfckpt.verify", "text/html", "ok, 7 tensors"),
        ("tfckpt.compat", "text/plain", "300"),
    ],
)
def test_what_the_cells_show(client, source, kind, expected):
    cell = next(c for c in client.nb.cells if c.cell_type == "code" and source in c.source)
    assert not [output for output in cell.outputs if output.output_type == "stream"]
    assert expected in cell.outputs[-1].data[kind]


def test_the_plotted_norms_are_those_of_the_arrays(client):
    code = """
kernel = tfckpt.open(scratch.name, step=7)["left/kernel"]
bool(np.isclose(norms.loc[7, "left/kernel"], np.linalg.norm(kernel)))
"""
    assert run(client, code)[-1].data["text/plain"] == "True"


@pytest.mark.parametrize("mapping", ["ckpt", "ckpt.tensors"])
@pytest.mark.parametrize("typed", ["", "enc", "encoder/dense_1/ke"])
def test_tab_completes_names(client, mapping, typed):
    run(client, 'ckpt = tfckpt.open("sample")')  # one whose `tensors` nothing has used yet
    code = f'{mapping}["{typed}'
    reply = client.wait_for_reply(client.kc.complete(code))["content"]
    lines = [code[: reply["cursor_start"]] + match for match in reply["matches"]]
    assert f'{mapping}["encoder/dense_1/kernel' in [line.rstrip('"]') for line in lines]


@pytest.mark.parametrize(
    ("delay", "progress", "shown"),
    [(0, None, True), (600, None, False), (600, True, True), (0, False, False)],
)
def test_long_calls_show_a_progress_bar(client, delay, progress, shown):
    code = f"""
from unittest import mock
with mock.patch("tfckpt.util.progress.DELAY", {delay}):
    arrays = tfckpt.load(ckpt, progress={progress})
"""
    assert [WIDGET in output.data for output in run(client, code)] == [True] * shown
