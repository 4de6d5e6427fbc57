"""What every `Folder` and every `Source` must do."""

import pickle
import shutil
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest

import tfckpt
from tests.helpers.samples import is_mapped
from tests.helpers.server import Server
from tfckpt import storage
from tfckpt.formats import V2
from tfckpt.lazy.context import OpenOptions
from tfckpt.storage.descriptors import MapOwner
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Memory, Source, Window
from tfckpt.storage.staging import Staging
from tfckpt.util.crc import CRC32C, crc32c

DATA = np.random.default_rng(0).bytes(300_000)
FOLDERS = ["disk", "stored zip", "zip", "tar", "gztar", "memory", "http"]


@pytest.fixture
def make_folder(tmp_path, request):
    """A folder with `file`, `empty`, `inner/file` and a bundle `m` whose data is DATA too."""
    root = tmp_path / "root"
    tfckpt.save(root / "m", {"w": np.frombuffer(DATA, "u1")})
    (root / "inner").mkdir()
    for name, data in {"file": DATA, "empty": b"", "inner/file": b"inner"}.items():
        (root / name).write_bytes(data)

    def make(kind):
        path = str(root)
        if kind == "stored zip":
            with zipfile.ZipFile(path := str(tmp_path / "stored.zip"), "w") as archive:
                for file in root.rglob("*"):
                    archive.write(file, file.relative_to(root))
        elif kind == "memory":
            path, system = f"memory://{uuid.uuid4()}", fsspec.filesystem("memory")
            system.put(str(root), path, recursive=True)
            request.addfinalizer(lambda: system.rm(path, recursive=True))
        elif kind == "http":
            server = Server(root)
            request.addfinalizer(server.__exit__)
            path = server.url.rstrip("/")
        elif kind != "disk":
            path = shutil.make_archive(str(tmp_path / "packed"), kind, root)
        folder, _ = storage.split(path + "/")
        request.addfinalizer(folder.close)
        return folder

    return make


@pytest.fixture(params=FOLDERS)
def folder(request, make_folder):
    return make_folder(request.param)


def make_source(kind, make_folder):
    if kind == "bytes":
        return Memory(DATA, "bytes")
    if kind == "window":
        return Window(Memory(b"ab" + DATA + b"c", "window"), 2, len(DATA))
    if kind == "shard":
        arrays = V2.reader.read(make_folder("disk"), "m", OpenOptions())
        return arrays["w"].ranges()[0].source
    return make_folder(kind).file("file")


SOURCES = [*FOLDERS, "bytes", "window", "shard"]


@pytest.fixture(params=SOURCES)
def source(request, make_folder):
    return make_source(request.param, make_folder)


def subclasses(base):
    found = {c for c in base.__subclasses__() if c.__module__.startswith("tfckpt")}
    return found.union(*map(subclasses, found))


def test_every_kind_is_tried(make_folder):
    assert {type(make_source(kind, make_folder)) for kind in SOURCES} == subclasses(Source)
    assert {type(make_folder(kind)) for kind in FOLDERS} == subclasses(Folder)


def test_every_way_of_reading_gives_the_same_bytes(source):
    assert source.size == len(DATA) and source.label
    for start, size in (0, len(DATA)), (7, 1000), (len(DATA) - 1, 1), (len(DATA), 0):
        expected, out = DATA[start : start + size], memoryview(bytearray(size))
        source.read_into(start, out)
        assert out == source.read(start, size) == source[start : start + size] == expected
        assert source.view(start, size, None) == source.view(start, size, MapOwner()) == expected
        assert b"".join(source.chunks(start, size)) == expected
        assert source.checksum(start, size, CRC32C) == crc32c(expected, 0)


def test_a_read_past_the_end_is_a_truncation(source):
    for read in (
        lambda: source.read(len(DATA) - 1, 2),
        lambda: source.view(len(DATA) - 1, 2, MapOwner()),
        lambda: source.read_into(len(DATA) - 1, memoryview(bytearray(2))),
    ):
        with pytest.raises(tfckpt.CorruptCheckpointError, match="truncated"):
            read()


def test_it_maps_if_it_says_so(source):
    assert is_mapped(source.view(0, 10, MapOwner())) == source.can_map
    assert not is_mapped(source.view(0, 10, None))


def test_threads_can_share_it(source):
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(lambda start: source[start : start + 10_000], range(0, len(DATA), 10_000))
        assert b"".join(parts) == DATA


def test_it_reads_again_after_a_close(source):
    view = source.view(0, 10, MapOwner())
    source.close()
    source.ensure_current()
    source.ensure_not_replaced()
    assert view == source[:10] == DATA[:10]


def test_a_folder_finds_its_files(folder):
    assert folder.stat("file")[:2] == (False, len(DATA)) and folder.stat("absent") is None
    assert [folder.has_file(n) for n in ("empty", "absent", "inner", "")] == [True] + [False] * 3
    assert folder.child("inner").file("file")[:] == b"inner" and folder.file("empty")[:] == b""
    if (listing := folder.listing()) is not None:
        assert (listing["inner"], listing["file"], len(listing)) == (True, False, 5)
    with pytest.raises(FileNotFoundError) as caught:
        folder.file("absent")
    assert caught.value.file == folder.label("absent")


def test_its_paths_lead_back_to_it(folder):
    for path in folder.path("file"), folder.typed_path("file"):
        again, name = storage.split(path)
        assert (again.identity(), name) == (folder.identity(), "file")
        again.close()
    assert folder.child("inner").identity() != folder.identity()
    assert folder.path_from(folder, "file") == "file"


def test_it_and_its_files_pickle_small(folder):
    data = pickle.dumps((folder, folder.file("file")))
    twin, file = pickle.loads(data)
    assert len(data) < 5000 and file[:] == twin.file("file")[:] == DATA


def test_it_installs_and_removes_or_refuses(folder):
    try:
        with Staging(folder, "new", "new") as staging:
            (out := staging.create()).write(b"new")
            out.close()
            folder.install(out.path, "file")
            assert folder.may_have_installed(out.path, "file")
    except tfckpt.CheckpointError as error:
        assert "cannot write" in str(error) and folder.file("file")[:] == DATA
        return
    assert folder.file("file")[:] == b"new"
    for _ in "twice":
        folder.remove("file")
    assert not folder.has_file("file")
