"""The values of Const nodes.

A tensor holds its values raw in `tensor_content`, or as a list in the field for its dtype. A list
may be shorter than the tensor, and then its last value fills the rest. So a tiny file can describe
a huge array, and it is filled only as it is read.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfckpt.errors import CorruptCheckpointError, Malformed
from tfckpt.graphdef.nodes import Node, Origins, Ref, inconsistent, shape_proto
from tfckpt.graphdef.op_defs import BOOL
from tfckpt.lazy import boxes, dtypes
from tfckpt.lazy.array import LazyArray, StoredArray, UnreadableArray, unknown_dtype
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ByteRange, OpenOptions, ReadContext
from tfckpt.lazy.dtypes import STRING, Array, DType, Shape
from tfckpt.messages import varint
from tfckpt.messages.graph import AttrValue, NodeDef, TensorProto, TensorShapeProto
from tfckpt.storage.source import Source
from tfckpt.util import text

# The list that holds each dtype, and the type of its items. Other integers are in `int_val`.
_LISTS = {
    "float32": ("float_val", "f4"),
    "float64": ("double_val", "f8"),
    "complex64": ("scomplex_val", "f4"),
    "complex128": ("dcomplex_val", "f8"),
    "float16": ("half_val", "i4"),
    "bfloat16": ("half_val", "i4"),
    "int64": ("int64_val", "i8"),
    "uint32": ("uint32_val", "u4"),
    "uint64": ("uint64_val", "u8"),
    "bool": ("bool_val", "?"),
}
_FEW = 32  # elements


class FilledArray(LazyArray):
    """`values` in C order, and then the last of them again. There is at least one."""

    def __init__(self, dtype: DType, shape: Shape, values: Array) -> None:
        super().__init__(dtype, shape)
        self.values = values
        if dtype is STRING:  # as V2 would store them, with a byte for each length
            count = math.prod(shape)
            given = values[:count]
            self.nbytes = count + sum(map(len, given)) + (count - len(given)) * len(values[-1])

    def ranges(self) -> tuple[()]:
        return ()

    def read(self, box: Box | None, context: ReadContext) -> Array:
        if len(self.values) == math.prod(self.shape):
            return boxes.take(self.values.reshape(self.shape), box)
        box = boxes.whole(self.shape) if box is None else box
        out = np.empty(boxes.shape_of(box), self.values.dtype)
        out[...] = self.values[-1:].reshape(())
        if len(self.values) > 1 and out.size:
            # The listed values come first in C order, so they lie in the box's first corner. Copy
            # them over the fill.
            places = np.zeros((), np.int64)
            for axis, (start, stop) in enumerate(box):
                stride = math.prod(self.shape[axis + 1 :])
                stop = min(stop, (len(self.values) - 1) // stride + 1)
                places = np.add.outer(places, np.arange(start, stop, dtype=np.int64) * stride)
            out[tuple(map(slice, places.shape))] = self.values.take(places, mode="clip")
        return out


def array(tensor: TensorProto, source: Source, opened: OpenOptions = OpenOptions()) -> LazyArray:
    """The values of a tensor loaded from `source`. A fault is raised when they are read."""
    dtype, shape = dtypes.by_number(tensor.dtype), tuple(d.size for d in tensor.tensor_shape.dim)
    problem = (
        "its shape is unknown" if tensor.tensor_shape.unknown_rank else dtypes.shape_problem(shape)
    )
    if problem:
        shape = ()
    elif not dtype.itemsize and dtype is not STRING:
        return unknown_dtype(dtype, shape, source.label)
    else:
        try:
            return _array(tensor, dtype, shape, source, opened)
        except Malformed as error:
            problem = error.args[0]
    damaged = CorruptCheckpointError(f"{problem}. Export the graph again.", source.label)
    return UnreadableArray(dtype, shape, damaged)


def _array(
    tensor: TensorProto, dtype: DType, shape: Shape, source: Source, opened: OpenOptions
) -> LazyArray:
    count, place = math.prod(shape), tensor.content_range
    size = place.size or len(tensor.tensor_content)
    if size and count and dtype is not STRING and size != count * dtype.itemsize:
        raise Malformed(f"it has {size:,} bytes, and its shape needs {count * dtype.itemsize:,}")
    if not count:
        values = np.empty(0, dtype.numpy)
    elif not size:
        values = _listed(tensor, dtype)[:count]  # TensorFlow ignores any more
    elif dtype is STRING:
        values = _split_strings(content(tensor, source), count)
    elif place.size:
        return StoredArray(dtype, shape, ByteRange(source, place.offset, size, None, opened))
    else:
        values = np.frombuffer(tensor.tensor_content, dtype.numpy)
    if not len(values):
        values = np.array([b""], object) if dtype is STRING else np.zeros(1, dtype.numpy)
    return FilledArray(dtype, shape, values)


def content(tensor: TensorProto, source: Source) -> bytes:
    """The bytes of `tensor_content`, from the file if the loader left them there."""
    place = tensor.content_range
    return bytes(source.read(place.offset, place.size)) if place.size else tensor.tensor_content


def _listed(tensor: TensorProto, dtype: DType) -> Array:
    if dtype is STRING:
        return np.array(list(tensor.string_val), object)
    if dtype.kind == "float" and dtype.itemsize == 1:
        return np.frombuffer(tensor.float8_val, dtype.numpy)
    field, item = _LISTS.get(dtype.name, ("int_val", "i4"))
    listed = getattr(tensor, field)
    values = np.fromiter(listed, item, len(listed))
    if field == "half_val":  # bit patterns
        return values.astype(np.uint16).view(dtype.numpy)
    if dtype.kind == "complex":  # real and imaginary parts in turn
        return values[: len(values) // 2 * 2].view(dtype.numpy)
    return values.astype(dtype.numpy, copy=False)


def _split_strings(data: bytes, count: int) -> Array:
    """Decode the `tensor_content` of strings: all lengths as varints, and then all bytes."""
    lengths, position = [], 0
    for _ in range(count):  # a count that is too large runs off the end, which raises
        length, position = varint.decode(data, position)
        lengths.append(length)
    if position + sum(lengths) != len(data):
        raise Malformed("the lengths of its strings don't add up to its size")
    return np.array([data[position : (position := position + n)] for n in lengths], object)


def strings(node: Node, source: Source) -> tuple[list[str], int]:
    """The strings that a Const lists, and its number of elements, which may be larger."""
    values = array(node.attr("value").tensor, source)
    if not isinstance(values, FilledArray) or values.dtype is not STRING:
        raise inconsistent(f"{node} should hold strings")
    return [text.decode_name(value) for value in values.values], math.prod(values.shape)


def small_values(node: Node, source: Source) -> Array | None:
    """The values of a Const of a few elements, such as a rate or some axes. None for any other."""
    values = array(node.attr("value").tensor, source) if node.op == "Const" else None
    if not isinstance(values, FilledArray) or not 0 < math.prod(values.shape) <= _FEW:
        return None
    return values.values.take(range(math.prod(values.shape)), mode="clip")


def repeated_value(array: LazyArray) -> Any:
    """The value of a constant whose elements are all equal, or else None."""
    if isinstance(array, FilledArray) and (array.values == array.values[0]).all():
        return array.values[0]
    return None


def first_size(shape: Ref, origin: Origins, source: Source) -> int | None:
    """The first size in a shape, if it is constant. The shape is a Const, or a `Pack` of sizes."""
    node = origin.node(shape)
    sizes = small_values(origin.node(node.input(0)) if node.op == "Pack" else node, source)
    return None if sizes is None or sizes.dtype.kind != "i" else int(sizes[0])


def of_values(name: str, dtype: int, values: Array) -> Node:
    tensor = TensorProto(dtype=dtype, tensor_shape=shape_proto(values.shape))
    if values.dtype == object:
        tensor.string_val.extend(values.flat)
    else:
        tensor.tensor_content = values.tobytes()
    return node(name, tensor)


def node(name: str, tensor: TensorProto) -> Node:
    attrs = {"dtype": AttrValue(type=tensor.dtype), "value": AttrValue(tensor=tensor)}
    return Node(name, "Const", attrs=attrs)


def scalar(name: str, dtype: int, value: int | bytes) -> Node:
    """A Const of one bool, int32 or string."""
    tensor = TensorProto(dtype=dtype, tensor_shape=TensorShapeProto())
    if isinstance(value, bytes):
        tensor.string_val.append(value)
    elif dtype == BOOL:
        tensor.bool_val.append(bool(value))
    else:
        tensor.int_val.append(value)
    return node(name, tensor)


_GATHERS = ("Gather", "GatherV2", "GatherNd")


def weights(nodes: Iterable[NodeDef]) -> set[str]:
    """The names of the Consts that were probably variables, in a graph or in one function.

    Those are floats or quantized numbers with several elements, or used the way a variable is.
    """
    found, single, read = set[str](), set[str](), set[str]()
    for node in nodes:
        if node.op == "Const" and "value" in node.attr:
            tensor = node.attr["value"].tensor
            dtype, sizes = dtypes.by_number(tensor.dtype), [d.size for d in tensor.tensor_shape.dim]
            is_weight_type = dtype.kind in ("float", "complex") or dtype.is_quantized
            if (is_weight_type or dtype.name in ("int8", "uint8")) and 0 not in sizes:
                (found if any(size > 1 for size in sizes) else single).add(node.name)
        elif node.input and _reads_a_variable(node):
            read.add(node.input[0].partition(":")[0])
    return found | (single & read)


def _reads_a_variable(node: NodeDef) -> bool:
    last = node.name.rpartition("/")[2]
    is_read = node.op == "Identity" and (last == "read" or last.startswith("ReadVariableOp"))
    return is_read or node.op == "Switch" or node.op in _GATHERS
