"""Check that dropping the writes to variables leaves the outputs of a run as they were.

That holds unless a read comes after a write of the same variable, and its value matters to the
outputs. Batch norm passes: it reads its averages in one branch and writes them in the other, or
reads them only to update them. So does a layer that sets itself up in a branch on a variable
`initialized`, where the checkpoint says that it is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

from tfckpt.graphdef.flow import Flow
from tfckpt.graphdef.handles import Access, Kind, Scope
from tfckpt.graphdef.nodes import SWITCHES, Nodes, Ref
from tfckpt.graphdef.ops import Ops
from tfckpt.graphdef.ordering import check_order, place_of, read_after_write

Accesses = tuple[list[Access], list[Access]]  # the reads that matter, and the writes
Flags = Callable[[str], bool | None]  # the value of a variable that holds one bool


def check(scope: Scope, outputs: Iterable[Ref], ops: Ops, flags: Flags) -> list[str]:
    """Raise if the outputs read what the run writes. Returns the variables that it writes."""
    _, writes = _Checker(ops, flags).accesses(scope, frozenset(outputs))
    return sorted({write.variable for write in writes})


class _Checker:
    def __init__(self, ops: Ops, flags: Flags) -> None:
        self._ops, self._flags = ops, flags
        self._done: dict[tuple[Scope, frozenset[Ref]], Accesses] = {}

    def accesses(self, scope: Scope, outputs: frozenset[Ref]) -> Accesses:
        """One read and one write of each variable, which is all that a caller needs."""
        if (scope, outputs) not in self._done:
            reads, writes = self._check(scope, outputs)
            self._done[scope, outputs] = _one_each(reads), _one_each(writes)
        return self._done[scope, outputs]

    def _check(self, scope: Scope, outputs: frozenset[Ref]) -> Accesses:
        flow = functools.cache(lambda: Flow(scope.nodes))
        ports = _ports_that_matter(scope.nodes, outputs, self._ops)
        reads, writes = [read for read in scope.reads if read.at in ports], list(scope.writes)
        loops: dict[str, Accesses] = {}
        for node, function, branch in scope.calls:
            if branch and self._never_holds(scope, *flow().guard(*branch)):
                continue
            is_loop, used = node.op.endswith("While"), ports.get(node.name, ())
            results = enumerate(function.body.results if function.body else ())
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
                    raise read_after_write(read, written[read.variable])

        def can_happen(access: Access) -> bool:
            return not any(self._never_holds(scope, *g) for g in place_of(access, flow()).guards)

        if writes := list(filter(can_happen, writes)):
            reads = list(filter(can_happen, reads))
            returning = [w for w in scope.writes if ports.get(w.at) and can_happen(w)]
            check_order(scope.nodes, flow(), reads, writes, returning)
        return reads, writes

    def _never_holds(self, scope: Scope, predicate: Ref, value: int) -> bool:
        """Whether a predicate is a constant of the other value, at least once it is frozen."""
        node, handle = scope.nodes[predicate.node], scope.handles.get(predicate)
        if handle and handle.kind is not Kind.RESULT:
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
