"""The signatures of a SavedModel: named sets of inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tfckpt.errors import InvalidError
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import PartialShape, Ref, inconsistent, shape_of
from tfckpt.lazy import dtypes
from tfckpt.messages import graph as messages
from tfckpt.util import text

SERVING = "serving_default"
INIT_OP = "__saved_model_init_op"
_NOT_SIGNATURES = (INIT_OP, "__saved_model_train_op")


class TensorInfo(NamedTuple):
    """A tensor of a graph. None stands for what the file doesn't say."""

    name: str
    dtype: str | None
    shape: PartialShape


class Signature(NamedTuple):
    """Tensors by the keys that a server knows them by."""

    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]


def dtype_name(number: int) -> str | None:
    return dtypes.by_number(number).name if number else None


def describe(graph: GraphFile, ref: Ref) -> TensorInfo:
    node, ops = graph.nodes[ref.node], graph.ops
    if ops.count(node) == 0 and ref.port == 0:
        return TensorInfo(node.name, None, None)
    dtype = dtype_name(ops.dtype(node, ref.port))
    return TensorInfo(ops.tensor_name(node, ref.port), dtype, ops.shape(node, ref.port))


def names(graph: GraphFile) -> list[str]:
    return sorted(name for name in graph.meta.signature_def if name not in _NOT_SIGNATURES)


def default(graph: GraphFile) -> str | None:
    """The serving signature, or the only one."""
    every = names(graph)
    return SERVING if SERVING in every else every[0] if len(every) == 1 else None


def read(graph: GraphFile, name: str) -> Signature:
    if name not in (every := names(graph)):
        advice = f"It has {text.quoted(every)}." if every else "It has none: name the outputs."
        raise InvalidError(f"the graph has no signature '{text.shorten(name)}'. {advice}")
    proto = graph.meta.signature_def[name]
    return Signature(_tensors(graph, proto.inputs), _tensors(graph, proto.outputs))


def _tensors(graph: GraphFile, infos: Mapping[str, messages.TensorInfo]) -> dict[str, TensorInfo]:
    tensors = {}
    for key, info in sorted(infos.items()):
        for suffix, part in _parts(info):
            ref = Ref.parse(part.name)
            if ref.node not in graph.nodes:
                raise inconsistent(f"a signature has '{text.shorten(part.name)}', which is no node")
            tensor = describe(graph, ref)
            if part.HasField("tensor_shape") and not part.tensor_shape.unknown_rank:
                tensor = tensor._replace(shape=shape_of(part.tensor_shape))
            tensors[key + suffix] = tensor._replace(dtype=tensor.dtype or dtype_name(part.dtype))
    return tensors


def _parts(info: messages.TensorInfo) -> Iterator[tuple[str, messages.TensorInfo]]:
    """The dense tensors that make up a sparse or ragged one, each with a suffix for its key."""
    if info.HasField("coo_sparse"):
        for part in "indices", "values", "dense_shape":
            name = getattr(info.coo_sparse, f"{part}_tensor_name")
            yield f"/{part}", messages.TensorInfo(name=name)
    elif info.HasField("composite_tensor"):
        for position, component in enumerate(info.composite_tensor.components):
            yield from ((f"/{position}{suffix}", part) for suffix, part in _parts(component))
    else:
        yield "", info
