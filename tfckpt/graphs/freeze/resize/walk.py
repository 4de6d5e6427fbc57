"""Follow the changed axes through the graph, by the rule of each op."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

from tfckpt.errors import CheckpointError, InvalidError
from tfckpt.graphdef import constants
from tfckpt.graphdef.families import MERGES, PLACEHOLDERS
from tfckpt.graphdef.flow import ControlFlow
from tfckpt.graphdef.functions import ARGUMENT, CALLERS, callees
from tfckpt.graphdef.inline import Budget
from tfckpt.graphdef.nodes import Node, Ref, Subgraph, consumers, in_order
from tfckpt.graphs.freeze.model import Model
from tfckpt.graphs.freeze.resize.lists import ITEM_SHAPE_INPUTS
from tfckpt.graphs.freeze.resize.sizes import (
    RULES,
    Findings,
    NodeCheck,
    ShapeEntry,
    Size,
    TensorFacts,
    UnknownSizeError,
    compute,
    fixed,
)

Shape = tuple[int | None, ...]

_MAX_WALKS = 100  # A chain of n loops needs up to 2n walks.
_CONTROL_FLOW = {"Switch", "IdentityN", *CALLERS}
_REARRANGES = ("Identity", "ExpandDims", "Transpose")
# A constant that scales the result of such a layer is not taken for the count of an earlier sum.
_HAS_WEIGHTS = ("MatMul", "Einsum", "Conv", "Softmax")


def check_sizes(
    model: Model, old_shapes: Mapping[str, Shape]
) -> tuple[Findings, list[TensorFacts]]:
    """What must change in the graph, and its outputs. Raises if it depends on an old size.

    One walk is not enough. At the end of a loop's body it learns the sizes for the next iteration,
    and at a concat it may learn that an earlier zero state must follow the batch. So walks are
    repeated until one learns nothing new, and only that walk's errors are raised.
    """
    walker = _Walker(model, old_shapes)
    for _ in range(_MAX_WALKS):
        before = dict(walker.carried), dict(walker.findings.freed)
        outputs = walker.walk()
        if before == (walker.carried, walker.findings.freed):
            if walker.error:
                raise walker.error
            _refuse_constant_sizes(model, walker.findings, outputs)
            return walker.findings, outputs
    raise InvalidError("the graph has too many loops to check a new shape. Keep the old size.")


def _refuse_constant_sizes(model: Model, findings: Findings, outputs: list[TensorFacts]) -> None:
    """Refuse an old size in a loop's limit, in padding or in an output, which no rule can see."""
    for check, limit in findings.limits:
        if limit.old in findings.walked or (None in findings.walked and limit.old > 1):
            raise check.old_size_error(limit)
    # Padding before a convolution suits any size. Other padding may be `100 - old_length`.
    users = functools.cache(lambda subgraph: consumers(subgraph.nodes, controls=False))
    for check, margin in findings.wide_pads:
        nodes, name = check.subgraph.nodes, check.node.name
        while len(after := users(check.subgraph)[name]) == 1 and nodes[after[0]].op in _REARRANGES:
            name = after[0]
        if not after or not all(_slides_window(nodes[user]) for user in after):
            raise check.old_size_error(margin)
    batches = {size.old for size in findings.batches.values()}
    for ref, output in zip(model.outputs, outputs, strict=True):
        check, sizes = (
            NodeCheck(model, model.nodes[ref.node], [], findings, False),
            output.sizes or (),
        )
        if output.is_seq_limit:
            check.refuse_if_batch(*findings.batches.values())
        old = findings.resized if any(size.batch for size in sizes) else findings.resized | batches
        for size in sizes:
            if size.entry and size.old in old:
                raise check.old_size_error(size)


def _slides_window(node: Node) -> bool:
    """Whether it is a convolution or a pool with no padding of its own, or only reads the shape."""
    return node.attr("padding").s == b"VALID" or node.op == "Shape"


class _Walker:
    def __init__(self, model: Model, old_shapes: Mapping[str, Shape]) -> None:
        self._model, self._ops, self._old_shapes = model, model.graph.ops, old_shapes
        self._contexts = ControlFlow(model.nodes).contexts
        self.findings = Findings({}, set(), {})
        for name in old_shapes:
            sizes = self._visit_input(name).sizes or ()
            if sizes[0].batch:
                self.findings.batches[name] = sizes[0]
            resized = [size.old for size in sizes if size.is_resized]
            self.findings.resized |= {*resized, math.prod(resized)} - {1}
        self.carried: dict[tuple[Subgraph, Ref], TensorFacts] = {}  # to a loop's next iteration
        self.error: CheckpointError | None = None

    def walk(self) -> list[TensorFacts]:
        self.findings = Findings(self.findings.batches, self.findings.resized, self.findings.freed)
        self.error, self._budget = None, Budget(self._model.graph)
        return self._visit_subgraph(self._model, {})

    def _visit_subgraph(
        self, subgraph: Subgraph, arguments: Mapping[str, TensorFacts]
    ) -> list[TensorFacts]:
        results: dict[str, list[TensorFacts]] = {name: [each] for name, each in arguments.items()}

        def get(ref: Ref) -> TensorFacts:
            if ref.node not in results:
                return self.carried.get((subgraph, ref), TensorFacts())
            return (
                results[ref.node][ref.port] if ref.port < len(results[ref.node]) else TensorFacts()
            )

        for name, node in in_order(subgraph.nodes).items():
            if node.op != ARGUMENT:
                can_free = subgraph is self._model and not self._contexts[name].depth
                check = NodeCheck(subgraph, node, [*map(get, node.inputs)], self.findings, can_free)
                try:
                    results[name] = self._visit_node(check)
                except InvalidError as error:
                    self.error, results[name] = self.error or error, []
        for name, node in subgraph.nodes.items():
            if node.op == "NextIteration":
                self.carried[subgraph, Ref(name)] = get(Ref(name))
        return [*map(get, subgraph.outputs)]

    def _visit_node(self, check: NodeCheck) -> list[TensorFacts]:
        node, is_changed = check.node, any(given.is_changed for given in check.inputs)
        try:
            outputs = self._apply_rule(check)
        except CheckpointError:
            raise
        # The other errors come from a node whose inputs or attributes don't fit its op.
        except (UnknownSizeError, LookupError, ValueError, TypeError, ArithmeticError):
            if is_changed:
                raise check.error("isn't known to work at any size") from None
            outputs = [TensorFacts()] * max(len(node.attr("_output_shapes").list.shape), 1)
        is_sum = any(given.is_sum for given in check.inputs)
        is_sum = is_sum and not any(part in node.op for part in _HAS_WEIGHTS)
        is_seq_limit = (
            any(given.is_seq_limit for given in check.inputs) and node.op not in _CONTROL_FLOW
        )
        completed = []
        for port, output in enumerate(outputs):
            output = self._with_recorded_shape(check, port, output)
            changed = [size for size in (*(output.sizes or ()), output.length) if size]
            changed = [size for size in changed if size.is_changed]
            if sum(bool(size.batch) for size in changed) > 1:  # a shape like [batch, batch]
                check.refuse_if_batch(*changed)
            if is_seq_limit and output.sizes:  # the longest length may only go into scalars
                check.refuse_if_batch(*self.findings.batches.values())
            output = output._replace(is_seq_limit=is_seq_limit or output.is_seq_limit)
            self.findings.old_sizes.update(size.old for size in changed)
            completed.append(output._replace(is_sum=is_sum or output.is_sum))
        return completed

    def _apply_rule(self, check: NodeCheck) -> list[TensorFacts]:
        node = check.node
        if node.op == "Const":
            return [self._visit_constant(check)]
        is_input = node.op in PLACEHOLDERS and node.name in self._model.input_infos
        if is_input and not any(default.is_changed for default in check.inputs):
            return [self._visit_input(node.name)]
        if node.op in MERGES:
            return [
                functools.reduce(functools.partial(_join, check), check.inputs),
                TensorFacts([]),
            ]
        if node.op in CALLERS:
            return self._visit_call(check)
        position = ITEM_SHAPE_INPUTS.get(node.op)
        if position is not None and (values := check.inputs[position].values):
            sizes = [value.old if value.is_fixed else -1 for value in values]
            self.findings.item_shapes[check.subgraph, node.name, position] = sizes
        outputs = RULES[node.op](check)
        return [outputs] if isinstance(outputs, TensorFacts) else outputs

    def _with_recorded_shape(self, check: NodeCheck, port: int, output: TensorFacts) -> TensorFacts:
        """Fill in what the rule left open from the shapes that the file records."""
        recorded = self._ops.shape(check.node, port)
        if recorded is None or output.length or check.node.op in PLACEHOLDERS:
            return output
        sizes = [Size()] * len(recorded) if output.sizes is None else list(output.sizes)
        if len(sizes) == len(recorded):
            for axis, (size, old) in enumerate(zip(sizes, recorded, strict=True)):
                if size.old is None and old is not None:
                    source = check.subgraph, check.node.name
                    sizes[axis] = size._replace(old=old) if size.is_changed else fixed(old, source)
        return output._replace(sizes=sizes)

    def _visit_input(self, name: str) -> TensorFacts:
        if (new := self._model.input_infos[name].shape) is None:
            return TensorFacts()
        sizes = []
        for axis, pair in enumerate(zip(self._old_shapes.get(name, new), new, strict=True)):
            if pair[0] is None or pair[0] == pair[1]:
                sizes.append(Size(*pair, source=(self._model, name)))
            else:
                sizes.append(Size(*pair, is_resized=True) if axis else Size(*pair, batch=name))
        return TensorFacts(sizes)

    def _visit_constant(self, check: NodeCheck) -> TensorFacts:
        model, node, source = self._model, check.node, (check.subgraph, check.node.name)
        if check.subgraph is model and node.name in model.values:
            return TensorFacts([fixed(size, source) for size in model.values[node.name].shape])
        array = constants.array(node.attr("value").tensor, model.graph.source)
        numbers = self._numbers(node)
        if check.subgraph is model and node.name in model.set_by_user:
            return self._set_by_user(node, array.shape, numbers)
        sizes = [fixed(size, source) for size in array.shape]
        if check.can_free and (value := constants.repeated_value(array)) is not None:
            for axis, size in enumerate(sizes):
                entry = ShapeEntry(node.name, None, axis, len(sizes))
                sizes[axis] = self.findings.freed.get(entry, size._replace(entry=entry))
            # Refuse `[old_length] * batch`, which gives an RNN the length of each sequence.
            is_row = len(sizes) == 1 and sizes[0].batch and array.dtype.kind == "int"
            if is_row and value in self.findings.resized:
                raise check.old_size_error(fixed(value, source))
        if numbers is None or any(size.batch for size in sizes):
            return TensorFacts(sizes)
        return TensorFacts(sizes, [fixed(number, source) for number in numbers])

    def _numbers(self, node: Node) -> list[float] | None:
        """The values of a Const, if they could be sizes or computed from one."""
        if node.op == "Const" and 0 in (self._ops.shape(node, 0) or ()):
            return []
        values = constants.small_values(node, self._model.graph.source)
        if values is None or values.dtype.kind not in "if":
            return None
        return list(values.tolist())

    def _set_by_user(self, node: Node, shape: Shape, numbers: list[float] | None) -> TensorFacts:
        """A Const from --set. A size that differs from the file's counts as a changed size."""

        def compare(old: float | None, new: float | None) -> Size:
            if old in (None, new) or new == -1 or isinstance(new, float):
                return Size(new, new, source=(self._model, node.name), is_set=True)
            batches = self.findings.batches.values()
            same = (size for size in batches if (size.old, size.new) == (old, new))
            return next(same, Size(old, new, is_resized=True))

        old_shape = self._model.input_infos[node.name].shape or shape
        sizes = [*map(compare, old_shape, shape)]
        if numbers is None or any(size.is_changed for size in sizes):
            return TensorFacts(sizes)
        original = self._model.graph.nodes.get(node.name, node)
        return TensorFacts(sizes, [*map(compare, self._numbers(original) or numbers, numbers)])

    def _visit_call(self, check: NodeCheck) -> list[TensorFacts]:
        node, given = check.node, check.inputs[CALLERS[check.node.op].first_argument :]
        keys = [(check.subgraph, Ref(node.name, port)) for port in range(len(given))]
        is_loop = node.op.endswith("While")
        if is_loop:
            given = _join_all(check, given, [self.carried.get(key, TensorFacts()) for key in keys])
        results = []
        for function in map(self._model.functions.__getitem__, callees(node)):
            self._budget.spend(function, node)
            arguments = dict(zip(function.arguments, given, strict=True))
            results.append(self._visit_subgraph(function, arguments))
        if is_loop:  # `results` has the condition's outputs, and then the body's
            self.carried.update(zip(keys, results[-1], strict=True))
            results[0] = given
        return functools.reduce(functools.partial(_join_all, check), results)


def _join_all(
    check: NodeCheck, first: Sequence[TensorFacts], second: Sequence[TensorFacts]
) -> list[TensorFacts]:
    return [_join(check, a, b) for a, b in zip(first, second, strict=True)]


def _join(check: NodeCheck, a: TensorFacts, b: TensorFacts) -> TensorFacts:
    """A tensor that comes from either of two branches, or from two iterations of a loop."""
    if a.sizes is None or b.sizes is None:
        return (b if a.sizes is None and b.sizes is not None else a)._replace(
            length=a.length or b.length
        )

    def either(x: Size, y: Size) -> Size:
        return check.match(x, y) if x.is_changed or y.is_changed or x.old == y.old else Size()

    def either_value(x: Size, y: Size) -> Size:
        return x if x[:3] == y[:3] else compute(max, Size(), x, y)

    sizes = [either(x, y) for x, y in zip(a.sizes, b.sizes, strict=True)]
    values = None
    if a.values is not None or b.values is not None:
        unknown = [Size()] * len(a.values or b.values or ())
        values = [*map(either_value, a.values or unknown, b.values or unknown)]
    return TensorFacts(
        sizes, values, a.length or b.length, a.is_sum or b.is_sum, a.is_seq_limit or b.is_seq_limit
    )
