"""Pin an input to a value, and keep only the branches that are then taken."""

from __future__ import annotations

import numpy as np

from tfckpt.errors import InvalidError
from tfckpt.graphdef import constants
from tfckpt.graphdef.families import BACK_EDGES, ENTERS, MERGES, SELECTS, SWITCHES, VARIABLES
from tfckpt.graphdef.flow import anchor, has_branches
from tfckpt.graphdef.functions import CALLERS, Function, callees, with_callees
from tfckpt.graphdef.inline import expand
from tfckpt.graphdef.nodes import Namer, Node, Origins, Ref, Subgraph, in_order, require_sources
from tfckpt.graphdef.op_defs import INT32
from tfckpt.graphs.freeze.model import Model
from tfckpt.graphs.freeze.scalars import Scalar, Scalars
from tfckpt.lazy.dtypes import Array
from tfckpt.messages.graph import AttrValue


def pin(model: Model, name: str, values: Array) -> None:
    """Make a placeholder, or a variable of one number, a constant."""
    node = model.nodes[name]
    if node.op in VARIABLES:  # it becomes a Const later, with the other variables
        model.pinned = {**model.pinned, Ref(name): values[()]}
    else:
        constant = constants.of_values(name, node.attr("dtype").type, values)
        model.nodes[name] = constant._replace(controls=node.controls)
    model.drop_inputs([name])


def fold_conds(model: Model) -> None:
    """Replace each cond whose predicate is constant by its branch, inside functions too."""
    _Folder(model).fold(model)
    model.inputs = [name for name in model.inputs if name in model.nodes]


class _Folder:
    def __init__(self, model: Model) -> None:
        self._model, self._graph = model, model.graph
        self._new_name = Namer([*model.graph.library.protos, *model.functions])
        self._copies: dict[tuple[str, tuple[tuple[Ref, Scalar], ...]], str] = {}

    def fold(self, subgraph: Subgraph) -> None:
        _Sweep(self._model, subgraph).run()
        while self._inline_branches(subgraph):  # a branch can hold more conds
            _Sweep(self._model, subgraph).run()
        scalar = Scalars(self._graph, subgraph)
        for node in subgraph.nodes.values():
            names = callees(node)
            if names and all(name in self._model.functions for name in names):
                values = self._arguments(node, names, scalar)
                copies = [self._function(name, values, node) for name in names]
                subgraph.nodes[node.name] = with_callees(node, copies)

    def _inline_branches(self, subgraph: Subgraph) -> bool:
        """Inline the branch that each constant `If` or `Case` takes. Says whether there was one."""
        scalar, taken = Scalars(self._graph, subgraph), []
        for node in subgraph.nodes.values():
            if node.op.endswith(("If", "Case")) and (names := callees(node)):
                choice = scalar(node.input(0))
                if isinstance(choice, np.bool_ | np.number):
                    index = int(bool(choice) if node.op.endswith("If") else choice)
                    name = names[index if 0 <= index < len(names) else -1]
                    function = self._model.functions.get(name)
                    if function and not function.undefined:
                        # The index keeps the dropouts of two branches from having one name.
                        taken.append((node, function, f"{node.name}/branch_{index}"))
        branches = has_branches(subgraph.nodes)
        for node, function, scope in taken:
            self._model.budget.spend(function, node, scope)
            controls = (*node.controls, anchor(subgraph, node.input(0)))
            call = node._replace(inputs=node.inputs[1:], controls=controls)
            expand(self._graph, subgraph, call, function, scope, branches)
        return bool(taken)

    def _arguments(self, node: Node, names: list[str], scalar: Scalars) -> dict[int, Scalar]:
        """The constant numbers that a node passes to its functions, by position."""
        inputs = enumerate(node.inputs[CALLERS[node.op].first_argument :])
        values = {i: value for i, ref in inputs if (value := scalar(ref)) is not None}
        if node.op.endswith("While"):  # only those that the body hands on unchanged
            body = self._model.functions[names[-1]]
            origin = Origins(body.nodes)
            pairs = enumerate(zip(body.arguments, body.outputs, strict=False))
            values = {
                i: values[i] for i, (a, out) in pairs if i in values and origin(out).node == a
            }
        return values

    def _function(self, name: str, values: dict[int, Scalar], caller: Node) -> str:
        """The name of a function that is folded for these arguments."""
        function = self._model.functions[name]
        pinned = {Ref(a): values[i] for i, a in enumerate(function.arguments) if i in values}
        key = name, tuple(pinned.items())
        if key not in self._copies:
            if not pinned.keys() <= function.pinned.keys():  # other callers may pass other values
                self._model.budget.spend(function, caller)
                function = function.copy(self._new_name(f"{name}_folded"))
                function.pinned, self._model.functions[function.name] = pinned, function
            self._copies[key] = function.name
            self.fold(function)
        return self._copies[key]


class _Sweep:
    """One walk in order, which folds `Select` and TF1's conds.

    A `Switch` sends its input to one output, and the other output is dead. So is all that follows a
    dead tensor or node, up to the `Merge` that joins the branches.
    """

    def __init__(self, model: Model, subgraph: Subgraph) -> None:
        self._graph, self._subgraph, self._nodes = model.graph, subgraph, subgraph.nodes
        self._scalar = Scalars(model.graph, subgraph)
        self._has_loops = any(node.op in ENTERS for node in self._nodes.values())
        self._named = {ref.node for ref in model.outputs} if subgraph is model else set()
        self._dead: set[Ref | str] = set()  # tensors, and whole nodes
        self._moved: dict[Ref, Ref] = {}

    def run(self) -> None:
        subgraph = self._subgraph
        for node in list(in_order(self._nodes).values()):
            if (folded := self._fold(node)) is None:
                self._dead.add(node.name)
            else:
                self._nodes[node.name] = folded
        for ref in filter(self._is_dead, subgraph.outputs):
            raise InvalidError(
                f"{self._nodes[ref.node]} is in a branch that is not taken, so it can't be an "
                "output. Name a node after the cond."
            )
        subgraph.replace_uses(self._moved)
        subgraph.nodes = {n: node for n, node in self._nodes.items() if n not in self._dead}
        require_sources(subgraph.nodes)
        if isinstance(subgraph, Function):
            subgraph.controls = {k: n for k, n in subgraph.controls.items() if n not in self._dead}

    def _is_dead(self, ref: Ref) -> bool:
        return ref in self._dead or ref.node in self._dead

    def _fold(self, node: Node) -> Node | None:
        """What the node becomes, or None if it is dead."""
        if node.op in MERGES:
            return self._merge(node)
        if any(map(self._is_dead, node.inputs)) or not self._dead.isdisjoint(node.controls):
            return None
        if node.op in SWITCHES and isinstance(taken := self._scalar(node.input(1)), np.bool_):
            self._dead.add(Ref(node.name, int(not taken)))
            self._moved[Ref(node.name, 1)] = Ref(node.name)
            return self._only(node, node.input(0), instead_of=node.input(1))
        if node.op in SELECTS and isinstance(taken := self._scalar(node.input(0)), np.bool_):
            chosen, other = node.input(1 if taken else 2), node.input(2 if taken else 1)
            if node.op == "Select" or self._is_as_large(chosen, other):
                return self._only(node, chosen, instead_of=node.input(0))
        if node.op == "IdentityN":
            return self._split(node)
        return node

    def _only(self, node: Node, ref: Ref, instead_of: Ref | None = None) -> Node:
        """The node as an `Identity` of one of its inputs."""
        controls = node.controls
        if instead_of and self._has_loops:  # so that it still runs once in each iteration
            controls += (anchor(self._subgraph, self._moved.get(instead_of, instead_of)),)
        op = "RefIdentity" if node.op.startswith("Ref") else "Identity"
        return Node(node.name, op, (ref,), controls, {"T": node.attr("T")})

    def _merge(self, node: Node) -> Node | None:
        live = tuple([ref for ref in node.inputs if not self._is_dead(ref)])
        if all(self._nodes[ref.node].op in BACK_EDGES for ref in live):
            return None
        node = node._replace(controls=tuple([n for n in node.controls if n not in self._dead]))
        if len(live) == len(node.inputs):
            return node
        if len(live) > 1:
            return node._replace(inputs=live).with_attrs(N=AttrValue(i=len(live)))
        index = constants.scalar(f"{node.name}/index", INT32, node.inputs.index(live[0]))
        self._moved[Ref(node.name, 1)] = self._subgraph.add(index._replace(controls=(node.name,)))
        return self._only(node, live[0])

    def _is_as_large(self, chosen: Ref, other: Ref) -> bool:
        """`SelectV2` broadcasts, so its result can be larger than the tensor that it chooses."""
        if self._scalar(other) is not None:
            return self._scalar(chosen) is not None or self._shape(other) == ()
        shapes = self._shape(chosen), self._shape(other)
        return self._scalar(chosen) is None and (None in shapes or shapes[0] == shapes[1])

    def _shape(self, ref: Ref) -> tuple[int | None, ...] | None:
        return self._graph.ops.shape(self._nodes[ref.node], ref.port)

    def _split(self, node: Node) -> Node:
        """Give each result of an inlined call a node of its own, so that unused ones can go.

        In a training graph, a function also returns what only its gradient needs.
        """
        dtypes = node.attr("T").list.type
        if node.name in self._named or len(dtypes) != len(node.inputs):
            return node
        for port, ref in enumerate(node.inputs):
            attrs = {"T": AttrValue(type=dtypes[port])}
            single = Node(f"{node.name}/result_{port}", "Identity", (ref,), node.controls, attrs)
            self._moved[Ref(node.name, port)] = self._subgraph.add(single)
        return node
