"""The one table of dtypes."""

import functools
import math
from typing import Any

import numpy as np

from tfckpt.util.locks import cached_property

Array = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int, ...]

MAX_RANK = 32  # NumPy 1's limit


class DType:
    """One of TensorFlow's dtypes. Instances are shared, so compare them with `is`."""

    def __init__(
        self, number: int, name: str, kind: str, itemsize: int, numpy: str | np.dtype[Any] = ""
    ) -> None:
        self.number = number  # in TensorFlow's DataType enum; 0 for what it doesn't have
        self.name = name
        self.kind = kind  # float, int, bool, complex, string, variant, unknown or foreign
        self.itemsize = itemsize  # 0 where elements vary in size
        self._numpy = numpy or name

    @property
    def is_extension(self) -> bool:
        """Whether NumPy needs ml_dtypes for it."""
        return self.name == "bfloat16" or (self.number >= 24 and self.kind != "unknown")

    @property
    def is_quantized(self) -> bool:
        """Whether it is `qint8` or the like, which NumPy holds as plain integers."""
        return self.kind == "int" and self.name.startswith("q")

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.is_extension:
            import ml_dtypes

            scalar: type[np.generic] = getattr(ml_dtypes, self.name)
            return np.dtype(scalar)
        return np.dtype(self._numpy)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.kind != "foreign":
            return by_number, (self.number,)
        return (_foreign, (self.numpy,)) if self.itemsize else (packed, (self.name,))


TABLE = (
    DType(1, "float32", "float", 4),
    DType(2, "float64", "float", 8),
    DType(3, "int32", "int", 4),
    DType(4, "uint8", "int", 1),
    DType(5, "int16", "int", 2),
    DType(6, "int8", "int", 1),
    DType(7, "string", "string", 0, "object"),
    DType(8, "complex64", "complex", 8),
    DType(9, "int64", "int", 8),
    DType(10, "bool", "bool", 1),
    DType(11, "qint8", "int", 1, "int8"),
    DType(12, "quint8", "int", 1, "uint8"),
    DType(13, "qint32", "int", 4, "int32"),
    DType(14, "bfloat16", "float", 2),
    DType(15, "qint16", "int", 2, "int16"),
    DType(16, "quint16", "int", 2, "uint16"),
    DType(17, "uint16", "int", 2),
    DType(18, "complex128", "complex", 16),
    DType(19, "float16", "float", 2),
    DType(20, "resource", "unknown", 0, "object"),
    DType(21, "variant", "variant", 0, "object"),
    DType(22, "uint32", "int", 4),
    DType(23, "uint64", "int", 8),
    DType(24, "float8_e5m2", "float", 1),
    DType(25, "float8_e4m3fn", "float", 1),
    DType(26, "float8_e4m3fnuz", "float", 1),
    DType(27, "float8_e4m3b11fnuz", "float", 1),
    DType(28, "float8_e5m2fnuz", "float", 1),
    DType(29, "int4", "int", 1),
    DType(30, "uint4", "int", 1),
    DType(31, "int2", "int", 1),
    DType(32, "uint2", "int", 1),
    DType(33, "float4_e2m1fn", "float", 1),
)
BY_NAME = {dtype.name: dtype for dtype in TABLE}
STRING, VARIANT, UINT8 = BY_NAME["string"], BY_NAME["variant"], BY_NAME["uint8"]


@functools.lru_cache(maxsize=1024)
def by_number(number: int) -> DType:
    if 1 <= number <= len(TABLE):
        return TABLE[number - 1]
    return DType(number, f"unknown({number})", "unknown", 0, "object")


@functools.cache
def from_numpy(dtype: np.dtype[Any]) -> DType:
    """The dtype that holds NumPy's; of kind "foreign" where TensorFlow has none."""
    if dtype.kind in "OSUT":
        return STRING
    # TensorFlow gives quantized arrays a record dtype whose one field has the dtype's name.
    if dtype.names and len(dtype.names) == 1 and dtype.names[0].startswith("q"):
        quantized = BY_NAME.get(dtype.names[0])
        if quantized and quantized.numpy == dtype[0]:
            return quantized
    return BY_NAME.get(dtype.name) or _foreign(dtype.newbyteorder("="))


@functools.cache
def _foreign(dtype: np.dtype[Any]) -> DType:
    return DType(0, str(dtype), "foreign", dtype.itemsize, dtype)


@functools.cache
def packed(name: str) -> DType:
    """Another format's dtype, which neither TensorFlow nor NumPy has."""
    return DType(0, name, "foreign", 0, "object")


def shape_problem(shape: Shape) -> str | None:
    """Why no array can have this shape, if none can."""
    if len(shape) > MAX_RANK:
        return f"its shape has {len(shape):,} axes, and the limit is {MAX_RANK}"
    if any(size < 0 for size in shape) or math.prod(filter(None, shape)) >= 2**59:
        return f"its shape {list(shape)} is impossible"
    return None


def raw(array: Array) -> bytes | memoryview:
    """The C-order bytes of a numeric array, copied only if it is strided or tiny."""
    if array.dtype.hasobject:
        raise TypeError("an object array has no bytes of its own")
    if array.nbytes < 4096:
        return array.tobytes()
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
