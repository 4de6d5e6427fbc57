"""The base of all lazy arrays."""

from __future__ import annotations

import abc
import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfckpt.errors import CheckpointError, InvalidError, with_tensor_name
from tfckpt.lazy import boxes, dtypes
from tfckpt.lazy.boxes import Box, Extents
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import Array, DType, Shape
from tfckpt.lazy.ranges import ByteRange
from tfckpt.storage.source import CHUNK
from tfckpt.util.crc import Bytes

STRINGS_AT_ONCE = 1 << 16


class Partition(NamedTuple):
    """One slice of a partitioned variable, which is stored by itself."""

    extents: Extents
    box: Box
    array: LazyArray
    in_bundle: bool = False  # it comes from a V2 checkpoint


class LazyArray(abc.ABC):
    """A dtype, a shape, and a way to get the values in any box."""

    __slots__ = ("dtype", "nbytes", "shape")

    partitions: Sequence[Partition] = ()  # empty unless it is a partitioned variable
    error: CheckpointError | None = None  # why it can't be read; dtype and shape may then be wrong
    is_weight = True  # False for a frozen graph's other constants, such as shapes and axes

    def __init__(self, dtype: DType, shape: Shape, nbytes: int | None = None) -> None:
        self.dtype, self.shape = dtype, shape
        self.nbytes = math.prod(shape) * (dtype.itemsize or 8) if nbytes is None else nbytes

    @abc.abstractmethod
    def read(self, box: Box | None, context: ReadContext) -> Array:
        """The values in a box that is not empty, or all for None. Don't write to the result."""

    @abc.abstractmethod
    def ranges(self) -> Sequence[ByteRange]:
        """The stored bytes that it comes from. Threads, tasks and shared reads go by these."""

    def read_into(self, box: Box | None, out: Array, context: ReadContext) -> None:
        out[...] = self.read(box, context)

    def read_bytes(self, box: Box | None, context: ReadContext) -> Bytes:
        """The numbers in a box as little-endian bytes in C order."""
        return dtypes.raw(self.read(box, context))

    def validate(self) -> None:
        """Raise if the files can't hold this array. It is cheap: call it before allocating."""
        for range in self.ranges():
            range.validate()

    def is_view(self, context: ReadContext) -> bool:
        """Whether `read` gives a view of a memory map."""
        return False

    def partition_starts(self, axis: int) -> list[int]:
        """Where on an axis its partitions start, or those of the arrays that it is made from."""
        return sorted({partition.box[axis][0] for partition in self.partitions})

    def chunk_bytes(self) -> int:
        """How many bytes a stream should read at a time."""
        return CHUNK

    def chunks(self, nbytes: int = 0) -> Iterator[Box]:
        return boxes.chunks(self.shape, max(nbytes, self.chunk_bytes()) // self.dtype.itemsize)

    # Strings and variants vary in size, so they stream as lengths and contents, not by box.

    def lengths(self, context: ReadContext) -> Iterator[Array]:
        """The length of each string, in C order, as uint64."""
        for run in self.string_runs(context):
            yield np.fromiter(map(len, run), np.uint64, len(run))

    def contents(self, context: ReadContext) -> Iterator[Bytes]:
        """The strings end to end, or a variant as V2 stores it. Checked by the time it ends."""
        for run in self.string_runs(context):
            step = max(CHUNK // max(*map(len, run), 1), 1)
            for start in range(0, len(run), step):
                yield b"".join(run[start : start + step])

    def string_runs(self, context: ReadContext) -> Iterator[list[bytes]]:
        """The strings in C order, some at a time."""
        strings = self.read(None, context).reshape(-1)
        context.verify_pending()
        for start in range(0, len(strings), STRINGS_AT_ONCE):
            yield strings[start : start + STRINGS_AT_ONCE].tolist()


LazyArrays = Mapping[str, LazyArray]  # by name, in the order of their data


class UnreadableArray(LazyArray):
    """A tensor that can be listed but not read. The other tensors of its file still can."""

    def __init__(self, dtype: DType, shape: Shape, error: CheckpointError) -> None:
        super().__init__(dtype, shape, 0)
        self.error: CheckpointError = error

    def ranges(self) -> Sequence[ByteRange]:
        return ()

    def validate(self) -> None:
        raise copy.copy(self.error)

    def read(self, box: Box | None, context: ReadContext) -> Array:
        raise copy.copy(self.error)


def require_readable(name: str, array: LazyArray) -> None:
    """Call this before relying on the shape and dtype of an array that is not read."""
    if array.error:
        raise with_tensor_name(name, array.error)


def variant_refusal(file: str | None) -> CheckpointError:
    return InvalidError(
        "it is a variant, such as a dataset iterator's state, which only TensorFlow can decode. "
        "Leave it out; the other tensors read as usual.",
        file,
    )


def unknown_dtype(dtype: DType, shape: Shape, file: str) -> UnreadableArray:
    problem = (
        f"its dtype {dtype.name} has no values that tfckpt can read. Leave it out, "
        "with `select(exclude=...)` or `tfckpt convert --skip-damaged`."
    )
    return UnreadableArray(dtype, shape, InvalidError(problem, file))
