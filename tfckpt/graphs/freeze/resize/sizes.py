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


class UnknownSizeError(Exception):
    """A rule needs a shape or a number that the graph doesn't tell."""


class ShapeEntry(NamedTuple):
    """One number in a constant shape, such as the 32 in `tf.zeros([32, 128])`."""

    node: str
    input: int | None  # the position of the shape, or None if the node is a Const like zeros
    axis: int
    rank: int


class Size(NamedTuple):
    """The size of an axis, or one number in a shape, before and after the change.

    `old` and `new` are None where they are unknown.
    """

    old: Any = None
    new: Any = None
    batch: str = ""  # the input whose changed batch lies along this axis
    outer: int | None = 1  # 6 if the axis is [6, batch] flattened, 1 if it is [batch, 6]
    is_resized: bool = False  # it follows a changed axis other than the batch
    source: tuple[Subgraph, str] | None = None  # the node that holds this number
    is_set: bool = False  # the user gave the number
    entry: ShapeEntry | None = None  # where to put the new batch size, if this is the old one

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


class TensorFacts(NamedTuple):
    """What is known of a tensor, or of a list of tensors in a loop."""

    sizes: Sequence[Size] | None = None  # of its axes, or of those of a list's items
    values: Sequence[Size] | None = None  # if it is computed from shapes and small constants alone
    length: Size | None = None  # of a list
    is_sum: bool = False  # it is a sum over a resized axis, so a divisor may be the old size
    is_seq_limit: bool = False  # it comes from the batch's longest or shortest sequence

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
    freed: dict[ShapeEntry, Size]  # the places that are to follow the batch; kept from walk to walk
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
    limits: list[tuple[NodeCheck, Size]] = dataclasses.field(default_factory=list)
    wide_pads: list[tuple[NodeCheck, Size]] = dataclasses.field(default_factory=list)


class NodeCheck(NamedTuple):
    """A node with its inputs, as a rule gets it."""

    subgraph: Subgraph
    node: Node
    inputs: list[TensorFacts]
    findings: Findings
    can_free: bool  # it is outside of loops and functions, so it can use the input's batch size

    def sizes(self, position: int) -> list[Size]:
        if (sizes := self.inputs[position].sizes) is None:
            raise UnknownSizeError
        return list(sizes)

    def values(self, position: int) -> list[Size]:
        if (values := self.inputs[position].values) is not None:
            return list(values)
        count = product(self.sizes(position)).old
        if count is None or count > 32:
            raise UnknownSizeError
        return [Size()] * int(count)

    def numbers(self, position: int) -> list[int]:
        """An input that must not depend on the sizes, such as the axes of a reduction."""
        values = self.values(position)
        if any(value.new is None for value in values):
            raise UnknownSizeError
        return [value.new for value in values]

    def shape(self, position: int) -> list[Size]:
        """The values of an input that is the result's shape. Each may later follow the batch."""
        sizes = self.values(position)
        for axis, size in enumerate(sizes):
            if size.is_literal and self.can_free:
                entry = ShapeEntry(self.node.name, position, axis, len(sizes))
                sizes[axis] = self.findings.freed.get(entry, size._replace(entry=entry))
        return sizes

    def match(self, a: Size, b: Size) -> Size:
        """The size of two axes that must be equal. Raises if they no longer can be."""
        if not a.is_changed or (b.batch and not a.batch):
            a, b = b, a
        if not a.is_changed:
            return a if b.old is None else b
        if b.is_fixed and a.new != b.new:
            self.tie_to_batch(b, a)
        elif None not in (a.new, b.new) and a.new != b.new:
            raise self.error(f"would get the sizes {a.new} and {b.new}, which must be equal")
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

    def tie_to_batch(self, held: Size, wanted: Size) -> None:
        """Let a constant follow the batch, if it plainly holds the batch size. Or else refuse."""
        batch = self.findings.batches.get(wanted.batch)
        if not batch or not held.entry or wanted.is_resized or held.old % batch.old:
            raise self.old_size_error(held)
        if wanted.old not in (None, held.old):
            raise self.old_size_error(held)
        size = product([batch, fixed(held.old // batch.old)])
        self.findings.freed[held.entry] = size._replace(outer=wanted.outer)

    def check_index(self, size: Size, index: Size) -> None:
        """Refuse a constant index into a changed axis. Only 0 and -1 mean the same at any size."""
        if size.is_changed and index.old is None:
            self.findings.walked.add(size.old)
        elif size.is_changed and index.is_literal and (index.old not in (0, -1) or size.old == 1):
            raise self.old_size_error(index)

    def refuse_if_old_size(self, number: Size) -> None:
        is_integer = number.is_literal and isinstance(number.old, int)
        if is_integer and number.old in self.findings.resized:
            raise self.old_size_error(number)

    def refuse_if_batch(self, *sizes: Size) -> None:
        """The node combines the values along these axes, so none may be the batch."""
        if any(size.batch for size in sizes):
            raise self.error("mixes the rows of the batch, so its results depend on the batch size")

    def error(self, problem: str) -> CheckpointError:
        return InvalidError(
            f"the input can't have that shape: {self.node} {problem}. Keep the old size, or name "
            "an output before that node with --output-node (outputs= in Python)."
        )

    def old_size_error(self, size: Size) -> CheckpointError:
        if size.source is None or size.old is None:
            return self.error("needs the old size")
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
Rule = Callable[[NodeCheck], TensorFacts | list[TensorFacts]]
RULES: dict[str, Rule] = {}


def rule(ops: str) -> Callable[[Rule], Rule]:
    """Make a function the rule of these ops, whose names are separated by spaces."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops.split(), function))
        return function

    return register
