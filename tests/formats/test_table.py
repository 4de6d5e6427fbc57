"""A new format is one module and one row."""

import subprocess
import sys

import pytest

import tfckpt
from tfckpt import formats
from tfckpt.formats.base import Format


@pytest.fixture(params=["first", "last"])
def toy(request, monkeypatch, tmp_path):
    module = "tests.helpers.toy_format"
    row = Format("toy", module, None, lambda file: file.head == b"\1\2\3", (), (".toy",))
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


def test_the_command_lists_a_writable_one():
    """In a new process, because the command reads the table once."""
    script = """
from tfckpt import formats
formats.TABLE = [*formats.TABLE, formats.SAFETENSORS._replace(name="toy", suffixes=(".toy",))]
from tfckpt.cli import main
main(["convert", "--help"])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).count("toy") == 2
