"""Where bytes come from and go to: disks, archives and servers.

A `Folder` (folder.py) finds files by name, and a `Source` (source.py) reads one version of one
file. Every kind keeps the same contract, which tests/storage/test_contract.py spells out, so other
layers never ask which kind they have. Writing goes through `Staging` (staging.py). Every public
call that takes a path has one of the decorators of closing.py.
"""

import os
import re
from collections.abc import Mapping
from typing import Any

from tfckpt.errors import InvalidError
from tfckpt.storage.archive import ARCHIVE_NAME, Archive, ArchiveFolder, is_archive
from tfckpt.storage.closing import closes_files as closes_files
from tfckpt.storage.closing import closes_files_on_error as closes_files_on_error
from tfckpt.storage.folder import Folder
from tfckpt.storage.local import LocalFolder
from tfckpt.storage.local import listing_each_folder_once as listing_each_folder_once

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Options = Mapping[str, Any] | None

URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
# These would pass for local paths, and a save would make a folder named `s3:`.
_NEARLY_URLS = {
    r"(\w+(://[^:]*)?::)+\w+://": "chained URLs are not supported. Pass what follows the `::`.",
    r"(s3|gs|gcs|az|abfs|https?):/(?!/)": "a URL lost a slash, as in a pathlib.Path. Pass a str.",
    r"""\W+\w+://""": "a URL must start with its scheme. Remove the quote or bracket before it.",
}


def split(path: Path, options: Options = None) -> tuple[Folder, str]:
    """The folder of a path and the name in it, which is empty after a trailing slash."""
    text = _without_space_before_url(os.fsdecode(path))
    if text.startswith("file://"):
        from urllib.request import url2pathname

        text = url2pathname(re.sub(r"file://(localhost(?=/))?", "", text, count=1))
    if not text or "\0" in text:
        shown = without_credentials(text)
        raise InvalidError(f"{shown!r} is not a path. For the working directory, pass '.'.")
    for pattern, problem in _NEARLY_URLS.items():
        if re.match(pattern, text):
            raise InvalidError(problem)
    if URL.match(text):
        from tfckpt.storage.remote import split_url

        root, names = split_url(text, options or {})
        return _descend(root, names)

    directory, name = os.path.split(os.path.expanduser(text))
    if name in (os.curdir, os.pardir):
        directory, name = os.path.join(directory, name), ""
    # If a parent in the path is a file, it may be an archive, as in `model.zip/run/ckpt`.
    existing, names = directory, [name]
    while not os.path.exists(existing or os.curdir) and os.path.dirname(existing) != existing:
        existing, last = os.path.split(existing)
        names.insert(0, last)
    if os.path.isfile(existing):
        parent, archive = os.path.split(existing)
        if inside := open_archive(LocalFolder(parent), archive):
            return _descend(inside, names)
    return LocalFolder(directory), name


def without_credentials(path: str) -> str:
    """A path that is safe to show."""
    path = _without_space_before_url(path)
    if not URL.match(path):
        return re.sub(r"(?<=://).*@", "", path)  # a URL that is mistyped has a password too
    from tfckpt.storage.remote import split_url

    root, names = split_url(path, {})
    return root.label("/".join(names))


def _without_space_before_url(path: str) -> str:
    """Strip the whitespace that pasting often puts before a URL. A local path keeps it."""
    return path.lstrip() if URL.match(path.lstrip()) else path


def open_archive(folder: Folder, name: str) -> Folder | None:
    """The inside of a file, if it is an archive."""
    if folder.has_file(name) and is_archive(folder.file(name)[:512]):
        return ArchiveFolder(Archive(folder, name))
    return None


def _descend(folder: Folder, names: list[str]) -> tuple[Folder, str]:
    for at, name in enumerate(names[:-1], 1):
        # On a server, looking costs a request: the name or a double slash must suggest an archive.
        likely = ARCHIVE_NAME.fullmatch(name) or names[at:-1][:1] == [""]
        inside = open_archive(folder, name) if likely or isinstance(folder, ArchiveFolder) else None
        folder = inside or folder.child(name)
    return folder, names[-1]
