"""Summarize a graph: what goes in, what comes out, and which variables it has."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterable
from typing import NamedTuple

from tfckpt import storage
from tfckpt.checkpoint import Checkpoint
from tfckpt.edit.roles import by_object_keys, classify
from tfckpt.errors import CheckpointError, CorruptCheckpointError, warn
from tfckpt.graphdef import roles
from tfckpt.graphdef.constants import weights as constant_weights
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import PartialShape, Ref, shape_text, walk
from tfckpt.graphdef.variables import Variable, Variables, trainable_keys
from tfckpt.graphs import forward, guess, signatures, view
from tfckpt.graphs.find_graph import graph_and_weights
from tfckpt.graphs.forward import NodeInfo
from tfckpt.graphs.freeze import inference
from tfckpt.graphs.freeze.values import Weights
from tfckpt.graphs.signatures import Signature, TensorInfo
from tfckpt.graphs.view import Table as Table
from tfckpt.lazy.array import LazyArrays
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.util import text

OPTIMIZER_STATE = "optimizer state"
_COLUMNS = ("tensor", "dtype", "shape", "key", "note")
_MAX_RANK = 32  # The product of a forged shape could be too long to print.


class VariableInfo(NamedTuple):
    name: str  # of its node
    key: str | None  # in the checkpoint; None if no key is simply its value
    dtype: str | None
    shape: PartialShape
    role: str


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
    nodes: list[NodeInfo] = dataclasses.field(default_factory=list)  # the forward pass, in order
    _parameters: dict[str, int] = dataclasses.field(default_factory=dict)  # by their first user
    _training_inputs: dict[str, bool | float] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Graph {text.printable(f'{self.path}: {facts(self)}')}>"

    def _repr_html_(self) -> str:
        tables = interface(self)
        count = 1 if self.signatures else 2
        folded = *tables[count:], *variable_tables(self), op_table(self)
        return view.page(self.path, facts(self), tables[:count], scopes(self), folded)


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
        nodes, parameters = _forward_pass(graph, outputs, variables)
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
        nodes=nodes,
        _parameters=parameters,
        _training_inputs=_training_inputs(graph, weights, outputs),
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


def _forward_pass(
    graph: GraphFile, outputs: list[TensorInfo], variables: list[VariableInfo]
) -> tuple[list[NodeInfo], dict[str, int]]:
    shapes = {v.name: v.shape for v in variables if v.role not in ("optimizer", "step", "local")}
    if not variables:
        constants = constant_weights(graph.meta.graph_def.node)
        shapes = {name: graph.ops.shape(graph.nodes[name], 0) for name in constants}
    sizes = {
        name: math.prod(size or 0 for size in shape)
        for name, shape in shapes.items()
        if shape is not None and len(shape) <= _MAX_RANK
    }
    return forward.listing(graph, [_node(tensor.name) for tensor in outputs], sizes)


def _training_inputs(
    graph: GraphFile, weights: Weights, outputs: list[TensorInfo]
) -> dict[str, bool | float]:
    try:
        return inference.training_inputs(graph, weights, [Ref.parse(t.name) for t in outputs])
    except CheckpointError:  # A graph that can't be frozen has a summary too.
        return {}


def _node(tensor: str) -> str:
    return Ref.parse(tensor).node


def facts(graph: Graph) -> str:
    version = "unknown TensorFlow version"
    if graph.tensorflow_version:
        version = f"TensorFlow {text.shorten(graph.tensorflow_version, 40)}"
    elif graph.producer:
        version += f" (graph version {graph.producer})"
    counts = (
        text.count(sum(graph.ops.values()), "node"),
        text.count(len(graph.variables), "variable"),
    )
    return f"{version}, {', '.join(counts)}"


def tensor_row(tensor: TensorInfo | VariableInfo | NodeInfo) -> tuple[str, ...]:
    return tensor.name, tensor.dtype or "unknown", shape_text(tensor.shape)


def training_note(value: bool | float) -> str:
    """For an input that only matters in training: what it is, and its value for predictions."""
    return f"{'dropout' if isinstance(value, float) else 'training flag'}: feed {value}"


def interface(graph: Graph) -> list[Table]:
    """What goes in and out: each signature once, the serving one first, or else the guess."""
    notes = {name: training_note(value) for name, value in graph._training_inputs.items()}  # noqa: SLF001

    def row(tensor: TensorInfo, key: str = "") -> tuple[str, ...]:
        return *tensor_row(tensor), "" if key == tensor.name else key, notes.get(tensor.name, "")

    if not graph.signatures:
        guessed = "likely outputs (a guess, best first)" if graph.outputs else "no outputs"
        return [
            _table("inputs" if graph.inputs else "no inputs", _COLUMNS, map(row, graph.inputs)),
            _table(guessed, _COLUMNS, map(row, graph.outputs)),
        ]
    names: dict[tuple[tuple[str, ...], ...], list[str]] = {}
    for name in sorted(graph.signatures, key=lambda name: name != signatures.SERVING):
        sides = zip(("input", "output"), graph.signatures[name], strict=True)
        rows = tuple((side, *row(t, key)) for side, each in sides for key, t in each.items())
        names.setdefault(rows, []).append(name)
    return [
        _table(f"signature {', '.join(same)}", ("", *_COLUMNS), rows)
        for rows, same in names.items()
    ]


def scopes(graph: Graph) -> view.Scope | None:
    """What the outputs need of the forward pass, less the inputs and the identities."""
    feeders = {node.name: [*map(_node, node.inputs)] for node in graph.nodes}
    needed = walk((_node(t.name) for t in graph.outputs), lambda name: feeders.get(name, ()))
    needed -= {_node(tensor.name) for tensor in graph.inputs}
    nodes = [node for node in graph.nodes if node.name in needed and "Identity" not in node.op]
    return view.scopes(nodes, graph._parameters) if nodes else None  # noqa: SLF001


def op_table(graph: Graph) -> Table:
    return Table("ops", ("op", "count"), [(op, f"{count:,}") for op, count in graph.ops.items()])


def variable_tables(graph: Graph) -> list[Table]:
    """The model's variables, the optimizer's, and those that the checkpoint lacks."""
    missing = set(graph.missing)
    model = [v for v in graph.variables if v.role != "optimizer"]
    optimizer = [v for v in graph.variables if v.role == "optimizer"]
    groups = {
        "variables": model,
        OPTIMIZER_STATE: optimizer,
        "variables that the checkpoint lacks": [v for v in model + optimizer if v.key in missing],
    }

    def row(v: VariableInfo) -> tuple[str, ...]:
        return *tensor_row(v), v.role, "" if v.key == v.name else v.key or "(none)"

    columns = "tensor", "dtype", "shape", "role", "key"
    return [_table(title, columns, map(row, group)) for title, group in groups.items() if group]


def _table(title: str, columns: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> Table:
    """A table without its empty columns."""
    every = list(rows)
    used = [at for at in range(len(columns)) if any(row[at] for row in every)]
    columns, *every = (tuple(row[at] for at in used) for row in (columns, *every))
    return Table(title, columns, every)
