"""Close the files of a call when it ends, since Windows can't delete a file that is open.

A file also closes with its last reference. That is not enough: an exception keeps the variables of
every function that it passed through, and so does a reference cycle until it is collected.
"""

import contextlib
import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_closers: ContextVar[list[Callable[[], None]] | None] = ContextVar("closers", default=None)


def after_call(close: Callable[[], None]) -> None:
    """Run `close` when the innermost decorated call ends, if there is one."""
    if (closers := _closers.get()) is not None:
        closers.append(close)


def closes_files(function: Callable[P, T]) -> Callable[P, T]:
    """For a call that takes paths. A checkpoint that the caller had opened stays open."""
    return _closing(function, on_success=True)


def closes_files_on_error(function: Callable[P, T]) -> Callable[P, T]:
    """For a call whose result goes on reading the files."""
    return _closing(function, on_success=False)


def _closing(function: Callable[P, T], on_success: bool) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        closers: list[Callable[[], None]] = []
        token, close_now = _closers.set(closers), on_success
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            close_now = True
            _drop_our_variables(error)
            raise
        finally:
            _closers.reset(token)
            for close in closers:
                if close_now:
                    close()
                else:
                    after_call(close)

    return call


def _drop_our_variables(error: BaseException) -> None:
    """They may hold a descriptor or a memory map. The traceback still shows every line."""
    pending, seen = [error], set()
    while pending:
        seen.add(id(error := pending.pop()))
        pending += [e for e in (error.__cause__, error.__context__) if e and id(e) not in seen]
        step = error.__traceback__
        while step:
            if step.tb_frame.f_globals.get("__name__", "").startswith("tfckpt."):
                with contextlib.suppress(RuntimeError):  # it is still running
                    step.tb_frame.clear()
            step = step.tb_next
