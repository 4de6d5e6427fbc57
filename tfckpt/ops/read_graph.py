"""Summarize a graph: what goes in, what comes out, and which variables it has."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from tfckpt import storage
from tfckpt.checkpoint import Checkpoint
from tfckpt.edit.roles import by_object_keys, classify
from tfckpt.errors import CorruptCheckpointError, warn
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import PartialShape, shape_text
from tfckpt.graphdef.summary import guess, roles, signatures
from tfckpt.graphdef.summary.signatures import Signature, TensorInfo
from tfckpt.graphdef.summary.variables import Variable, Variables, trainable_keys
from tfckpt.lazy.array import LazyArrays
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.ops.find_graph import graph_and_weights
from tfckpt.util import text


class VariableInfo(NamedTuple):
    name: str  # of its node
    key: str | None  # in the checkpoint; None if no key is simply its value
    dtype: str | None
    shape: PartialShape
    role: str


class Table(NamedTuple):
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]


@dataclasses.dataclass(frozen=True, repr=False)
class Graph:
    """What `read_graph` found. Without signatures, the outputs are a guess, best first."""

    path: str  # of the graph's file, without credentials
    tensorflow_version: str | None  # bare graphs and those before TF 0.12 record none
    producer: int  # the version of the graph format, or 0
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    signatures: dict[str, Signature]
    ops: dict[str, int]  # how many nodes have each op, those of functions included
    variables: list[VariableInfo]
    missing: list[str]  # the variables' keys that the checkpoint lacks
    checkpoint: str | None  # its path; None for a lone graph, which then lacks nothing

    def __repr__(self) -> str:
        return f"<Graph {text.printable(headline(self))}>"

    def _repr_html_(self) -> str:
        from tfckpt.display import html

        parts = [Table(headline(self), (), []), *tables(self)]
        return "".join(html.table(*table) for table in parts)


@storage.closes_files
def read_graph(
    path: storage.Path | Checkpoint,
    *,
    step: int | None = None,
    storage_options: storage.Options = None,
) -> Graph:
    """Summarize a graph file, or the graph that goes with a checkpoint. No weight is read."""
    graph, weights = graph_and_weights(path, None, step, storage_options)
    keys = None if weights.error else weights.arrays
    if isinstance(weights.error, CorruptCheckpointError):
        warn(f"the graph is not compared with its checkpoint. {weights.error}")
    with graph.errors():
        graph.ops.require_outputs(graph.sorted_nodes)
        graph.library.reached(graph.nodes.values())  # refuses a cycle of calls
        named = {name: signatures.read(graph, name) for name in signatures.names(graph)}
        inputs, outputs = _inputs_and_outputs(graph, named)
        variables = _variables(graph, keys)
    proto = graph.meta.graph_def
    ops = collections.Counter(node.op for node in graph.nodes.values())
    ops.update(node.op for function in proto.library.function for node in function.node_def)
    wanted = dict.fromkeys(variable.key for variable in variables if variable.key is not None)
    return Graph(
        path=graph.label,
        tensorflow_version=graph.meta.meta_info_def.tensorflow_version or None,
        producer=proto.versions.producer or proto.version,
        inputs=inputs,
        outputs=outputs,
        signatures=named,
        ops=dict(sorted(ops.items(), key=lambda item: (-item[1], item[0]))),
        variables=variables,
        missing=[] if keys is None else [key for key in wanted if key not in keys],
        checkpoint=None if keys is None else weights.label,
    )


def _inputs_and_outputs(
    graph: GraphFile, named: dict[str, Signature]
) -> tuple[list[TensorInfo], list[TensorInfo]]:
    if named:
        default = signatures.default(graph)
        chosen = [named[default]] if default else named.values()
        inputs = {tensor.name: tensor for each in chosen for tensor in each.inputs.values()}
        outputs = {tensor.name: tensor for each in chosen for tensor in each.outputs.values()}
        return list(inputs.values()), list(outputs.values())
    likely = guess.outputs(graph)
    return (
        [signatures.describe(graph, ref) for ref in guess.inputs(graph, likely)],
        [signatures.describe(graph, ref) for ref in likely],
    )


def _variables(graph: GraphFile, arrays: LazyArrays | None) -> list[VariableInfo]:
    variables = Variables(graph, arrays).all()
    by_node, by_key = roles.by_node(graph), _tf2_roles(graph, variables, arrays)
    found = []
    for name, dtype, shape, stored, _ in variables:
        key = stored.key if stored else None
        role = by_node.get(name) or by_key.get(key or "", "other")
        found.append(VariableInfo(name, key, signatures.dtype_name(dtype), shape, role))
    return found


def _tf2_roles(
    graph: GraphFile, variables: list[Variable], arrays: LazyArrays | None
) -> dict[str, str]:
    """By key. The checkpoint tells what is training state, as it does for `tfckpt ls`."""
    if not graph.meta.object_graph_def.nodes:
        return {}
    if arrays is not None and GRAPH in arrays:
        state = classify(arrays)
    else:
        shapes = {v.stored.key: v.shape or () for v in variables if v.stored}
        state = by_object_keys({k: tuple(n or 0 for n in shape) for k, shape in shapes.items()})
    return (
        dict.fromkeys(trainable_keys(graph), "trainable")
        | dict.fromkeys(state.optimizer, "optimizer")
        | dict.fromkeys(state.averages, "moving average")
    )


def headline(graph: Graph) -> str:
    version = "unknown TensorFlow version"
    if graph.tensorflow_version:
        version = f"TensorFlow {text.shorten(graph.tensorflow_version, 40)}"
    elif graph.producer:
        version += f" (graph version {graph.producer})"
    counts = (
        text.count(sum(graph.ops.values()), "node"),
        text.count(len(graph.variables), "variable"),
    )
    return f"{graph.path}: {version}, {', '.join(counts)}"


def tensor_row(tensor: TensorInfo | VariableInfo) -> tuple[str, ...]:
    return tensor.name, tensor.dtype or "unknown", shape_text(tensor.shape)


def tables(graph: Graph) -> Iterator[Table]:
    """What the command and the notebook show."""
    columns = "tensor", "dtype", "shape"
    yield Table(
        "inputs" if graph.inputs else "no inputs", columns, [*map(tensor_row, graph.inputs)]
    )
    title = "outputs" if graph.signatures else "likely outputs (a guess, best first)"
    yield Table(
        title if graph.outputs else "no outputs", columns, [*map(tensor_row, graph.outputs)]
    )
    for name, signature in graph.signatures.items():
        sides = ("input", signature.inputs), ("output", signature.outputs)
        rows = [(side, key, *tensor_row(t)) for side, each in sides for key, t in each.items()]
        yield Table(f"signature {name}", ("", "key", *columns), rows)
    yield Table("ops", ("op", "count"), [(op, f"{count:,}") for op, count in graph.ops.items()])
    if graph.variables:
        rows = [(*tensor_row(v), v.role, v.key or "(none)") for v in graph.variables]
        yield Table("variables", (*columns, "role", "key"), rows)
    if missing := set(graph.missing):
        rows = [(v.name, v.role, v.key) for v in graph.variables if v.key and v.key in missing]
        yield Table("variables that the checkpoint lacks", ("tensor", "role", "key"), rows)
