"""Slices are found under TensorFlow's keys, however long the numbers and odd the names in them."""

import itertools

import numpy as np
import pytest

import tfckpt
from tests.helpers import forge
from tests.helpers.support import fingerprints


@pytest.mark.parametrize("write", [forge.bundle, forge.v1])
def test_slices_that_start_where_a_number_gains_a_byte(tmp_path, write):
    starts = [0, 63, 64, 127, 128, 8191, 8192, 16384, 20000]
    boxes = [[(start, stop - start)] for start, stop in itertools.pairwise(starts)]
    tensors = {"w": np.arange(starts[-1], dtype="f4")}
    path = write(tmp_path / "m", tensors, boxes={"w": boxes})
    assert fingerprints(tfckpt.load(path)) == fingerprints(tensors)


@pytest.mark.parametrize(
    ("name", "escaped"),
    [(b"a\0b", b"a\0\xffb"), (b"a\xffb", b"a\xff\0b"), (b"\xff\0\1", b"\xff\0\0\xff\1")],
)
def test_the_lowest_and_highest_byte_are_escaped_in_a_name(tmp_path, name, escaped):
    values = np.arange(4, dtype="f4")
    data, crc = forge.stored(values)
    items = [
        (b"", forge.header()),
        (b"\0" + escaped + b"\0\1\1\1\x80\x84", forge.entry(dims=[4], size=len(data), crc=crc)),
        (name, forge.entry(dims=[4], slices=[[(0, 4)]])),
    ]
    path = forge.write_bundle(tmp_path / "m", forge.table(items), [data])
    expected = {name.decode("utf-8", "surrogateescape"): values}
    assert fingerprints(tfckpt.load(path)) == fingerprints(expected)
