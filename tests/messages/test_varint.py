import numpy as np
import pytest
from google.protobuf.descriptor_pb2 import UninterpretedOption
from hypothesis import given
from hypothesis import strategies as st

from tfckpt import CorruptCheckpointError
from tfckpt.messages import varint

EDGES = [2**bits - less for bits in range(0, 64, 7) for less in (0, 1)] + [2**64 - 1]
NUMBERS = st.sampled_from(EDGES) | st.integers(0, 2**64 - 1)


def by_protobuf(number):
    return UninterpretedOption(positive_int_value=number).SerializeToString()[1:]


@given(st.lists(NUMBERS, max_size=20))
def test_agrees_with_protobuf(numbers):
    each, array = [by_protobuf(number) for number in numbers], np.array(numbers, np.uint64)
    assert [varint.encode(number) for number in numbers] == each
    assert [varint.decode(b"x" + e + b"\xff", 1) for e in each] == [
        (number, 1 + len(e)) for number, e in zip(numbers, each, strict=True)
    ]
    assert varint.sizes(array).tolist() == list(map(len, each))
    assert bytes(varint.encode_many(array)) == b"".join(each)
    assert varint.decode_many(memoryview(b"".join(each))).tolist() == numbers


@pytest.mark.parametrize("data", [b"\x80", b"\xff" * 10 + b"\1"])
def test_unfinished_and_overlong_numbers_are_refused(data):
    with pytest.raises(CorruptCheckpointError):
        varint.decode(data, 0)
    with pytest.raises(CorruptCheckpointError):
        varint.decode_many(memoryview(b"\1" + data))
