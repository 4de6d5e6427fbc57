"""What is known of each axis and tensor, with the old shape of the inputs and with the new."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tfckpt.errors import CheckpointError, InvalidError
from tfckpt.graphdef.functions import Function
from tfckpt.graphdef.nodes import Node, Subgraph
from tfckpt.util import text

MAX_OUTPUTS = 100_000  # of one node, as a damaged file can state any number


class UnknownError(Exception):
    """A rule needs a shape or a number that the graph doesn't tell."""


class Slot(NamedTuple):
    """A place that could take the batch size from the input."""

    node: str
    input: int | None  # the one with the shape, or None for a Const that repeats one value
    axis: int
    rank: int


class Size(NamedTuple):
    """The size of an axis, or an element of a small tensor such as a shape. None is unknown."""

    old: Any = None
    new: Any = None
    batch: str = ""  # the input whose changed batch lies along this axis
    outer: int | None = 1  # how often the batch repeats in it, as after stacking the steps in time
    is_resized: bool = False  # it follows a changed axis other than the batch
    source: tuple[Subgraph, str] | None = None  # the node that holds this number
    is_set: bool = False  # the user gave the number
    slot: Slot | None = None

    @property
    def is_changed(self) -> bool:
        return bool(self.batch) or self.is_resized

    @property
    def is_fixed(self) -> bool:
        return self.old is not None and not self.is_changed

    @property
    def is_literal(self) -> bool:
        """Whether it is a number from the file, which may have been computed from an old size."""
        return self.is_fixed and not self.is_set


class Traced(NamedTuple):
    """A tensor, or a list of tensors in a loop."""

    sizes: Sequence[Size] | None = None  # of its axes, or of those of a list's items
    values: Sequence[Size] | None = None  # if it is computed from shapes and small constants alone
    length: Size | None = None  # of a list
    is_sum: bool = False  # over a resized axis, so a constant that scales it may be the old count
    is_bound: bool = False  # it comes from the longest or shortest sequence of the batch
    is_open: bool = False  # its rank is unknown because an input's is

    @property
    def is_changed(self) -> bool:
        every = *(self.sizes or ()), *(self.values or ()), self.length
        return any(size.is_changed for size in every if size)


def fixed(number: Any, source: tuple[Subgraph, str] | None = None) -> Size:
    return Size(number, number, source=source)


def compute(function: Callable[..., Any], *sizes: Size, keeps_batch: bool = False) -> Size:
    """Apply a function to the old numbers, and to the new."""

    def apply(numbers: list[Any]) -> Any:
        try:
            return None if None in numbers else function(*numbers)
        except (ArithmeticError, ValueError):
            return None

    batches = [size for size in sizes if size.batch]
    keeps_batch = keeps_batch and len(batches) == 1
    return Size(
        apply([size.old for size in sizes]),
        apply([size.new for size in sizes]),
        batch=batches[0].batch if keeps_batch else "",
        outer=batches[0].outer if keeps_batch else 1,
        is_resized=any(size.is_resized for size in sizes) or bool(batches and not keeps_batch),
        source=next((size.source for size in sizes if size.source), None),
        is_set=any(size.is_set for size in sizes),
    )


def product(sizes: Iterable[Size]) -> Size:
    return compute(lambda *numbers: math.prod(numbers), *sizes, keeps_batch=True)


@dataclasses.dataclass
class Findings:
    """What one walk over the graph has found."""

    batches: dict[str, Size]  # the changed batch of each input
    resized: set[int]  # the old sizes of the inputs' other changed axes, and their products
    freed: dict[Slot, Size]  # the places that are to follow the batch; kept from walk to walk
    # For a node and the position of its input that is a shape, the new sizes.
    new_shapes: dict[tuple[Subgraph, str, int], list[int]] = dataclasses.field(default_factory=dict)
    # Likewise, the shapes that only state what the items of a list will be.
    item_shapes: dict[tuple[Subgraph, str, int], list[int]] = dataclasses.field(
        default_factory=dict
    )
    stale_checks: list[tuple[Subgraph, Node]] = dataclasses.field(default_factory=list)
    old_sizes: set[int | None] = dataclasses.field(default_factory=set)  # of every changed axis
    # The changed axes that a loop walks along, and the constants that may be a loop's limit.
    walked: set[int | None] = dataclasses.field(default_factory=set)
    limits: list[tuple[Step, Size]] = dataclasses.field(default_factory=list)
    wide_pads: list[tuple[Step, Size]] = dataclasses.field(default_factory=list)


class Step(NamedTuple):
    """A node with its inputs, as a rule gets it."""

    subgraph: Subgraph
    node: Node
    inputs: list[Traced]
    findings: Findings
    can_free: bool  # it is outside of loops and functions, so it can use the input's batch size

    def sizes(self, position: int) -> list[Size]:
        if (sizes := self.inputs[position].sizes) is None:
            raise UnknownError
        return list(sizes)

    def values(self, position: int) -> list[Size]:
        if (values := self.inputs[position].values) is not None:
            return list(values)
        count = product(self.sizes(position)).old
        if count is None or count > 32:
            raise UnknownError
        return [Size()] * int(count)

    def numbers(self, position: int) -> list[int]:
        """An input that must not depend on the sizes, such as the axes of a reduction."""
        values = self.values(position)
        if any(value.new is None for value in values):
            raise UnknownError
        return [value.new for value in values]

    def shape(self, position: int) -> list[Size]:
        """An input that gives the sizes of the result."""
        sizes = self.values(position)
        for axis, size in enumerate(sizes):
            if size.is_literal and self.can_free:
                slot = Slot(self.node.name, position, axis, len(sizes))
                sizes[axis] = self.findings.freed.get(slot, size._replace(slot=slot))
        return sizes

    def match(self, a: Size, b: Size) -> Size:
        """Two axes that must have the same size."""
        if not a.is_changed or (b.batch and not a.batch):
            a, b = b, a
        if not a.is_changed:
            return a if b.old is None else b
        if b.is_fixed and a.new != b.new:
            self.free(b, a)
        elif None not in (a.new, b.new) and a.new != b.new:
            raise self.refuse(f"would get the sizes {a.new} and {b.new}, which must be equal")
        return a

    def match_all(self, shapes: Iterable[Sequence[Size]]) -> list[Size]:
        return [functools.reduce(self.match, sizes) for sizes in zip(*shapes, strict=True)]

    def broadcast(self, shapes: Sequence[Sequence[Size]]) -> list[Size]:
        result = []
        for axis in range(-max(map(len, shapes)), 0):
            sizes = [shape[axis] for shape in shapes if -axis <= len(shape)]
            wide = [size for size in sizes if size.is_changed or size.old != 1]
            result.append(functools.reduce(self.match, wide or sizes))
        return result

    def free(self, held: Size, wanted: Size) -> None:
        """Let a constant follow the batch, if it plainly holds the batch size. Or else refuse."""
        batch = self.findings.batches.get(wanted.batch)
        if not batch or not held.slot or wanted.is_resized or held.old % batch.old:
            raise self.holds_old_size(held)
        if wanted.old not in (None, held.old):
            raise self.holds_old_size(held)
        size = product([batch, fixed(held.old // batch.old)])
        self.findings.freed[held.slot] = size._replace(outer=wanted.outer)

    def take_one(self, size: Size, index: Size) -> None:
        """Only the indices 0 and -1 mean the same at any size."""
        if size.is_changed and index.old is None:
            self.findings.walked.add(size.old)
        elif size.is_changed and index.is_literal and (index.old not in (0, -1) or size.old == 1):
            raise self.holds_old_size(index)

    def refuse_old_length(self, number: Size) -> None:
        is_integer = number.is_literal and isinstance(number.old, int)
        if is_integer and number.old in self.findings.resized:
            raise self.holds_old_size(number)

    def keep_rows_apart(self, *sizes: Size) -> None:
        """The node combines the values along these axes, so none may be the batch."""
        if any(size.batch for size in sizes):
            raise self.refuse(
                "mixes the rows of the batch, so its results depend on the batch size"
            )

    def refuse(self, problem: str) -> CheckpointError:
        return InvalidError(
            f"the input can't have that shape: {self.node} {problem}. Keep the old size, or name "
            "an output before that node with --output-node (outputs= in Python)."
        )

    def holds_old_size(self, size: Size) -> CheckpointError:
        if size.source is None or size.old is None:
            return self.refuse("needs the old size")
        subgraph, name = size.source
        remedy = "Give it a value for the new size with --set (values= in Python)"
        if isinstance(subgraph, Function):
            remedy = "It is inside a function, where --set can't reach. Keep the old size"
        elif subgraph.nodes[name].op == "Placeholder":
            remedy = "Give that input a new shape too"
        elif subgraph.nodes[name].op == "Const" and "value" not in subgraph.nodes[name].attrs:
            remedy = "That is a weight, which fits only the old size. Keep that size"
        return InvalidError(
            f"the input can't have that shape: {self.node} takes a number from "
            f"'{text.shorten(name)}' that may be for the old size ({size.old:g}). {remedy}, or "
            "name an earlier output with --output-node."
        )


# A rule gives a node's outputs, or raises if this use of its op depends on an old size.
Rule = Callable[[Step], Traced | list[Traced]]
RULES: dict[str, Rule] = {}


def rule(ops: str) -> Callable[[Rule], Rule]:
    """Make a function the rule of these ops, whose names are separated by spaces."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops.split(), function))
        return function

    return register
