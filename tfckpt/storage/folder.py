"""A place that holds files by name: on disk, in an archive or on a server."""

from __future__ import annotations

import abc
import contextlib
import os
import unicodedata
from contextlib import AbstractContextManager
from typing import NamedTuple

from tfckpt.errors import CheckpointError, InvalidError
from tfckpt.storage.source import Source


def fold_case(name: str) -> str:
    """A key that is equal for two names if a disk that ignores case may treat them as one."""
    return unicodedata.normalize("NFD", name.upper().casefold())


class Stat(NamedTuple):
    is_folder: bool
    size: int = 0
    modified: float = 0.0  # Unix time; 0 where a server doesn't say


class Folder(abc.ABC):
    has_real_folders = True  # on a server, a folder is only the start of some files' names
    high_latency = False  # each question is a request to a server

    # Some servers answer "denied" for a file that is absent. So `stat` treats a denied file as
    # absent and stores the error here, to be raised if no checkpoint is found.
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
    def parent(self) -> Folder:
        """The folder above, by the path and not by links. At the top, this folder itself."""

    @abc.abstractmethod
    def file(self, name: str) -> Source: ...

    def elsewhere(self, path: str) -> Folder | None:
        """The folder at a path that a file in this one names, absolute or relative.

        Only a disk has one. An archive or a server must never lead to this machine's files.
        """
        return None

    def local_path(self, name: str) -> str | None:
        """The path for the operating system's own functions, if the file is on a disk."""
        return None

    def container(self) -> Source | None:
        """The archive that this folder lies in. While that is unchanged, so is the folder."""
        return None

    def verify_container(self) -> None:  # noqa: B027
        """Raise if this folder is in an archive that opens, but may have lost files."""

    def identity(self) -> str:
        """Equal for two paths that lead to the same folder, unless they differ in case."""
        return self.path("")

    def is_same(self, other: Folder) -> bool:
        return self.identity() == other.identity()

    def is_same_name(self, first: str, second: str) -> bool:
        """Whether the names are equal or, on a disk that ignores case, spell one existing file."""
        if first == second or fold_case(first) != fold_case(second):
            return first == second
        # Not `samefile`: two hard links are two names, and deleting one leaves the other.
        both_exist = self.has_file(first) and self.has_file(second)
        return both_exist and not {first, second} <= (self.listing() or {}).keys()

    def stored_name(self, name: str) -> str:
        """The name as the listing spells it, which may differ on a disk that ignores case."""
        listing = (self.listing() or {}) if self.has_file(name) else {}
        if name in listing:
            return name
        return next((each for each in listing if fold_case(each) == fold_case(name)), name)

    def names_starting(self, start: str) -> list[str]:
        """The names that begin with `start`, sorted.

        If the disk ignores case, other spellings of `start` count too, and are given as `start`.
        """
        listing, folded, found = self.listing() or {}, fold_case(start), set()
        for name in listing:
            if name.startswith(start):
                found.add(name)
            elif fold_case(name).startswith(folded):
                respelled = start + fold_case(name).removeprefix(folded)
                if respelled not in listing and self.has_file(respelled):
                    found.add(respelled)
        return sorted(found)

    def typed_path(self, name: str, typed: str | None = None) -> str:
        """A path for the user, who spelled this folder `typed`. It keeps any credentials."""
        if not self.has_real_folders:
            return self.path(name)
        return self.label(name) if typed is None else os.path.join(typed, name)

    def path_from(self, start: Folder, name: str) -> str | None:
        """A relative path to one of our files from another folder, if there is one."""
        if self.is_same(start):
            return name or "./"
        if self.has_real_folders and start.has_real_folders:
            with contextlib.suppress(ValueError):  # on another drive
                relative = os.path.relpath(self.identity(), start.identity())
                return f"{relative.replace(os.sep, '/')}/{name}"  # so that it works on any system
        return None

    def has_file(self, name: str) -> bool:
        stat = self.stat(name) if name else None
        return stat is not None and not stat.is_folder

    def close(self) -> None:  # noqa: B027
        """Let go of descriptors and temporary files. Sources reopen them if read again."""

    def release_descriptors(self) -> None:  # noqa: B027
        """Like `close`, but keep what was unpacked or downloaded, as that is costly to redo."""

    # Writing. Files are made on a local disk and then installed, each in one step.

    def workspace(self) -> AbstractContextManager[str]:
        """Make the folder, and give the local directory in which to stage its files."""
        raise self._read_only()

    def installing(self) -> AbstractContextManager[None]:
        """The block in which a save's files are installed.

        On a disk that is quick, and signals wait for its end so that no file is left behind. An
        upload takes long and is safe to interrupt.
        """
        return contextlib.nullcontext()

    def creating(self) -> AbstractContextManager[Folder]:
        """The folder to install files in. On a disk, a new one appears only with all its files."""
        return contextlib.nullcontext(self)

    def remove_if_empty(self) -> None:  # noqa: B027
        """Delete this folder if it has no files. On a server, such a folder is gone already."""

    def flush(self, staged: str) -> None:  # noqa: B027
        """Make a staged file durable before it is installed. An upload needs no such step."""

    def may_have_installed(self, staged: str, name: str) -> bool:
        """Whether an `install` that raised an error may have taken effect all the same."""
        return self.has_file(name)

    def install(self, staged: str, name: str, keep: bool = False) -> None:
        """Put a staged file in place of `name`. With `keep`, the staged file remains too."""
        raise self._read_only()

    def remove(self, name: str) -> None:
        raise self._read_only()

    def sync(self) -> None:  # noqa: B027
        """Wait until the changes of names so far are durable."""

    def _read_only(self) -> CheckpointError:
        return InvalidError("cannot write inside an archive. Save to a folder.", self.label())
