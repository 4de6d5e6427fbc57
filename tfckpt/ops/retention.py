"""Which checkpoints to keep. Knows nothing of files or clocks."""

from __future__ import annotations

import copy
import math
from collections.abc import Container, Hashable, Iterable
from numbers import Integral, Real
from typing import Generic, TypeVar

from tfckpt.errors import InvalidError

T = TypeVar("T")


class Retention(Generic[T]):
    """Immutable, so that a save which fails leaves it as it was."""

    def __init__(self, max_to_keep: int | None, hours: float | None, now: float) -> None:
        if max_to_keep is not None and not (isinstance(max_to_keep, Integral) and max_to_keep >= 0):
            raise InvalidError(f"max_to_keep must be a count or None, not {max_to_keep!r}.")
        if hours is not None and not (isinstance(hours, Real) and hours >= 0):
            raise InvalidError(f"keep_checkpoint_every_n_hours must be 0 or more, not {hours!r}.")
        self._limit = max_to_keep
        self._interval = math.inf if hours is None else hours * 3600
        self._deadline = now + self._interval
        self._queue: dict[Hashable, tuple[T, float]] = {}  # oldest first, with the time of saving

    @property
    def kept(self) -> list[T]:
        return [item for item, _ in self._queue.values()]

    def without(self, keys: Container[Hashable]) -> Retention[T]:
        """The state after forgetting some checkpoints, which deletes nothing."""
        result = copy.copy(self)
        result._queue = {key: value for key, value in self._queue.items() if key not in keys}
        return result

    def adopting(self, found: Iterable[tuple[Hashable, T, float]]) -> Retention[T]:
        """The state after taking over older checkpoints, which are deleted before our own."""
        result = copy.copy(self)
        adopted = [(key, (item, time)) for key, item, time in found if key not in self._queue]
        if self._limit and self._interval < math.inf:  # older ones were kept for good
            adopted = adopted[max(len(adopted) + len(self._queue) - self._limit, 0) :]
        result._queue = dict(adopted) | self._queue
        return result

    def after(
        self, key: Hashable, item: T, now: float, ahead_of: Container[Hashable] = ()
    ) -> tuple[Retention[T], T | None]:
        """The state after a save, and the one checkpoint to delete, if any.

        `ahead_of` has the keys that count as newer, though they were saved first.
        """
        if not self._limit:
            return self, None
        result = copy.copy(self)
        queue = {k: v for k, v in self._queue.items() if k != key} | {key: (item, now)}
        result._queue = dict(sorted(queue.items(), key=lambda entry: entry[0] in ahead_of))
        if len(result._queue) <= self._limit:
            return result, None
        oldest, saved_at = result._queue.pop(next(iter(result._queue)))
        if saved_at > self._deadline or not self._interval:  # spared for good
            result._deadline += self._interval
            return result, None
        return result, oldest
