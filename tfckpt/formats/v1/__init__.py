"""V1: one table holds everything, and each of its values is a SavedTensorSlices.

    ""          meta: the name, shape, dtype and slices of every tensor in the file
    slice key   data: name | slice | TensorProto with the one value field of that dtype

A whole tensor is a slice too. Only the table's block checksums guard the data.
"""

from typing import NamedTuple


class ValueField(NamedTuple):
    """A value field of TensorProto."""

    number: int
    name: str
    raw: str = ""  # the NumPy type of its elements, if they are stored raw and not as varints
    worst_size: int = 10  # of one element, as TensorFlow reckons it


_INT = ValueField(7, "int_val")

FIELDS = {
    "float32": ValueField(5, "float_val", "<u4", 4),
    "float64": ValueField(6, "double_val", "<u8", 8),
    "complex64": ValueField(9, "scomplex_val", "<u4", 8),
    "complex128": ValueField(12, "dcomplex_val", "<u8", 16),
    "float16": ValueField(13, "half_val", worst_size=3),
    "bool": ValueField(11, "bool_val", worst_size=1),
    "string": ValueField(8, "string_val"),
    "int64": ValueField(10, "int64_val"),
    "uint8": _INT._replace(worst_size=2),
    "quint8": _INT._replace(worst_size=2),
    "uint16": _INT._replace(worst_size=3),
    **dict.fromkeys(["int8", "int16", "int32", "qint8", "qint32"], _INT),
}

DATA_FIELD, TENSOR_FIELD = 2, 3  # SavedTensorSlices.data and SavedSlice.data
