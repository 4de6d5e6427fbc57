import os
from pathlib import Path

from tests.helpers.support import flip
from tfckpt.storage.local import LocalFile

DATA = ".data-00000-of-00001"


def test_intact(cli, model):
    assert cli("verify", model) == (0, f"{model}: ok, 5 tensors (168 B)\n", "")
    report = {"path": model, "tensors": 5, "nbytes": 168, "problems": [], "ok": True}
    assert cli("verify", model, "--json").json == report


def test_lists_every_bad_tensor(cli, model):
    size = os.path.getsize(model + DATA)
    for offset in range(0, size, 8):
        flip(model + DATA, offset)
    status, out, _ = cli("verify", model)
    report = cli("verify", model, "--json").json
    assert (status, report["ok"], len(report["problems"])) == (1, False, 5)
    assert all(f"{model}:   {each['tensor']}" in out.splitlines() for each in report["problems"])


def test_one_cause_is_told_once(cli, model):
    os.remove(model + DATA)
    status, out, _ = cli("verify", model)
    assert (status, out.count("missing"), out.count(":   ")) == (1, 1, 5)


def test_a_damaged_index(cli, model):
    flip(model + ".index", 20)
    result = cli("verify", model, "--json")
    assert (result.status, result.json["problems"][0]["tensor"]) == (1, None)


def test_an_index_that_is_being_copied_over_is_no_damage(cli, model, monkeypatch):
    real, index = LocalFile.read_into, Path(model + ".index")

    def read_into(file, offset, out):
        monkeypatch.setattr(LocalFile, "read_into", real)
        data = index.read_bytes()
        os.truncate(index, 0)  # `cp` empties it, and fills it after this one read
        try:
            real(file, offset, out)
        finally:
            index.write_bytes(data)

    monkeypatch.setattr(LocalFile, "read_into", read_into)
    status, out, err = cli("verify", model)
    assert (status, out, "replaced" in err) == (2, "", True)


def test_finite(cli, model):
    status, out, _ = cli("verify", model, "--finite")
    assert (status, "is NaN, at [1]" in out, "enc/bias" in out) == (1, True, True)


def test_several_paths_are_all_reported(cli, model, objects, tmp_path):
    assert cli("verify", model, objects).status == 0
    flip(model + DATA, 0)
    status, out, _ = cli("verify", model, objects)
    assert (status, f"{model}: 1 problem" in out, f"{objects}: ok" in out) == (1, True, True)
    status, out, err = cli("verify", tmp_path / "gone", model, objects)
    assert (status, out.splitlines()[-1], err.count("\n")) == (2, "1 of 3 are ok", 1)
    assert "gone: could not be checked" in out


def test_json_for_several_paths(cli, model, tmp_path):
    result = cli("verify", model, tmp_path / "gone", "--json")
    good, gone = result.json
    assert (result.status, good) == (2, cli("verify", model, "--json").json)
    assert (gone["path"], gone["ok"]) == (str(tmp_path / "gone"), False)
    assert gone["error"] in result.err
