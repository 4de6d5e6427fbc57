"""Plain HTTP, on the session of fsspec's file system but with requests of our own.

fsspec's `info` calls every failure a missing file. Its `cat_file` hides the status and the headers,
which say what range of what version came, and it holds all of a file whose server ignores Range.
"""

import contextlib
import email.utils
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

from tfckpt.errors import NotFoundError
from tfckpt.storage.folder import Stat
from tfckpt.storage.remote.client import Client, Entry, Version
from tfckpt.storage.remote.url import Url
from tfckpt.storage.source import CHUNK

T = TypeVar("T")

_PARTIAL, _PAST_THE_END = 206, 416
_PATIENCE = 60  # seconds of silence; aiohttp's own limit is on the total, which a download may pass
_CONTENT_RANGE = re.compile(r"bytes[ =](?:(?P<start>\d+)-\d+|\*)/(?:(?P<size>\d+)|\*)")


class HttpClient(Client):
    def __init__(self, root: Url, options: Mapping[str, Any]) -> None:
        # Our URLs are quoted already; quoting again would break a signature.
        super().__init__(root, {**options, "encoded": True})

    def look(self, url: Url) -> Entry | None:
        async def ask(system: Any) -> Entry:
            async with await _send(system, "HEAD", url) as response:
                if response.status in (404, 410):
                    response.raise_for_status()
                if response.ok and _version(response).size:
                    return _entry(response, url)
            # Some servers give no size for a HEAD, and a signed URL may be good for GET alone.
            async with await _send(system, "GET", url, "0-0") as response:
                if response.status == _PAST_THE_END:
                    return Entry(Stat(False), Version(0, _version(response).tag))
                response.raise_for_status()
                return _entry(response, url)

        with contextlib.suppress(NotFoundError):
            return self._request(url, "look at it", lambda system: _run(system, ask, system))
        return None

    def list(self, url: Url) -> None:
        return None

    def read(self, url: Url, start: int, stop: int) -> tuple[bytes, Version | None]:
        async def get(system: Any) -> tuple[bytes, Version | None]:
            async with await _send(system, "GET", url, f"{start}-{stop - 1}") as response:
                response.raise_for_status()
                version = _version(response)
                if response.status == _PARTIAL and not _is_encoded(response):
                    sent = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
                    if not sent or sent["start"] != str(start):
                        raise OSError("the server sent another range than was asked for")
                elif (start, stop) != (0, version.size):
                    return b"", None
                if not (data := await response.read()):
                    raise OSError("the server sent no data")
                return data[: stop - start], version if version.size else None

        return self._request(url, "read it", lambda system: _run(system, get, system))

    def download(self, url: Url) -> Iterator[bytes]:
        async def begin(system: Any) -> Any:
            response = await _send(system, "GET", url)
            response.raise_for_status()
            return response

        def more(system: Any) -> bytes:
            return bytes(_run(system, response.content.read, CHUNK))

        response = self._request(url, "read it", lambda system: _run(system, begin, system))
        try:
            while chunk := self._request(url, "read it", more, attempts=1):
                yield chunk
        finally:
            self._connect(url).loop.call_soon_threadsafe(response.release)


def _run(system: Any, coroutine: Callable[[Any], Awaitable[T]], argument: Any) -> T:
    from fsspec.asyn import sync

    return cast(T, sync(system.loop, coroutine, argument))


async def _send(system: Any, method: str, url: Url, span: str = "") -> Any:
    import aiohttp

    options = dict(system.kwargs)
    options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
    if span:
        options["headers"]["Range"] = f"bytes={span}"
    if "timeout" not in system.client_kwargs:
        timeout = aiohttp.ClientTimeout(sock_connect=_PATIENCE, sock_read=_PATIENCE)
        options.setdefault("timeout", timeout)
    session = await system.set_session()
    return await session.request(method, system.encode_url(url.full), **options)


def _is_encoded(response: Any) -> bool:
    """Compressed on the way, so that lengths and ranges are not the file's."""
    return response.headers.get("Content-Encoding", "") not in ("", "identity")


def _version(response: Any) -> Version:
    headers, size = response.headers, response.content_length
    if response.status == _PARTIAL:
        sent = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
        size = int(sent["size"]) if sent and sent["size"] else None
    tag = headers.get("ETag", "").removeprefix("W/")
    return Version(None if _is_encoded(response) else size, tag or headers.get("Last-Modified", ""))


def _entry(response: Any, url: Url) -> Entry:
    version = _version(response)
    when = email.utils.parsedate_tz(response.headers.get("Last-Modified", ""))
    is_folder = response.url.path.endswith(f"/{url.names[-1]}/")  # where a redirect led
    stat = Stat(is_folder, version.size or 0, email.utils.mktime_tz(when) if when else 0.0)
    return Entry(stat, version)
