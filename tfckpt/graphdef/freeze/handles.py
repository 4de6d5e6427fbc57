"""What the rewrite tracks: the tensors that stand for variables, and each use of a variable."""

from __future__ import annotations

import dataclasses
import enum
from typing import NamedTuple

from tfckpt.errors import CheckpointError, InvalidError
from tfckpt.graphdef.nodes import Node, PartialShape, Ref, Subgraph
from tfckpt.util import text


class HandleKind(enum.Enum):
    RESOURCE = "a resource variable's handle"
    REFERENCE = "a TF1 variable itself, or an Identity of it, which shares its memory"
    RESULT = "a TF1 variable as an update or a Merge returns it, with a value that is settled"


class Handle(NamedTuple):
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
    handles: dict[Ref, Handle]
    reads: list[Access] = dataclasses.field(default_factory=list)
    writes: list[Access] = dataclasses.field(default_factory=list)
    calls: list[Call] = dataclasses.field(default_factory=list)


def cannot_freeze(node: Node, handle: Handle, problem: str = "") -> CheckpointError:
    return InvalidError(
        f"{node} can't be frozen: {problem or 'it needs'} the variable "
        f"{text.quoted(sorted(handle.variables), 3)}{'' if problem else ' itself, not its value'}. "
        "Choose outputs that don't depend on it, or cut it off with an input."
    )
