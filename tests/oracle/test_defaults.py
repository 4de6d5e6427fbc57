"""With no flags, published training folders give TensorFlow's predictions."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import graphs

SCRIPT = """
import json, pathlib, sys
import judge, numpy as np
from tests.helpers.sessions import run

for folder, path in zip(sys.argv[1::2], sys.argv[2::2]):
    case = json.loads(pathlib.Path(folder, "case.json").read_text())
    settings = {f"{name}:0" for name, tensor in case["inputs"].items() if "value" in tensor}
    feed = {k: v for k, v in judge.make_feeds(case, 0).items() if k not in settings}
    [got] = run(path, case["outputs"][:1], feed)
    if "expected" in case:
        shape, first = tuple(case["expected"]["shape"]), case["expected"]["first"]
    else:
        want = judge.reference(folder)[2][0][0]
        shape, first = want.shape, want.ravel()
    assert got.shape == shape, folder
    np.testing.assert_allclose(got.ravel()[: len(first)], first, atol=1e-4, err_msg=folder)
"""


@pytest.mark.parametrize("variable", ["TFCKPT_DEFAULTS", "TFCKPT_RUNNING"])
def test_published_folders(variable, tmp_path):
    """In a process of its own, as one model needs oneDNN and the judge configures TensorFlow."""
    if not {variable, "TFCKPT_GRAPHS"} <= os.environ.keys():
        pytest.skip(f"{variable} or TFCKPT_GRAPHS is not set")
    pairs = []
    for case in graphs.read_shared_cases(variable):
        if case["graph"].endswith(".meta"):
            pairs += case["folder"], tmp_path / f"{case['folder'].name}.pb"
            graphs.freeze(case["folder"] / "files", pairs[-1])
    assert pairs
    paths = os.pathsep.join([os.environ["TFCKPT_GRAPHS"], str(Path(__file__).parents[2])])
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1", "PYTHONPATH": paths}
    subprocess.run([sys.executable, "-B", "-c", SCRIPT, *pairs], env=environment, check=True)
