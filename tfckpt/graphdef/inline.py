"""Replace calls by the bodies of their functions, which most readers of frozen graphs need.

A body's nodes get the call's name as a prefix. The call itself becomes an `Identity` or `IdentityN`
of the results, so its tensors keep their names. `If` and `While` stay as they are.
"""

from __future__ import annotations

from tfckpt.errors import CheckpointError, InvalidError
from tfckpt.graphdef.functions import ARGUMENT, Body
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import ENTERS, SWITCHES, Namer, Node, Nodes, Ref, inconsistent
from tfckpt.messages.graph import AttrValue
from tfckpt.util import text

MAX_NODES = 300_000  # that copies of functions may add, beyond as many as the file has
MAX_BYTES = 256 << 20  # likewise, beyond four times the file's size


class Budget:
    """A few functions that each call the next twice can stand for billions of nodes."""

    def __init__(self, graph: GraphFile) -> None:
        self._nodes = MAX_NODES + sum(len(f.node_def) for f in graph.library.protos.values())
        self._bytes = MAX_BYTES + 4 * graph.source.size
        self._library = graph.library
        self._sizes: dict[str, tuple[int, int]] = {}  # each function's bytes, and count of names
        self._counts: dict[str, int] = {}  # its nodes, once its own calls are inlined

    def spend(self, body: Body, caller: Node, prefix: str = "") -> None:
        name = body.proto.signature.name
        if name not in self._sizes:
            nodes = body.nodes.values()
            in_place = sum(node.attr("value").tensor.content_range.size for node in nodes)
            names = sum(1 + len(node.inputs) + len(node.controls) for node in nodes)
            self._sizes[name] = body.proto.ByteSize() + in_place, names
        size, names = self._sizes[name]
        self._nodes -= len(body.nodes) - len(body.arguments) + 1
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
        for node in nodes.values() if self._counts else ():
            if self._counts.get(library.callee(node) or "", 0) > self._nodes:
                raise _too_much(node)


def _too_much(caller: Node) -> CheckpointError:
    return InvalidError(
        f"inlining its functions would add more than {MAX_NODES:,} nodes or {MAX_BYTES >> 20} MiB, "
        f"at {caller}. Freeze a smaller part of the graph."
    )


def anchor(nodes: Nodes, ref: Ref, namer: Namer) -> str:
    """A node that runs exactly when a tensor exists. A `Switch` runs for both of its branches."""
    source = nodes[ref.node]
    if source.op not in SWITCHES:
        return source.name
    name = namer(f"{source.name}/branch_{ref.port}")
    nodes[name] = Node(name, "Identity", (ref,), attrs={"T": source.attr("T")})
    return name


def has_branches(nodes: Nodes) -> bool:
    """Whether it has TF1's conds or loops, where control edges decide which nodes run."""
    return any(node.op in SWITCHES or node.op in ENTERS for node in nodes.values())


def inline(graph: GraphFile, nodes: Nodes, namer: Namer, budget: Budget) -> Nodes:
    library, nodes = graph.library, dict(nodes)
    budget.foresee(nodes)
    branches = has_branches(nodes)
    todo = list(nodes.values())
    while todo:
        call = todo.pop()
        name = library.callee(call)
        if name is None or library.is_template(name) or library.body(name).undefined:
            continue
        body = library.body(name)
        if len(call.inputs) != len(body.arguments):
            raise inconsistent(
                f"{call} passes {text.count(len(call.inputs), 'argument')} to a function that "
                f"takes {len(body.arguments)}"
            )
        budget.spend(body, call, call.name)
        waits_for = list(call.controls)
        if branches:  # Keep the whole body in the call's branch and loop.
            waits_for += [anchor(nodes, ref, namer) for ref in call.inputs]
        added = _expand(graph, call, body, tuple(dict.fromkeys(waits_for)), namer)
        nodes |= added
        branches = branches or has_branches(added)
        todo += added.values()
    return nodes


def _expand(
    graph: GraphFile, call: Node, body: Body, waits_for: tuple[str, ...], namer: Namer
) -> Nodes:
    passed = dict(zip(body.arguments, call.inputs, strict=True))
    inner = [node for node in body.nodes.values() if node.op != ARGUMENT]
    names = {node.name: namer(f"{call.name}/{node.name}") for node in inner}
    names |= {argument: ref.node for argument, ref in passed.items()}

    def moved(ref: Ref) -> Ref:
        return passed.get(ref.node) or Ref(names[ref.node], ref.port)

    added: Nodes = {}
    gate: tuple[str, ...] = ()
    if waits_for:
        gate = (namer(f"{call.name}/start"),)
        added[gate[0]] = Node(gate[0], "NoOp", controls=waits_for)
    for node in inner:
        controls = tuple([names[name] for name in node.controls])
        if gate and all(name in passed for name in node.sources):
            controls += gate
        if node.op in ENTERS:  # Each copy of a loop needs its own frame.
            frame = f"{call.name}/".encode() + node.attr("frame_name").s
            node = node.with_attrs(frame_name=AttrValue(s=frame))
        inputs = tuple([moved(ref) for ref in node.inputs])
        added[names[node.name]] = Node(names[node.name], node.op, inputs, controls, node.attrs)

    must_run = [names[name] for name in (*body.controls.values(), *loose_ends(graph, body))]
    dtypes = [arg.type for arg in body.proto.signature.output_arg]
    result = Node(call.name, "NoOp", tuple(map(moved, body.results)), (*must_run, *gate))
    if len(dtypes) == 1:
        result = result._replace(op="Identity", attrs={"T": AttrValue(type=dtypes[0])})
    elif dtypes:
        types = AttrValue(list=AttrValue.ListValue(type=dtypes))
        result = result._replace(op="IdentityN", attrs={"T": types})
    return added | {call.name: result}


def loose_ends(graph: GraphFile, body: Body) -> list[str]:
    """The stateful nodes that nothing waits for. TensorFlow runs them all the same."""
    if has_branches(body.nodes):  # Waiting for a node in a branch not taken would end the run.
        return []
    used = {name for node in body.nodes.values() for name in node.sources}
    used |= {ref.node for ref in body.results} | {*body.controls.values(), *body.arguments}
    return [n.name for n in body.nodes.values() if n.name not in used and graph.ops.is_stateful(n)]
