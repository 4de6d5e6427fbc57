"""The signals that ask a process to stop."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator

_STOPS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]
_SIGACTION_SIZE = 1024  # more than any system's `struct sigaction`, which we never look into


@contextlib.contextmanager
def handled_by(handler: Callable[[int], object]) -> Iterator[None]:
    """Send the stop signals to `handler` within the block, except ignored ones, as under nohup."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other may set a handler
            for number in _STOPS:
                if (previous := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                    stack.enter_context(_restoring_native_action(number))
                    stack.callback(signal.signal, number, previous)
                    signal.signal(number, lambda received, _: handler(received))
        yield


@contextlib.contextmanager
def _restoring_native_action(number: int) -> Iterator[None]:
    """Afterwards, put back what the operating system had on record for the signal.

    Python's `signal` module knows only the handlers that were set through it. Restoring by it alone
    would erase a handler that was installed from C, and flags such as SA_RESTART.
    """
    if os.name != "posix":
        yield
        return
    sigaction, saved = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(_SIGACTION_SIZE)
    is_saved = sigaction(int(number), None, saved) == 0
    try:
        yield
    finally:
        if is_saved:
            sigaction(int(number), saved, None)


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    """Signals that arrive inside the block are delivered when it ends, except a second Ctrl-C."""
    received: list[int] = []

    def postpone(number: int) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    try:
        with handled_by(postpone):
            yield
    finally:
        for number in dict.fromkeys(received):
            signal.raise_signal(number)


@contextlib.contextmanager
def keeping_interrupts() -> Iterator[None]:
    """Raise, when the block ends, a Ctrl-C that Python dropped within it.

    Python can't raise from a finalizer, such as `__del__` or the clean-up of a generator. If Ctrl-C
    arrives while one runs, it only prints "Exception ignored".
    """
    if threading.current_thread() is not threading.main_thread():  # signals go to that one
        yield
        return
    previous, dropped = sys.unraisablehook, []

    def keep(unraisable: "sys.UnraisableHookArgs") -> None:
        if isinstance(unraisable.exc_value, KeyboardInterrupt | SystemExit):
            dropped.append(unraisable.exc_value)
        else:
            previous(unraisable)

    sys.unraisablehook = keep
    try:
        yield
    finally:
        sys.unraisablehook = previous
        if dropped:
            raise dropped[0]
