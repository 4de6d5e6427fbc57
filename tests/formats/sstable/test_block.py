"""The entries of blocks that were written by hand."""

import pytest

from tfckpt.errors import Malformed
from tfckpt.formats.sstable import block

ONE_RESTART = "00000000 01000000"


def entries(spelled):
    data = bytes.fromhex(spelled)
    return [(key, data[value]) for key, value in block.entries(data)]


def test_an_empty_block():
    assert entries(ONE_RESTART) == []


def test_the_first_key_may_be_empty():
    assert entries(f"000001 78  000100 61  {ONE_RESTART}") == [(b"", b"x"), (b"a", b"")]


def test_a_key_starts_with_bytes_of_the_previous_key():
    assert entries(f"000301 616263 31  030101 64 32  010202 7a7a 3333  {ONE_RESTART}") == [
        (b"abc", b"1"),
        (b"abcd", b"2"),
        (b"azz", b"33"),
    ]


def test_the_restarts_are_not_taken_for_entries():
    assert entries("000100 61  000200 6162  00000000 04000000 02000000") == [
        (b"a", b""),
        (b"ab", b""),
    ]


def test_sizes_of_several_bytes():
    spelled = f"00 8201 ac02 {'61' * 130} {'ff' * 300}  8101 01 00 62  {ONE_RESTART}"
    assert entries(spelled) == [(b"a" * 130, b"\xff" * 300), (b"a" * 129 + b"b", b"")]


@pytest.mark.parametrize(
    ("spelled", "problem"),
    [
        ("", "restart count"),
        ("010000", "restart count"),
        ("00000000", "restart count"),
        ("00000000 02000000", "restart count"),
        (f"00 {ONE_RESTART}", "doesn't fit its block"),
        (f"000200 61 {ONE_RESTART}", "doesn't fit its block"),
        (f"000102 61 31 {ONE_RESTART}", "doesn't fit its block"),
        (f"00 ffffffff0f 00 {ONE_RESTART}", "doesn't fit its block"),
        (f"010100 61 {ONE_RESTART}", "doesn't fit its block"),
        (f"000100 61  020100 62 {ONE_RESTART}", "doesn't fit its block"),
        (f"{'80' * 11} {ONE_RESTART}", "runs past its end"),
        (f"000100 62  000100 61 {ONE_RESTART}", "out of order"),
        (f"000100 61  010000 {ONE_RESTART}", "duplicated"),
        (f"000000  000000 {ONE_RESTART}", "duplicated"),
    ],
)
def test_a_malformed_block(spelled, problem):
    with pytest.raises(Malformed, match=problem):
        entries(spelled)


def test_a_small_block_cannot_claim_huge_keys():
    """Each entry of six bytes repeats a key of 16,000."""
    repeats = "".join(f"807d 02 00 {number:04x}" for number in range(1000))
    with pytest.raises(Malformed, match="doesn't fit its block"):
        entries(f"00 807d 00 {'61' * 16_000} {repeats} {ONE_RESTART}")
