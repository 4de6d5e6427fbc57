"""An fsspec back end over a dict, with the habits of real ones. tests/cloud tries those."""

import contextlib
import uuid
import zlib

import fsspec
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from tests.helpers.packing import files_of


class Store:
    """The server's side. Tests change its attributes."""

    def __init__(self):
        self.url = f"fake://{uuid.uuid4().hex}"
        self.files, self.version_key = {}, "etag"
        self.connections, self.sent = [], 0
        self.on_connect = lambda: None
        self.on_request = lambda system, kind: None  # the kind is "list" or "read"

    def upload(self, folder):
        self.files = files_of(folder, self.url.removeprefix("fake://") + "/")


class FakeFileSystem(AbstractFileSystem):
    protocol = "fake"
    store = None

    def __init__(self, **options):
        super().__init__(**options)
        self.store.on_connect()
        self.store.connections.append(self)

    def invalidate_cache(self, path=None):
        self.dircache.pop(path, None)  # not the parent's, from which `info` answers

    def ls(self, path, detail=True, **options):
        path = self._strip_protocol(path)
        if path not in self.dircache:
            self.store.on_request(self, "list")
            infos = {}
            for name, data in self.store.files.items():
                if name.startswith(path + "/"):
                    child, is_folder, _ = name.removeprefix(path + "/").partition("/")
                    infos[child] = {
                        "name": f"{path}/{child}",
                        "type": "directory" if is_folder else "file",
                        "size": len(data),
                        self.store.version_key: zlib.crc32(data),
                    }
            self.dircache[path] = list(infos.values())
        return self.dircache[path]

    def _open(self, path, mode="rb", **options):
        return FakeFile(self, path, mode, **options)


class FakeFile(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        self.fs.store.on_request(self.fs, "read")
        if self.path not in self.fs.store.files:
            raise FileNotFoundError(self.path)
        data = self.fs.store.files[self.path][start:end]
        self.fs.store.sent += len(data)
        return data


@contextlib.contextmanager
def fake_store():
    fsspec.register_implementation("fake", FakeFileSystem, clobber=True)
    FakeFileSystem.store = Store()
    try:
        yield FakeFileSystem.store
    finally:
        FakeFileSystem.store = None
