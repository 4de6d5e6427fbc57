"""Within one graph or function, find a read of a variable that comes after a write of it."""

from __future__ import annotations

import dataclasses

from tfckpt.errors import CheckpointError, InvalidError
from tfckpt.graphdef.flow import Flow, Guards, Place, spread
from tfckpt.graphdef.handles import Access
from tfckpt.graphdef.nodes import Nodes, consumers, reachable
from tfckpt.util import text


@dataclasses.dataclass
class _Group:
    """The writes of one variable under the same conditions. `bit` marks the nodes after them."""

    bit: int
    writes: list[Access]


def place_of(access: Access, flow: Flow) -> Place:
    place = flow.of(access.edge) if access.edge else flow.places[access.at]
    if access.branch:
        return place._replace(guards=place.guards | {flow.guard(*access.branch)})
    return place


def check_order(
    nodes: Nodes, flow: Flow, reads: list[Access], writes: list[Access], returning: list[Access]
) -> None:
    """Raise if a read comes after a write of its variable.

    `returning` are the TF1 updates whose results are used. Such a result is right only if nothing
    else writes the variable in the same run.
    """
    groups: dict[str, dict[tuple[Guards, bytes], _Group]] = {
        access.variable: {} for access in reads + returning
    }
    bits: dict[str, int] = {}
    count = 0
    for write in writes:
        if (same := groups.get(write.variable)) is not None:
            guards, _, loop = place_of(write, flow)
            if (guards, loop) not in same:
                same[guards, loop], count = _Group(1 << count, []), count + 1
            same[guards, loop].writes.append(write)
            bits[write.at] = bits.get(write.at, 0) | same[guards, loop].bit
    if not bits:
        return

    def rivals(access: Access) -> list[_Group]:
        """The writes that can happen in the same run. Raises if one is in the same loop."""
        here, found = place_of(access, flow), []
        for (guards, loop), group in groups[access.variable].items():
            if not flow.exclude_each_other(here.guards, guards):
                if loop and loop == here.loop:
                    raise read_after_write(access, group.writes[0])
                found.append(group)
        return found

    for update in returning:
        for group in rivals(update):
            if others := [write for write in group.writes[:2] if write is not update]:
                raise read_after_write(update, others[0])
    users = consumers(nodes)
    earlier = spread(bits, users, flow.places)
    for read in reads:
        name = read.edge.node if read.edge else read.at
        for group in rivals(read):
            if earlier[name] & group.bit:
                before = (w for w in group.writes[:10] if name in reachable(users, users[w.at]))
                raise read_after_write(read, next(before, group.writes[0]))


def read_after_write(read: Access, write: Access) -> CheckpointError:
    when = "in a loop" if read.node is write.node else f"after {write.node} has written it"
    return InvalidError(
        f"{read.node} reads the variable '{text.shorten(read.variable)}' {when}, so the outputs "
        "depend on an update that a frozen graph can't make. Choose outputs that don't, or export "
        "the model with that state as an input and an output."
    )
