"""The values of Const nodes, by the rules of TensorFlow's runtime."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.graphs import STRING, const
from tfckpt import CorruptCheckpointError
from tfckpt.graphdef import constants
from tfckpt.lazy.context import ReadOptions
from tfckpt.lazy.load import load_array
from tfckpt.storage.source import Memory


def read(shape, dtype=1, box=None, **values):
    tensor = const("c", shape, dtype, **values).attr["value"].tensor
    return load_array("c", constants.array(tensor, Memory(b"", "file")), box, ReadOptions())


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        (1, {}, np.float32([0, 0, 0])),
        (1, {"float_val": [1, 2]}, np.float32([1, 2, 2])),
        (1, {"float_val": [1, 2, 3, 4]}, np.float32([1, 2, 3])),
        (6, {"int_val": [-128]}, np.int8([-128] * 3)),
        (8, {"scomplex_val": [1, 2, 3, 4]}, np.complex64([1 + 2j, 3 + 4j, 3 + 4j])),
        (10, {"bool_val": [False, True]}, np.array([False, True, True])),
        (14, {"half_val": [0x3FC0]}, np.array([1.5] * 3, ml_dtypes.bfloat16)),
        (19, {"half_val": [0xC000]}, np.float16([-2] * 3)),
        (23, {"uint64_val": [2**64 - 1]}, np.uint64([2**64 - 1] * 3)),
        (25, {"float8_val": b"\x38"}, np.ones(3, ml_dtypes.float8_e4m3fn)),
        (5, {"tensor_content": b"\1\0\2\0\0\1"}, np.int16([1, 2, 256])),
        (STRING, {}, np.array([b""] * 3, object)),
        (STRING, {"string_val": [b"a", b"b\0"]}, np.array([b"a", b"b\0", b"b\0"], object)),
        (STRING, {"tensor_content": b"\2\0\1abc"}, np.array([b"ab", b"", b"c"], object)),
    ],
)
def test_each_way_to_hold_values(dtype, values, expected):
    got = read([3], dtype, **values)
    assert (got.dtype, got.tolist()) == (expected.dtype, expected.tolist())


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.integers(1, 70), st.data())
def test_any_box_of_a_filled_constant(shape, count, data):
    whole = np.minimum(np.arange(np.prod(shape)), count - 1).reshape(shape)
    starts = [data.draw(st.integers(0, size - 1)) for size in shape]
    box = tuple((a, data.draw(st.integers(a + 1, n))) for a, n in zip(starts, shape, strict=True))
    got = read(shape, 3, box, int_val=range(count))
    np.testing.assert_array_equal(got, whole[tuple(slice(*extent) for extent in box)])


def test_a_huge_constant_is_filled_only_where_it_is_read():
    assert read([10**8, 10**8], box=((0, 2), (1, 3)), float_val=[1, 2, 3]).tolist() == [
        [2, 3],
        [3, 3],
    ]


@pytest.mark.parametrize(
    ("shape", "dtype", "content"),
    [
        ([3], 1, b"1234"),
        ([-1], 1, b"1234"),
        ([2**40] * 2, 1, b""),
        ([10**12], STRING, b"\1a"),
        ([1], STRING, b"\5a"),
    ],
)
def test_impossible_constants(shape, dtype, content):
    with pytest.raises(CorruptCheckpointError, match="file: tensor 'c'"):
        read(shape, dtype, tensor_content=content)
