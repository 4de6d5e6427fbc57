"""Send one HTTP request on the session of fsspec's file system, and interpret the response."""

import re
import string
from typing import Any
from urllib.parse import quote

from tfckpt.storage.folder import Stat
from tfckpt.storage.remote.client import PATIENCE
from tfckpt.storage.remote.entry import Entry, Version
from tfckpt.storage.remote.failures import unix_time
from tfckpt.storage.remote.url import Url

PARTIAL, PAST_THE_END = 206, 416

_CONTENT_RANGE = re.compile(r"bytes[ =](?:(?P<start>\d+)-\d+|\*)/(?:(?P<size>\d+)|\*)")


async def send(system: Any, method: str, url: Url, byte_range: str = "") -> Any:
    import aiohttp

    options = dict(system.kwargs)
    options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
    if byte_range:
        options["headers"]["Range"] = f"bytes={byte_range}"
    if "timeout" not in system.client_kwargs:
        # By default aiohttp limits the total time, which a healthy download can exceed.
        timeout = aiohttp.ClientTimeout(sock_connect=PATIENCE, sock_read=PATIENCE)
        options.setdefault("timeout", timeout)
    session = await system.set_session()
    return await session.request(method, system.encode_url(url.full), **options)


def verbatim_request(method: str, url: Any, **options: Any) -> Any:
    """For aiohttp's `request_class`: quote only what a request can't hold, such as a space."""
    import aiohttp

    target = quote(url.raw_path_qs, string.punctuation, errors="surrogateescape")
    if target != url.raw_path_qs:
        url = type(url)(f"{url.scheme}://{url.raw_authority}{target}", encoded=True)
    return aiohttp.ClientRequest(method, url, **options)


def is_encoded(response: Any) -> bool:
    """Whether the body was compressed on the way, so that lengths and ranges are not the file's."""
    return response.headers.get("Content-Encoding", "") not in ("", "identity")


def range_start(response: Any) -> int | None:
    return _content_range(response, "start")


def version_of(response: Any) -> Version:
    headers, size = response.headers, response.content_length
    if response.status == PARTIAL:
        size = _content_range(response, "size")
    tag = headers.get("ETag", "").removeprefix("W/")
    return Version(None if is_encoded(response) else size, tag or headers.get("Last-Modified", ""))


def entry_of(response: Any, url: Url) -> Entry:
    version, modified = version_of(response), unix_time(response.headers.get("Last-Modified", ""))
    # Servers redirect a folder's name to the same with a slash.
    is_folder = response.url.path.endswith(f"/{url.names[-1]}/")
    return Entry(Stat(is_folder, version.size or 0, modified), version)


def _content_range(response: Any, field: str) -> int | None:
    sent = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    return int(sent[field]) if sent and sent[field] else None
