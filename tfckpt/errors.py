"""Every error and warning of the package."""

import contextlib
import copy
import errno
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from tfckpt.util.text import printable, shorten


class CheckpointError(Exception):
    """The base of every error that tfckpt raises.

    `file` and `tensor` say where the problem is, or are None. Where a builtin fits
    (`FileNotFoundError`, `KeyError`, `ValueError`, `OSError`), the error is one of those too.
    """

    def __init__(self, problem: str, file: str | None = None, tensor: str | None = None) -> None:
        super().__init__(problem)
        self.file = file
        self.tensor = tensor

    def __str__(self) -> str:
        file = f"{self.file}: " if self.file else ""
        tensor = "" if self.tensor is None else f"tensor '{shorten(self.tensor)}': "
        return printable(f"{file}{tensor}{self.args[0]}")

    def __reduce__(self) -> tuple[Any, ...]:
        number = {"errno": self.errno} if isinstance(self, OSError) else {}
        return type(self), self.args[:1], vars(self) | number


class CorruptCheckpointError(CheckpointError):
    """A checkpoint's files are damaged, incomplete or inconsistent."""


class Malformed(CorruptCheckpointError):
    """Raised by parsers of bare bytes. The caller that knows the file's name reports it."""


class NotFoundError(CheckpointError, FileNotFoundError):
    """There is no checkpoint at a path."""


class MissingShardError(CorruptCheckpointError, FileNotFoundError):
    """A checkpoint lacks one of its files."""


class MissingTensorError(CheckpointError, KeyError):
    """A checkpoint has no tensor of that name."""


class InvalidError(CheckpointError, ValueError):
    """The request cannot be met: a wrong argument, or a file that is something else."""


class StorageError(CheckpointError, OSError):
    """The disk or the server failed."""


class DeniedError(StorageError, PermissionError):
    """The disk or the server refused."""


class ReplacedError(CheckpointError):
    """A file was replaced, overwritten or deleted after it was opened."""


class ShrunkError(ReplacedError, CorruptCheckpointError):
    """A file has lost the bytes to be read since it was opened. A copy may be under way."""


class NoRoomError(StorageError, InvalidError):
    """The job needs more memory or temporary space than it may have."""


class CheckpointWarning(UserWarning):
    """News about a call that succeeded, such as which step it opened."""


def is_about_the_data(error: CheckpointError) -> bool:
    """Whether the cause is the stored data, and not an outage, a denial or a replaced file."""
    is_final = isinstance(error, CorruptCheckpointError | InvalidError)
    return is_final and not isinstance(error, StorageError | ReplacedError)


def with_tensor_name(tensor: str, error: CheckpointError | MemoryError) -> CheckpointError:
    """A copy of `error` that names the tensor, which the layers that raise it don't know."""
    if isinstance(error, MemoryError):
        problem = "there is not enough memory for it. Leave it out, or read it in slices."
        return NoRoomError(problem, tensor=tensor)
    named = copy.copy(error).with_traceback(error.__traceback__)
    if named.tensor is None:
        named.tensor = tensor
    return named


@contextlib.contextmanager
def tensor_errors(tensor: str) -> Iterator[None]:
    try:
        yield
    except (CheckpointError, MemoryError) as error:
        raise with_tensor_name(tensor, error) from None


@contextlib.contextmanager
def os_errors(file: str | None, action: str) -> Iterator[None]:
    """Turn the operating system's errors into ours. The message starts "cannot <action>"."""
    try:
        yield
    except CheckpointError:
        raise
    except OSError as error:
        raise from_os_error(error, file, action) from error


def from_os_error(error: OSError, file: str | None, action: str) -> CheckpointError:
    kind: type[NotFoundError | StorageError] = StorageError
    advice = "Check the path and the disk."
    if isinstance(error, FileNotFoundError):
        kind = NotFoundError
    elif isinstance(error, PermissionError):
        kind, advice = DeniedError, "Check its permissions, and that no program has it open."
    elif error.errno == errno.ENOSPC:
        advice = "Free some space, or use another disk."
    ours = kind(f"cannot {action}: {error.strerror or error}. {advice}", file or error.filename)
    ours.errno = error.errno
    return ours


def warn(message: str) -> None:
    """Warn at the first caller outside the package."""
    frame, level = sys._getframe(), 1  # noqa: SLF001
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "tfckpt":
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), CheckpointWarning, stacklevel=level)
