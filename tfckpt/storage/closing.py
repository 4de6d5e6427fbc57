"""Close the files of a call when it ends, since Windows can't delete a file that is open.

A file also closes with its last reference, but that can come late. A reference cycle lasts until it
is collected, and an exception's traceback keeps the local variables of every function that it
passed through, among them arrays that map a file.

So when a call fails on Windows, this module also clears tfckpt's own frames in the traceback. The
traceback still shows every line, but a post-mortem debugger there finds no local variables inside
tfckpt.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from tfckpt.util import signals

P = ParamSpec("P")
T = TypeVar("T")

_closers: ContextVar[list[Callable[[], None]] | None] = ContextVar("closers", default=None)


def after_call(close: Callable[[], None]) -> None:
    """Run `close` when the innermost decorated call ends, if there is one."""
    if (closers := _closers.get()) is not None:
        closers.append(close)


def closes_files(function: Callable[P, T]) -> Callable[P, T]:
    """Close what the call opened, however it ends. A checkpoint that was passed in stays open."""
    return _closing(function, on_success=True)


def closes_files_on_error(function: Callable[P, T]) -> Callable[P, T]:
    """Close what the call opened only if it fails, as its result goes on reading the files."""
    return _closing(function, on_success=False)


def _closing(function: Callable[P, T], on_success: bool) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        closers: list[Callable[[], None]] = []
        token, close_now = _closers.set(closers), on_success
        try:
            # Skip `keeping_interrupts` for the many short calls that only close on error.
            if not on_success:
                return function(*args, **kwargs)
            with signals.keeping_interrupts():
                return function(*args, **kwargs)
        except BaseException as error:
            close_now = True
            if sys.platform == "win32":
                _clear_our_frames(error)
            raise
        finally:
            _closers.reset(token)
            for close in closers:
                if close_now:
                    close()
                else:
                    after_call(close)

    return call


def _clear_our_frames(error: BaseException) -> None:
    """Drop the local variables of tfckpt's frames, in the error and in those chained to it."""
    pending, seen = [error], set()
    while pending:
        seen.add(id(error := pending.pop()))
        pending += [e for e in (error.__cause__, error.__context__) if e and id(e) not in seen]
        step = error.__traceback__
        while step:
            if step.tb_frame.f_globals.get("__name__", "").startswith("tfckpt."):
                with contextlib.suppress(RuntimeError):  # the frame is still executing
                    step.tb_frame.clear()
            step = step.tb_next
