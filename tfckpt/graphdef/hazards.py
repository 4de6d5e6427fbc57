"""Check that dropping the writes to variables leaves the outputs of a run as they were.

That holds unless a read comes after a write of the same variable, and its value matters to the
outputs. Batch norm passes: it reads its averages in one branch and writes them in the other, or
reads them only to update them.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable

from tfckpt.errors import CheckpointError, InvalidError
from tfckpt.graphdef.flow import Flow, Guards, Place
from tfckpt.graphdef.handles import Access, Scope
from tfckpt.graphdef.nodes import SWITCHES, Nodes, Ref, consumers, reachable
from tfckpt.graphdef.ops import Ops
from tfckpt.util import text

Accesses = tuple[list[Access], list[Access]]  # the reads that matter, and the writes


def check(scope: Scope, outputs: Iterable[Ref], ops: Ops) -> list[str]:
    """Raise if the outputs read what the run writes. Returns the variables that it writes."""
    _, writes = _Checker(ops).scope(scope, frozenset(outputs))
    return sorted({write.variable for write in writes})


class _Checker:
    def __init__(self, ops: Ops) -> None:
        self._ops = ops
        self._done: dict[tuple[Scope, frozenset[Ref]], Accesses] = {}

    def scope(self, scope: Scope, outputs: frozenset[Ref]) -> Accesses:
        if (scope, outputs) not in self._done:
            self._done[scope, outputs] = self._check(scope, outputs)
        return self._done[scope, outputs]

    def _check(self, scope: Scope, outputs: frozenset[Ref]) -> Accesses:
        ports = _ports_that_matter(scope.nodes, outputs, self._ops)
        reads = [read for read in scope.reads if read.at in ports]
        writes = list(scope.writes)
        in_loops: dict[str, Accesses] = {}
        for node, function, branch in scope.calls:
            is_loop = node.op.endswith("While")
            results = enumerate(function.body.results if function.body else ())
            used = ports.get(node.name, ())
            wanted = frozenset(ref for port, ref in results if is_loop or port in used)
            inner = self.scope(function, wanted)
            for here, there in zip((reads, writes), inner, strict=True):
                here += [
                    access._replace(at=node.name, edge=None, branch=branch) for access in there
                ]
            if is_loop:
                before = in_loops.get(node.name, ([], []))
                in_loops[node.name] = before[0] + inner[0], before[1] + inner[1]
        for loop_reads, loop_writes in in_loops.values():
            written = {write.variable: write for write in loop_writes}
            for read in loop_reads:
                if read.variable in written:
                    raise _hazard(read, written[read.variable])
        # In TF1 an update returns the new value. That is exact if it is the only update.
        returning = [write for write in scope.writes if ports.get(write.at)]
        if returning or {read.variable for read in reads} & {write.variable for write in writes}:
            _check_order(scope.nodes, reads, writes, returning)
        # One access for each variable is enough for the caller, and keeps the lists short.
        return [*{a.variable: a for a in reads}.values()], [
            *{a.variable: a for a in writes}.values()
        ]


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
            todo += node.inputs[port : port + 1] if node.op == "IdentityN" else node.inputs * is_new
    return ports


def _check_order(
    nodes: Nodes, reads: list[Access], writes: list[Access], returning: list[Access]
) -> None:
    flow = Flow(nodes)

    def place(access: Access) -> Place:
        found = flow.of(access.edge) if access.edge else flow.places[access.at]
        extra = {flow.guard(*access.branch)} if access.branch else set()
        return found._replace(guards=found.guards | extra)

    # Writes of one variable under the same conditions count as one, which gets a bit.
    groups: dict[str, dict[tuple[Guards, bytes], tuple[int, list[Access]]]] = {}
    bits: dict[str, int] = collections.defaultdict(int)
    count, of_interest = 0, {access.variable for access in reads + returning}
    for write in writes:
        if write.variable in of_interest:
            key, same = (
                (place(write).guards, place(write).loop),
                groups.setdefault(write.variable, {}),
            )
            if key not in same:
                same[key], count = (1 << count, []), count + 1
            same[key][1].append(write)
            bits[write.at] |= same[key][0]

    users = consumers(nodes)
    earlier = _spread(bits, users, list(flow.places))
    for access, is_read in [(read, True) for read in reads] + [
        (write, False) for write in returning
    ]:
        here, time = place(access), access.edge.node if access.edge else access.at
        for (guards, loop), (bit, group) in groups.get(access.variable, {}).items():
            if flow.exclude_each_other(here.guards, guards):
                continue
            if loop and loop == here.loop:
                raise _hazard(access, group[0])
            if not is_read and (others := [write for write in group[:2] if write is not access]):
                raise _hazard(access, others[0])
            if is_read and earlier[time] & bit:
                first = (w for w in group[:10] if time in reachable(users, users[w.at]))
                raise _hazard(access, next(first, group[0]))


def _spread(bits: dict[str, int], users: dict[str, list[str]], order: list[str]) -> dict[str, int]:
    """For each node, the bits of all that run before it."""
    earlier = dict.fromkeys(order, 0)
    todo, waiting = collections.deque(order), set(order)
    while todo:
        waiting.remove(name := todo.popleft())
        passed = earlier[name] | bits[name] if name in bits else earlier[name]
        for user in users[name] if passed else ():
            if passed & ~earlier[user]:
                earlier[user] = passed | earlier[user] if earlier[user] else passed
                if user not in waiting:
                    waiting.add(user)
                    todo.append(user)
    return earlier


def _hazard(read: Access, write: Access) -> CheckpointError:
    when = "in a loop" if read.node is write.node else f"after {write.node} has written it"
    return InvalidError(
        f"{read.node} reads the variable '{text.shorten(read.variable)}' {when}, so the outputs "
        "depend on an update that a frozen graph can't make. Choose other outputs, or name that "
        "node as an input and feed the state yourself."
    )
