"""Tar headers, with the standard library as the oracle for sound archives."""

import io
import sys
import tarfile

import numpy as np
import pytest

import tfckpt
from tests.helpers.packing import files_of, pack
from tests.helpers.runs import fails, make, opens
from tests.helpers.support import flip
from tfckpt.storage import archive, tars
from tfckpt.storage.source import Memory
from tfckpt.util import deflate


def block(kind, data, name="x"):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(data)
    return info.tobuf(tarfile.GNU_FORMAT) + data + bytes(-len(data) % 512)


FILE = block(tarfile.REGTYPE, b"data")
LONG, PAX = tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_are_those_that_tarfile_finds(format):
    def facts(members):
        return [(m.name, m.linkname, m.type, m.size, m.mtime, m.offset_data) for m in members]

    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=format, pax_headers={"comment": "c"}) as tar:
        for size, name in enumerate(["a", "é=\n" * 70, "d/" * 90 + "x", "\udcff"]):
            file, link = tarfile.TarInfo(name), tarfile.TarInfo(name + "2")
            file.size, file.mtime, file.pax_headers = 256 * size, 1.5, {"size": str(256 * size)}
            link.type, link.linkname = tarfile.SYMTYPE, name
            tar.addfile(file, io.BytesIO(bytes(file.size)))
            tar.addfile(link)
    with tarfile.open(fileobj=io.BytesIO(out.getvalue()), encoding="utf-8") as tar:
        assert facts(tars.members(Memory(out.getvalue(), "a.tar"))) == facts(tar)


@pytest.mark.parametrize("zeros", [0, 100, 512])
def test_the_end_blocks_are_optional(tmp_path, zeros):
    make(tmp_path / "run", "m")
    path = pack(tmp_path / "a.tar", "tar", files_of(tmp_path / "run"))
    data = path.read_bytes().rstrip(b"\0")
    path.write_bytes(data + bytes(-len(data) % 512 + zeros))
    assert opens(path) == ("m", 0)


@pytest.mark.parametrize(
    ("headers", "times", "limit"),
    [
        (block(LONG, b"name\0"), 2000, "16 in a row"),
        (block(PAX, b"9 path=a\n"), 2000, "16 in a row"),
        (block(tarfile.XGLTYPE, b"6 a=b\n"), 2000, "16 in a row"),
        (block(LONG, b"n" * 1_000_001), 1, "1 MB each"),
        (block(LONG, b"n" * 999_999) + FILE, 65, "64 MB in all"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_extended_headers_have_limits(tmp_path, headers, times, limit):
    (tmp_path / "a.tar").write_bytes(headers * times + FILE + bytes(1024))
    fails(tmp_path / "a.tar", f"limit of {limit}", ValueError)


@pytest.mark.parametrize(
    "record", [b"1" * 900_000, b"2 " * 9999 + b"=", b"10 size=x\n", b"11 size=-1\n"], ids=len
)
def test_a_broken_pax_header(tmp_path, record):
    (tmp_path / "a.tar").write_bytes(block(PAX, record) + FILE + bytes(1024))
    fails(tmp_path / "a.tar", "truncated or damaged", tfckpt.CorruptCheckpointError)


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_folders_count_toward_the_limit_on_entries(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(archive, "_MAX_ENTRIES", 50)
    path = pack(tmp_path / "a", kind, {f"{top}/" + "d/" * 30 + "x": b"" for top in "ab"})
    fails(path, "limit of 50", ValueError)


@pytest.mark.parametrize("has_isal", [True, False])
@pytest.mark.parametrize("kind", ["tar.gz", "deflated zip"])
def test_either_inflater_reads_an_archive_and_finds_a_flipped_bit(
    tmp_path, monkeypatch, kind, has_isal
):
    if not has_isal:
        monkeypatch.setitem(sys.modules, "isal", None)
        monkeypatch.setattr(deflate, "_library", deflate._library.__wrapped__)
    values = np.arange(1 << 20, dtype="f4")
    tfckpt.save(tmp_path / "run/m", {"w": values})
    path = pack(tmp_path / f"m.{kind.split()[-1]}", kind, files_of(tmp_path / "run"))
    assert np.array_equal(tfckpt.load(path)["w"], values)
    flip(path, path.stat().st_size // 2)
    with pytest.raises(tfckpt.CorruptCheckpointError):
        tfckpt.load(path)
