"""`tf.errors`. Each is a `tfckpt.CheckpointError` too."""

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


if not TYPE_CHECKING:
    __getattr__ = stand_in.module_refuser("tf.errors")
