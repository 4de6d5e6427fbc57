"""Checkpoints that other people published."""

import numpy as np

import tfckpt
from tests.helpers.support import corpus, digest
from tests.helpers.written import described, path_of


def opened(case):
    return tfckpt.open(path_of(case) if case["open"] else case["files"] / ".index")


@corpus("valid")
def test_values_are_those_that_tensorflow_reads(case):
    ckpt = opened(case)
    assert ckpt.format == case["format"]
    assert described(ckpt) == case["tensors"]
    assert tfckpt.verify(ckpt).problems == []


@corpus("valid")
def test_conversion_to_npz(case, tmp_path):
    path = tfckpt.convert(opened(case), tmp_path / "out.npz")
    assert described(tfckpt.open(path)) == case["tensors"]
    with np.load(path) as file:
        arrays = dict(file)
    assert arrays.keys() == case["tensors"].keys()
    for name, tensor in case["tensors"].items():
        if tensor["dtype"] not in ("string", "variant"):
            assert digest(arrays[name]) == tensor["sha256"], name


@corpus("index-only")
def test_an_index_alone_lists(case):
    assert described(opened(case), read=False) == case["tensors"]
