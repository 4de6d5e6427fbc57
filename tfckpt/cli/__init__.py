"""The `tfckpt` command. grammar.py lists its flags, and each subcommand has a module with `run`.

A subcommand calls the library and prints the result. Whatever goes wrong, the user gets a message
and an exit status, never a traceback.
"""

import contextlib
import errno
import gc
import importlib
import io
import os
import signal
import stat
import sys
import warnings
from collections.abc import Iterator, Sequence

from tfckpt.cli.output import EXIT_CHECK_FAILED, EXIT_ERROR, note, redact
from tfckpt.errors import (
    CheckpointError,
    CheckpointWarning,
    CorruptCheckpointError,
    is_about_the_data,
)
from tfckpt.util import signals

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # what a shell reports for those signals


def start() -> int:
    """`main` in a process of its own, whose settings it may change for a quick start and end."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start threads for nothing
    gc.set_threshold(100_000)  # imports and large listings make many objects, and no garbage
    try:
        return main()
    finally:
        gc.freeze()  # skips the last collection


def main(argv: Sequence[str] | None = None) -> int:
    _prepare_streams()
    words = sys.argv[1:] if argv is None else argv
    if any("://" in word for word in words):
        import logging

        # Cloud libraries log whole tracebacks, which Python prints if there is no handler.
        logging.getLogger().addHandler(logging.NullHandler())
    try:
        return _run(words)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except CheckpointError as error:
        note(redact(str(error), words))
        is_damage = isinstance(error, CorruptCheckpointError) and is_about_the_data(error)
        return EXIT_CHECK_FAILED if is_damage else EXIT_ERROR
    except OSError as error:  # from printing, since the library raises only CheckpointError
        pipe_closed = _is_closed_pipe(error)
        # Otherwise Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if pipe_closed:
            return _PIPE_CLOSED
        note(f"cannot go on: {error}")
        return EXIT_ERROR
    except MemoryError:
        note("there is not enough memory. Select fewer tensors, or use a larger machine.")
        return EXIT_ERROR
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        note(f"internal error: {error!r}. Please report it; `python -X dev -m tfckpt` shows more.")
        return EXIT_ERROR


def _is_closed_pipe(error: OSError) -> bool:
    if error.errno == errno.EINVAL:  # Windows's error for a closed pipe
        return stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return isinstance(error, BrokenPipeError)


def _prepare_streams() -> None:
    for name in "stdout", "stderr":
        if getattr(sys, name) is None:  # closed by the caller, or there is no console
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # the console may not be UTF-8


def _run(words: Sequence[str]) -> int:
    from tfckpt.cli.arguments import parse  # here, so that Ctrl-C during the imports is caught

    try:
        args = parse(words)
        with warnings.catch_warnings(), _cleaning_up_when_stopped():
            warnings.simplefilter("always", CheckpointWarning)
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            return int(importlib.import_module(f"tfckpt.cli.{args.command}").run(args))
    finally:
        sys.stdout.flush()  # so that a closed pipe is met here, even after --help


@contextlib.contextmanager
def _cleaning_up_when_stopped() -> Iterator[None]:
    """Make `kill` and a closed terminal unwind the stack as Ctrl-C does, to delete staged files."""
    received: list[int] = []

    def stop(number: int) -> None:
        received.append(number)
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        if len(received) == 1:  # a terminal sends several, which must not interrupt the clean-up
            sys.exit(128 + number)

    with signals.handled_by(stop):
        yield
    if received:  # Python drops an exception that is raised inside a `__del__`
        sys.exit(128 + received[0])
