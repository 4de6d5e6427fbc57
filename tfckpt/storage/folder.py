"""A place that holds files by name: on disk, in an archive or on a server."""

from __future__ import annotations

import abc
from contextlib import AbstractContextManager
from typing import NamedTuple

from tfckpt.errors import CheckpointError, InvalidError
from tfckpt.storage.source import Source


class Stat(NamedTuple):
    is_folder: bool
    size: int = 0
    modified: float = 0.0  # Unix time; 0 where a server doesn't say


class Folder(abc.ABC):
    remote = False

    # Some servers deny requests for absent files too. So `stat` takes a denial for absence and
    # leaves it here, to be raised if nothing is found.
    denial: CheckpointError | None = None

    @abc.abstractmethod
    def path(self, name: str) -> str:
        """A path to the file that works from any working directory. May hold credentials."""

    @abc.abstractmethod
    def label(self, name: str = "") -> str:
        """The path for messages: as the user spelled it, less credentials."""

    @abc.abstractmethod
    def stat(self, name: str) -> Stat | None: ...

    @abc.abstractmethod
    def listing(self) -> dict[str, bool] | None:
        """Each name and whether it is a folder; None where nothing can be listed."""

    @abc.abstractmethod
    def child(self, name: str) -> Folder: ...

    @abc.abstractmethod
    def file(self, name: str) -> Source: ...

    def identity(self) -> str:
        """Equal for two ways to one folder."""
        return self.path("")

    def has_file(self, name: str) -> bool:
        stat = self.stat(name) if name else None
        return stat is not None and not stat.is_folder

    def close(self) -> None:  # noqa: B027
        """Let go of descriptors and temporary files. Sources reopen them if read again."""

    # Writing. Files are made on a local disk and then installed, each in one step.

    def workspace(self) -> AbstractContextManager[str]:
        """Make the folder, and give the local directory in which to stage its files."""
        raise self._read_only()

    def install(self, staged: str, name: str, keep: bool = False) -> None:
        """Put a staged file in place of `name`. With `keep`, it can be installed again."""
        raise self._read_only()

    def remove(self, name: str) -> None:
        raise self._read_only()

    def sync(self) -> None:  # noqa: B027
        """Wait until the changes of names so far are durable."""

    def _read_only(self) -> CheckpointError:
        return InvalidError("cannot write inside an archive. Save to a folder.", self.label())
