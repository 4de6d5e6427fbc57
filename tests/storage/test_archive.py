import gc
import gzip
import mmap
import multiprocessing
import os
import pickle
import sys
import tarfile
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfckpt
from tests.helpers.packing import KINDS, files_of, pack
from tests.helpers.support import corpus, digest, fingerprints, flip
from tfckpt import CheckpointError, CheckpointWarning, CorruptCheckpointError
from tfckpt.storage.spool import Spool

TENSORS = {"a": np.arange(6000, dtype=np.float32).reshape(60, 100), "b": np.arange(9), "c": 0.5}
OTHERS = {"a": np.zeros(3)}
FORMATS = {"v2": "m", "v1": "m", "npz": "m.npz", "safetensors": "m.safetensors"}
DATA = "m.data-00000-of-00001"
COMPRESSED = ["deflated zip", "tar.gz"]
every_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture
def saved(tmp_path_factory):
    """The files of a save, as a mapping from names to bytes."""

    def save(name="m", tensors=TENSORS, **options):
        folder = tmp_path_factory.mktemp("saved")
        tfckpt.save(folder / name, tensors, **options)
        return files_of(folder)

    return save


@pytest.fixture
def packed(tmp_path, kind):
    return lambda files: pack(tmp_path / f"model.{kind.split()[-1]}", kind, files)


@pytest.fixture
def spooled(monkeypatch):
    """The sizes of what gets unpacked."""
    sizes, add = [], Spool.add

    def counting(*arguments):
        place = add(*arguments)
        sizes.append(place[2])
        return place

    monkeypatch.setattr(Spool, "add", counting)
    return sizes


def holds(path, tensors=TENSORS):
    return fingerprints(tfckpt.load(path)) == fingerprints(tensors)


def state(path):
    return f'model_checkpoint_path: "{path}"\n'.encode()


# Resolving


@every_kind
@pytest.mark.parametrize("format", FORMATS)
def test_every_format_opens_reopens_and_pickles(packed, saved, format):
    ckpt = tfckpt.open(archive := packed(saved(FORMATS[format], format=format)))
    assert (ckpt.format, ckpt.path) == (format, str(archive / FORMATS[format]))
    assert holds(ckpt) and holds(ckpt.path) and tfckpt.verify(archive).ok
    pickled = pickle.dumps(ckpt.tensors["a"])
    ckpt.close()
    assert len(pickled) < 4000
    assert np.array_equal(pickle.loads(pickled)[5:7], TENSORS["a"][5:7])


@pytest.mark.parametrize("kind", ["tar.bz2", "tar.xz"])
def test_other_compressors(packed, saved):
    assert holds(packed(saved()))


@pytest.mark.parametrize("kind", ["tar.xz"])
def test_a_python_without_the_compressor_calls_no_archive_damaged(packed, saved, monkeypatch):
    archive = packed(saved())
    monkeypatch.setitem(sys.modules, "lzma", None)
    with pytest.raises(ValueError, match="built without the module lzma"):
        tfckpt.open(archive)


@every_kind
def test_it_resolves_as_a_folder_does(packed, saved):
    run = {"run/checkpoint": state("m-1")} | saved("run/m-1") | saved("run/m-2", OTHERS)
    archive = packed(run)
    for inside in "", "/", "/run", "/run/checkpoint", "/run/m-1", "/./run//m-1.index":
        assert holds(f"{archive}{inside}"), inside
    assert holds(tfckpt.open(archive, step=2), OTHERS)
    assert [(e.step, e.complete) for e in tfckpt.history(archive / "run")] == [(1, True), (2, True)]
    with pytest.raises(FileNotFoundError, match=r"run.m-7.*holds: m-"):
        tfckpt.open(archive / "run/m-7")


@every_kind
def test_other_layouts(packed, saved):
    layouts = [
        saved("top/1/variables/variables") | {"top/1/saved_model.pb": b"\x08\x01"},
        saved("top/m", format="v1", max_shard_size=20_000),
        saved("top/m", max_shard_size=100),
        saved("模型 é/m"),
        saved("top/.index"),
        {"top": b""} | saved("top/m"),
        {f"./{name}": data for name, data in saved().items()},
        {f"top\\{name}": data for name, data in saved().items()},
    ]
    for files in layouts:
        ckpt = tfckpt.open(packed(files))
        assert holds(ckpt) and holds(ckpt.path), list(files)


@every_kind
def test_what_macos_adds_is_passed_over(packed, saved):
    files, fork = saved("top/m"), b"\0\5\x16\7\0\2\0\0Mac OS X" + bytes(100)
    for name in "m.index", DATA:
        files |= {f"__MACOSX/top/._{name}": fork, f"top/._{name}": fork}
    assert holds(packed({"top/.DS_Store": b"\0\0\0\1Bud1", "._top": fork} | files))


@pytest.mark.parametrize("kind", ["zip"])
def test_utf8_names_that_are_not_marked_so(packed, saved):
    archive = packed(saved("QQQQQQ/m"))
    archive.write_bytes(archive.read_bytes().replace(b"QQQQQQ", "模型".encode()))
    assert holds(archive / "模型" / "m")


@every_kind
@pytest.mark.parametrize("name", ["inner.tar.gz", "inner"])
def test_an_archive_in_an_archive_and_any_name(tmp_path, saved, kind, name):
    inner = pack(tmp_path / "scratch", "tar.gz", saved()).read_bytes()
    ckpt = tfckpt.open(pack(tmp_path / "download", kind, {name: inner}) / name)
    assert holds(ckpt) and holds(ckpt.path)


@every_kind
def test_a_state_file_never_leads_out(tmp_path, packed, saved):
    outside = tfckpt.save(tmp_path / "m", OTHERS)
    for named in outside, f"file://{outside}", "../m", "C:\\\\runs\\\\m":
        with pytest.warns(CheckpointWarning, match="opening"):
            assert holds(packed({"checkpoint": state(named)} | saved()))
        with pytest.raises(FileNotFoundError, match="state file names"):
            tfckpt.open(packed({"checkpoint": state(named)}))


@every_kind
def test_what_is_not_there(packed, saved):
    files = saved()
    with pytest.raises(CorruptCheckpointError, match=rf"{DATA}.*missing"):
        tfckpt.load(packed({"m.index": files["m.index"]}))
    with pytest.raises(FileNotFoundError, match="index is missing"):
        tfckpt.open(packed({DATA: files[DATA]}))
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        tfckpt.open(packed({"README.txt": b"hello"}))
    with pytest.raises(ValueError, match=r"Open one of: a.m, b.m"):
        tfckpt.open(packed(saved("a/m") | saved("b/m")))


@every_kind
def test_nothing_is_written_inside(packed, saved):
    before = (archive := packed(saved())).read_bytes()
    with pytest.raises(CheckpointError, match="cannot write inside an archive"):
        tfckpt.save(archive / "m", OTHERS)
    assert archive.read_bytes() == before


# Mapping and spooling


@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize("format", FORMATS)
def test_stored_members_are_mapped_in_place(packed, saved, spooled, format):
    archive = packed(saved(FORMATS[format], format=format))
    owner = array = tfckpt.open(archive, mmap=True)["a"]
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    assert isinstance(owner, mmap.mmap) and len(owner) == archive.stat().st_size
    assert np.array_equal(array, TENSORS["a"]) and not spooled


@pytest.mark.parametrize("kind", COMPRESSED)
def test_compressed_members_are_spooled_once(packed, saved, spooled, kind):
    ckpt = tfckpt.open(packed((files := saved()) | {"notes.txt": bytes(1000)}))
    assert len(spooled) == 1  # the index, or the whole tar
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(holds, [ckpt] * 8))
    if kind == "tar.gz":
        assert len(spooled) == 1
    else:
        assert spooled == [len(files["m.index"]), len(files[DATA])]


@pytest.mark.parametrize("kind", ["deflated zip"])
def test_a_named_checkpoint_unpacks_no_other_member(packed, saved, spooled):
    assert holds(packed(saved() | {"graph.pb": bytes(300_000), "data/train": bytes(300_000)}) / "m")
    assert sum(spooled) < 100_000


@pytest.mark.parametrize("kind", COMPRESSED)
@pytest.mark.parametrize(("limit", "problem"), [("20000", "limit of 20"), ("1GB", "number of")])
def test_the_spool_has_a_limit(packed, saved, monkeypatch, limit, problem):
    archive = packed(saved())
    monkeypatch.setenv("TFCKPT_SPOOL_LIMIT", limit)
    with pytest.raises(CheckpointError, match=problem) as caught:
        tfckpt.load(archive)
    assert "TFCKPT_SPOOL_LIMIT" in str(caught.value)


@pytest.mark.skipif(sys.platform != "linux", reason="needs open files that have no name")
@pytest.mark.parametrize("kind", COMPRESSED)
@pytest.mark.parametrize("ending", ["close", "drop"])
def test_the_spool_has_no_name_and_goes_with_its_last_user(
    tmp_path, packed, saved, monkeypatch, ending
):
    def held():
        links = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
        return [link for link in links if link.startswith(os.path.realpath(temporary))]

    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    ckpt = tfckpt.open(packed(saved()))
    array = ckpt["a"]
    assert held() and not os.listdir(temporary)
    if ending == "close":
        ckpt.close()
    else:
        del ckpt
        gc.collect()
    assert np.array_equal(array, TENSORS["a"])
    del array
    assert not held()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_does_not_spool_over_its_parent(tmp_path):
    tensors = {name: np.full(1000, ord(name)) for name in "abc"}
    ckpt = tfckpt.open(tfckpt.save(tmp_path / "m.npz", tensors, compress=True))
    ckpt["a"]
    context = multiprocessing.get_context("fork")
    go = context.Event()
    child = context.Process(target=lambda: go.wait(60) and ckpt["c"])
    child.start()
    ckpt["b"]
    go.set()
    child.join()
    assert child.exitcode == 0 and holds(ckpt, tensors)


# Hostile and damaged archives


@every_kind
def test_member_names_write_nothing(tmp_path, packed, saved, monkeypatch):
    (temporary := tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.chdir(temporary)
    names = ["../x", "../../x", f"{tmp_path}/x", "..\\x", "C:\\x", "d/" * 500 + "x", ".", ".."]
    archive = packed(dict.fromkeys(names, b"gotcha") | saved())
    assert holds(archive)
    assert list(files_of(tmp_path)) == [archive.name]


@every_kind
@pytest.mark.parametrize("start", ["../../", "/"])
def test_names_that_point_outside_are_read_as_inside(packed, saved, start):
    ckpt = tfckpt.open(archive := packed({start + name: data for name, data in saved().items()}))
    assert ckpt.path == str(archive / "m") and holds(ckpt)


@pytest.mark.parametrize("kind", ["tar", "tar.gz"])
def test_links_lead_to_members_only(tmp_path, packed, saved):
    files = saved()
    linked = {"blobs/1": files["m.index"], "blobs/2": files[DATA]}
    linked["top/m.index"] = tarfile.SYMTYPE, "../blobs/1"
    linked[f"top/{DATA}"] = tarfile.LNKTYPE, "blobs/2"
    assert holds(packed(linked) / "top")

    outside = tmp_path / DATA
    outside.write_bytes(files[DATA])
    for kind in tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE:
        for target in str(outside), f"../{DATA}", DATA:
            with pytest.raises(CorruptCheckpointError, match="missing"):
                tfckpt.load(packed(files | {DATA: (kind, target)}))


@every_kind
def test_a_truncated_archive_says_so(packed, saved):
    whole = (archive := packed(saved())).read_bytes()
    needed = len(whole.rstrip(b"\0"))
    for size in 600, 1024, needed // 2, needed - 1:
        archive.write_bytes(whole[:size])
        with pytest.raises(CorruptCheckpointError, match=rf"{archive.name}.*(truncated|damaged)"):
            tfckpt.load(archive)


@every_kind
def test_a_flipped_bit_gives_the_right_values_or_an_error(packed, saved):
    tensors = {"b": TENSORS["b"]}
    archive = packed(saved(tensors=tensors))
    used = [at for at, byte in enumerate(archive.read_bytes()) if byte][::3]
    errors = 0
    for at in used:
        flip(archive, at, at % 8)
        try:
            assert holds(archive, tensors), at
        except CheckpointError as error:
            assert archive.name in str(error)
            errors += 1
        flip(archive, at, at % 8)
    assert errors > len(used) / 2


def test_a_compressed_file_that_is_no_archive(tmp_path, saved):
    (tmp_path / "m.gz").write_bytes(gzip.compress(saved(format="v1")["m"]))
    with pytest.raises(ValueError, match="Decompress it first"):
        tfckpt.open(tmp_path / "m.gz")


@every_kind
def test_a_pickled_tensor_notices_a_replaced_archive(tmp_path, packed, saved, kind):
    archive = packed(saved())
    pickled = pickle.dumps(tfckpt.open(archive).tensors["a"])
    for files in saved(tensors=TENSORS | {"a": TENSORS["a"] + 1}), saved("other"):
        os.replace(pack(tmp_path / "new", kind, files), archive)
        with pytest.raises(CheckpointError, match="replaced since it was opened"):
            np.asarray(pickle.loads(pickled))


@corpus("valid")
@every_kind
def test_published_checkpoints_read_the_same_when_packed(packed, case):
    archive = packed(files_of(case["files"], "top/"))
    expected = {name: t["sha256"] for name, t in case["tensors"].items() if t and t["sha256"]}
    with tfckpt.open(f"{archive}/top/{case['open']}") as ckpt:
        assert {name: digest(ckpt[name]) for name in expected} == expected

    folder = os.path.dirname(case["open"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CheckpointWarning)
        unpacked = os.path.relpath(tfckpt.open(case["files"] / folder).path, case["files"])
        with tfckpt.open(archive / "top" / folder) as ckpt:
            assert ckpt.path == str(archive / "top" / unpacked)
    archive.unlink()
