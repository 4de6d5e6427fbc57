"""Turn tfckpt's errors into those that TensorFlow raises.

This is not in errors.py, which has only the classes that `tf.errors` has.
"""

import contextlib
from collections.abc import Iterator

from tfckpt import errors as ours
from tfckpt.compat.errors import (
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    OutOfRangeError,
    PermissionDeniedError,
    UnknownError,
)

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
