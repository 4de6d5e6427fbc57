"""Locks that a forked child can't inherit in a held state."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any


class ForkSafeLock:
    """A lock that is renewed after a fork, which copies a held lock but not its holder."""

    def __init__(self) -> None:
        self.renew()
        _locks.add(self)

    def renew(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return ForkSafeLock, ()


def _renew_all() -> None:
    for lock in _locks:
        lock.renew()


_locks = weakref.WeakSet[ForkSafeLock]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_all)


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """Like functools', but with no lock: before Python 3.12, that has one for all instances."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute = compute

        def __get__(self, instance: Any, owner: type) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
