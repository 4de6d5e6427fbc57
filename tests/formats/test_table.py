"""A new format is one module and one row."""

import shutil
import subprocess
import sys

import pytest

import tfckpt
from tfckpt import formats
from tfckpt.formats.base import Format


@pytest.fixture(params=["first", "last"])
def toy(request, monkeypatch, tmp_path):
    """It claims every file, which is the worst that a new row can do."""
    row = Format(
        "toy", formats.LAST_RESORT, "tests.helpers.toy_format", None, lambda f: True, (), (".toy",)
    )
    rows = [row, *formats.TABLE] if request.param == "first" else [*formats.TABLE, row]
    monkeypatch.setattr(formats, "TABLE", rows)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.toy").write_bytes(b"\1\2\3")


def test_it_opens_and_converts(toy, cli):
    assert tfckpt.open("a.toy").format == tfckpt.open(".").format == "toy"
    assert cli("convert", "a.toy", "a.npz").status == 0
    assert tfckpt.load("a.npz")["bytes"].tolist() == [1, 2, 3]


def test_saving_to_it_is_refused(toy, cli):
    for path, format in ("b.toy", None), ("b", "toy"):
        with pytest.raises(ValueError, match=r"toy can only be read\. Choose one of: npz, safet"):
            tfckpt.save(path, {"w": 1}, format=format)
    assert cli("convert", "a.toy", "b.toy").status == 2
    assert "toy" not in cli("convert", "--help").out


def test_no_other_path_changes_its_meaning(toy, tmp_path):
    tfckpt.Saver({"w": 1}).save("run/m", 1)
    tfckpt.save("v1/m", {"w": 1}, format="v1")
    tfckpt.save("arrays/m.npz", {"w": 1})
    tfckpt.save("model/variables/variables", {"w": 1})
    for name in "run/m-1.meta", "v1/m.meta", "v1/b.toy", "arrays/b.toy", "model/saved_model.pb":
        (tmp_path / name).write_bytes(b"\x0a\0")
    shutil.make_archive("packed", "zip", "run")
    expected = {
        "v2": ["run", "run/m-1.meta", "run/checkpoint", "packed.zip", "model/saved_model.pb"],
        "v1": ["v1", "v1/m", "v1/m.meta"],
        "npz": ["arrays", "arrays/m.npz"],
    }
    for format, paths in expected.items():
        assert [tfckpt.open(path).format for path in paths] == [format] * len(paths)


def test_the_command_lists_a_writable_one():
    """In a new process, because the command reads the table once."""
    script = """
from tfckpt import formats
formats.TABLE = [*formats.TABLE, formats.SAFETENSORS._replace(name="toy", suffixes=(".toy",))]
from tfckpt.cli import main
main(["convert", "--help"])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).count("toy") == 2
