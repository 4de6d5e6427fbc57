"""A tensor that has not been read yet."""

import math
import operator
from typing import Any

import numpy as np

from tfckpt.lazy import boxes
from tfckpt.lazy.array import LazyArray, require_readable
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadOptions, Verify
from tfckpt.lazy.dtypes import Array, Shape
from tfckpt.lazy.load import load_array
from tfckpt.lazy.stream import threads_for
from tfckpt.storage.descriptors import MapOwner
from tfckpt.util import text

_MAPS = MapOwner()  # indexing an open checkpoint uses one map of each file


class Tensor:
    """One tensor of a checkpoint, read only as far as you index it.

    `tensor[10:20]` takes any NumPy index and touches only the partitions that it needs;
    `np.asarray(tensor)` reads it all. It pickles small and reopens its files on use.
    """

    __slots__ = ("_array", "_name")

    def __init__(self, name: str, array: LazyArray) -> None:
        self._name, self._array = name, array

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._array.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._array.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._array.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of its values: object for strings, an integer type if quantized."""
        return self._array.dtype.numpy

    @property
    def tf_dtype(self) -> str:
        """TensorFlow's name for its dtype, such as "float32", "string" or "qint8"."""
        return self._array.dtype.name

    @property
    def nbytes(self) -> int:
        """Its size in bytes. Strings count as stored, but in V1 as 8 bytes each."""
        return self._array.nbytes

    def __getitem__(self, index: Any) -> Any:
        require_readable(self._name, self._array)
        box, within = _plan(index, self.shape)
        if not all(boxes.shape_of(box)) and self.size:
            return np.empty(boxes.shape_of(box), self.dtype)[within]
        return read(self._name, self._array, None if box == boxes.whole(self.shape) else box)[
            within
        ]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        values = read(self._name, self._array, None, bool(copy))
        return values if dtype is None else values.astype(dtype, copy=False)

    def __len__(self) -> int:
        require_readable(self._name, self._array)
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        name, dtype = (text.printable(text.shorten(each)) for each in (self._name, self.tf_dtype))
        return f"<Tensor '{name}': {dtype} {list(self.shape)}, {text.size(self.nbytes)}>"

    def _repr_html_(self) -> str:
        from tfckpt.display import html

        return html.tensor(self._name, self._array, _options(self._array, Verify.ONCE))


def array_of(tensor: Tensor) -> LazyArray:
    return tensor._array  # noqa: SLF001


def read(name: str, array: LazyArray, box: Box | None = None, copy: bool = False) -> Array:
    """A read by the user, which is as strict as the `open` that the array came from."""
    options = _options(array, Verify.COPIES if box is None else Verify.ONCE)
    return load_array(name, array, box, options, copy)


def _options(array: LazyArray, verify: Verify) -> ReadOptions:
    return ReadOptions(verify, _MAPS, threads_for([array], None) if array.nbytes > 1 << 20 else 1)


def _plan(index: Any, shape: Shape) -> tuple[Box, tuple[Any, ...]]:
    """The smallest box that an index touches, and the index within that box."""
    items = index if isinstance(index, tuple) else (index,)
    indices = [item for item in items if item is not None and item is not ...]
    if not all(isinstance(item, slice) or _is_positions(item) for item in indices):
        return boxes.whole(shape), items  # a mask, or an index that NumPy will explain
    if sum(item is ... for item in items) > 1:
        raise IndexError("an index can have only one ellipsis")
    axes = len(indices)
    if axes > len(shape):
        raise IndexError(f"{axes} indices are too many for a tensor of {len(shape)} axes")
    box: list[tuple[int, int]] = []
    within = []
    for item in items:
        if item is None or item is ...:
            box += boxes.whole(shape[len(box) :][: len(shape) - axes]) if item is ... else ()
            within.append(item)
            continue
        planned = _plan_axis(item, shape[len(box)])
        box.append(planned[0])
        within.append(planned[1])
    return (*box, *boxes.whole(shape[len(box) :])), tuple(within)


def _is_positions(item: Any) -> bool:
    positions = np.asarray(item)
    return positions.dtype.kind in "iu" and positions.size > 0


def _plan_axis(item: Any, size: int) -> tuple[tuple[int, int], Any]:
    if isinstance(item, slice):
        if not (picked := range(size)[item]):
            return (0, 0), slice(None)
        low, high = sorted((picked[0], picked[-1]))
        return (low, high + 1), slice(None, None, picked.step)
    positions = np.asarray(item)
    if positions.min() < -size or positions.max() >= size:
        raise IndexError(f"index {item} is out of bounds for an axis of size {size}")
    positions = positions.astype(np.int64) % size
    low = int(positions.min())
    shifted = positions - low
    return (low, int(positions.max()) + 1), shifted if shifted.ndim else operator.index(shifted)
