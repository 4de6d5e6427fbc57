"""The signals that ask a process to stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

_STOPS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@contextlib.contextmanager
def handled_by(handler: Callable[[int], object]) -> Iterator[None]:
    """Within the block, `handler` gets them. Those that are ignored, as under nohup, stay so."""
    with contextlib.ExitStack() as stack:
        for number in _STOPS if threading.current_thread() is threading.main_thread() else ():
            if (previous := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                stack.callback(signal.signal, number, previous)
                signal.signal(number, lambda received, _: handler(received))
        yield


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    """They take effect when the block ends. Only a second Ctrl-C interrupts it."""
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
