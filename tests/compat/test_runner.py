"""`python -m tfckpt.compat`."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tfckpt
from tests.helpers.support import ROOT

LOADER = """
import atexit, sys
import tensorflow.compat.v1 as tf
from tensorflow.python.training import py_checkpoint_reader
import neighbour

def at_exit():
    import tensorflow
    print(tensorflow.train.list_variables(sys.argv[1]))

if __name__ == "__main__":
    atexit.register(at_exit)
    tf.disable_v2_behavior()
    tf.logging.set_verbosity(tf.logging.INFO)
    tf.logging.info("reading %s", sys.argv[1])
    tf.logging.debug("hidden")
    print(sys.argv[1:], neighbour.NAME)
    print(py_checkpoint_reader.NewCheckpointReader(sys.argv[1]).get_tensor("w"))
    sys.exit(3)
"""


def run(folder, *words):
    command = [sys.executable, "-m", "tfckpt.compat", *words]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("start", "folder"), [(["tools/load.py"], "tools"), (["-m", "tools.load"], ".")]
)
def test_an_unmodified_script(tmp_path, start, folder):
    tfckpt.save(tmp_path / "m", {"w": np.arange(3)})
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "load.py").write_text(LOADER, encoding="utf-8")
    (tmp_path / folder / "neighbour.py").write_text("NAME = 'found'", encoding="utf-8")
    done = run(tmp_path, *start, "m", "--help", "--", "-m")
    assert done.stdout.splitlines() == [
        "['m', '--help', '--', '-m'] found",
        "[0 1 2]",
        "[('w', [3])]",
    ]
    assert (done.returncode, done.stderr) == (3, "INFO:tensorflow:reading m\n")


@pytest.mark.parametrize(
    ("words", "said"),
    [([], "required: SCRIPT"), (["no.py"], "no file 'no.py'"), (["-m", "no"], "no module 'no'")],
)
def test_a_wrong_command_line(tmp_path, words, said):
    done = run(tmp_path, *words)
    assert done.returncode == 2
    assert said in done.stderr
    assert "Traceback" not in done.stderr


def test_a_script_that_computes_is_told_so(tmp_path):
    (tmp_path / "train.py").write_text("import tensorflow as tf; tf.Variable(1)", encoding="utf-8")
    done = run(tmp_path, "train.py")
    assert done.returncode == 1
    assert "tf.Variable is not provided" in done.stderr
