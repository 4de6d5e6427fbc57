"""Files and folders behind a URL, through fsspec."""

from __future__ import annotations

import contextlib
import datetime
import errno
import re
import tempfile
import threading
import time
import urllib.parse
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from tfckpt.errors import DeniedError, InvalidError, NotFoundError, StorageError
from tfckpt.storage.folder import Folder, Stat
from tfckpt.storage.source import Memory, Source
from tfckpt.storage.spool import Spool, Spooled

T = TypeVar("T")

ATTEMPTS = 3
_HTTP = ("http://", "https://")
_USER_AND_PASSWORD = re.compile(r"(?<=://)([^/]*|[^/:]*:[^/0-9][^@]*)@")
_QUERY = re.compile(r"(?<!\?)\?(?!\?|-of-).*", re.S)  # but not the ????? of a V1 pattern
_SECRET_OPTION = re.compile(r"key|secret|token|pass|auth|cred|cookie|header|sas|connection", re.I)


def split_url(url: str, options: Mapping[str, Any]) -> tuple[RemoteFolder, list[str]]:
    """The root of a URL, and the names below it."""
    query = ""
    if is_http := url.lower().startswith(_HTTP):
        query = match[0] if (match := _QUERY.search(url)) else ""
    start = login.end() if (login := _USER_AND_PASSWORD.search(url)) else url.rindex("://") + 3
    host, *names = url[start:].removesuffix(query).split("/")
    if url.startswith("memory://") and host:  # has no hosts or buckets
        host, names = "", [host, *names]
    if is_http:
        names = [urllib.parse.unquote(name) for name in names]
    root = url[:start] + host + ("" if url.startswith("memory://") else "/")
    return RemoteFolder(root, query, options), names or [""]


class RemoteFolder(Folder):
    remote = True

    def __init__(self, url: str, query: str, options: Mapping[str, Any]) -> None:
        self._url = url  # ends with a slash
        self._query = query  # often a token, so it goes with every file
        self._options = dict(options)
        self._is_http = url.lower().startswith(_HTTP)
        self._connection: tuple[Any, str] | None = None

    def path(self, name: str) -> str:
        return self._url + self._quote(name) + self._query

    def label(self, name: str = "") -> str:
        return _USER_AND_PASSWORD.sub("", self._url) + name

    def child(self, name: str) -> RemoteFolder:
        return RemoteFolder(f"{self._url}{self._quote(name)}/", self._query, self._options)

    def info(self, name: str) -> dict[str, Any] | None:
        def ask(system: Any, path: str) -> dict[str, Any]:
            system.invalidate_cache(path)
            return dict(system.info(path))

        try:
            return self.request(name, "look at it", ask)
        except NotFoundError:
            return None

    def stat(self, name: str) -> Stat | None:
        try:
            info = self.info(name)
        except DeniedError as error:
            self.denial, info = error, None
        if info is None:
            return None
        return Stat(info["type"] == "directory", info.get("size") or 0, _modified(info))

    def listing(self) -> dict[str, bool] | None:
        def ask(system: Any, path: str) -> list[dict[str, Any]]:
            system.invalidate_cache(path)
            return list(system.ls(path, detail=True))

        if self._is_http:
            return None
        try:
            entries = self.request("", "list it", ask)
        except NotFoundError:
            return {}
        except DeniedError:
            return None
        own = self._connect()[1].strip("/")
        return {
            entry["name"].rstrip("/").rpartition("/")[2]: entry["type"] == "directory"
            for entry in entries
            if entry["name"].strip("/") != own
        }

    def file(self, name: str) -> Source:
        if (info := self.info(name)) is None:
            raise NotFoundError("the server has no such file. Check the URL.", self.label(name))
        return RemoteFile(self, name, info)

    @contextlib.contextmanager
    def workspace(self) -> Iterator[str]:
        if self._is_http:
            raise InvalidError("cannot write over plain HTTP. Save elsewhere.", self.label())
        with tempfile.TemporaryDirectory(prefix="tfckpt-") as directory:
            yield directory

    def install(self, staged: str, name: str, keep: bool = False) -> None:
        def upload(system: Any, path: str) -> None:
            try:
                system.put_file(staged, path)
            except FileNotFoundError:  # a store with real folders, and this one is new
                if system.async_impl:
                    raise
                system.makedirs(self._connect()[1], exist_ok=True)
                system.put_file(staged, path)

        self.request(name, "upload it", upload)

    def remove(self, name: str) -> None:
        with contextlib.suppress(NotFoundError):
            self.request(name, "delete it", lambda system, path: system.rm_file(path))

    def request(self, name: str, action: str, call: Callable[[Any, str], T]) -> T:
        """Run `call(file system, path)`, again after a passing fault. Errors hold no secrets."""
        system, base = self._connect()
        path = self.path(name) if self._is_http else f"{base.rstrip('/')}/{name}"
        for attempt in range(ATTEMPTS):
            time.sleep(0.1 * attempt)
            try:
                return call(system, path)
            except Exception as error:  # each backend has its own
                kind, reason = _classify(error)
            if kind is not StorageError:
                break
        advice = {
            NotFoundError: "Check the URL.",
            DeniedError: "Check the credentials in storage_options.",
            StorageError: "Check the connection and try again.",
        }[kind]
        # Raised out here, so that the original, which may quote the URL, is not chained.
        failure = kind(f"cannot {action}: {self._scrub(reason)}. {advice}", self.label(name))
        failure.errno = {NotFoundError: errno.ENOENT, DeniedError: errno.EACCES}.get(kind)
        raise failure

    def _quote(self, name: str) -> str:
        return urllib.parse.quote(name, errors="surrogateescape") if self._is_http else name

    def _connect(self) -> tuple[Any, str]:
        if self._connection is None:
            try:
                import fsspec
            except ImportError:
                raise InvalidError(
                    "URLs need fsspec. Install tfckpt with its extra `remote`, or run "
                    "`pip install 'fsspec[http]'`; add s3fs for S3 or gcsfs for Google Cloud.",
                    self.label(),
                ) from None
            # Our URLs are quoted already; quoting again would break a signature.
            options = {"encoded": True} | self._options if self._is_http else self._options
            try:
                self._connection = fsspec.core.url_to_fs(self._url, **options)
                return self._connect()
            except Exception as error:  # an unknown scheme, a missing backend, a wrong option
                reason = self._scrub(str(error))
            raise InvalidError(f"cannot reach this kind of URL: {reason}", self.label())
        return self._connection

    def _scrub(self, message: str) -> str:
        message = _USER_AND_PASSWORD.sub("", re.sub(r"(://[^\s'\"?]*)\?[^\s'\"]*", r"\1", message))
        login = _USER_AND_PASSWORD.search(self._url)
        secrets = [*_secrets(self._options), self._query, *(login[1].split(":") if login else ())]
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= 4:
                message = message.replace(secret, "***")
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteFolder, (self._url, self._query, self._options)


def _secrets(value: object, secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _secrets(inner, secret or bool(_SECRET_OPTION.search(str(key))))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets(inner, secret)
    elif secret and isinstance(value, str):
        yield from (value, *value.split()[-1:])


def _classify(error: BaseException) -> tuple[type[NotFoundError | StorageError], str]:
    # fsspec reports any HTTP failure as FileNotFoundError, with the real one as its cause.
    cause = error.__cause__
    if isinstance(error, FileNotFoundError) and type(cause).__module__.startswith("aiohttp"):
        error = cause or error
    elif isinstance(error, FileNotFoundError) and isinstance(cause, OSError):
        error = cause
    status = getattr(error, "status", None)
    if isinstance(error, FileNotFoundError | NotADirectoryError) or status in (404, 410):
        return NotFoundError, "the server has no such file or bucket"
    if isinstance(error, PermissionError) or status in (401, 403):
        return DeniedError, f"access was denied ({f'HTTP {status}' if status else error})"
    if type(error).__name__ == "NoCredentialsError":
        return DeniedError, "no credentials were found (a public bucket takes anon=True)"
    return StorageError, f"HTTP {status}" if status else f"{type(error).__name__}: {error}"


def _modified(info: Mapping[str, Any]) -> float:
    for key in "LastModified", "last_modified", "mtime", "created":
        if isinstance(value := info.get(key), datetime.datetime):
            return value.timestamp()
        if isinstance(value, int | float):
            return value
    return 0.0


def _identity(info: Mapping[str, Any]) -> tuple[object, ...]:
    return info.get("size"), info.get("ETag") or info.get("etag") or _modified(info)


class RemoteFile(Source):
    remote = True

    def __init__(self, folder: RemoteFolder, name: str, info: Mapping[str, Any]) -> None:
        self._folder, self._name, self._info = folder, name, info
        self.label = folder.label(name)
        self._copy: Source | None = None  # from a server that only sends whole files
        self._ranges_work = False
        self._first_read = threading.Lock()

    @property
    def size(self) -> int:
        size = self._info.get("size")
        return self._whole().size if size is None else int(size)

    def read(self, offset: int, size: int) -> memoryview:
        self.require(offset + size)
        if size == 0:
            return memoryview(b"")
        if not self._ranges_work:
            with self._first_read:  # one thread finds out, or each would get the whole file
                if self._copy is None and not self._ranges_work:
                    return self._fetch(offset, size)
        return self._fetch(offset, size) if self._copy is None else self._copy.read(offset, size)

    def read_into(self, offset: int, out: memoryview) -> None:
        out[:] = self.read(offset, len(out))

    def check_unchanged(self) -> None:
        info = self._folder.info(self._name)
        if info is None or _identity(info) != _identity(self._info):
            raise self.replaced()

    def _fetch(self, offset: int, size: int) -> memoryview:
        def get(system: Any, path: str) -> bytes:
            data: bytes = system.cat_file(path, start=offset, end=offset + size)
            if len(data) not in (size, self.size):
                raise OSError(f"the server sent {len(data):,} bytes in place of {size:,}")
            return data

        data = self._folder.request(self._name, "read it", get)
        if len(data) == size:
            self._ranges_work = size < self.size
            return memoryview(data)
        return self._keep(data).read(offset, size)  # the server ignores Range

    def _whole(self) -> Source:
        if self._copy is not None:
            return self._copy
        return self._keep(self._folder.request(self._name, "read it", lambda s, p: s.cat_file(p)))

    def _keep(self, data: bytes) -> Source:
        held = [data]  # emptied once it is on disk
        self._copy = Spooled(Spool(), Memory(b"", self.label), lambda _: iter([held.pop()]))
        self._copy.require(len(data))
        return self._copy

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteFile, (self._folder, self._name, self._info)
