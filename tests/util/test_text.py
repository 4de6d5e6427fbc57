import pytest

from tfckpt.util import text


@pytest.mark.parametrize(
    ("nbytes", "expected"),
    [(0, "0 B"), (999, "999 B"), (1000, "1 kB"), (999_500, "1 MB"), (3_096_000_000, "3.1 GB")],
)
def test_size(nbytes, expected):
    assert text.size(nbytes) == expected


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_a_file_as_editors_save_it(encoding):
    assert text.decode_file("a: é".encode(encoding)) == "a: é"


def test_any_bytes_are_a_name():
    assert text.encode_name(text.decode_name(b"\xff\xc3\xa9\0")) == b"\xff\xc3\xa9\0"


def test_control_characters_are_spelled_out():
    assert text.printable("é\x1b[0m\n\u202e\udcff") == "é\\x1b[0m\\n\\u202e\\udcff"


def test_a_long_list_is_cut():
    assert text.quoted("abcd", 2) == "'a', 'b' and 2 more"
