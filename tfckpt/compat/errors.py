"""`tf.errors`, and which of them stands for each of ours. Each is a `CheckpointError` too."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tfckpt import errors as ours
from tfckpt.compat import stand_in


class OpError(ours.CheckpointError):
    """The base of TensorFlow's errors. In ours, `node_def` and `op` are None."""

    error_code = 2

    def __init__(self, node_def: Any, op: Any, message: str, error_code: int | None = None) -> None:
        super().__init__(message)
        self.node_def, self.op = node_def, op
        if error_code is not None:
            self.error_code = error_code

    @property
    def message(self) -> str:
        """What went wrong."""
        return str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (None, None, self.args[0]), vars(self)


class UnknownError(OpError):
    """The disk or the server failed, or no other class fits."""


class InvalidArgumentError(OpError):
    """The request cannot be met."""

    error_code = 3


class NotFoundError(OpError):
    """There is no such checkpoint, file or tensor."""

    error_code = 5


class PermissionDeniedError(OpError):
    """The disk or the server refused."""

    error_code = 7


class FailedPreconditionError(OpError):
    """`gfile` found a file where it needs a folder, or the reverse."""

    error_code = 9


class OutOfRangeError(OpError):
    """A data file is cut short, or `seek` went past the end of a file."""

    error_code = 11


class UnimplementedError(OpError):
    """`gfile` was asked to write to a URL or into an archive."""

    error_code = 12


class InternalError(OpError):
    """The tensor is a variant, which has no NumPy value."""

    error_code = 13


class DataLossError(OpError, ours.CorruptCheckpointError):
    """The file is damaged, or is no checkpoint."""

    error_code = 15


# For these causes TensorFlow 1 and 2 raise different classes, and a loader may catch either.


class EmptyFolderError(NotFoundError, ValueError):
    """The folder holds no checkpoint."""


class TruncatedError(DataLossError, OutOfRangeError, IndexError):
    """A data file ends before the tensor does."""


class UnreadableError(DataLossError, InvalidArgumentError, ValueError):
    """The file is no checkpoint, or the tensor's entry is invalid."""


_KINDS: dict[type[Exception], type[OpError]] = {
    FileNotFoundError: NotFoundError,
    KeyError: NotFoundError,
    PermissionError: PermissionDeniedError,
    ours.StorageError: UnknownError,  # ahead of ValueError, which NoRoomError also is
    ours.CorruptCheckpointError: DataLossError,
    ValueError: UnreadableError,
    Exception: UnknownError,
}


def convert(error: ours.CheckpointError, kind: type[OpError] | None = None) -> OpError:
    kind = kind or next(theirs for cause, theirs in _KINDS.items() if isinstance(error, cause))
    converted = kind(None, None, error.args[0])
    converted.file, converted.tensor = error.file, error.tensor
    return converted


@contextlib.contextmanager
def converting() -> Iterator[None]:
    try:
        yield
    except OpError:
        raise
    except ours.CheckpointError as error:
        raise convert(error) from None


if not TYPE_CHECKING:
    __getattr__ = stand_in.module_refuser("tf.errors")
