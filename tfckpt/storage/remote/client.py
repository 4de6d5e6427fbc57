"""Requests to any fsspec file system. They are retried, and their errors hold no secrets."""

from __future__ import annotations

import contextlib
import datetime
import itertools
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from tfckpt.errors import InvalidError, NotFoundError, StorageError
from tfckpt.storage.folder import Stat
from tfckpt.storage.remote.failures import WAIT_LIMIT, Failure, classify
from tfckpt.storage.remote.url import Url, scrub

T = TypeVar("T")

ATTEMPTS = 3
PATIENCE = 60  # seconds of silence after which an attempt ends, where we can set that
_MAX_WAITS = 10  # for Retry-After; these don't count as attempts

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
Listing = dict[str, Stat | None]  # None for a link, as a listing doesn't say where it leads
Disconnect = Callable[[Any], None]
_pools: weakref.WeakValueDictionary[Hashable, Pool] = weakref.WeakValueDictionary()
# A forked child keeps its parent's connections alive here. If one were garbage-collected, it would
# close the parent's session with the server.
_inherited: list[Any] = []


class Version(NamedTuple):
    """What distinguishes a file from another that later takes its name."""

    size: int | None  # None if the server doesn't say
    tag: str  # an ETag or a hash, or else the modification time; empty if there is neither


class Entry(NamedTuple):
    """What a server says about one name, in the same terms for every back end."""

    stat: Stat
    version: Version


def from_info(info: Mapping[str, Any]) -> Entry:
    """Convert the result of fsspec's `info`, or one item of its `ls`."""
    when = _first(info, _TIME_KEYS)
    when = when.timestamp() if isinstance(when, datetime.datetime) else when
    size, modified = info.get("size"), when if isinstance(when, int | float) else 0.0
    tag = _first(info, _VERSION_KEYS) or when or _first(info, _OTHER_TIME_KEYS)
    return Entry(Stat(info["type"] == "directory", size or 0, modified), Version(size, str(tag)))


def is_link(info: Mapping[str, Any]) -> bool:
    """Whether it is a link. SFTP and FTP's MLSD say so in the type, FTP's LIST only in the mode."""
    return "link" in info["type"].lower() or str(info.get("unix.mode")).startswith("l")


def _first(info: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((info[key] for key in keys if info.get(key)), "")


class Client:
    """Each public method is one request. Threads and forked children can share a client."""

    connect_action = "connect"  # completes "cannot ..."

    def __init__(self, root: Url, options: Mapping[str, Any]) -> None:
        self._root, self._options = root, dict(options)
        self._by_process: dict[int, Any] = {}  # a connection doesn't survive a fork
        self.has_connected = False

    def look(self, url: Url) -> Entry | None:
        """What is at the URL now, or None if nothing is."""
        return self._call(url, "look at it", _none_if_absent(self._look))

    def list(self, url: Url) -> Listing | None:
        """What a folder holds now; nothing if it is absent. None if the protocol can't list."""

        def ask(system: Any, path: str) -> Listing:
            # An object store can have a folder and a file of one name. As in `look`, the file wins.
            infos = sorted(self._list(system, path), key=lambda info: info["type"] != "directory")
            return {
                info["name"].rstrip("/").rpartition("/")[2]: None
                if is_link(info)
                else from_info(info).stat
                for info in infos
                if info["name"].strip("/") != path.strip("/")
            }

        return self._call(url, "list it", _none_if_absent(ask)) or {}

    def read(self, url: Url, start: int, stop: int) -> tuple[bytes, Version | None]:
        """The bytes of a range, or the first of them, and their version if the answer gives it.

        The bytes are empty if the server can send only whole files. Use `download` then.
        """

        def get(system: Any, path: str) -> tuple[bytes, Version | None]:
            data, version = self._read(system, path, start, stop)
            if data is None or len(data) > stop - start:
                return b"", None
            if not data:
                raise OSError("the server sent no data")
            return bytes(data), version

        return self._call(url, "read it", get)

    def download(self, url: Url) -> Iterator[bytes]:
        yield self._call(url, "read it", self._read_all)

    def upload(self, staged: str, url: Url) -> None:
        def put(system: Any, path: str) -> None:
            self._forget_listings(system, path)
            try:
                system.put_file(staged, path)
            except FileNotFoundError:
                if system.async_impl:  # an object store, where `makedirs` would make a bucket
                    raise
                system.makedirs(path.rpartition("/")[0], exist_ok=True)
                system.put_file(staged, path)

        self._call(url, "upload it", put)

    def delete(self, url: Url) -> None:
        self._call(url, "delete it", _none_if_absent(lambda system, path: system.rm_file(path)))

    # One attempt at each request. Subclasses replace those that their back end does badly.

    def _connect(self, **options: Any) -> Any:
        import fsspec

        return fsspec.core.url_to_fs(self._address(self._root / ""), **options)[0]

    @staticmethod
    def _disconnect(system: Any) -> None:
        """Most file systems have nothing to close."""

    def _forget_listings(self, system: Any, path: str) -> None:
        """Drop the cached listings of a path and its parent, which fsspec uses however old."""
        bare = path.rstrip("/") or path
        for cached in {path, bare, system._parent(bare)}:
            system.invalidate_cache(cached)

    def _look(self, system: Any, path: str) -> Entry:
        self._forget_listings(system, path)
        return from_info(system.info(path))

    def _list(self, system: Any, path: str) -> Any:
        self._forget_listings(system, path)
        return system.ls(path, detail=True)

    def _read(
        self, system: Any, path: str, start: int, stop: int
    ) -> tuple[bytes | None, Version | None]:
        """The bytes (None if the server refuses ranges) and their version, if it is given."""
        from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

        if system.async_impl or type(system).cat_file is not AbstractFileSystem.cat_file:
            return system.cat_file(path, start=start, end=stop), None
        # The default `cat_file` goes through a buffered file, which reads megabytes ahead.
        with system.open(path, "rb") as file:
            if isinstance(file, AbstractBufferedFile):
                return file._fetch_range(start, stop), None
            file.seek(start)
            return file.read(stop - start), None

    def _read_all(self, system: Any, path: str) -> bytes:
        return bytes(system.cat_file(path))

    # Connecting and retrying

    def _call(self, url: Url, action: str, call: Callable[[Any, str], T]) -> T:
        """Request `call(file system, path)`, with the back end's own spelling of the path."""
        # `_strip_protocol` is private by name, but fsspec asks every back end to implement it.
        address = self._address(url)
        return self._request(url, action, lambda fs: call(fs, str(fs._strip_protocol(address))))

    def _address(self, url: Url) -> str:
        return url.full

    def _request(self, url: Url, action: str, call: Callable[[Any], T]) -> T:
        """Run `call(file system)`, and again after a failure that may pass."""
        _require_fsspec(url)
        failures, waited = 0, 0.0
        for tries in itertools.count(1):
            connecting = True
            try:
                with self._borrow() as system:
                    connecting, self.has_connected = False, True
                    return call(system)
            except Exception as error:  # each back end has its own
                failure = classify(error, connecting)
            if failure.retry_after is None:
                failures += 1
                if failure.kind is not StorageError or failures == ATTEMPTS:
                    break
            elif (waited := waited + failure.retry_after) > WAIT_LIMIT or tries > _MAX_WAITS:
                failure = failure.too_busy()
                break
            time.sleep(max(failure.retry_after or 0, 0.1 * tries))
        # Raised outside `except`, so that the original, which may quote a secret, is not chained.
        raise self._error(failure, self.connect_action if connecting else action, url)

    def _error(self, failure: Failure, action: str, url: Url) -> Exception:
        reason = scrub(failure.reason, self._root, self._options).rstrip(". ")
        return failure._replace(reason=reason).error(action, url.label)

    def _borrow(self) -> contextlib.AbstractContextManager[Any]:
        """A file system that this thread may use."""
        if (held := self._by_process.get(os.getpid())) is None:
            held = self._by_process.setdefault(os.getpid(), self._system_or_pool())
        if isinstance(held, Pool):
            # Bypass fsspec's cache of instances, which would share this connection with others.
            options = self._options | {"skip_instance_cache": True}
            return held.borrow(lambda: self._connect(**options))
        return contextlib.nullcontext(held)

    def _system_or_pool(self) -> Any:
        import fsspec

        backend = fsspec.get_filesystem_class(self._root.scheme)
        if backend.async_impl or self._root.scheme == "memory":  # threads can share these
            return self._connect(**self._options)
        server = backend, self._root, fsspec.utils.tokenize(self._options)
        return pool_for(server, self._disconnect)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._root, self._options)


def _none_if_absent(call: Callable[[Any, str], T]) -> Callable[[Any, str], T | None]:
    def wrapped(system: Any, path: str) -> T | None:
        try:
            return call(system, path)
        except Exception as error:
            if classify(error).kind is NotFoundError:
                return None
            raise

    return wrapped


def _require_fsspec(url: Url) -> None:
    try:
        import fsspec  # noqa: F401
    except ImportError:
        raise InvalidError(
            "URLs need fsspec. Install tfckpt with its extra `remote`, or run "
            "`pip install 'fsspec[http]'`; add s3fs for S3 or gcsfs for Google Cloud.",
            url.label,
        ) from None


class Pool:
    """The connections of one process to one server, each lent to one request at a time.

    A synchronous file system is not safe to share between threads: for FTP and SFTP it is a single
    connection, on which two requests would get each other's replies. The connections close when
    the pool is collected.
    """

    def __init__(self, disconnect: Disconnect) -> None:
        self._disconnect = disconnect
        self._idle: list[Any] = []
        self._lent = 0
        self._limit = math.inf
        self._changed = threading.Condition()
        weakref.finalize(self, _close, self._idle, disconnect, os.getpid())

    @contextlib.contextmanager
    def borrow(self, connect: Callable[[], Any]) -> Iterator[Any]:
        system = self._take(connect)
        try:
            yield system
        except BaseException:
            # Close all: this connection may be in the middle of a reply, and the server may have
            # dropped the idle ones too.
            with self._changed:
                suspect, self._idle[:] = [system, *self._idle], []
            _close(suspect, self._disconnect, os.getpid())
            self._lose_one()
            raise
        with self._changed:
            self._idle.append(system)
            self._lent -= 1
            self._changed.notify_all()

    def _take(self, connect: Callable[[], Any]) -> Any:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._idle or self._lent < self._limit)
                self._lent += 1
                if self._idle:
                    return self._idle.pop()
            try:
                return connect()
            except BaseException as error:
                if not self._lose_one() or not isinstance(error, Exception):
                    raise

    def _lose_one(self) -> int:
        """Give up one connection, and return how many are left.

        The server may have reached its limit of connections, so from now on we open no more than
        are left.
        """
        with self._changed:
            self._lent -= 1
            left = self._lent + len(self._idle)
            self._limit = left or self._limit
            self._changed.notify_all()
            return left


def pool_for(server: Hashable, disconnect: Disconnect) -> Pool:
    """This process's pool for a server. A forked child gets a new one, with no held lock."""
    key = server, os.getpid()
    return _pools.get(key) or _pools.setdefault(key, Pool(disconnect))


def _close(systems: list[Any], disconnect: Disconnect, owner: int) -> None:
    if os.getpid() != owner:
        _inherited.extend(systems)
        return
    for system in systems:
        with contextlib.suppress(Exception):  # it may be broken already
            disconnect(system)
