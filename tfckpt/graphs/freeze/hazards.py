"""Each read and write of a variable, and a check that dropping the writes changes no output.

That holds unless a read comes after a write of the same variable, and its value matters to the
outputs. Batch norm passes: it reads its averages in one branch and writes them in the other, or
reads them only to update them. So does a layer that sets itself up in a branch on a variable
`initialized`, where the checkpoint says that it is.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tfckpt.errors import CheckpointError, InvalidError
from tfckpt.graphdef.families import SWITCHES
from tfckpt.graphdef.flow import Context, ControlFlow, Guards, spread
from tfckpt.graphdef.nodes import Node, Nodes, PartialShape, Ref, Subgraph, consumers, reachable
from tfckpt.graphdef.op_defs import Ops
from tfckpt.util import text


class HandleKind(enum.Enum):
    RESOURCE = "a resource variable's handle"
    REFERENCE = "a TF1 variable itself, or an Identity of it, which shares its memory"
    RESULT = "what an update or a Merge of TF1 variables returns; using it is no further read"


class VariableHandle(NamedTuple):
    variables: frozenset[str]  # several after a Merge of branches
    kind: HandleKind
    dtype: int
    shape: PartialShape


class Access(NamedTuple):
    """A read or a write of a variable."""

    variable: str
    node: Node  # the one that does it, for messages
    at: str  # that node, or the call in this subgraph that leads to it
    edge: Ref | None = None  # for a Merge, which reads one input only: that input
    branch: tuple[Ref, int] | None = None  # for an If: its predicate, and this branch's value


class Call(NamedTuple):
    node: Node
    function: Rewritten
    branch: tuple[Ref, int] | None


@dataclasses.dataclass(eq=False)
class Rewritten:
    """The main graph or a function, and what the rewrite found in it."""

    subgraph: Subgraph
    handles: dict[Ref, VariableHandle]
    reads: list[Access] = dataclasses.field(default_factory=list)
    writes: list[Access] = dataclasses.field(default_factory=list)
    calls: list[Call] = dataclasses.field(default_factory=list)

    def add_read(self, node: Node, handle: VariableHandle, edge: Ref | None = None) -> None:
        self.reads += [Access(name, node, node.name, edge) for name in sorted(handle.variables)]

    def add_write(self, node: Node, handle: VariableHandle) -> None:
        self.writes += [Access(name, node, node.name) for name in sorted(handle.variables)]


def cannot_freeze(node: Node, handle: VariableHandle, problem: str = "") -> CheckpointError:
    return InvalidError(
        f"{node} can't be frozen: {problem or 'it needs'} the variable "
        f"{text.quoted(sorted(handle.variables), 3)}{'' if problem else ' itself, not its value'}. "
        "Choose outputs that don't depend on it, or cut it off with an input."
    )


Accesses = tuple[list[Access], list[Access]]  # the reads that matter, and the writes
Flags = Callable[[str], bool | None]  # the value of a variable that holds one bool


class _StaleReadError(Exception):
    """Says which read would miss which write."""


def check(rewritten: Rewritten, ops: Ops, flags: Flags, predicts: bool) -> list[str]:
    """Raise if the outputs read what the run writes. Returns the variables that it writes."""
    try:
        _, writes = _Checker(ops, flags).accesses(rewritten, frozenset(rewritten.subgraph.outputs))
    except _StaleReadError as error:
        advice = "If only training makes it, pass --inference (inference=True in Python). "
        raise InvalidError(
            f"{error}, so the outputs depend on an update that a frozen graph can't make. "
            f"{'' if predicts else advice}You can choose other outputs, or export the model with "
            "that state as an input and an output."
        ) from None
    return sorted({write.variable for write in writes})


class _Checker:
    def __init__(self, ops: Ops, flags: Flags) -> None:
        self._ops, self._flags = ops, flags
        self._done: dict[tuple[Rewritten, frozenset[Ref]], Accesses] = {}

    def accesses(self, rewritten: Rewritten, outputs: frozenset[Ref]) -> Accesses:
        """One read and one write of each variable, which is all that a caller needs."""
        if (rewritten, outputs) not in self._done:
            reads, writes = self._check(rewritten, outputs)
            self._done[rewritten, outputs] = _one_each(reads), _one_each(writes)
        return self._done[rewritten, outputs]

    def _check(self, rewritten: Rewritten, outputs: frozenset[Ref]) -> Accesses:
        flow = functools.cache(lambda: ControlFlow(rewritten.subgraph.nodes))
        ports = _ports_that_matter(rewritten.subgraph.nodes, outputs, self._ops)
        reads = [read for read in rewritten.reads if read.at in ports]
        writes = list(rewritten.writes)
        loops: dict[str, Accesses] = {}
        for node, function, branch in rewritten.calls:
            if branch and self._never_holds(rewritten, *flow().guard(*branch)):
                continue
            is_loop, used = node.op.endswith("While"), ports.get(node.name, ())
            results = enumerate(function.subgraph.outputs)
            wanted = frozenset(ref for port, ref in results if is_loop or port in used)
            inner_reads, inner_writes = self.accesses(function, wanted)
            reads += [a._replace(at=node.name, edge=None, branch=branch) for a in inner_reads]
            writes += [a._replace(at=node.name, edge=None, branch=branch) for a in inner_writes]
            if is_loop:
                loop_reads, loop_writes = loops.setdefault(node.name, ([], []))
                loop_reads += inner_reads
                loop_writes += inner_writes
        for loop_reads, loop_writes in loops.values():
            written = {write.variable: write for write in loop_writes}
            for read in loop_reads:
                if read.variable in written:
                    raise _read_after_write(read, written[read.variable])

        def can_happen(access: Access) -> bool:
            guards = _context_of(access, flow()).guards
            return not any(self._never_holds(rewritten, *guard) for guard in guards)

        if writes := list(filter(can_happen, writes)):
            reads = list(filter(can_happen, reads))
            returning = [w for w in rewritten.writes if ports.get(w.at) and can_happen(w)]
            _check_order(rewritten.subgraph.nodes, flow(), reads, writes, returning)
        return reads, writes

    def _never_holds(self, rewritten: Rewritten, predicate: Ref, value: int) -> bool:
        """Whether a predicate is a constant of the other value, at least once it is frozen."""
        node, handle = rewritten.subgraph.nodes[predicate.node], rewritten.handles.get(predicate)
        if handle and handle.kind is not HandleKind.RESULT:
            return all(self._flags(name) == (not value) for name in handle.variables)
        return node.op == "Const" and node.attr("value").tensor.bool_val[:] == [not value]


def _one_each(accesses: list[Access]) -> list[Access]:
    return list({access.variable: access for access in accesses}.values())


def _ports_that_matter(nodes: Nodes, outputs: Iterable[Ref], ops: Ops) -> dict[str, set[int]]:
    """The nodes whose inputs can change the outputs, each with its own outputs that can."""
    ports: dict[str, set[int]] = {}
    todo = list(outputs)
    for node in nodes.values():
        if node.op in SWITCHES:
            todo.append(node.input(1))
        elif node.inputs and ops.is_stateful(node):
            ports[node.name] = set()
            todo += node.inputs
    while todo:
        name, port = todo.pop()
        node, is_new = nodes[name], name not in ports
        if port not in ports.setdefault(name, set()):
            ports[name].add(port)
            if node.op == "IdentityN":
                todo.append(node.input(port))
            elif is_new:
                todo += node.inputs
    return ports


@dataclasses.dataclass
class _WriteGroup:
    """The writes of one variable under the same conditions. `bit` marks the nodes after them."""

    bit: int
    writes: list[Access]


def _context_of(access: Access, flow: ControlFlow) -> Context:
    context = flow.of(access.edge) if access.edge else flow.contexts[access.at]
    if access.branch:
        return context._replace(guards=context.guards | {flow.guard(*access.branch)})
    return context


def _check_order(
    nodes: Nodes,
    flow: ControlFlow,
    reads: list[Access],
    writes: list[Access],
    returning: list[Access],
) -> None:
    """Raise if a read comes after a write of its variable.

    `returning` are the TF1 updates whose results are used. Such a result is right only if nothing
    else writes the variable in the same run.
    """
    groups: dict[str, dict[tuple[Guards, bytes], _WriteGroup]] = {
        access.variable: {} for access in reads + returning
    }
    bits: dict[str, int] = {}
    count = 0
    for write in writes:
        if (same := groups.get(write.variable)) is not None:
            guards, _, loop = _context_of(write, flow)
            if (guards, loop) not in same:
                same[guards, loop], count = _WriteGroup(1 << count, []), count + 1
            same[guards, loop].writes.append(write)
            bits[write.at] = bits.get(write.at, 0) | same[guards, loop].bit
    if not bits:
        return

    def competing_writes(access: Access) -> list[_WriteGroup]:
        """The writes that can happen in the same run. Raises if one is in the same loop."""
        here, found = _context_of(access, flow), []
        for (guards, loop), group in groups[access.variable].items():
            if not flow.exclude_each_other(here.guards, guards):
                if loop and loop == here.loop:
                    raise _read_after_write(access, group.writes[0])
                found.append(group)
        return found

    for update in returning:
        for group in competing_writes(update):
            if others := [write for write in group.writes[:2] if write is not update]:
                raise _read_after_write(update, others[0])
    users = consumers(nodes)
    earlier = spread(bits, users, flow.contexts)
    for read in reads:
        name = read.edge.node if read.edge else read.at
        for group in competing_writes(read):
            if earlier[name] & group.bit:
                before = (w for w in group.writes[:10] if name in reachable(users, users[w.at]))
                raise _read_after_write(read, next(before, group.writes[0]))


def _read_after_write(read: Access, write: Access) -> _StaleReadError:
    when = "in a loop" if read.node is write.node else f"after {write.node} has written it"
    name = text.shorten(read.variable)
    return _StaleReadError(f"{read.node} reads the variable '{name}' {when}")
