"""One version of a file on a server."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tfckpt.errors import DeniedError, NotFoundError, StorageError
from tfckpt.storage.remote.client import ATTEMPTS, Client, Version
from tfckpt.storage.remote.failures import BusyError, CutShortError
from tfckpt.storage.remote.url import Url
from tfckpt.storage.source import Memory, Source
from tfckpt.storage.spool import Spool, Spooled

T = TypeVar("T")

_MAX_END = 128 << 10


class RemoteFile(Source):
    """Each read checks that the file was not replaced, since not every format has checksums."""

    high_latency = True

    def __init__(self, client: Client, url: Url, version: Version) -> None:
        self._client, self._url, self._version = client, url, version
        self.label = url.label
        # An answer to a read may name our version otherwise than `look` does.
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

    # An open local file stays readable after it is replaced. A remote one doesn't.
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
