"""Plain HTTP, with requests of our own, since fsspec's hide too much.

Its `info` reports every failure as a missing file. Its `cat_file` drops the status and the headers,
which say what range of what version came, and holds a whole file in memory if Range is ignored.
"""

import dataclasses
import re
import string
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar, cast
from urllib.parse import quote

from tfckpt.errors import NotFoundError
from tfckpt.storage.folder import Stat
from tfckpt.storage.remote.client import PATIENCE, Client, Entry, Version
from tfckpt.storage.remote.failures import CutShortError, classify, unix_time
from tfckpt.storage.remote.url import Url
from tfckpt.storage.source import CHUNK

T = TypeVar("T")

_ABSENT = 404, 410
_PROGRESS = 1 << 20  # a range that breaks off after this many bytes is resumed, however often
_PAGE_TYPE = re.compile(r"text/|application/(json|xml|xhtml)")
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z].*>", re.S)
_PAGE_SAMPLE = 1024
_DECOY = "tfckpt-no-such-file-"  # put before a name, to see how the server treats absent files
_PARTIAL, _PAST_THE_END = 206, 416
_CONTENT_RANGE = re.compile(r"bytes[ =](?:(?P<start>\d+)-\d+|\*)/(?:(?P<size>\d+)|\*)")


class HttpClient(Client):
    def look(self, url: Url) -> Entry | None:
        """Raises NotFoundError for the page that some hosts send in place of any absent file."""
        entry, may_be_page = self._run(url, "look at it", _look)
        if may_be_page and self._run(url, "look at it", _is_soft_404):
            raise NotFoundError(
                "the server sent a web page, as it does for files that don't exist. Check the URL, "
                "that it is the raw or direct link, and that it needs no login.",
                url.label.removesuffix(".index"),
            )
        return entry

    def list(self, url: Url) -> None:
        return None

    def read(self, url: Url, start: int, stop: int) -> tuple[bytes, Version | None]:
        return self._run(url, "read it", _read, start, stop)

    def download(self, url: Url) -> Iterator[bytes]:
        from fsspec.asyn import sync

        async def begin(system: Any, url: Url) -> tuple[Any, Any]:
            response = await _send(system, "GET", url)
            response.raise_for_status()
            return system.loop, response

        loop, response = self._run(url, "read it", begin)
        try:
            while chunk := sync(loop, response.content.read, CHUNK):
                yield chunk
            return
        except Exception as error:
            failure = classify(error)._replace(kind=CutShortError)
        finally:
            loop.call_soon_threadsafe(response.release)
        raise self._error(failure, "read it", url)

    def _connect(self, **options: Any) -> Any:
        # A signed URL is valid only byte for byte. So keep aiohttp from percent-encoding our URL,
        # or a redirect's, again.
        session = {"requote_redirect_url": False, "request_class": _verbatim_request}
        session |= options.get("client_kwargs") or {}
        return super()._connect(**options | {"encoded": True, "client_kwargs": session})

    def _run(self, url: Url, action: str, ask: Callable[..., Awaitable[T]], *rest: Any) -> T:
        """Request `ask(file system, url, *rest)` on fsspec's event loop, and wait for it."""

        def wait(system: Any) -> T:
            from fsspec.asyn import sync

            return cast(T, sync(system.loop, ask, system, url, *rest))

        return self._request(url, action, wait)


async def _look(system: Any, url: Url) -> tuple[Entry | None, bool]:
    """The entry, and whether its content type is one that a web page could have."""

    def found(response: Any) -> tuple[Entry, bool]:
        entry = _entry_of(response, url)
        return entry, not entry.stat.is_folder and bool(_PAGE_TYPE.match(response.content_type))

    async with await _send(system, "HEAD", url) as response:
        if response.status in _ABSENT:
            return None, False
        if response.status == 429 or "Retry-After" in response.headers:
            response.raise_for_status()
        if response.ok and _version_of(response).size:
            return found(response)
    # Some servers give no size for a HEAD, and a signed URL may be good for GET alone.
    async with await _send(system, "GET", url, "0-0") as response:
        if response.status in _ABSENT:
            return None, False
        if response.status == _PAST_THE_END:  # an empty file
            return Entry(Stat(False), Version(0, _version_of(response).tag)), False
        response.raise_for_status()
        return found(response)


async def _is_soft_404(system: Any, url: Url) -> bool:
    """Whether the answer is a page like the one for a name that can't exist.

    The content type alone proves nothing: some servers call every unknown file text/html.
    """
    page = await _beginning(system, url)
    if not page or b"\0" in page:
        return False
    decoy = dataclasses.replace(url, names=(*url.names[:-1], _DECOY + url.names[-1]))
    other = (await _beginning(system, decoy)).replace(_DECOY.encode(), b"")
    return other == page or bool(_MARKUP.match(page) and _MARKUP.match(other))


async def _beginning(system: Any, url: Url) -> bytes:
    """The first bytes of the answer, or none if it is a refusal."""
    async with await _send(system, "GET", url, f"0-{_PAGE_SAMPLE - 1}") as response:
        if response.status == 429 or response.status >= 500:
            response.raise_for_status()
        data = b""
        while response.ok and (more := await response.content.read(_PAGE_SAMPLE - len(data))):
            data += more
        return data


async def _read(system: Any, url: Url, start: int, stop: int) -> tuple[bytes, Version | None]:
    import aiohttp

    async with await _send(system, "GET", url, f"{start}-{stop - 1}") as response:
        response.raise_for_status()
        version = _version_of(response)
        is_range = response.status == _PARTIAL and not _is_encoded(response)
        if is_range and _content_range(response, "start") != start:
            raise OSError("the server sent another range than was asked for")
        if not is_range and (start, stop) != (0, version.size):
            return b"", None
        parts, size = [], 0
        try:
            while size < stop - start and (part := await response.content.readany()):
                parts.append(part)
                size += len(part)
        except aiohttp.ClientError:
            if size < _PROGRESS:
                raise
        if not size:
            raise OSError("the server sent no data")
        return b"".join(parts)[: stop - start], version if version.size else None


async def _send(system: Any, method: str, url: Url, byte_range: str = "") -> Any:
    """Send one request on the session of fsspec's file system, and return the response."""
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


def _verbatim_request(method: str, url: Any, **options: Any) -> Any:
    """For aiohttp's `request_class`: quote only what a request can't hold, such as a space."""
    import aiohttp

    target = quote(url.raw_path_qs, string.punctuation, errors="surrogateescape")
    if target != url.raw_path_qs:
        url = type(url)(f"{url.scheme}://{url.raw_authority}{target}", encoded=True)
    return aiohttp.ClientRequest(method, url, **options)


def _is_encoded(response: Any) -> bool:
    """Whether the body was compressed on the way, so that lengths and ranges are not the file's."""
    return response.headers.get("Content-Encoding", "") not in ("", "identity")


def _version_of(response: Any) -> Version:
    headers, size = response.headers, response.content_length
    if response.status == _PARTIAL:
        size = _content_range(response, "size")
    tag = headers.get("ETag", "").removeprefix("W/")
    return Version(None if _is_encoded(response) else size, tag or headers.get("Last-Modified", ""))


def _entry_of(response: Any, url: Url) -> Entry:
    version, modified = _version_of(response), unix_time(response.headers.get("Last-Modified", ""))
    # Servers redirect a folder's name to the same with a slash.
    is_folder = response.url.path.endswith(f"/{url.names[-1]}/")
    return Entry(Stat(is_folder, version.size or 0, modified), version)


def _content_range(response: Any, field: str) -> int | None:
    sent = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    return int(sent[field]) if sent and sent[field] else None
