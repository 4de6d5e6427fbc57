import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfckpt.util.crc import CRC32, CRC32C, mask, unmask


def test_the_standard_check_values():
    assert CRC32C.extend(b"123456789", 0) == 0xE3069283
    assert CRC32.extend(b"123456789", 0) == 0xCBF43926


@pytest.mark.parametrize("algorithm", [CRC32C, CRC32], ids=["crc32c", "crc32"])
@given(first=st.binary(), second=st.binary(), repeats=st.sampled_from([1, 7, 4096, 70_001]))
def test_joining_equals_one_pass(algorithm, first, second, repeats):
    second *= repeats
    joined = algorithm.join(algorithm.extend(first, 0), algorithm.extend(second, 0), len(second))
    assert joined == algorithm.extend(first + second, 0)


@pytest.mark.parametrize(("data", "stored"), [(b"", "d8ea82a2"), (b"\2" + bytes(7), "78270b34")])
def test_masking_gives_what_tensorflow_stores(data, stored):
    crc, masked = CRC32C.extend(data, 0), int.from_bytes(bytes.fromhex(stored), "little")
    assert (mask(crc), unmask(masked)) == (masked, crc)
