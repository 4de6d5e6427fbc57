"""A zip or tar file as a read-only folder. Member names never become paths on disk."""

import contextlib
import functools
import importlib
import posixpath
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from zipfile import ZipInfo

from tfckpt.errors import (
    CheckpointError,
    CorruptCheckpointError,
    InvalidError,
    Malformed,
    NotFoundError,
)
from tfckpt.storage import zips
from tfckpt.storage.damage import FETCH_AGAIN
from tfckpt.storage.folder import Folder, Stat
from tfckpt.storage.source import CHUNK, Source, Window, as_file
from tfckpt.storage.spool import UNPACK_STEP, Spool, Spooled
from tfckpt.util import deflate
from tfckpt.util.locks import cached_property

ARCHIVE_NAME = re.compile(r".*\.(zip|tar|tgz|tar\.(gz|bz2|xz))", re.I | re.S)
# The modules that decompress a tar file, and how the files of each start.
_COMPRESSORS = {"gzip": rb"\x1f\x8b\x08", "bz2": rb"BZh[1-9]1AY&SY", "lzma": rb"\xfd7zXZ\0"}
_MAX_DEPTH, _MAX_LINKS, _MAX_ENTRIES = 64, 8, 400_000


class _File(NamedTuple):
    stat: Stat
    open: Callable[[str], Source]  # is given the member's label, for messages


_Tree = dict[str, "_Tree | _File"]


def is_archive(head: bytes) -> bool:
    return head.startswith(zips.LOCAL_SIGNATURE) or _is_tar(head) or bool(_compressor(head))


def _compressor(head: bytes) -> str | None:
    return next((module for module, start in _COMPRESSORS.items() if re.match(start, head)), None)


def _is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


class Archive:
    def __init__(self, parent: Folder, name: str) -> None:
        self.parent, self.name, self.spool = parent, name, Spool()
        self.source = parent.file(name)
        self.opened: dict[tuple[str, ...], Source] = {}
        self.lacks_end = False  # a tar's end blocks; known once `tree` has been read

    @cached_property
    def tree(self) -> _Tree:
        is_zip = self.source[:4] == zips.LOCAL_SIGNATURE
        root: _Tree = {}
        count = 0
        members = self._zip_members() if is_zip else self._tar_members()
        for path, file in members:
            parts = [part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..")]
            if 0 < len(parts) <= _MAX_DEPTH:
                count += _insert(root, parts, file)
                self._check_count(count)
        return root

    def _zip_members(self) -> Iterator[tuple[str, _File]]:
        source, spool = self.source, self.spool

        def open_member(info: ZipInfo, label: str) -> Source:
            return zips.Member(source, info, label, spool).source

        for info in zips.directory(source):
            if not info.filename.endswith(("/", "\\")):
                stat = Stat(False, info.file_size, time.mktime((*info.date_time, 0, 0, -1)))
                yield _zip_name(info), _File(stat, functools.partial(open_member, info))

    def _tar_members(self) -> Iterator[tuple[str, _File]]:
        from tfckpt.storage import tars

        source = self.source
        if module := _compressor(source[:10]):
            source = Spooled(self.spool, source, functools.partial(_decompress, module))
        if not _is_tar(source[:512]):
            raise InvalidError(
                "this is a compressed file, but no tar archive. Decompress it first.", source.label
            )
        by_name = {}
        try:
            for count, member in enumerate(tars.members(source), 1):
                self._check_count(count)
                by_name[posixpath.normpath(member.name)] = member
                self.lacks_end = not tars.has_end(source, member)
        except Malformed as error:
            raise _damaged(source, error) from None
        for member in by_name.values():
            if data := _behind_links(member, by_name):
                window = functools.partial(Window, source, data.offset_data, data.size)
                yield member.name, _File(Stat(False, data.size, data.mtime), window)

    def _check_count(self, count: int) -> None:
        if count > _MAX_ENTRIES:
            raise InvalidError(
                f"it holds more files and folders than the limit of {_MAX_ENTRIES:,}. "
                "Unpack the checkpoint first.",
                self.source.label,
            )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "tree"} | {"opened": {}}


def _insert(tree: _Tree, parts: list[str], file: _File) -> int:
    """Add a file and its folders, and return the number of new entries.

    A later file replaces an earlier one, but not a folder: some tools list those as empty files.
    """
    made = 1
    for part in parts[:-1]:
        if not isinstance(inner := tree.get(part), dict):
            inner = tree[part] = {}
            made += 1
        tree = inner
    if not isinstance(tree.get(parts[-1]), dict):
        tree[parts[-1]] = file
    return made


def _behind_links(member: Any, by_name: dict[str, Any]) -> Any:
    """The regular member that holds a tar member's data, or None. Links lead only to members."""
    for _ in range(_MAX_LINKS):
        if member is None or not (member.issym() or member.islnk()):
            break
        start = posixpath.dirname(member.name) if member.issym() else ""
        member = by_name.get(posixpath.normpath(posixpath.join(start, member.linkname)))
    return member if member and member.isreg() else None


def _zip_name(info: ZipInfo) -> str:
    """Many zip tools write UTF-8 names without setting the flag for it."""
    if not info.flag_bits & zips.UTF8_NAME:
        with contextlib.suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def _decompress(module: str, packed: Source) -> Iterator[bytes]:
    module = deflate.gzip_module() if module == "gzip" else module
    compressed = as_file(packed, CHUNK) if packed.high_latency else as_file(packed)
    try:
        with importlib.import_module(module).open(compressed) as file:
            while chunk := file.read(UNPACK_STEP):
                yield chunk
    except CheckpointError:
        raise
    except ImportError:
        problem = f"this Python was built without the module {module}. Unpack the archive first."
        raise InvalidError(problem, packed.label) from None
    except Exception as error:  # each decompressor has its own
        raise _damaged(packed, "it does not decompress") from error


def _damaged(source: Source, why: object) -> CheckpointError:
    return CorruptCheckpointError(
        f"the archive is truncated or damaged ({why}). {FETCH_AGAIN}", source.label
    )


class ArchiveFolder(Folder):
    """A folder inside an archive. Its paths run through the archive: `model.zip/run/model.ckpt`."""

    def __init__(self, archive: Archive, parts: tuple[str, ...] = ()) -> None:
        self._archive, self._parts = archive, parts
        self.has_real_folders = archive.parent.has_real_folders

    def path(self, name: str) -> str:
        archive = self._archive
        folder = archive.parent.child(archive.name)
        on_server = not folder.has_real_folders and not isinstance(folder, ArchiveFolder)
        if on_server and not ARCHIVE_NAME.fullmatch(archive.name):
            folder = folder.child("")  # a double slash marks it as an archive
        for part in self._parts:
            folder = folder.child(part)
        return folder.path(name)

    def label(self, name: str = "") -> str:
        parts = filter(None, [self._archive.name, *self._parts, name])
        return self._archive.parent.label("/".join(parts))

    def _find(self, name: str) -> _Tree | _File | None:
        node: _Tree | _File | None = self._archive.tree
        for part in filter(None, [*self._parts, name]):
            node = node.get(part) if isinstance(node, dict) else None
        return node

    def stat(self, name: str) -> Stat | None:
        node = self._find(name)
        return Stat(True) if isinstance(node, dict) else node and node.stat

    def listing(self) -> dict[str, bool]:
        node = self._find("")
        return {k: isinstance(v, dict) for k, v in node.items()} if isinstance(node, dict) else {}

    def child(self, name: str) -> Folder:
        return self if name in ("", ".") else ArchiveFolder(self._archive, (*self._parts, name))

    def parent(self) -> Folder:
        return ArchiveFolder(self._archive, self._parts[:-1])

    def file(self, name: str) -> Source:
        node, key = self._find(name), (*self._parts, name)
        if not isinstance(node, _File):
            raise NotFoundError("the archive has no such file.", self.label(name))
        if key not in self._archive.opened:  # so that a member is unpacked once
            self._archive.opened.setdefault(key, node.open(self.label(name)))
        return self._archive.opened[key]

    def container(self) -> Source:
        return self._archive.source

    def verify_container(self) -> None:
        if self._archive.tree and self._archive.lacks_end:
            raise _damaged(self._archive.source, "it has no end blocks, so files may be missing")
        self._archive.parent.verify_container()

    def release_descriptors(self) -> None:
        self._archive.parent.release_descriptors()

    def close(self) -> None:
        self._archive.spool.close()
        self._archive.parent.close()
