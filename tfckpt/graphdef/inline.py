"""Replace calls by the bodies of their functions, which most readers of frozen graphs need.

A body's nodes get the call's name as a prefix. The call itself becomes an `Identity` or `IdentityN`
of the results, so its tensors keep their names. `If` and `While` stay as they are, and so do the
calls that would lose their meaning.
"""

from __future__ import annotations

from tfckpt.errors import CheckpointError, InvalidError
from tfckpt.graphdef.families import ENTERS
from tfckpt.graphdef.flow import anchor, has_branches
from tfckpt.graphdef.functions import ARGUMENT, Function, is_compiled
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Node, Nodes, Ref, Subgraph, inconsistent
from tfckpt.messages.graph import AttrValue
from tfckpt.util import text

MAX_NODES = 300_000  # that copies of functions may add, beyond as many as the file has
MAX_BYTES = 256 << 20  # likewise, beyond four times the file's size


class Budget:
    """Limits the nodes and bytes that copies of functions may add to a graph.

    A few functions that each call the next twice can stand for billions of nodes.
    """

    def __init__(self, graph: GraphFile) -> None:
        self._nodes = MAX_NODES + sum(len(f.node_def) for f in graph.library.protos.values())
        self._bytes = MAX_BYTES + 4 * graph.source.size
        self._library = graph.library
        self._sizes: dict[Function, tuple[int, int]] = {}  # its bytes, and its count of names
        self._counts: dict[str, int] = {}  # its nodes, once its own calls are inlined

    def spend(self, function: Function, caller: Node, prefix: str = "") -> None:
        """Count one more copy of a function, whose names get this prefix."""
        if function not in self._sizes:
            nodes = function.nodes.values()
            in_place = sum(node.attr("value").tensor.content_range.size for node in nodes)
            names = sum(1 + len(node.inputs) + len(node.controls) for node in nodes)
            self._sizes[function] = function.proto.ByteSize() + in_place, names
        size, names = self._sizes[function]
        self._nodes -= len(function.nodes) - len(function.arguments) + 1
        self._bytes -= size + names * max(len(prefix), 32)
        if self._nodes < 0 or self._bytes < 0:
            raise _too_much(caller)

    def foresee(self, nodes: Nodes) -> None:
        """Refuse a cycle of calls, or too many nodes, before any work is done."""
        library = self._library
        for name in library.reached(nodes.values()):
            if name not in self._counts:
                body = library.protos[name].node_def
                count = sum(1 + self._counts.get(library.callee(node) or "", 0) for node in body)
                self._counts[name] = min(count, self._nodes + 1)
        if not self._counts:
            return
        for node in nodes.values():
            if self._counts.get(library.callee(node) or "", 0) > self._nodes:
                raise _too_much(node)


def _too_much(caller: Node) -> CheckpointError:
    return InvalidError(
        f"inlining its functions would add more than {MAX_NODES:,} nodes or {MAX_BYTES >> 20} MiB, "
        f"at {caller}. Freeze a smaller part of the graph."
    )


def inline(graph: GraphFile, subgraph: Subgraph, budget: Budget) -> None:
    library = graph.library
    budget.foresee(subgraph.nodes)
    branches = has_branches(subgraph.nodes)
    todo = list(subgraph.nodes.values())
    while todo:
        call = todo.pop()
        name = library.callee(call)
        if name is None or _stays_a_call(graph, subgraph, call, name):
            continue
        function = library.function(name)
        budget.spend(function, call, call.name)
        added = expand(graph, subgraph, call, function, call.name, branches)
        branches = branches or has_branches(added)
        todo += added.values()


def _stays_a_call(graph: GraphFile, caller: Subgraph, call: Node, name: str) -> bool:
    library = graph.library
    if library.is_template(name) or library.function(name).undefined:
        return True
    # The caller may be differentiated when it runs, and must then find the callee's own gradient.
    if isinstance(caller, Function) and name in library.gradients:
        return True
    # Keep a call that XLA must compile. XLA runs ops that the CPU's kernels can't, and draws other
    # random numbers.
    return is_compiled(call.attrs) or is_compiled(library.protos[name].attr)


def expand(
    graph: GraphFile, subgraph: Subgraph, call: Node, function: Function, scope: str, branches: bool
) -> Nodes:
    """Put a function's nodes in the place of one call, and return the nodes that are new.

    Their names start with `scope`. `branches` says whether the subgraph has TF1's conds or loops.
    """
    if len(call.inputs) != len(function.arguments):
        raise inconsistent(
            f"{call} passes {text.count(len(call.inputs), 'argument')} to a function that "
            f"takes {len(function.arguments)}"
        )
    passed = dict(zip(function.arguments, call.inputs, strict=True))
    inner = [node for node in function.nodes.values() if node.op != ARGUMENT]
    names = {node.name: subgraph.new_name(f"{scope}/{node.name}") for node in inner}
    names |= {argument: ref.node for argument, ref in passed.items()}

    def moved(ref: Ref) -> Ref:
        return passed.get(ref.node) or Ref(names[ref.node], ref.port)

    added: Nodes = {}
    gate: tuple[str, ...] = ()
    # A call starts once all of its inputs exist, so it sees the writes that come before any of
    # them. The same edges keep the whole body in the call's branch and loop.
    awaited = [ref for ref in call.inputs if branches or subgraph.nodes[ref.node].sources]
    if waits_for := dict.fromkeys([*call.controls, *(anchor(subgraph, ref) for ref in awaited)]):
        gate = (subgraph.new_name(f"{scope}/start"),)
        added[gate[0]] = Node(gate[0], "NoOp", controls=tuple(waits_for))
    for node in inner:
        controls = tuple([names[name] for name in node.controls])
        if gate and all(name in passed for name in node.sources):
            controls += gate
        if node.op in ENTERS:  # Each copy of a loop needs its own frame.
            frame = f"{scope}/".encode() + node.attr("frame_name").s
            node = node.with_attrs(frame_name=AttrValue(s=frame))
        inputs = tuple([moved(ref) for ref in node.inputs])
        added[names[node.name]] = Node(names[node.name], node.op, inputs, controls, node.attrs)

    must_run = [names[n] for n in (*function.controls.values(), *_loose_ends(graph, function))]
    dtypes = [arg.type for arg in function.proto.signature.output_arg]
    result = Node(call.name, "NoOp", tuple(map(moved, function.outputs)), (*must_run, *gate))
    if len(dtypes) == 1:
        result = result._replace(op="Identity", attrs={"T": AttrValue(type=dtypes[0])})
    elif dtypes:
        types = AttrValue(list=AttrValue.ListValue(type=dtypes))
        result = result._replace(op="IdentityN", attrs={"T": types})
    added[call.name] = result
    subgraph.nodes |= added
    return added


def _loose_ends(graph: GraphFile, function: Function) -> list[str]:
    """The stateful nodes that nothing waits for. TensorFlow runs them all the same."""
    nodes = function.nodes
    if has_branches(nodes):  # Waiting for a node in a branch that is not taken would never end.
        return []
    used = {name for node in nodes.values() for name in node.sources}
    used |= {ref.node for ref in function.outputs}
    used |= {*function.controls.values(), *function.arguments}
    return [n.name for n in nodes.values() if n.name not in used and graph.ops.is_stateful(n)]
