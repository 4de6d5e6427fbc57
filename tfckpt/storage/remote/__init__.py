"""Files and folders behind a URL, through fsspec, which is imported at the first request.

`RemoteFolder` and `RemoteFile` keep the storage contract for every scheme. They leave the requests
to a `Client` (client.py), which has a subclass for each back end that needs special handling
(http.py and backends.py).
"""

from collections.abc import Mapping
from typing import Any

from tfckpt.storage.remote.backends import FtpClient, HubClient, SftpClient
from tfckpt.storage.remote.client import Client
from tfckpt.storage.remote.folder import RemoteFolder
from tfckpt.storage.remote.http import HttpClient
from tfckpt.storage.remote.url import parse

_CLIENTS: dict[str, type[Client]] = {
    "http": HttpClient,
    "https": HttpClient,
    "ftp": FtpClient,
    "sftp": SftpClient,
    "ssh": SftpClient,
    "hf": HubClient,
}


def split_url(text: str, options: Mapping[str, Any]) -> tuple[RemoteFolder, list[str]]:
    """The root folder of a URL, and the names below it. Makes no request."""
    root, names = parse(text)
    return RemoteFolder(_CLIENTS.get(root.scheme, Client)(root, options), root), names
