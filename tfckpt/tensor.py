"""A tensor that has not been read yet."""

import math
from typing import Any

import numpy as np

from tfckpt.edit.names import own_names
from tfckpt.errors import tensor_errors
from tfckpt.lazy import boxes
from tfckpt.lazy.array import LazyArray, require_readable
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext, ReadOptions, Verify
from tfckpt.lazy.dtypes import Array, Shape
from tfckpt.lazy.indexing import gather, plan
from tfckpt.lazy.load import load_array
from tfckpt.lazy.stream import threads_for
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.storage.closing import closes_files_on_error
from tfckpt.storage.descriptors import MapOwner
from tfckpt.util import text

_MAPS = MapOwner()  # indexing an open checkpoint uses one map of each file


class Tensor:
    """One tensor of a checkpoint, read only as far as you index it.

    `tensor[10:20]` takes any NumPy index and touches only the partitions that it needs;
    `np.asarray(tensor)` reads it all. It pickles small and reopens its files on use.
    """

    __slots__ = ("_array", "_graph", "_name")

    def __init__(self, name: str, array: LazyArray, graph: LazyArray | None = None) -> None:
        """`graph` is the object graph, in which the notebook view looks up the variable's name."""
        self._name, self._array, self._graph = name, array, graph

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self._name, self._array)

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

    @closes_files_on_error
    def __getitem__(self, index: Any) -> Any:
        require_readable(self._name, self._array)
        positions, within = plan(index, self.shape)
        if self.size and not all(map(len, positions)):
            return np.empty([len(each) for each in positions], self.dtype)[within]
        if not self.size or not self.shape:
            return read(self._name, self._array)[index]
        box = tuple((int(each[0]), int(each[-1]) + 1) for each in positions)
        is_solid = [len(each) for each in positions] == list(boxes.shape_of(box))
        options = _options(self._array, Verify.ONCE)
        context = ReadContext(options)
        # Read the bounding box at once if that is only a view, or if all of it is wanted.
        if self._array.is_view(context) or (
            is_solid and box == boxes.enclosing_chunk(self.shape, box)
        ):
            values = read(self._name, self._array, None if box == boxes.whole(self.shape) else box)
            return values[plan(index, self.shape, solid=True)[1]]
        with tensor_errors(self._name), context:
            values = gather(self._array, positions, context)
        values.flags.writeable = False
        return values[within]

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

        name, array = self._name, self._array
        own = own_names({GRAPH: self._graph, name: array}) if self._graph else {}
        return html.tensor(name, own.get(name), array, _options(array, Verify.ONCE))


def array_of(tensor: Tensor) -> LazyArray:
    return tensor._array  # noqa: SLF001


@closes_files_on_error  # otherwise a traceback would keep the file mapped
def read(name: str, array: LazyArray, box: Box | None = None, copy: bool = False) -> Array:
    """Read for the user, with the `verify` and `mmap` options that the array was opened with."""
    options = _options(array, Verify.COPIES if box is None else Verify.ONCE)
    return load_array(name, array, box, options._replace(mmap=None) if copy else options, copy)


def _options(array: LazyArray, verify: Verify) -> ReadOptions:
    return ReadOptions(verify, _MAPS, threads_for([array], None) if array.nbytes > 1 << 20 else 1)
