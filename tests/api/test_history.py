import os
import pickle
import shutil

import pytest

import tfckpt
from tests.helpers.runs import every_kind, fail_to_open, make, opens, put, state
from tfckpt.errors import DeniedError, StorageError

FIELD = "model_checkpoint_path"


def make_at(folder, times, kind="v2"):
    files = {prefix: make(folder, prefix, kind=kind) for prefix in times}
    for prefix, time in times.items():
        for file in files[prefix]:
            os.utime(file, (time, time))
    return files


def repaired(folder):
    tfckpt.history(folder, repair=True)
    return (folder / "checkpoint").read_text(encoding="utf-8").splitlines()


@every_kind
def test_lists_a_series_by_step_and_the_rest_by_time(tmp_path, kind):
    files = make_at(tmp_path, {"init": 1000, "m-10": 2000, "best": 3000, "m-9": 4000}, kind)
    entries = tfckpt.history(tmp_path)
    names = ["init", "m-9", "best", "m-10"]
    assert [opens(entry.path)[0] for entry in entries] == names
    assert [entry.step for entry in entries] == [None, 9, None, 10]
    assert [entry.modified for entry in entries] == [1000, 4000, 3000, 2000]
    assert [e.nbytes for e in entries] == [sum(f.stat().st_size for f in files[n]) for n in names]
    assert all(entry.complete for entry in entries)
    assert not (tmp_path / "checkpoint").exists()


@every_kind
@pytest.mark.parametrize("which", [0, -1])
@pytest.mark.parametrize(
    "harm", [os.remove, lambda file: os.truncate(file, 5)], ids=["gone", "cut"]
)
def test_an_incomplete_checkpoint_is_marked_and_left_out_of_a_repair(tmp_path, kind, which, harm):
    harm(make_at(tmp_path, {"m-1": 1000, "m-2": 2000}, kind)["m-2"][which])
    state(tmp_path, "m-2")
    rest = [] if (kind, harm) == ("v1", os.remove) else [False]
    assert [entry.complete for entry in tfckpt.history(tmp_path)] == [True, *rest]
    assert "m-2" not in "".join(repaired(tmp_path))
    assert opens(tmp_path) == ("m-1", 0)


@pytest.mark.parametrize("harm", [os.remove, lambda file: os.truncate(file, 5)])
def test_incomplete_checkpoints_cost_no_listing_each(tmp_path, monkeypatch, harm):
    for step in range(20):
        harm(make(tmp_path, f"m-{step}", mark="m")[0])
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert [entry.complete for entry in tfckpt.history(tmp_path)] == [False] * 20
    assert 0 < len(listed) < 5


@every_kind
@pytest.mark.parametrize("which", [0, -1])
@pytest.mark.parametrize("error", [StorageError, DeniedError])
def test_an_outage_or_a_denial_is_not_incompleteness(tmp_path, monkeypatch, kind, which, error):
    failing = make_at(tmp_path, {"m-1": 1000, "m-2": 2000}, kind)["m-2"][which].name
    before = state(tmp_path, "m-2").read_bytes()
    fail_to_open(monkeypatch, failing, error)
    with pytest.raises(error, match="not now"):
        tfckpt.history(tmp_path, repair=True)
    assert (tmp_path / "checkpoint").read_bytes() == before


def test_the_result_is_a_list_that_a_notebook_can_show(tmp_path):
    make(tmp_path, "m-7")
    entries = tfckpt.history(tmp_path)
    assert repr(entries) == repr(list(entries)) and pickle.loads(pickle.dumps(entries)) == entries
    assert "m-7" in entries._repr_html_()


def test_ways_to_name_the_folder(tmp_path):
    run = tmp_path / "run"
    member = make(run, "m-1", "m-2")[0]
    archive = shutil.make_archive(str(run), "zip", run)
    for path in f"{run}/", os.fsencode(run), state(run, "m-1"), member, archive:
        assert [entry.step for entry in tfckpt.history(path)] == [1, 2]
    assert tfckpt.history(tmp_path) == []
    with pytest.raises(FileNotFoundError, match="no such folder"):
        tfckpt.history(tmp_path / "gone")


@pytest.mark.parametrize("prefix", ["", "é 'x'", "checkpoint"])
def test_repair_with_odd_prefixes(tmp_path, prefix):
    make(tmp_path, prefix, mark="it")
    repaired(tmp_path)
    make(tmp_path, "other")
    assert opens(tmp_path) == ("it", 0)


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda run: make(run, "other"), "nothing says which you mean.*model_checkpoint_path"),
        (lambda run: (run / "m-1.index").unlink(), "no complete checkpoint"),
        (lambda run: make(run, "checkpoint", kind="v1"), "holds a model"),
        (lambda run: put(run, "checkpoint", b"\x89HDF\r\n"), "holds a model"),
        (lambda run: put(run, "checkpoint", b"\xf3\x01" * 5000), "holds a model"),
        (lambda run: make(run, "checkpoint/inner"), "this is a folder"),
    ],
)
def test_a_refused_repair_changes_nothing(tmp_path, prepare, message):
    def contents():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    make(tmp_path, "m-1")
    prepare(tmp_path)
    before = contents()
    with pytest.raises(tfckpt.CheckpointError, match=message):
        tfckpt.history(tmp_path, repair=True)
    assert contents() == before


def test_an_entry_serves_as_a_path(tmp_path):
    for step in 1, 2:
        tfckpt.save(tmp_path / f"model-{step}", {"w": float(step)})
    first, last = tfckpt.history(tmp_path)
    assert tfckpt.diff(first, last).changed["w"].max_abs == 1
    assert tfckpt.average([first, last])["w"] == 1.5
