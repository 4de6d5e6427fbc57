"""The bytes that TensorFlow writes. tests/oracle compares long tables with a live one."""

import numpy as np
import pytest

import tfckpt
from tfckpt.formats.sstable.builder import BLOCK_SIZE, TableBuilder

HEADER = "000006 08011a020801"
END = "00000000 01000000 00"
METAINDEX = END + "c0f2a1b0"


def build(*entries):
    out = bytearray()
    builder = TableBuilder(out.extend)
    for entry in entries:
        builder.add(*entry)
    builder.finish()
    return bytes(out)


def index_entries(table):
    """The separators, which here are shorter than 128 bytes."""
    block, keys = table[table.rindex(bytes.fromhex(METAINDEX)) + 13 : -53], []
    for _ in range(int.from_bytes(block[-4:], "little")):
        keys.append(block[3 : 3 + block[1]])
        block = block[3 + block[1] + block[2] :]
    return keys


def test_a_whole_index(tmp_path):
    tfckpt.save(tmp_path / "a", {"a": np.float32([1, 2])})
    assert (tmp_path / "a.index").read_bytes() == bytes.fromhex(
        f"{HEADER} 00010f 61 0801 120412020802 2808 35593ce535 {END} 4419559e {METAINDEX}"
        f"000102 62 0024 {END} 5a996b35 2908 360e {'00' * 36} 57fb808b247547db"
    )


def test_an_empty_index(tmp_path):
    tfckpt.save(tmp_path / "a", {})
    assert (tmp_path / "a.index").stat().st_size == 101


def test_keys_share_their_prefix_but_for_every_sixteenth():
    table = build(*((b"key" + bytes([i]), b"") for i in range(18)))
    shared = b"".join(bytes([3, 1, 0, i]) for i in range(1, 16))
    restarts = bytes.fromhex("00000000 43000000 02000000")
    assert table.startswith(b"\0\4\0key\0" + shared + b"\0\4\0key\x10\3\1\0\x11" + restarts)


@pytest.mark.parametrize(
    ("first", "second", "separators"),
    [
        (b"abc", b"azz", [b"ac", b"b"]),
        (b"abc", b"acz", [b"abc", b"b"]),
        (b"ab", b"abc", [b"ab", b"b"]),
        (b"", b"\xff\xffab", [b"", b"\xff\xffb"]),
        (b"\xfe", b"\xff\xff", [b"\xfe", b"\xff\xff"]),
    ],
)
def test_separators(first, second, separators):
    assert index_entries(build((first, bytes(BLOCK_SIZE)), (second, b""))) == separators


@pytest.mark.parametrize(
    ("first", "second", "blocks"),
    [
        (BLOCK_SIZE - 15, 0, 1),  # with 6 bytes before the value and 8 after, one short of full
        (BLOCK_SIZE - 14, 0, 2),
        (0, 2 * BLOCK_SIZE - 2, 1),
        (0, 2 * BLOCK_SIZE - 1, 2),  # a large entry starts its own block
    ],
)
def test_where_a_block_ends(first, second, blocks):
    assert len(index_entries(build((b"a", bytes(first)), (b"b", bytes(second))))) == blocks


def test_a_streamed_value_gives_the_same_bytes():
    streamed = build((b"a", b"1", [b"23", b"", b"4"], 3), (b"ab", b"5"))
    assert streamed == build((b"a", b"1234"), (b"ab", b"5"))
