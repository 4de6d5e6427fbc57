"""Memory that the threads of one call use again and again.

Fresh memory costs a page fault for every few kilobytes, which takes longer than reading into it.

Nobody gives a buffer back by hand. An array from `empty` refers to a `_Loan`, and so does every
view and memoryview of that array. The pool lends the buffer again only when the loan is gone, which
means that nothing can reach the old values. So such an array is as safe to keep as any other.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

A = TypeVar("A")
B = TypeVar("B")
Array = np.ndarray[Any, np.dtype[Any]]

_SMALLEST = 64 << 10  # the allocator itself reuses smaller blocks
_LARGEST = 32 << 20
_MAX_IDLE = 32 << 20


class _Loan:
    """The base of one array in a buffer."""

    def __init__(self, buffer: _Buffer) -> None:
        self._memory, self.__array_interface__ = buffer.memory, buffer.interface


class _Buffer:
    def __init__(self, size: int) -> None:
        self.size, self.memory = size, np.empty(size, np.uint8)
        self.interface = self.memory.__array_interface__
        self.loan: Callable[[], _Loan | None] = lambda: None  # a weak reference, once it is lent


class _Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._buffers: list[_Buffer] = []  # the last one lent is first

    def lend(self, nbytes: int) -> Array:
        size = 1 << (nbytes - 1).bit_length()  # a power of two, so that buffers fit later requests
        with self._lock:
            buffer = self._take_idle(size)
            loan = _Loan(buffer)
            buffer.loan = weakref.ref(loan)
            self._buffers.insert(0, buffer)
        return np.asarray(loan)

    def _take_idle(self, size: int) -> _Buffer:
        """The idle buffer that is most likely in the processor's cache, or else a new one."""
        for position, buffer in enumerate(self._buffers):
            if buffer.size == size and buffer.loan() is None:
                return self._buffers.pop(position)
        # Before the pool grows, drop the oldest idle buffers of the other sizes.
        kept, idle = [], 0
        for buffer in self._buffers:
            idle += 0 if buffer.loan() else buffer.size
            if buffer.loan() or idle <= _MAX_IDLE:
                kept.append(buffer)
        self._buffers = kept
        return _Buffer(size)


_pool: ContextVar[_Pool | None] = ContextVar("pool", default=None)


def reusing(function: Callable[[A], B]) -> Callable[[A], B]:
    """Wrap a function so that `empty` takes memory from one pool in all calls, on any thread.

    That is the caller's pool if it has one, or else a new one.
    """
    pool = _pool.get() or _Pool()

    def call(argument: A) -> B:
        token = _pool.set(pool)
        try:
            return function(argument)
        finally:
            _pool.reset(token)

    return call


def empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Like `np.empty`. Inside a function that is `reusing`, the memory comes from its pool."""
    pool, dtype = _pool.get(), np.dtype(dtype)
    nbytes = math.prod(shape) * dtype.itemsize
    if pool is None or dtype.hasobject or not _SMALLEST <= nbytes <= _LARGEST:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, pool.lend(nbytes))
