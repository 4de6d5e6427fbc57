"""Windows reports a closed pipe as EINVAL, which anywhere else is a real error."""

import errno
import io
import os
import sys

import pytest

from tfckpt.cli import main


class Refusing(io.TextIOWrapper):
    def write(self, text):
        raise OSError(errno.EINVAL, "Invalid argument")


@pytest.mark.parametrize("is_pipe", [True, False])
def test_an_invalid_argument_from_the_output(model, tmp_path, monkeypatch, capsys, is_pipe):
    reader, writer = os.pipe()
    with open(reader, "rb"), open(writer, "wb") as pipe, open(tmp_path / "out", "wb") as file:
        monkeypatch.setattr(sys, "stdout", Refusing(pipe if is_pipe else file, "utf-8"))
        status = main(["ls", str(model)])
        monkeypatch.undo()
    assert (status, "cannot go on" in capsys.readouterr().err) == (
        (141, False) if is_pipe else (2, True)
    )
