import os
import time

import tfckpt
from tests.helpers.runs import make, opens, state


def test_table_and_json(cli, tmp_path):
    first = make(tmp_path, "m-9")
    make(tmp_path, "m-10")[0].unlink()
    noon = time.mktime((2020, 1, 2, 12, 0, 0, 0, 0, -1))
    for file in first:
        os.utime(file, (noon, noon))
    size, path = sum(file.stat().st_size for file in first), str(tmp_path / "m-9")

    status, out, err = cli("history", tmp_path)
    _, whole, partial = (line.split() for line in out.splitlines())
    assert (status, err, partial[0], partial[5]) == (0, "", "10", "INCOMPLETE")
    assert whole == ["9", str(size), "B", "2020-01-02", "12:00:00", "complete", path]
    entry = {"path": path, "step": 9, "nbytes": size, "modified": noon, "complete": True}
    assert cli("history", tmp_path, "--json").json[0] == entry


def test_repair(cli, tmp_path):
    make(tmp_path, "m-1", "m-2")
    state(tmp_path, "/gone/m-1")
    assert "names m-1 as the latest" in cli("history", tmp_path, "--repair").err
    assert opens(tmp_path) == ("m-1", 0)


def test_an_empty_folder(cli, tmp_path):
    status, out, err = cli("history", tmp_path)
    assert (status, out, "no checkpoint" in err) == (2, "", True)


def test_a_run_in_a_subfolder_is_named(cli, tmp_path):
    tfckpt.save(tmp_path / "top/inner/m-1", {"w": 1.0})
    assert cli("history", tmp_path / "top").err.rstrip().endswith("inner")
