"""Lend fsspec file systems to one request at a time.

A synchronous file system is not safe to share between threads: for FTP and SFTP it is a single
connection, on which two requests would get each other's replies.
"""

import contextlib
import math
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

Disconnect = Callable[[Any], None]

_pools: "weakref.WeakValueDictionary[Hashable, Pool]" = weakref.WeakValueDictionary()
# A forked child must not even collect its parent's connections, as that would say goodbye on them.
_inherited: list[Any] = []


class Pool:
    """The connections of one process to one server. They close when the pool is collected."""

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
            # This one may be in the middle of a reply, and the idle ones may have been dropped too.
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
        """Count the connections that are left. Servers limit their number, so open no more."""
        with self._changed:
            self._lent -= 1
            left = self._lent + len(self._idle)
            self._limit = left or self._limit
            self._changed.notify_all()
            return left


def pool_for(server: Hashable, disconnect: Disconnect) -> Pool:
    """A forked child gets a new pool, so it inherits neither a connection nor a held lock."""
    key = server, os.getpid()
    return _pools.get(key) or _pools.setdefault(key, Pool(disconnect))


def _close(systems: list[Any], disconnect: Disconnect, owner: int) -> None:
    if os.getpid() != owner:
        _inherited.extend(systems)
        return
    for system in systems:
        with contextlib.suppress(Exception):  # it may be broken already
            disconnect(system)
