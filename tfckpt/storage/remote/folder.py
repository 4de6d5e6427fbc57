"""Folders and files on a server."""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tfckpt.errors import (
    CheckpointError,
    DeniedError,
    InvalidError,
    NotFoundError,
    StorageError,
    os_errors,
)
from tfckpt.storage.folder import Folder, Stat
from tfckpt.storage.remote.client import ATTEMPTS, Client, Entry, Listing, Version
from tfckpt.storage.remote.failures import BusyError, CutShortError
from tfckpt.storage.remote.url import Url
from tfckpt.storage.source import Memory, Source
from tfckpt.storage.spool import Spool, Spooled

T = TypeVar("T")

_MAX_END = 128 << 10  # bytes that are cached at each end of a file


class RemoteFolder(Folder):
    """Caches the server's answers until the folder is written to or closed."""

    has_real_folders, high_latency = False, True

    def __init__(self, client: Client, url: Url, parent: RemoteFolder | None = None) -> None:
        self._client, self._url = client, url
        self._parent = parent and weakref.ref(parent)
        self._forget()

    def _forget(self) -> None:
        self._entries: dict[str, Entry | None] = {}
        self._files: dict[str, RemoteFile] = {}
        self._children: dict[str, RemoteFolder] = {}
        self._listed = False
        self._listing: Listing | None = None

    def path(self, name: str) -> str:
        return (self._url / name).full

    def label(self, name: str = "") -> str:
        return (self._url / name).label

    def identity(self) -> str:
        return self.label()

    def child(self, name: str) -> RemoteFolder:
        return self._children.setdefault(name, RemoteFolder(self._client, self._url / name, self))

    def parent(self) -> RemoteFolder:
        url = dataclasses.replace(self._url, names=self._url.names[:-1])
        return (self._parent and self._parent()) or RemoteFolder(self._client, url)

    def stat(self, name: str) -> Stat | None:
        if not name:
            return Stat(True)  # most servers have no folders, only names with slashes
        if self._listing is not None:
            if name not in self._listing:
                return None
            if stat := self._listing[name]:  # otherwise it is a link, which we look at below
                return stat
        if name not in self._entries:
            self._entries[name] = self._unless_denied(self._client.look, name)
        entry = self._entries[name]
        return entry.stat if entry else None

    def listing(self) -> dict[str, bool] | None:
        if not self._listed:
            self._listing, self._listed = self._unless_denied(self._client.list, ""), True
        if self._listing is None:
            return None
        return {name: bool(stat and stat.is_folder) for name, stat in self._listing.items()}

    def _unless_denied(self, ask: Callable[[Url], T], name: str) -> T | None:
        """What `ask` returns, or None after a denial or a soft 404: both may only mean "absent"."""
        try:
            return ask(self._url / name)
        except (DeniedError, NotFoundError) as error:
            if not self._client.has_connected:  # a failed login, which must not be repeated
                raise
            self._note_denial(error)
            return None

    def _note_denial(self, error: CheckpointError) -> None:
        """Record a denial here and in the parents, one of which raises it if a search fails."""
        if not isinstance(self.denial, DeniedError):  # prefer to report a 403 over a soft 404
            self.denial = error if isinstance(error, DeniedError) else self.denial or error
        if parent := self._parent and self._parent():
            parent._note_denial(error)  # noqa: SLF001

    def file(self, name: str) -> Source:
        if name not in self._files:
            url = self._url / name
            entry = self._entries.get(name) or self._client.look(url)
            if entry is None or entry.stat.is_folder:
                raise NotFoundError("the server has no such file. Check the URL.", url.label)
            self._files.setdefault(name, RemoteFile(self._client, url, entry.version))
        return self._files[name]

    def close(self) -> None:
        for file in list(self._files.values()):
            file.close()
        self._forget()

    @contextlib.contextmanager
    def workspace(self) -> Iterator[str]:
        if self._url.is_http:
            raise InvalidError("cannot write over plain HTTP. Save elsewhere.", self.label())
        with os_errors(self.label(), "stage its files in a temporary folder"):
            staging = tempfile.TemporaryDirectory(prefix="tfckpt-")
        with staging as directory:
            yield directory

    def install(self, staged: str, name: str, keep: bool = False) -> None:
        self._forget()
        self._client.upload(staged, self._url / name)

    def remove(self, name: str) -> None:
        self._forget()
        self._client.delete(self._url / name)

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteFolder, (self._client, self._url)


class RemoteFile(Source):
    """One version of a file. Each read checks the version, as not every format has checksums."""

    high_latency = True

    def __init__(self, client: Client, url: Url, version: Version) -> None:
        self._client, self._url, self._version = client, url, version
        self.label = url.label
        # The versions known to have the same contents. For one unchanged file, a read may report
        # another tag than `look` did.
        self._same_versions = {version}
        self._spool = Spool()
        self._copy: Source | None = None  # on disk, if the server sends only whole files
        # The last read at the file's start (True) and at its end (False), with its offset.
        # Recognising a format reads these several times.
        self._ends: dict[bool, tuple[int, bytes]] = {}

    @property
    def size(self) -> int:
        size = self._version.size
        return self._from_copy(lambda copy: copy.size) if size is None else size

    def read(self, offset: int, size: int) -> memoryview:
        stop = offset + size
        self.require(stop)
        for start, end in list(self._ends.values()):
            if start <= offset and stop <= start + len(end):
                return memoryview(end)[offset - start : stop - start]
        parts, position = [], offset
        while position < stop:  # a server may send less than it was asked for
            if self._copy or not (part := self._fetch(position, stop)):
                return self._from_copy(lambda copy: copy.read(offset, size))
            parts.append(part)
            position += len(part)
        data = b"".join(parts)
        if 0 < size <= _MAX_END and (offset == 0 or stop == self.size):
            self._ends[offset == 0] = offset, data
        return memoryview(data)

    def read_into(self, offset: int, out: memoryview) -> None:
        out[:] = self.read(offset, len(out))

    def ensure_not_replaced(self) -> None:
        entry = None
        with contextlib.suppress(NotFoundError):
            entry = self._client.look(self._url)
        if entry is None or entry.version != self._version:
            raise self.replaced()

    # Unlike an open local file, a remote one can't be read once it is replaced. So the two checks
    # are the same.
    ensure_current = ensure_not_replaced

    def close(self) -> None:
        self._spool.close()
        self._ends.clear()

    def _fetch(self, start: int, stop: int) -> bytes:
        with self._explaining_failures():
            data, version = self._client.read(self._url, start, stop)
        if data and version not in self._same_versions:
            self.ensure_not_replaced()
            if version and version.tag:
                self._same_versions.add(version)
        return data

    @contextlib.contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        """A read fails if the file has shrunk or gone. Report that as a replacement."""
        try:
            yield
        except (DeniedError, BusyError):
            raise
        except StorageError:
            self.ensure_not_replaced()
            raise
        except NotFoundError:
            self.ensure_not_replaced()
            problem = "the server has this file, but failed to send it. Try again."
            raise StorageError(problem, self.label) from None

    def _from_copy(self, use: Callable[[Source], T]) -> T:
        """Use a local copy of the whole file, which is downloaded when first needed."""
        with self._spool.lock:
            if self._copy is None:
                nothing = Memory(b"", self.label)
                self._copy = Spooled(self._spool, nothing, self._download, self._version.size)
        for _ in range(ATTEMPTS - 1):
            with contextlib.suppress(CutShortError):
                return use(self._copy)
        return use(self._copy)

    def _download(self, _: Source) -> Iterator[bytes]:
        size = 0
        with self._explaining_failures():
            for chunk in self._client.download(self._url):
                size += len(chunk)
                yield chunk
        self.ensure_not_replaced()
        if self._version.size not in (None, size):
            problem = f"the server sent {size:,} of its {self._version.size:,} bytes. Try again."
            raise CutShortError(problem, self.label)

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteFile, (self._client, self._url, self._version)
