"""Files and folders behind a URL, through fsspec, which is imported at the first request."""

from collections.abc import Mapping
from typing import Any

from tfckpt.storage.remote.client import Client
from tfckpt.storage.remote.folder import RemoteFolder
from tfckpt.storage.remote.http import HttpClient
from tfckpt.storage.remote.url import parse


def split_url(text: str, options: Mapping[str, Any]) -> tuple[RemoteFolder, list[str]]:
    """The root of a URL, and the names below it."""
    root, names = parse(text)
    client = HttpClient(root, options) if root.is_http else Client(root, options)
    return RemoteFolder(client, root), names
