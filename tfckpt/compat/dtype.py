"""`tf.DType`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tfckpt.compat import stand_in
from tfckpt.lazy import dtypes

# TensorFlow's own readings, which are not NumPy's: `float` is float32, and `int` is no dtype.
_ALIASES = {"half": "float16", "float": "float32", "double": "float64"}
_PYTHON_TYPES: dict[type, str] = {float: "float32", bool: "bool", object: "string"}


class DType:
    """A tensor's dtype. Like TensorFlow's, it equals its name and its NumPy type."""

    def __init__(self, type_enum: int) -> None:
        self._dtype = dtypes.by_number(type_enum)

    @property
    def name(self) -> str:
        """Such as "float32", "string" or "qint8"."""
        return self._dtype.name

    @property
    def as_datatype_enum(self) -> int:
        """Its number in TensorFlow's DataType."""
        return self._dtype.number

    @property
    def as_numpy_dtype(self) -> Any:
        """The NumPy scalar type; `object` for strings; a one-field record if quantized."""
        if self._dtype is dtypes.STRING:
            return object
        numpy = self._dtype.numpy
        return np.dtype([(self.name, numpy)]) if self._dtype.is_quantized else numpy.type

    @property
    def base_dtype(self) -> DType:
        """Itself, as checkpoints hold no reference dtypes."""
        return self

    @property
    def is_floating(self) -> bool:
        """Whether it is a real floating-point type."""
        return self._dtype.kind == "float"

    @property
    def is_integer(self) -> bool:
        """Whether it is an integer type that is not quantized."""
        return self._dtype.kind == "int" and not self._dtype.is_quantized

    def __eq__(self, other: Any) -> bool:
        if isinstance(other, DType):
            return self.name == other.name
        if isinstance(other, str):
            return _ALIASES.get(other, other) == self.name
        if isinstance(other, int | float | np.number):
            return bool(other == self.as_datatype_enum)
        # Python's types, and NumPy's abstract ones such as np.floating, are not in sctypeDict.
        if isinstance(other, type) and other not in np.sctypeDict.values():
            return _PYTHON_TYPES.get(other) == self.name
        if isinstance(other, np.dtype | type | np.ndarray):
            numpy = other.dtype if isinstance(other, np.ndarray) else np.dtype(other)
            return dtypes.from_numpy(numpy) is self._dtype
        return NotImplemented

    def __hash__(self) -> int:
        return self.as_datatype_enum

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: '{self.name}'>"

    if not TYPE_CHECKING:
        __getattr__ = staticmethod(stand_in.refuser("DType"))


def named(name: str) -> DType:
    return DType(dtypes.BY_NAME[name].number)
