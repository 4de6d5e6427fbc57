"""Write a frozen graph in bounded memory, by itself or inside a SavedModel.

GraphDefs that follow each other in a file merge into one, so each node is written by itself. A
Const is laid out with its `tensor_content` last, and the weights are streamed in behind it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tfckpt.errors import InvalidError, tensor_errors
from tfckpt.graphdef import constants
from tfckpt.graphdef.functions import ARGUMENT, Function, function_names, input_name
from tfckpt.graphdef.nodes import Node, Ref, shape_proto, walk
from tfckpt.graphs.freeze.model import Model
from tfckpt.graphs.signatures import SERVING, TensorInfo
from tfckpt.lazy.array import LazyArray, StoredArray
from tfckpt.lazy.context import ByteRange, OpenOptions
from tfckpt.lazy.dtypes import STRING, UINT8
from tfckpt.lazy.load import load_array
from tfckpt.lazy.stream import Job, map_chunks
from tfckpt.messages.graph import (
    FunctionDef,
    FunctionDefLibrary,
    GraphDef,
    MetaGraphDef,
    NodeDef,
    SavedModel,
    TensorProto,
)
from tfckpt.messages.graph import TensorInfo as TensorInfoProto
from tfckpt.messages.wire import field_start
from tfckpt.storage.source import Source
from tfckpt.util import text
from tfckpt.util.crc import Bytes

_PREDICT = "tensorflow/serving/predict"
MAX_SIZE = 2**31 - 1  # of any protobuf message


class Part(NamedTuple):
    """Bytes, and then perhaps those of an array, which errors call `key`."""

    head: bytes
    key: str = ""
    array: LazyArray | None = None


def lay_out(model: Model, job: Job) -> list[Part]:
    """The parts of the file. This reads no weights but strings, and checks the size first."""
    graph, source = model.graph, model.graph.source
    functions = _function_protos(model)
    in_functions = [node for function in functions for node in function.node_def]
    for key, array, _ in model.values.values():
        with tensor_errors(key):
            array.validate()
    # First a lower bound, which takes no memory to work out.
    weights = sum(value.array.nbytes for value in model.values.values())
    left_in_file = sum(t.content_range.size for node in in_functions for t in _tensors(node))
    _require_fit(weights + left_in_file, graph.label)

    parts = []
    for node in model.nodes.values():
        proto = _node_proto(node, model)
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
    _require_fit(_size(parts), graph.label)
    return parts


def _size(parts: list[Part]) -> int:
    return sum(len(part.head) + (part.array.nbytes if part.array else 0) for part in parts)


def write(parts: list[Part], out: Callable[[Bytes], None], job: Job) -> None:
    arrays = map_chunks([(p.key, p.array) for p in parts if p.array], LazyArray.read_bytes, job)
    for part in parts:
        out(part.head)
        if part.array:
            for data in next(arrays):
                out(data)


def _streamed(proto: NodeDef, key: str, array: LazyArray) -> Part:
    """A Const, as a head that the array's bytes will follow.

    The bytes lie inside five nested messages, and each of those starts with its size. So the head
    is built from the innermost message outward.
    """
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


def _require_fit(nbytes: int, label: str) -> None:
    if nbytes > MAX_SIZE:
        raise InvalidError(
            f"the frozen graph would take {text.size(nbytes)} or more, and protobuf can't read a "
            "message of 2 GiB. Freeze it in parts, by naming inputs and outputs.",
            label,
        )


# These name nodes that may be gone, or describe handles that are now values.
_STALE = frozenset(
    {"_class", "_output_shapes", "_handle_dtypes", "_handle_shapes", "_read_only_resource_inputs"}
)


def _node_proto(node: Node, model: Model, name_of: Callable[[Ref], str] = str) -> NodeDef:
    """The node without its device."""
    controls = [f"^{name}" for name in dict.fromkeys(node.controls)]
    proto = NodeDef(name=node.name, op=node.op, input=[*map(name_of, node.inputs), *controls])
    # TF2 omits attributes that have their default. OpenCV needs them in a frozen graph, but in a
    # SavedModel they would only stop an older TensorFlow that doesn't know them.
    defaults = {} if model.request.is_saved_model else model.graph.ops.defaults(node.op)
    for key, value in {**defaults, **node.attrs}.items():
        if key not in _STALE:
            proto.attr[key].CopyFrom(value)
    return proto


def _function_protos(model: Model) -> list[FunctionDef]:
    """The functions that the main graph reaches. Those that no pass changed are as in the file."""
    in_file, protos = model.graph.library.protos, {}

    def add(name: str) -> list[str]:
        if name in model.functions:
            protos[name] = _function_proto(model.functions[name], model)
        elif name in in_file:
            protos[name] = FunctionDef()
            protos[name].CopyFrom(in_file[name])
        body = protos[name].node_def if name in protos else ()
        callees = [callee for node in body for callee in (node.op, *function_names(node.attr))]
        return [*callees, model.graph.library.gradients.get(name, name)]

    walk([name for n in model.nodes.values() for name in (n.op, *function_names(n.attrs))], add)
    return [protos[name] for name in sorted(protos)]


def _function_proto(function: Function, model: Model) -> FunctionDef:
    proto = FunctionDef()
    proto.CopyFrom(function.proto)
    for field in "node_def", "ret", "resource_arg_unique_id":
        proto.ClearField(field)
    signature = proto.signature
    signature.name = function.name

    shapes = proto.attr["_input_shapes"].list.shape if "_input_shapes" in proto.attr else ()
    for position, name in enumerate(function.arguments):
        if Ref(name) in function.retyped:
            dtype, shape = function.retyped[Ref(name)]
            signature.input_arg[position].Clear()
            signature.input_arg[position].name = name
            signature.input_arg[position].type = dtype
            if position in proto.arg_attr:
                del proto.arg_attr[position]
            if position < len(shapes):
                shapes[position].CopyFrom(shape_proto(shape))

    def name_of(ref: Ref) -> str:
        return input_name(function, ref, model.graph.ops)

    for node in function.nodes.values():
        if node.op != ARGUMENT:
            proto.node_def.append(_node_proto(node, model, name_of))
    for arg, ref in zip(signature.output_arg, function.outputs, strict=True):
        proto.ret[name := arg.name] = name_of(ref)
        if ref in function.retyped:
            arg.Clear()
            arg.name, arg.type = name, function.retyped[ref][0]
    return proto


def as_saved_model(model: Model, graph: list[Part]) -> list[Part]:
    """The parts of saved_model.pb, given the frozen graph's. It has a signature, and no Saver."""
    meta = MetaGraphDef()
    meta.meta_info_def.tags.append("serve")
    signature = meta.signature_def[SERVING]
    signature.method_name = _method(model)
    for info in model.remaining_inputs():
        keys = model.input_keys.get(info.name, [])
        # A caller must pass every input of a signature. So where the old signature left out an
        # input that has a default, the new one does too.
        has_default = model.nodes[info.name].op == "PlaceholderWithDefault"
        if keys or not has_default or model.signature is None:
            signature.inputs[keys[0] if keys else info.name].CopyFrom(_tensor_info(model, info))
    for key, info in model.leaves.items():
        signature.outputs[key].CopyFrom(_tensor_info(model, info))
    if model.initializer:
        meta.collection_def["saved_model_main_op"].node_list.value.append(model.initializer)
    for name, (_, filename) in model.asset_files.items():
        tensor = TensorInfoProto(name=f"{name}:0")
        meta.asset_file_def.add(tensor_info=tensor, filename=filename)

    # The graph is field 2 of its MetaGraphDef, and that is field 2 of the SavedModel.
    tags = MetaGraphDef(meta_info_def=meta.meta_info_def).SerializeToString()
    meta.ClearField("meta_info_def")
    rest = Part(meta.SerializeToString(deterministic=True))
    parts = [Part(tags + field_start(2, _size(graph))), *graph, rest]
    version = SavedModel(saved_model_schema_version=1).SerializeToString()
    parts.insert(0, Part(version + field_start(2, _size(parts))))
    _require_fit(_size(parts), model.graph.label)
    return parts


def _method(model: Model) -> str:
    """The old signature's method, if its inputs and outputs are still those of the signature."""
    request = model.request
    if model.signature is not None and not (request.outputs or request.inputs or model.state):
        return model.graph.meta.signature_def[model.signature].method_name or _PREDICT
    return _PREDICT


def _tensor_info(model: Model, info: TensorInfo) -> TensorInfoProto:
    node, port = Ref.parse(info.name)
    dtype = model.graph.ops.dtype(model.nodes[node], port)
    # An empty shape would mean a scalar, so an unknown rank is spelled out.
    tensor = TensorInfoProto(name=f"{node}:{port}", tensor_shape=shape_proto(info.shape))
    tensor.dtype = dtype
    return tensor
