"""One version of a file on a server."""

from collections.abc import Iterator
from typing import Any

from tfckpt.errors import DeniedError, NotFoundError, StorageError
from tfckpt.storage.remote.client import Client, Version
from tfckpt.storage.remote.url import Url
from tfckpt.storage.source import Memory, Source
from tfckpt.storage.spool import Spool, Spooled

_MAX_END = 128 << 10


class RemoteFile(Source):
    """Nothing pins the version, and not every format has checksums, so each read checks it."""

    high_latency = True

    def __init__(self, client: Client, url: Url, version: Version) -> None:
        self._client, self._url, self._version = client, url, version
        self.label = url.label
        self._spool = Spool()
        self._copy: Source | None = None  # from a server that sends only whole files
        self._ends: dict[bool, tuple[int, bytes]] = {}  # telling formats apart rereads them

    @property
    def size(self) -> int:
        return self._whole().size if self._version.size is None else self._version.size

    def read(self, offset: int, size: int) -> memoryview:
        stop = offset + size
        self.require(stop)
        for start, end in list(self._ends.values()):
            if start <= offset and stop <= start + len(end):
                return memoryview(end)[offset - start : stop - start]
        parts, position = [], offset
        while position < stop:  # a server may send less than it was asked for
            if self._copy or not (part := self._fetch(position, stop)):
                return self._whole().read(offset, size)
            parts.append(part)
            position += len(part)
        data = b"".join(parts)
        if 0 < size <= _MAX_END and (offset == 0 or stop == self.size):
            self._ends[offset == 0] = offset, data
        return memoryview(data)

    def read_into(self, offset: int, out: memoryview) -> None:
        out[:] = self.read(offset, len(out))

    def ensure_not_replaced(self) -> None:
        entry = self._client.look(self._url)
        if entry is None or entry.version != self._version:
            raise self.replaced()

    ensure_current = ensure_not_replaced  # unlike a descriptor, a URL holds on to no version

    def close(self) -> None:
        self._spool.close()
        self._ends.clear()

    def _fetch(self, start: int, stop: int) -> bytes:
        try:
            data, version = self._client.read(self._url, start, stop)
        except DeniedError:
            raise
        except (NotFoundError, StorageError):
            self.ensure_not_replaced()  # it may have gone, or shrunk
            raise
        if data and version != self._version:
            self.ensure_not_replaced()
        return data

    def _whole(self) -> Source:
        with self._spool.lock:
            if self._copy is None:
                nothing = Memory(b"", self.label)
                self._copy = Spooled(self._spool, nothing, self._download, self._version.size)
        return self._copy

    def _download(self, _: Source) -> Iterator[bytes]:
        size = 0
        for chunk in self._client.download(self._url):
            size += len(chunk)
            yield chunk
        self.ensure_not_replaced()
        if self._version.size not in (None, size):
            problem = f"the server sent {size:,} of its {self._version.size:,} bytes. Try again."
            raise StorageError(problem, self.label)

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteFile, (self._client, self._url, self._version)
