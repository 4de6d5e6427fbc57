"""Arrays made from the user's values."""

import math
import sys
from typing import Any

import numpy as np

from tfckpt.errors import InvalidError, os_errors
from tfckpt.lazy import boxes, dtypes
from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadContext
from tfckpt.lazy.dtypes import STRING, Array
from tfckpt.storage.source import CHUNK
from tfckpt.util import text
from tfckpt.util.crc import Bytes

_MAX_BLOCK = 128 << 20


class MemoryArray(LazyArray):
    """An array of any layout and byte order. It is not copied until it is read."""

    __slots__ = ("_values",)

    def __init__(self, values: Array) -> None:
        self.dtype, self.shape = dtypes.from_numpy(values.dtype), values.shape
        self._values, self.nbytes = values, values.nbytes
        if self.dtype is STRING:
            self._values = as_bytes_objects(values)
            self.nbytes = sum(map(len, self._values.flat))

    def read(self, box: Box | None, context: ReadContext) -> Array:
        values = self._values[boxes.index(box) if box else ...]
        return values if values.dtype is self.dtype.numpy else values.astype(self.dtype.numpy)

    def read_bytes(self, box: Box | None, context: ReadContext) -> Bytes:
        if box is None and self.nbytes < 4096 and self._values.dtype is self.dtype.numpy:
            return self._values.tobytes()
        return super().read_bytes(box, context)

    def ranges(self) -> tuple[()]:
        return ()

    def validate(self) -> None:
        pass


class ExternalArray(LazyArray):
    """Another library's array. A chunked one (Dask, h5py, zarr) is computed a block at a time."""

    def __init__(self, values: Any) -> None:
        super().__init__(dtypes.from_numpy(values.dtype), tuple(map(int, values.shape)))
        self._values = values
        self._chunked = hasattr(values, "chunks") and hasattr(values, "__getitem__")

    def ranges(self) -> tuple[()]:
        return ()

    def read(self, box: Box | None, context: ReadContext) -> Array:
        with os_errors(None, "read its values"):
            if box and self._chunked:
                values = np.asanyarray(self._values[boxes.index(box)[:-1]])
                box, expected = boxes.to_local(box, box), boxes.shape_of(box)
            else:
                values, expected = np.asanyarray(self._values), self.shape
        _refuse_masks(values)
        if values.shape != expected or dtypes.from_numpy(values.dtype) is not self.dtype:
            raise InvalidError(
                f"it gave {values.dtype} {list(values.shape)} where it promised "
                f"{self.dtype.name} {list(expected)}. Pass np.asarray(value) instead."
            )
        return MemoryArray(np.asarray(values)).read(box, context)

    def chunk_bytes(self) -> int:
        if not self._chunked or not self.nbytes or not self.shape:
            return max(self.nbytes, CHUNK)
        # Make a chunk span whole rows of Dask's blocks, so that no block is computed twice.
        block = getattr(self._values, "chunksize", (1,) * len(self.shape))
        axis = next((i for i, size in enumerate(block) if size > 1), len(block) - 1)
        rows = block[axis] * math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize
        return int(min(rows * math.ceil(4 * CHUNK / rows), _MAX_BLOCK))


def as_lazy_array(value: Any) -> LazyArray:
    """Wrap a user's value. If it is no tensor, the InvalidError has a clause that says why."""
    if type(value) is np.ndarray:
        return MemoryArray(value)
    if isinstance(value, bytearray):
        value = bytes(value)
    if (torch := sys.modules.get("torch")) and isinstance(value, getattr(torch, "Tensor", ())):
        return MemoryArray(_from_torch(value, torch))
    _refuse_masks(value)
    dtype = getattr(value, "dtype", None)
    is_lazy = not isinstance(value, np.ndarray | np.generic) and hasattr(value, "shape")
    try:
        if is_lazy and isinstance(dtype, np.dtype) and dtypes.from_numpy(dtype).itemsize:
            return ExternalArray(value)
        # NumPy's own strings would lose trailing NULs, and pad all to the longest.
        values = np.asarray(value, object if _starts_with_string(value) else None)
    except (TypeError, ValueError, RuntimeError) as error:  # the last is PyTorch's
        raise InvalidError(f"it is no array ({error})") from error
    if values.dtype.kind in "SU" and isinstance(value, list | tuple):
        values = np.array(value, object)  # or numbers among strings would become text
    return MemoryArray(values)


def _refuse_masks(value: object) -> None:
    """np.asarray would drop a mask and keep the values under it, even inside nested lists."""
    level, seen = [value], set[int]()
    while level and "numpy.ma" in sys.modules:
        if any(isinstance(item, np.ma.MaskedArray) and _is_masked(item) for item in level):
            raise InvalidError("it has masked values, and no format holds a mask: use .filled()")
        lists = [item for item in level if isinstance(item, list | tuple) and id(item) not in seen]
        seen.update(map(id, lists))
        level = [item for inner in lists for item in inner]


def _is_masked(values: Any) -> bool:
    return any(np.asarray(values.mask).tobytes())  # a record array's mask has fields


def _from_torch(tensor: Any, torch: Any) -> Array:
    """A torch tensor as a NumPy array: a view if it is on the CPU, and otherwise a copy."""
    dtype = dtypes.BY_NAME.get(str(tensor.dtype).removeprefix("torch."))
    if dtype is None or tensor.is_quantized or tensor.is_meta or tensor.layout != torch.strided:
        kind = (
            "meta"
            if tensor.is_meta
            else tensor.dtype
            if tensor.layout == torch.strided
            else "sparse"
        )
        raise InvalidError(f"it is a {kind} torch tensor: make it dense and of a plain dtype")
    if dtype.is_extension:  # torch gives NumPy only the dtypes that NumPy itself has
        integers = torch.int16 if dtype.itemsize == 2 else torch.uint8
        tensor = tensor.detach().resolve_neg().view(integers)
    values: Array = tensor.numpy(force=True).view(dtype.numpy)
    return values


def _starts_with_string(value: object) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, str | bytes)


def as_bytes_objects(values: Array) -> Array:
    """An array of any kind of strings as an object array of bytes. Text becomes UTF-8."""
    objects = values.astype(object, copy=False)
    if set(map(type, objects.flat)) <= {bytes}:
        return objects
    return np.fromiter(map(_as_bytes, objects.flat), object, values.size).reshape(values.shape)


def _as_bytes(value: object) -> bytes:
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    try:
        if isinstance(value, str):
            return text.encode_name(value)
    except UnicodeError:
        raise InvalidError("it holds text that has no UTF-8 form") from None
    raise InvalidError(
        f"it holds a Python {type(value).__name__}, and is neither all strings nor a numeric array"
    )
