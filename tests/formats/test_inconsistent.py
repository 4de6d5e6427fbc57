"""Nonsense under valid checksums is refused by every way of reading, in little memory."""

import io
import json
import os
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from tests.helpers import forge
from tests.helpers.forge import entry, header, varint, version
from tests.helpers.support import ROOT

GOOD = {"good": np.arange(4, dtype="f4")}
ONE = np.ones(1, "f4").tobytes()
BIG = 2**40


def v2(edits, tail=ONE * 4):
    """A bundle whose data file has `tail` from byte 16 on."""

    def write(path):
        items, [data] = forge.bundle_parts(GOOD)
        forge.write_bundle(path, forge.table(sorted((items | edits).items())), [data + tail])

    return write


def bad(dtype=1, dims=(1,), size=4, offset=16, shard=0, tail=ONE * 4):
    return v2({b"bad": entry(dtype, dims, shard, offset, size, forge.checksum(tail[:size]))}, tail)


def strings(lengths, dims):
    tail = b"".join(map(varint, lengths)) + bytes(8)
    return bad(7, dims, len(tail), tail=tail)


def sliced(boxes, dims=(4,), stored=None, dtype=1):
    edits, offset = {b"bad": entry(1, dims, slices=[[box] for box in boxes])}, 16
    for start, length in set(boxes if stored is None else stored):
        crc = forge.checksum(ONE * min(length, 9))
        key = forge.slice_key("bad", [(start, length)])
        edits[key], offset = entry(dtype, [length], 0, offset, 4 * length, crc), offset + 4 * length
    return v2(edits, ONE * 9)


def v1(dims=(1,), boxes=((None,),), values=None, dtype=1, **options):
    values = forge.field(5, ONE) if values is None else values
    edits = {forge.slice_key("bad", b): forge.v1_slice("bad", b, values) for b in set(boxes)}
    listed = forge.v1_listing("bad", dtype, dims, boxes) + options.pop("listed", b"")
    return lambda path: forge.v1(path, GOOD, edits if values else {}, listed=listed, **options)


def index(table):
    return lambda path: forge.write_bundle(path, table, [b""])


def keys(*names, per_block=9):
    return index(forge.table([(b"", header()), *((name, entry()) for name in names)], per_block))


def raw_block(stored, kind=0):
    return index(forge.table_of_blocks([(b"z", stored, kind)]))


def npz(shape=(1,), descr="<f4", note=None, body=ONE):
    def write(path):
        np.savez(out := io.BytesIO(), **GOOD)
        info, literal = zipfile.ZipInfo("bad.npy"), io.BytesIO()
        fields = {"descr": descr, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(literal, fields)
        if note is not None:
            text = (note if isinstance(note, str) else json.dumps(note)).encode()
            info.extra = b"tf" + len(text).to_bytes(2, "little") + text
        with zipfile.ZipFile(out, "a") as archive:
            archive.writestr(info, literal.getvalue() + body)
        path.write_bytes(out.getvalue())

    return write


def safetensors(size=None, name="bad", **changes):
    good = {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]}
    changed = {"dtype": "F32", "shape": [1], "data_offsets": [16, 20]} | changes
    text = json.dumps({"good": good, name: changed}).encode()
    data = (size or len(text)).to_bytes(8, "little") + text + GOOD["good"].tobytes() + ONE
    return lambda path: path.write_bytes(data)


def tar(size):
    first, second = tarfile.TarInfo("notes"), tarfile.TarInfo("m")
    second.size = size
    headers = first.tobuf(tarfile.GNU_FORMAT) + second.tobuf(tarfile.GNU_FORMAT)
    return lambda path: path.write_bytes(headers + bytes(2048))


SPOILS_ONE_TENSOR = {
    "negative dimension": (bad(dims=[-1, -1]), "impossible"),
    "overflowing dimensions": (bad(dims=[2**62, 4], size=0), "impossible"),
    "overflow beside a zero": (bad(dims=[0, 2**62, 4], size=0), "impossible"),
    "too many axes": (bad(dims=[1] * 300), "limit is 32"),
    "huge shape message": (bad(dims=[1] * 20_000), "takes 80,000 bytes"),
    "too small a size": (bad(dims=[BIG]), "don't fit"),
    "negative size": (bad(size=-4), "don't fit"),
    "negative offset": (bad(offset=-4), "don't fit"),
    "offset past the end": (bad(offset=2**63 - 1), "truncated"),
    "size past the end": (bad(dims=[BIG], size=4 * BIG), "truncated"),
    "shard past the count": (bad(shard=1), "shard 1 of 1"),
    "negative shard": (bad(shard=-1), "shard -1 of 1"),
    "unknown dtype": (bad(dtype=99), r"unknown\(99\)"),
    "no dtype": (bad(dtype=0), r"unknown\(0\)"),
    "resource": (bad(dtype=20), "resource"),
    "too many strings": (strings([1], [BIG]), "don't fit"),
    "strings past the end": (bad(7, [BIG], 2 * BIG), "truncated"),
    "a huge string": (strings([BIG], [1]), "longer than"),
    "lengths that wrap around": (strings([2**63, 2**63 + 4], [2]), "longer than"),
    "gap": (sliced([(0, 1), (2, 2)]), "gap"),
    "huge gap": (sliced([(0, 1)], [BIG]), "gap"),
    "overlap": (sliced([(0, 3), (2, 2)]), "overlap"),
    "overlap as large as a gap": (sliced([(0, 2), (1, 2)]), "overlap"),
    "repeated slice": (sliced([(0, 2), (0, 2)]), "overlap"),
    "absent slice": (sliced([(0, 2), (2, 2)], stored=[(0, 2)]), "not in the index"),
    "slice outside": (sliced([(0, 2), (2, 3)]), "outside"),
    "slice of another dtype": (sliced([(0, 2), (2, 2)], dtype=3), "doesn't fit"),
    "huge slices": (sliced([(0, BIG), (BIG, BIG)], [2 * BIG]), "truncated"),
    "huge slice count": (v2({b"bad": entry() + b"\x3a\0" * 10**6}), "limit is 20,000"),
    "v1 negative dimension": (v1([-1]), "impossible"),
    "v1 overflowing dimensions": (v1([2**62, 4], [(None, None)]), "impossible"),
    "v1 huge shape": (v1([BIG]), "can't hold|holds 1 value"),
    "v1 huge shape of strings": (v1([BIG], dtype=7), "can't hold|holds 0 values"),
    "v1 too few floats": (v1([2]), "2 elements holds 1 value"),
    "v1 too many integers": (v1(dtype=3, values=forge.field(7, b"\1\2")), "holds 2 values"),
    "v1 unfinished integer": (v1(dtype=3, values=forge.field(7, b"\1\x80")), "past its end"),
    "v1 values of another dtype": (v1(dtype=3), "holds 0 values"),
    "v1 absent slice": (v1(values=b""), "not in the file"),
    "v1 no slices": (v1(boxes=[]), "gap"),
    "v1 gap": (v1([BIG], [((0, 1),)]), "gap"),
    "v1 overlap": (v1(boxes=[((0, 1),), (None,)]), "overlap"),
    "v1 slice of another rank": (v1(boxes=[()]), "rank"),
    "v1 huge slice count": (v1([], [()] * 20_001), "limit is 20,000"),
    "v1 listed with two shapes": (v1(listed=forge.v1_listing("bad", 1, [2], [])), "disagree"),
    "v1 unknown dtype": (v1(dtype=99), r"unknown\(99\)"),
    "npz huge shape": (npz((BIG,)), "smaller than"),
    "npz negative dimension": (npz((-1,)), "impossible"),
    "npz overflow beside a zero": (npz((0, 2**58), "|S99", body=b""), "impossible"),
    "npz pickle": (npz(descr="|O"), "never unpickles"),
    "npz huge noted shape": (
        npz((4,), "|u1", {"dtype": "string", "lengths": "|u1", "shape": [BIG]}),
        "doesn't fit",
    ),
    "npz unknown dtype": (npz(note={"dtype": "float3"}), "doesn't fit"),
    "safetensors unknown dtype": (safetensors(dtype="F3"), "F3"),
    "safetensors past the end": (
        safetensors(shape=[BIG], data_offsets=[16, 16 + 4 * BIG]),
        "truncated",
    ),
}
SPOILS_THE_FILE = {
    "huge shard count": (v2({b"": header(2**31 - 1)}), "2,147,483,647 shards"),
    "negative shard count": (v2({b"": header(-1)}), "-1 shards"),
    "unknown byte order": (v2({b"": header(endianness=2)}), "byte order"),
    "newer version": (v2({b"": header(versions=version(2))}), "version"),
    "bad consumer": (v2({b"": header(versions=version(bad=[3, 1]))}), "version"),
    "v1 newer version": (v1(versions=version(2)), "version"),
    "v1 bad consumer": (v1(versions=version(bad=[1])), "version"),
    "no header": (index(forge.table([(b"a", entry())])), "no bundle header"),
    "huge entry": (lambda path: v2({b"bad": b"\x3a\0" * (9 << 20)})(path), "an entry takes"),
    "v1 huge tensor count": (v1(listed=b"\x0a\0" * 10**6, compress=True), "too small for"),
    "no blocks": (index(forge.table([])), "no bundle header"),
    "entry that is no message": (v2({b"bad": b"\xff"}), "doesn't parse"),
    "duplicate keys": (keys(b"a", b"a"), "duplicated"),
    "unsorted keys": (keys(b"b", b"a"), "out of order"),
    "duplicate keys across blocks": (keys(b"a", b"a", b"b", per_block=2), "duplicated"),
    "unsorted blocks": (keys(b"b", b"a", b"c", per_block=2), "out of order"),
    "huge restart count": (raw_block(b"\xff" * 8), "restart count"),
    "huge value": (raw_block(b"\0\0" + varint(BIG) + forge.block([])), "doesn't fit"),
    "shares more than there is": (raw_block(b"\5\0\0" + forge.block([])), "doesn't fit"),
    "keys that grow without end": (
        raw_block(
            bytes(3) + b"".join(varint(n) + b"\1\0a" for n in range(99_999)) + forge.block([])
        ),
        "doesn't fit",
    ),
    "huge snappy length": (raw_block(varint(2**32 - 1) + b"\0a", 1), "claims to hold"),
    "wrong snappy length": (raw_block(b"\x09\0a", 1), "doesn't decompress"),
    "unknown compression": (raw_block(forge.block([]), 2), "compression type 2"),
    "tar member past the end": (tar(BIG), "damaged"),
    "tar member of negative size": (tar(-1), "damaged"),
    "tar member that leads back to its header": (tar(-512), "damaged"),
    "npz newer layout": (npz(note={"version": 2}), "Upgrade"),
    "npz deep note": (npz(note="[" * 60_000), "unreadable"),
    "safetensors huge header": (safetensors(size=2**32 - 1), "claims"),
    "safetensors huge shape": (safetensors(shape=[BIG]), "doesn't fit"),
    "safetensors name that is no text": (safetensors(name="\ud800"), "not UTF-8"),
    "safetensors overlap": (safetensors(data_offsets=[12, 16]), "doesn't follow"),
}
CASES = SPOILS_ONE_TENSOR | SPOILS_THE_FILE


def _verify(path):
    if problems := tfckpt.verify(path).problems:
        raise tfckpt.CheckpointError(problems[0].message)


WAYS = {
    "item": lambda path: tfckpt.open(path)["bad"],
    "unchecked": lambda path: tfckpt.open(path, mmap=False, verify=False)["bad"],
    "slice": lambda path: tfckpt.open(path).tensors["bad"][-1:],
    "load": tfckpt.load,
    "views": lambda path: tfckpt.load(path, copy=False),
    "verify": _verify,
    "to npz": lambda path: tfckpt.convert(path, f"{path}-copy.npz"),
    "to v2": lambda path: tfckpt.convert(path, f"{path}-copy"),
}


def outcome(way, path):
    try:
        way(path)
    except tfckpt.CheckpointError as error:
        return str(error)
    except Exception as error:
        return f"raised {type(error).__name__}"
    return "accepted"


def report(root):
    """Runs in a process of its own."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    paths = {case: Path(root, str(number), "m") for number, case in enumerate(CASES)}
    print(json.dumps({c: {w: outcome(WAYS[w], p) for w in WAYS} for c, p in paths.items()}))


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    root = tmp_path_factory.mktemp("forged")
    for number, (write, _) in enumerate(CASES.values()):
        (root / str(number)).mkdir()
        write(root / str(number) / "m")
    return {case: root / str(number) / "m" for number, case in enumerate(CASES)}


@pytest.fixture(scope="module")
def outcomes(paths):
    code = "import sys; from tests.formats.test_inconsistent import report; report(sys.argv[1])"
    command = [sys.executable, "-c", code, paths["gap"].parents[1]]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread reserves memory
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment, timeout=300))


@pytest.mark.parametrize("case", CASES)
def test_refused_under_a_memory_cap(paths, outcomes, case):
    pattern = f"{re.escape(str(paths[case]))}.*({CASES[case][1]})"
    assert {way: said for way, said in outcomes[case].items() if not re.match(pattern, said)} == {}


@pytest.mark.parametrize("case", SPOILS_ONE_TENSOR)
def test_the_other_tensors_are_spared(paths, tmp_path, case):
    assert sorted(tfckpt.open(paths[case])) == ["bad", "good"]
    with pytest.warns(tfckpt.CheckpointWarning, match="1 damaged tensor: 'bad'"):
        rescued = tfckpt.convert(paths[case], tmp_path / "out.npz", skip_damaged=True)
    assert {name: array.tolist() for name, array in np.load(rescued).items()} == {
        "good": [0, 1, 2, 3]
    }


def test_tensors_cannot_share_bytes_to_claim_memory(tmp_path):
    shared = entry(1, [4], 0, 16, 16, forge.checksum(ONE * 4))
    v2({b"%d" % number: shared for number in range(9)})(tmp_path / "m")
    problems = tfckpt.verify(tmp_path / "m").problems
    assert ["overlaps" in problem.message for problem in problems] == [True] * 8
