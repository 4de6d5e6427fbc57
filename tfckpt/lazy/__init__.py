"""Lazy tensors. Every reader yields arrays, every edit maps them, every writer consumes them."""

import contextlib
import gc
from collections.abc import Iterator

from tfckpt.lazy.array import LazyArray

LazyArrays = dict[str, LazyArray]


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For making an object per tensor. Searching those for cycles again and again costs a third."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
