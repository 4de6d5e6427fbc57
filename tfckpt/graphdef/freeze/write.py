"""Write a frozen graph in bounded memory.

GraphDefs that follow each other in a file merge into one, so each node is written by itself. A
Const is laid out with its `tensor_content` last, and the weights are streamed in behind it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tfckpt.errors import InvalidError, tensor_errors
from tfckpt.graphdef import constants
from tfckpt.graphdef.freeze.encode import function_protos, node_proto
from tfckpt.graphdef.freeze.model import Model
from tfckpt.graphdef.nodes import shape_proto
from tfckpt.lazy.array import LazyArray, StoredArray
from tfckpt.lazy.context import ByteRange, OpenOptions
from tfckpt.lazy.dtypes import STRING, UINT8
from tfckpt.lazy.load import load_array
from tfckpt.lazy.stream import Job, map_chunks
from tfckpt.messages.graph import FunctionDefLibrary, GraphDef, NodeDef, TensorProto
from tfckpt.messages.wire import field_start
from tfckpt.storage.source import Source
from tfckpt.util import text
from tfckpt.util.crc import Bytes

MAX_SIZE = 2**31 - 1  # of any protobuf message


class Part(NamedTuple):
    """Bytes, and then perhaps those of an array, which errors call `key`."""

    head: bytes
    key: str = ""
    array: LazyArray | None = None


def lay_out(model: Model, job: Job) -> list[Part]:
    """The parts of the file. Only strings are read, once the rest is known to fit."""
    graph, source = model.graph, model.graph.source
    functions = function_protos(model)
    in_functions = [node for function in functions for node in function.node_def]
    for key, array, _ in model.values.values():
        with tensor_errors(key):
            array.validate()
    # First a lower bound, which takes no memory to work out.
    weights = sum(value.array.nbytes for value in model.values.values())
    left_in_file = sum(t.content_range.size for node in in_functions for t in _tensors(node))
    require_fit(weights + left_in_file, graph.label)

    parts = []
    for node in model.nodes.values():
        proto = node_proto(node, graph.ops)
        if value := model.values.get(node.name):
            tensor = proto.attr["value"].tensor
            tensor.dtype = value.array.dtype.number
            tensor.tensor_shape.CopyFrom(shape_proto(value.shape))
            if value.array.dtype is STRING:
                tensor.string_val.extend(load_array(value.key, value.array, None, job.options).flat)
            else:
                parts.append(_streamed(proto, value.key, value.array))
                continue
        elif (place := node.attr("value").tensor.content_range).size:
            stored = ByteRange(source, place.offset, place.size, None, OpenOptions())
            parts.append(_streamed(proto, node.name, StoredArray(UINT8, (place.size,), stored)))
            continue
        _fetch_content(proto, source)
        data = proto.SerializeToString(deterministic=True)
        parts.append(Part(field_start(1, len(data)) + data))

    for proto in in_functions:
        _fetch_content(proto, source)
    original, end = graph.meta.graph_def, GraphDef()
    end.version = original.version
    if original.HasField("versions"):
        end.versions.CopyFrom(original.versions)
    for function in functions:
        library, name = FunctionDefLibrary(function=[function]), function.signature.name
        if gradient := graph.library.gradients.get(name):
            library.gradient.add(function_name=name, gradient_func=gradient)
        data = library.SerializeToString(deterministic=True)
        parts.append(Part(field_start(2, len(data)) + data))
    parts.append(Part(end.SerializeToString(deterministic=True)))
    require_fit(size(parts), graph.label)
    return parts


def size(parts: list[Part]) -> int:
    return sum(len(part.head) + (part.array.nbytes if part.array else 0) for part in parts)


def write(parts: list[Part], out: Callable[[Bytes], None], job: Job) -> None:
    arrays = map_chunks([(p.key, p.array) for p in parts if p.array], LazyArray.read_bytes, job)
    for part in parts:
        out(part.head)
        for data in next(arrays) if part.array else ():
            out(data)


def _streamed(proto: NodeDef, key: str, array: LazyArray) -> Part:
    """A node whose `value` ends in the array's bytes. Each level starts with its own size."""
    tensor = proto.attr["value"].tensor
    tensor.ClearField("content_range")
    head = tensor.SerializeToString(deterministic=True)
    del proto.attr["value"]
    head += field_start(4, array.nbytes) if array.nbytes else b""  # TensorProto.tensor_content
    for before, field in (
        (b"", 8),  # AttrValue.tensor
        (field_start(1, len(b"value")) + b"value", 2),  # the key and the value of a map's entry
        (proto.SerializeToString(deterministic=True), 5),  # NodeDef.attr
        (b"", 1),  # GraphDef.node
    ):
        head = before + field_start(field, len(head) + array.nbytes) + head
    return Part(head, key, array if array.nbytes else None)


def _tensors(proto: NodeDef) -> Iterable[TensorProto]:
    return (value.tensor for value in proto.attr.values() if value.HasField("tensor"))


def _fetch_content(proto: NodeDef, source: Source) -> None:
    for tensor in _tensors(proto):
        if tensor.HasField("content_range"):
            tensor.tensor_content = constants.content(tensor, source)
            tensor.ClearField("content_range")


def require_fit(nbytes: int, label: str) -> None:
    if nbytes > MAX_SIZE:
        raise InvalidError(
            f"the frozen graph would take {text.size(nbytes)} or more, and protobuf can't read a "
            "message of 2 GiB. Freeze it in parts, by naming inputs and outputs.",
            label,
        )
