"""Lazy arrays: their base, those that lie in a file, and those that are computed from others."""

from __future__ import annotations

import abc
import copy
import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfckpt.errors import CheckpointError, InvalidError, with_tensor_name
from tfckpt.lazy import boxes, dtypes
from tfckpt.lazy.boxes import Box, Extents
from tfckpt.lazy.context import ByteRange, ReadContext
from tfckpt.lazy.dtypes import Array, DType, Shape
from tfckpt.storage.source import CHUNK
from tfckpt.util import buffers
from tfckpt.util.crc import Bytes

STRINGS_AT_ONCE = 1 << 16

# Above this many tensors, the modules named `bulk` take over from the plain loops.
BULK_THRESHOLD = 1000

TINY = 4096  # bytes; for an array with fewer, Python's overhead costs more than its values


def needs_bulk(count: int) -> bool:
    return count > BULK_THRESHOLD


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
    # True if it is quickest to read whole and on one thread, as compressed data is
    is_sequential = False

    def __init__(self, dtype: DType, shape: Shape, nbytes: int | None = None) -> None:
        self.dtype, self.shape = dtype, shape
        self.nbytes = math.prod(shape) * (dtype.itemsize or 8) if nbytes is None else nbytes

    @abc.abstractmethod
    def read(self, box: Box | None, context: ReadContext) -> Array:
        """The values in a box that is not empty, or all for None. Don't write to the result."""

    @abc.abstractmethod
    def ranges(self) -> Sequence[ByteRange]:
        """The stored bytes that the array comes from. Callers use them to plan their reads."""

    def read_into(self, box: Box | None, out: Array, context: ReadContext) -> None:
        out[...] = self.read(box, context)

    def read_bytes(self, box: Box | None, context: ReadContext) -> Bytes:
        """The numbers in a box as little-endian bytes in C order."""
        return dtypes.raw(self.read(box, context))

    def validate(self) -> None:
        """Raise if a file is missing or too short. This is cheap: call it before allocating."""
        for range in self.ranges():
            range.validate()

    def is_view(self, context: ReadContext) -> bool:
        """Whether `read` gives a view of a memory map."""
        return False

    def partition_starts(self, axis: int) -> list[int]:
        """Where on an axis the partitions start, of this array or of those it is computed from."""
        return sorted({partition.box[axis][0] for partition in self.partitions})

    def chunk_bytes(self) -> int:
        """How many bytes a stream should read at a time."""
        return CHUNK

    def chunks(self, nbytes: int = 0) -> Iterator[Box]:
        return boxes.chunks(self.shape, max(nbytes, self.chunk_bytes()) // self.dtype.itemsize)

    def steps(self, box: Box | None, context: ReadContext) -> Sequence[Box | None]:
        """Cut a box into parts that are small enough to stay in the processor's cache.

        The box stays whole where small reads are costly, as from a server.
        """
        shape = self.shape if box is None else boxes.shape_of(box)
        if math.prod(shape) <= boxes.STEP or context.cached(
            (self, "steps"), self._needs_large_reads
        ):
            return [box]
        parts = boxes.chunks(shape, boxes.STEP)
        return [part if box is None else boxes.to_global(part, box) for part in parts]

    def _needs_large_reads(self) -> bool:
        return self.chunk_bytes() > CHUNK or any(r.source.high_latency for r in self.ranges())

    # Strings and variants vary in size, so they stream as lengths and contents, not by box.

    def lengths(self, context: ReadContext) -> Iterator[Array]:
        """The length of each string, in C order, as uint64."""
        for batch in self.string_batches(context):
            yield np.fromiter(map(len, batch), np.uint64, len(batch))

    def contents(self, context: ReadContext) -> Iterator[Bytes]:
        """The strings end to end, or a variant as V2 stores it.

        A wrong checksum may be raised as late as the end of the iteration.
        """
        for batch in self.string_batches(context):
            step = max(CHUNK // max(*map(len, batch), 1), 1)
            for start in range(0, len(batch), step):
                yield b"".join(batch[start : start + step])

    def string_batches(self, context: ReadContext) -> Iterator[list[bytes]]:
        """The strings in C order, some at a time."""
        strings = self.read(None, context).reshape(-1)
        context.verify_pending()
        for start in range(0, len(strings), STRINGS_AT_ONCE):
            yield strings[start : start + STRINGS_AT_ONCE].tolist()


LazyArrays = Mapping[str, LazyArray]  # by name, in the order of their data


class ArraySpec(NamedTuple):
    """What a listing says of an array."""

    dtype: DType
    shape: Shape
    nbytes: int

    @property
    def partitions(self) -> Sequence[Partition]:
        return ()  # an `ArrayTable` holds no partitioned array


class ArrayTable(Mapping[str, LazyArray]):
    """A mapping that can describe and validate its arrays without making an object for each."""

    specs: Sequence[ArraySpec]

    @abc.abstractmethod
    def unvalidated(self) -> LazyArrays:
        """The arrays that have to be validated one at a time."""


def specs(arrays: LazyArrays) -> Sequence[ArraySpec | LazyArray]:
    """The dtype, shape and size of each array, in order."""
    return arrays.specs if isinstance(arrays, ArrayTable) else list(arrays.values())


def total_bytes(arrays: LazyArrays) -> int:
    return sum(map(operator.attrgetter("nbytes"), specs(arrays)))


def validate_all(arrays: LazyArrays) -> None:
    """Raise for the first array that its files can't hold."""
    if isinstance(arrays, ArrayTable):
        arrays = arrays.unvalidated()
    name = ""
    try:
        for name in arrays:
            arrays[name].validate()
    except CheckpointError as error:
        raise with_tensor_name(name, error) from None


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


class RangeArray(LazyArray):
    """An array that is stored in one range of bytes, in any encoding."""

    __slots__ = ("range",)

    def __init__(self, dtype: DType, shape: Shape, range: ByteRange) -> None:
        self.dtype, self.shape, self.nbytes, self.range = dtype, shape, range.size, range

    def ranges(self) -> tuple[ByteRange]:
        return (self.range,)


class FlatArray(RangeArray):
    """An array whose elements can be found by their position in C order."""

    __slots__ = ()

    @abc.abstractmethod
    def read_flat(self, start: int, stop: int, context: ReadContext) -> Array: ...

    def read(self, box: Box | None, context: ReadContext) -> Array:
        box = boxes.whole(self.shape) if box is None else box
        chunk = boxes.enclosing_chunk(self.shape, box)
        values = self.read_flat(*boxes.flat_range(self.shape, chunk), context)
        values = values.reshape(boxes.shape_of(chunk))
        return values if box == chunk else boxes.take(values, boxes.to_local(box, chunk))


class StoredArray(FlatArray):
    """Raw little-endian elements in C order: nearly every tensor of nearly every checkpoint."""

    __slots__ = ()

    def is_view(self, context: ReadContext) -> bool:
        return bool(context.maps(self.range))

    def read(self, box: Box | None, context: ReadContext) -> Array:
        if box is not None:
            return super().read(box, context)
        data = context.read(self.range, 0, self.nbytes)
        return np.frombuffer(data, self.dtype.numpy).reshape(self.shape)

    def read_flat(self, start: int, stop: int, context: ReadContext) -> Array:
        size = self.dtype.itemsize
        return np.frombuffer(context.read(self.range, start * size, stop * size), self.dtype.numpy)

    def read_into(self, box: Box | None, out: Array, context: ReadContext) -> None:
        box = boxes.whole(self.shape) if box is None else box
        is_chunk = box == boxes.enclosing_chunk(self.shape, box)
        if is_chunk and out.flags.c_contiguous and out.dtype == self.dtype.numpy:
            start = boxes.flat_range(self.shape, box)[0] * self.dtype.itemsize
            context.read_into(self.range, start, out.reshape(-1).view(np.uint8).data)
        else:
            super().read_into(box, out, context)


class DerivedArray(LazyArray):
    """The base of arrays that have the shape of their inputs and are computed from them."""

    def __init__(self, dtype: DType, inputs: Sequence[LazyArray]) -> None:
        super().__init__(dtype, inputs[0].shape)
        self.inputs = inputs
        self.error = next((array.error for array in inputs if array.error), None)

    def validate(self) -> None:
        for array in self.inputs:
            array.validate()

    def ranges(self) -> list[ByteRange]:
        return [range for array in self.inputs for range in array.ranges()]

    def partition_starts(self, axis: int) -> list[int]:
        alike = (array for array in self.inputs if array.shape == self.shape)
        return sorted({start for array in alike for start in array.partition_starts(axis)})

    def chunk_bytes(self) -> int:
        return max(array.chunk_bytes() for array in self.inputs)


class ComputedArray(DerivedArray):
    """The base of arrays whose elements are each computed from the inputs' at the same place."""

    @abc.abstractmethod
    def compute(self, box: Box | None, context: ReadContext) -> Array:
        """The values in one step. Floats may be wider than the dtype, and are then rounded."""

    def read(self, box: Box | None, context: ReadContext) -> Array:
        whole = boxes.whole(self.shape) if box is None else box
        out = buffers.empty(boxes.shape_of(whole), self.dtype.numpy)
        with np.errstate(all="ignore"):
            for step in self.steps(box, context):
                part = boxes.take(out, step and boxes.to_local(step, whole))
                part[...] = self.compute(step, context)
        return out


class ElementwiseArray(ComputedArray):
    """A function of each element. The function must be picklable, as tensors are."""

    def __init__(self, dtype: DType, array: LazyArray, function: Callable[[Array], Array]) -> None:
        super().__init__(dtype, [array])
        self._function = function

    def compute(self, box: Box | None, context: ReadContext) -> Array:
        return self._function(self.inputs[0].read(box, context))


class RegionArray(DerivedArray):
    """One box of an array."""

    def __init__(self, array: LazyArray, box: Box) -> None:
        LazyArray.__init__(self, array.dtype, boxes.shape_of(box))
        self.inputs, self._box = [array], box

    def read(self, box: Box | None, context: ReadContext) -> Array:
        within = self._box if box is None else boxes.to_global(box, self._box)
        return self.inputs[0].read(within, context)


def byte_swapped(array: LazyArray, stored: np.dtype[np.generic] | None = None) -> LazyArray:
    """An array that reads big-endian bytes, or else bytes in the NumPy dtype `stored` if given."""
    if stored is None and array.dtype.itemsize == 1:
        return array
    return ElementwiseArray(array.dtype, array, functools.partial(_swap, stored))


def _swap(stored: np.dtype[np.generic] | None, values: Array) -> Array:
    if stored is not None:
        return values.view(stored).astype(values.dtype)
    if values.dtype.kind == "c":
        return values.byteswap()
    return values.view(f"u{values.itemsize}").byteswap().view(values.dtype)  # keeps NaNs' bits
