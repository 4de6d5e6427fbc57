"""A progress bar that costs nothing until a call proves long."""

from __future__ import annotations

import functools
import sys
import time
from typing import Any

DELAY = 0.5  # seconds


class Progress:
    """`show` is True for a bar, False for none, and None for one on long calls in a notebook."""

    def __init__(self, show: bool | None, label: str = "", total: int = 0) -> None:
        self._show = "ipykernel" in sys.modules if show is None else show
        self._due = time.monotonic() + (0 if show else DELAY)
        self._label, self._total, self._done = label, total, 0
        self._bar: Any = None

    def advance(self, nbytes: int) -> None:
        self._done += nbytes
        if self._bar is None and self._show and time.monotonic() >= self._due:
            self._bar = _bar_class()(
                desc=self._label, total=self._total, unit="B", unit_scale=True, leave=False
            )
        if self._bar is not None:
            self._bar.update(min(self._done, self._total) - self._bar.n)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()


@functools.cache
def _bar_class() -> Any:
    """A tqdm that leaves nothing behind in the process.

    By default, tqdm starts a thread that never ends, and makes a multiprocessing lock, after which
    the program can no longer call `multiprocessing.set_start_method`.
    """
    import importlib.util

    import tqdm.std

    base: Any = tqdm.std.tqdm
    # In a notebook without ipywidgets, importing `tqdm.auto` would warn.
    if "ipykernel" in sys.modules and importlib.util.find_spec("ipywidgets"):
        base = importlib.import_module("tqdm.auto").tqdm
    bar: Any = type("Bar", (base,), {"monitor_interval": 0})
    # Use the thread lock that the program's own tqdm bars also take.
    bar.set_lock(vars(tqdm.std)["TqdmDefaultWriteLock"].th_lock)
    return bar
