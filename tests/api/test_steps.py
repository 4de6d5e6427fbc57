"""A run as a table: `history(...).records`, `history --stats` and `verify --all`."""

import math
import os
import shutil

import numpy as np
import pytest

import tfckpt
from tests.helpers.support import ROOT, flip
from tfckpt.graphdef import load
from tfckpt.storage.spool import Spool


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch):
    """Five steps. The third has diverged, and the optimizer's values are the largest."""
    monkeypatch.chdir(tmp_path)
    for step in range(1, 6):
        w = np.float32([3 * step, np.nan if step == 3 else -4 * step])
        state = {"w": w, "b": np.zeros(2), "w/Adam": np.float32([1e9, 1]), "global_step": 1e6}
        tfckpt.save(f"run/m-{step}", state)


def test_a_row_for_each_step_and_tensor():
    rows = tfckpt.history("run").records(stats=True)
    expected = [
        {"step": entry.step, "path": entry.path} | record
        for entry in tfckpt.history("run")
        for record in tfckpt.open(entry).records(roles=True, stats=True)
    ]
    np.testing.assert_equal(rows, expected)
    assert [row["norm"] for row in rows if row["name"] == "w"][:2] == pytest.approx([5, 10])
    assert list(tfckpt.history("run").records()[0])[-2:] == ["role", "variable_name"]


def test_the_command_sums_up_the_models_weights(cli):
    steps = cli("history", "run", "--stats", "--json").json
    assert steps[1]["stats"] == {"norm": pytest.approx(10), "max_abs": 8, "nan": 0, "inf": 0}
    assert steps[2]["stats"] == {"norm": "NaN", "max_abs": 9, "nan": 1, "inf": 0}
    lines = [line.split()[:5] for line in cli("history", "run", "--stats").out.splitlines()]
    assert lines[:2] == [["step", "norm", "max_abs", "nan", "inf"], ["1", "5", "4", "0", "0"]]


@pytest.mark.parametrize(
    "harm",
    [
        lambda: os.remove("run/m-2.index"),
        lambda: os.truncate("run/m-2.index", 20),
        lambda: os.remove("run/m-2.data-00000-of-00001"),
        lambda: flip("run/m-2.data-00000-of-00001", 0),
    ],
)
def test_a_damaged_step_is_marked_and_the_others_are_read(cli, harm):
    harm()
    rows = tfckpt.history("run").records(stats=True)
    assert {row["step"] for row in rows if "m-2" in row.get("error", "")} == {2}
    assert math.isclose(next(r["norm"] for r in rows if (r["step"], r["name"]) == (5, "w")), 25)
    result = cli("history", "run", "--stats", "--json")
    assert result.status == 1
    assert [step["stats"] is None for step in result.json] == [False, True, False, False, False]
    assert cli("history", "run", "--stats").out.count(" complete ") == 4

    assert cli("verify", "run").status == 0
    result = cli("verify", "run", "--all", "--json")
    assert result.status == 1 and [each["ok"] for each in result.json].count(False) == 1


def test_each_line_of_a_report_names_its_checkpoint(cli):
    *lines, total = cli("verify", "run", "--all", "--finite").out.splitlines()
    assert [line.partition(":")[0][-3:] for line in lines] == [f"m-{n}" for n in "1233345"]
    assert total == "4 of 5 are ok"


def test_all_on_a_path_with_no_steps(cli):
    assert cli("verify", ROOT / "examples" / "saved_model", "--all").status == 0
    assert cli("verify", "run", "--all", "--step", 1).status == 2


@pytest.mark.parametrize("kind", ["zip", "gztar", "prefix", "prefix with a step"])
def test_an_archive_or_a_prefix(cli, monkeypatch, kind):
    if kind.startswith("prefix"):
        tfckpt.save("run/other-9", {"w": 1})
        path = "run/m" if kind == "prefix" else "run/m-2"
    else:
        path = shutil.make_archive("published", kind, ".", "run")
    assert [row["step"] for row in tfckpt.history(path).records(stats=True)][::4] == [1, 2, 3, 4, 5]
    unpacked, add = [], Spool.add
    monkeypatch.setattr(Spool, "add", lambda *each: unpacked.append(1) or add(*each))
    assert cli("average", path, "--last", 2, "-o", "mean.npz").status == 0
    assert tfckpt.load("mean.npz")["w"].tolist() == [13.5, -18]
    assert kind != "gztar" or len(unpacked) == 1


def test_a_runs_graph_is_parsed_once(monkeypatch):
    parsed, real = [], load.load
    monkeypatch.setattr(load, "load", lambda source: parsed.append(source) or real(source))
    rows = tfckpt.history(ROOT / "examples" / "sample").records()
    assert (len(rows), len(parsed)) == (81, 1)


def test_step_is_a_common_argument():
    for checkpoint in tfckpt.convert("run", "a.npz", step=2), tfckpt.open("run", step=2):
        assert tfckpt.load(checkpoint)["w"][0] == 6
    assert tfckpt.load("run", step=1)["w"][0] == 3
    assert tfckpt.load(tfckpt.convert("run", "b", step=1, skip_damaged=True))["w"][0] == 3


def test_a_slice_of_a_history_has_records(tmp_path):
    for step in 1, 2, 3:
        tfckpt.save(tmp_path / f"m-{step}", {"w": 1.0})
    assert [row["step"] for row in tfckpt.history(tmp_path)[-2:].records()] == [2, 3]
