"""A folder on a server."""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tfckpt.errors import CheckpointError, DeniedError, InvalidError, NotFoundError, os_errors
from tfckpt.storage.folder import Folder, Stat
from tfckpt.storage.remote.client import Client, Entry, Listing
from tfckpt.storage.remote.file import RemoteFile
from tfckpt.storage.remote.url import Url
from tfckpt.storage.source import Source

T = TypeVar("T")


class RemoteFolder(Folder):
    """Caches the server's answers until the folder is written to or closed."""

    has_real_folders = installs_by_rename = False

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
        """None after a denial or a web page, which is how some servers say "absent"."""
        try:
            return ask(self._url / name)
        except (DeniedError, NotFoundError) as error:
            if not self._client.has_connected:  # a failed login, which must not be repeated
                raise
            self._note_denial(error)
            return None

    def _note_denial(self, error: CheckpointError) -> None:
        """Record a denial here and in the parents, one of which raises it if a search fails."""
        if not isinstance(self.denial, DeniedError):  # a denial explains more than a web page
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
