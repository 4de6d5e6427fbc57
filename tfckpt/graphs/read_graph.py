"""Summarize a graph: what goes in, what comes out, and which variables it has."""

from __future__ import annotations

import collections
import dataclasses
import math

from tfckpt import storage
from tfckpt.checkpoint import Checkpoint
from tfckpt.edit.roles import by_object_keys, classify
from tfckpt.errors import CheckpointError, CorruptCheckpointError, warn
from tfckpt.graphdef import roles
from tfckpt.graphdef.constants import weights as constant_weights
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Ref
from tfckpt.graphdef.variables import Variable, Variables, trainable_keys
from tfckpt.graphs import forward, guess, queues, signatures, view
from tfckpt.graphs.find_graph import graph_and_weights
from tfckpt.graphs.forward import NodeInfo
from tfckpt.graphs.freeze import inference
from tfckpt.graphs.freeze.values import Weights
from tfckpt.graphs.signatures import Signature, TensorInfo
from tfckpt.graphs.summary import Summary, VariableInfo
from tfckpt.lazy.array import LazyArrays
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.util import text

_MAX_RANK = 32  # The product of a forged shape could be too long to print.


@dataclasses.dataclass(frozen=True, repr=False)
class Graph(Summary):
    """What `read_graph` found. Without signatures, the outputs are a guess, best first."""

    def __repr__(self) -> str:
        return f"<Graph {text.printable(f'{self.path}: {view.facts(self)}')}>"

    def _repr_html_(self) -> str:
        return view.page(self)


@storage.closes_files
def read_graph(
    path: storage.Path | Checkpoint,
    *,
    step: int | None = None,
    storage_options: storage.Options = None,
) -> Graph:
    """Summarize a graph file, or the graph that goes with a checkpoint.

    Of the weights, it reads only batch norm's averages, to see whether they were trained.
    """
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
        features = queues.features(graph, [Ref.parse(tensor.name) for tensor in inputs])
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
        _features={t.name: features[ref] for t in inputs if (ref := Ref.parse(t.name)) in features},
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
    return forward.listing(graph, [Ref.parse(tensor.name).node for tensor in outputs], sizes)


def _training_inputs(
    graph: GraphFile, weights: Weights, outputs: list[TensorInfo]
) -> dict[str, bool | float]:
    try:
        return inference.training_inputs(graph, weights, [Ref.parse(t.name) for t in outputs])
    except CheckpointError:  # A graph that can't be frozen has a summary too.
        return {}
