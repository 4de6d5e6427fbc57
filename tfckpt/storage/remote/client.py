"""Requests to any fsspec file system. They are retried, and their errors hold no secrets."""

import contextlib
import datetime
import errno
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from tfckpt.errors import DeniedError, InvalidError, NotFoundError, StorageError
from tfckpt.storage.folder import Stat
from tfckpt.storage.remote.url import Url, scrub

T = TypeVar("T")

ATTEMPTS = 3
_TIME_KEYS = ("LastModified", "last_modified", "mtime", "created")


class Version(NamedTuple):
    """What a server says of a file. Another file under the same name compares unequal."""

    size: int | None
    tag: str  # an ETag, or else a time


class Entry(NamedTuple):
    stat: Stat
    version: Version


class Client:
    def __init__(self, root: Url, options: Mapping[str, Any]) -> None:
        self._root, self._options = root, dict(options)
        self._systems: dict[int, Any] = {}  # by process: a connection doesn't survive a fork

    def look(self, url: Url) -> Entry | None:
        def ask(system: Any) -> Entry:
            system.invalidate_cache(path := _path(system, url))
            return _entry(system.info(path))

        with contextlib.suppress(NotFoundError):
            return self._request(url, "look at it", ask)
        return None

    def list(self, url: Url) -> dict[str, Stat] | None:
        """None where the protocol has no listings."""

        def ask(system: Any) -> dict[str, Stat]:
            system.invalidate_cache(path := _path(system, url))
            # A name can be a folder and a file at once. The file comes last, and wins as in `look`.
            infos = sorted(system.ls(path, detail=True), key=lambda i: i["type"] != "directory")
            return {
                info["name"].rstrip("/").rpartition("/")[2]: _entry(info).stat
                for info in infos
                if info["name"].strip("/") != path.strip("/")
            }

        with contextlib.suppress(NotFoundError):
            return self._request(url, "list it", ask)
        return {}

    def read(self, url: Url, start: int, stop: int) -> tuple[bytes, Version | None]:
        """A range or its beginning, and the version that it came from if the answer tells.

        No bytes mean that the server sends only whole files.
        """

        def get(system: Any) -> bytes:
            if not (data := system.cat_file(_path(system, url), start=start, end=stop)):
                raise OSError("the server sent no data")
            return bytes(data) if len(data) <= stop - start else b""

        return self._request(url, "read it", get), None

    def download(self, url: Url) -> Iterator[bytes]:
        yield self._request(url, "read it", lambda system: system.cat_file(_path(system, url)))

    def upload(self, staged: str, url: Url) -> None:
        def put(system: Any) -> None:
            path = _path(system, url)
            try:
                system.put_file(staged, path)
            except FileNotFoundError:
                if system.async_impl:  # an object store, where this would make a bucket
                    raise
                system.makedirs(path.rpartition("/")[0], exist_ok=True)
                system.put_file(staged, path)

        self._request(url, "upload it", put)

    def delete(self, url: Url) -> None:
        with contextlib.suppress(NotFoundError):
            self._request(url, "delete it", lambda system: system.rm_file(_path(system, url)))

    def _request(
        self, url: Url, action: str, call: Callable[[Any], T], attempts: int = ATTEMPTS
    ) -> T:
        """Run `call(file system)`, and again after a fault that may pass."""
        system = self._connect(url)
        for attempt in range(attempts):
            time.sleep(0.1 * attempt)
            try:
                return call(system)
            except Exception as error:  # each backend has its own
                kind, reason, advice = _classify(error)
            if kind is not StorageError:
                break
        # Raised out here, so that the original, which may quote the URL, is not chained.
        failure = kind(f"cannot {action}: {self._scrub(reason)}. {advice}", url.label)
        failure.errno = {NotFoundError: errno.ENOENT, DeniedError: errno.EACCES}.get(kind)
        raise failure

    def _connect(self, url: Url) -> Any:
        if (system := self._systems.get(os.getpid())) is not None:
            return system
        try:
            import fsspec
        except ImportError:
            raise InvalidError(
                "URLs need fsspec. Install tfckpt with its extra `remote`, or run "
                "`pip install 'fsspec[http]'`; add s3fs for S3 or gcsfs for Google Cloud.",
                url.label,
            ) from None
        try:
            system, _ = fsspec.core.url_to_fs((self._root / "").full, **self._options)
            return self._systems.setdefault(os.getpid(), system)
        except Exception as error:  # an unknown scheme, a missing backend, a wrong option
            reason = self._scrub(str(error))
        raise InvalidError(
            f"cannot connect: {reason}. Check the URL and storage_options.", url.label
        )

    def _scrub(self, message: str) -> str:
        return scrub(message, self._root, self._options).rstrip(". ")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._root, self._options)


def _path(system: Any, url: Url) -> str:
    # Private by name, but part of what fsspec asks every backend to implement.
    return str(system._strip_protocol(url.full))


def _entry(info: Mapping[str, Any]) -> Entry:
    when = next((info[key] for key in _TIME_KEYS if info.get(key)), None)
    when = when.timestamp() if isinstance(when, datetime.datetime) else when
    size, modified = info.get("size"), when if isinstance(when, int | float) else 0.0
    tag = info.get("ETag") or info.get("etag") or when or info.get("modify")
    return Entry(Stat(info["type"] == "directory", size or 0, modified), Version(size, str(tag)))


def _classify(error: Exception) -> tuple[type[NotFoundError | StorageError], str, str]:
    """Our kind of error, what happened, and the next step."""
    check = "Check the credentials in storage_options"
    status = getattr(error, "status", None)
    status = status if isinstance(status, int) and status >= 400 else None
    if isinstance(error, FileNotFoundError | NotADirectoryError) or status in (404, 410):
        return NotFoundError, "the server has no such file or bucket", "Check the URL."
    if isinstance(error, PermissionError) or status in (401, 403):
        reason = f"access was denied ({f'HTTP {status}' if status else error})"
        return DeniedError, reason, f"{check}, and the URL: some servers deny what is absent."
    if type(error).__name__ == "NoCredentialsError":
        return DeniedError, "no credentials were found", f"{check}; anon=True needs none."
    reason = f"HTTP {status}" if status else f"{type(error).__name__}: {error}".rstrip(": ")
    return StorageError, reason, "Check the connection and try again."
