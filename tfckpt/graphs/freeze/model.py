"""What the passes work on."""

from __future__ import annotations

import collections
import copy
import functools
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from tfckpt.graphdef import constants
from tfckpt.graphdef.families import PLACEHOLDERS, SWITCHES, VARIABLES
from tfckpt.graphdef.functions import ARGUMENT, CALLERS, Function, callees, function_names
from tfckpt.graphdef.inline import Budget
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Namer, Node, Nodes, Origins, Ref, Subgraph, walk
from tfckpt.graphdef.op_defs import BOOL
from tfckpt.graphdef.variables import Variables
from tfckpt.graphs.freeze.values import Value, Weights
from tfckpt.graphs.signatures import TensorInfo
from tfckpt.lazy.context import ReadOptions
from tfckpt.lazy.dtypes import Array
from tfckpt.lazy.load import load_array

WAY_AROUND = (
    "Name an output before it with --output-node, or an input after it with --input-node (outputs= "
    "and inputs= in Python)."
)


class Request(NamedTuple):
    """What the user asked for, as `tfckpt.freeze` describes it."""

    outputs: Sequence[str] = ()
    inputs: Sequence[str] = ()
    signature: str | None = None
    inference: bool | None = None
    values: Sequence[tuple[str, object]] = ()
    input_shapes: Sequence[tuple[str, object]] = ()
    is_saved_model: bool = False


class Model(Subgraph):
    """A graph on its way to being frozen.

    As a `Subgraph` (see nodes.py) it has the main graph's `nodes` and `outputs`. A `Node` is
    immutable, so a pass puts a new one into `nodes`, or calls `add` and `replace_uses`. A pass
    need not delete what it leaves unused, as `drop_unused` does that. To reach the inside of TF2's
    branches and loops too, go through `subgraphs()`.
    """

    def __init__(self, graph: GraphFile, weights: Weights, request: Request) -> None:
        super().__init__(dict(graph.nodes), [], Namer(graph.nodes))
        self.graph, self.weights, self.request = graph, weights, request  # these never change
        self.budget = Budget(graph)  # for copies of functions

        self.signature: str | None = None  # the one that is being frozen
        self.is_guess = False  # whether nothing named the outputs
        self.inputs: list[str] = []  # placeholders that stay, even if no output needs them
        self.initializer: str | None = None  # the node to run once, before the outputs
        self.functions: dict[str, Function] = {}  # as nodes too, until they are written
        self.values: dict[str, Value] = {}  # of the Consts whose values the writer streams in
        self.warnings: list[str] = []
        self.changes: list[str] = []  # for the command to print, such as "removed 2 dropouts"

        # What one pass finds out for a later one, or for the user.
        self.input_infos: dict[str, TensorInfo] = {}  # of each placeholder, in the file's order
        self.output_infos: list[TensorInfo] = []
        self.input_keys: dict[str, list[str]] = {}  # the signature's, by the names in the infos
        self.output_keys: dict[str, list[str]] = {}
        self.leaves: dict[str, TensorInfo] = {}  # the node that gives each output, by its key
        self.cuts: dict[Ref, str] = {}  # the tensors that became inputs, and their placeholders
        self.features: dict[str, str] = {}  # the Estimator's name for an input from a queue
        self.state: dict[str, str] = {}  # for each input that is state, the key of its next value
        self.set_by_user: set[str] = set()  # the Consts that have a value from the request
        self.flags: dict[str, bool | float] = {}  # the training flags that were pinned
        self.training_inputs: dict[str, bool | float] = {}  # and their values for predictions
        self.assets: Nodes = {}  # for each node that gives an asset's path, a Const of that path
        self.asset_files: dict[str, tuple[str, str]] = {}  # to copy: the path, and the new name
        self.set_on_load: Nodes = {}  # the node that gives a variable its value in the init op
        self.unbound: list[Node] = []  # the variables that have become Consts with no value yet

    @property
    def predicts(self) -> bool:
        """Whether to switch off dropout and batch statistics. By default, a signature keeps its."""
        inference = self.request.inference
        return self.signature is None if inference is None else inference

    @functools.cached_property
    def variables(self) -> Variables:
        """Where the checkpoint keeps each variable and table."""
        return Variables(self.graph, self.weights.arrays)

    def stored_flag(self, variable: Node) -> bool | None:
        """The checkpoint's value of a variable that holds one bool. None for any other."""
        if variable.op not in VARIABLES:
            return None
        if Ref(variable.name) in self.pinned:
            return bool(self.pinned[Ref(variable.name)])
        _, dtype, shape, _, _ = self.variables.of(variable)
        value = self.read_stored(variable) if dtype == BOOL and shape == () else None
        return None if value is None else bool(value)

    def read_stored(self, node: Node) -> Array | None:
        """The value of a small variable or Const. None if the checkpoint lacks it."""
        if node.op == "Const":
            bound = self.values.get(node.name)
            tensor = node.attr("value").tensor
            array = bound.array if bound else constants.array(tensor, self.graph.source)
            return load_array(node.name, array, None, ReadOptions())
        _, dtype, shape, stored, _ = self.variables.of(node)
        if not stored or stored.key not in self.weights.arrays:
            return None
        value = self.weights.value(node, stored, dtype, shape)
        return load_array(value.key, value.array, None, ReadOptions())

    def copy(self) -> Model:
        """A model to try a change on. Only its nodes, functions, inputs and outputs are its own."""
        other = copy.copy(self)
        other.nodes, other.new_name = dict(self.nodes), Namer(self.nodes)
        other.functions = {name: function.copy(name) for name, function in self.functions.items()}
        other.budget = Budget(self.graph)
        return other

    def drop_inputs(self, names: Container[str]) -> None:
        """Let these inputs go, unless an output needs them."""
        self.inputs = [name for name in self.inputs if name not in names]

    def remaining_inputs(self) -> list[TensorInfo]:
        placeholders = {name for name, node in self.nodes.items() if node.op in PLACEHOLDERS}
        return [info for name, info in self.input_infos.items() if name in placeholders]

    def roots(self) -> list[str]:
        """The nodes that the frozen graph is for. It keeps these, and what they need."""
        initializer = [self.initializer] if self.initializer else []
        return [*(ref.node for ref in self.outputs), *self.inputs, *initializer]

    def subgraphs(self) -> list[Subgraph]:
        """The main graph, and each function that it calls at any depth."""
        return [self, *self.reached_from(self.nodes)]

    def reached_from(self, nodes: Nodes) -> list[Function]:
        names = walk(self.called_by(nodes), lambda n: self.called_by(self.functions[n].nodes))
        return [self.functions[name] for name in sorted(names)]

    def called_by(self, nodes: Nodes) -> Iterator[str]:
        """The names in `functions` that these nodes refer to."""
        if not self.functions:
            return
        for node in nodes.values():
            yield from filter(self.functions.__contains__, (node.op, *function_names(node.attrs)))


Place = tuple[Subgraph, Ref]  # a tensor of the main graph or of a function


def qualified_name(subgraph: Subgraph, node: str) -> str:
    """A node's name for messages. Inside a function, that is `function/node`."""
    return f"{subgraph.proto.signature.name}/{node}" if isinstance(subgraph, Function) else node


class OuterOrigins:
    """Like `Origins`, but it also follows a function's argument out to what the caller passes."""

    def __init__(self, model: Model, through: Container[str]) -> None:
        self._callers = _callers(model)
        self._origins = functools.cache(lambda subgraph: Origins(subgraph.nodes, through))

    def __call__(self, subgraph: Subgraph, ref: Ref) -> Place:
        ref = self._origins(subgraph)(ref)
        if not isinstance(subgraph, Function) or subgraph.nodes[ref.node].op != ARGUMENT:
            return subgraph, ref
        if len(self._callers[subgraph]) != 1:
            return subgraph, ref
        [(outer, caller)], position = self._callers[subgraph], subgraph.arguments.index(ref.node)
        if caller.op.endswith("While"):
            returned = subgraph.outputs[position : position + 1]
            if [*map(self._origins(subgraph), returned)] != [ref]:  # the loop changes it
                return subgraph, ref
        return self(outer, caller.input(CALLERS[caller.op].first_argument + position))


def _callers(model: Model) -> dict[Subgraph, list[tuple[Subgraph, Node]]]:
    callers: dict[Subgraph, list[tuple[Subgraph, Node]]] = collections.defaultdict(list)
    for subgraph in model.subgraphs():
        for node in subgraph.nodes.values():
            for function in _functions(model, node):
                callers[function].append((subgraph, node))
    return callers


def live_nodes(model: Model) -> dict[Subgraph, Nodes]:
    """What the outputs are computed from, not counting control edges or unused results."""
    callers = _callers(model)

    def step(tensor: Place) -> Iterator[Place]:
        subgraph, (name, port) = tensor
        node = subgraph.nodes[name]
        if node.op == ARGUMENT and isinstance(subgraph, Function):
            position = subgraph.arguments.index(name)
            for outer, caller in callers[subgraph]:
                passed = caller.inputs[CALLERS[caller.op].first_argument + position :][:1]
                yield from ((outer, ref) for ref in passed)
                if caller.op.endswith("While"):  # later iterations get the body's result
                    yield outer, Ref(caller.name, position)
        elif functions := _functions(model, node):
            yield from ((subgraph, ref) for ref in node.inputs[: CALLERS[node.op].first_argument])
            if node.op.endswith("While"):
                cond, *functions = functions
                yield from ((cond, ref) for ref in cond.outputs)
                yield subgraph, node.input(port)
            yield from ((f, ref) for f in functions for ref in f.outputs[port : port + 1])
        else:
            inputs = [node.input(port)] if node.op == "IdentityN" else node.inputs
            yield from ((subgraph, ref) for ref in inputs)
        # In a TF1 cond, a constant depends on the predicate only through a control edge.
        for pivot in map(subgraph.nodes.__getitem__, node.controls):
            if pivot.op == "Identity" and subgraph.nodes[pivot.input(0).node].op in SWITCHES:
                yield subgraph, Ref(pivot.name)

    names: dict[Subgraph, set[str]] = {subgraph: set() for subgraph in (model, *callers)}
    outputs: list[Place] = [(model, ref) for ref in model.outputs]
    for subgraph, ref in walk(outputs, step):
        names[subgraph].add(ref.node)
    return {s: {n: node for n, node in s.nodes.items() if n in names[s]} for s in names}


def _functions(model: Model, node: Node) -> list[Function]:
    names = callees(node)
    return [model.functions[n] for n in names] if model.functions.keys() >= set(names) else []
