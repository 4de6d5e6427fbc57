"""What a server says about one name, in the same terms for every back end."""

import datetime
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfckpt.storage.folder import Stat

# The keys of fsspec's `info` that change with a file's contents, best first.
_VERSION_KEYS = (
    "generation",  # Google Cloud, whose ETag also changes with the metadata
    "ETag",  # S3
    "etag",  # Azure
    "blob_id",  # a Hugging Face repository
    "xet_hash",  # a Hugging Face bucket
    "sha",  # GitHub
    "hex",  # Git
)
_TIME_KEYS = ("LastModified", "last_modified", "mtime", "modified", "created")
_OTHER_TIME_KEYS = ("modify", "modificationTime")  # FTP's text, and WebHDFS's milliseconds


class Version(NamedTuple):
    """Tells a file from another that later takes its name."""

    size: int | None  # None if the server doesn't say
    tag: str  # an ETag or a hash, or else the modification time; empty if there is neither


class Entry(NamedTuple):
    stat: Stat
    version: Version


def from_info(info: Mapping[str, Any]) -> Entry:
    """Convert the result of fsspec's `info`, or one item of its `ls`."""
    when = _first(info, _TIME_KEYS)
    when = when.timestamp() if isinstance(when, datetime.datetime) else when
    size, modified = info.get("size"), when if isinstance(when, int | float) else 0.0
    tag = _first(info, _VERSION_KEYS) or when or _first(info, _OTHER_TIME_KEYS)
    return Entry(Stat(info["type"] == "directory", size or 0, modified), Version(size, str(tag)))


def _first(info: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((info[key] for key in keys if info.get(key)), "")
