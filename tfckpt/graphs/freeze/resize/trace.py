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
from tfckpt.graphs.freeze.resize.sizes import (
    RULES,
    Findings,
    Size,
    Slot,
    Step,
    Traced,
    UnknownError,
    compute,
    fixed,
)

Shape = tuple[int | None, ...]

_MAX_WALKS = 100  # Each loop that follows another takes one or two more.
_CONTROL_FLOW = {"Switch", "IdentityN", *CALLERS}
_PREPARES = ("Identity", "ExpandDims", "Transpose")
_HAS_WEIGHTS = ("MatMul", "Einsum", "Conv", "Softmax")  # after these, a sum is no longer one


def trace(model: Model, old_shapes: Mapping[str, Shape]) -> tuple[Findings, list[Traced]]:
    """What must change in the graph, and its outputs. Raises if it depends on an old size.

    A walk may learn what a loop passes to its next iteration, or free a constant. Both affect
    nodes that it has passed. So it is repeated until nothing is new, and only then errors count.
    """
    tracer = _Tracer(model, old_shapes)
    for _ in range(_MAX_WALKS):
        before = dict(tracer.carried), dict(tracer.findings.freed)
        outputs = tracer.walk()
        if before == (tracer.carried, tracer.findings.freed):
            if tracer.error:
                raise tracer.error
            _refuse_constant_sizes(model, tracer.findings, outputs)
            return tracer.findings, outputs
    raise InvalidError("the graph has too many loops to check a new shape. Keep the old size.")


def _refuse_constant_sizes(model: Model, findings: Findings, outputs: list[Traced]) -> None:
    """The old sizes that never meet the changed axis: a loop's limit, padding, an output's size."""
    for step, limit in findings.limits:
        if limit.old in findings.walked or (None in findings.walked and limit.old > 1):
            raise step.holds_old_size(limit)
    # Wide padding is for the window of a convolution. Before any other op, it fills up to a size.
    users = functools.cache(lambda subgraph: consumers(subgraph.nodes, controls=False))
    for step, margin in findings.wide_pads:
        nodes, name = step.subgraph.nodes, step.node.name
        while len(after := users(step.subgraph)[name]) == 1 and nodes[after[0]].op in _PREPARES:
            name = after[0]
        if not after or not all(_slides_window(nodes[user]) for user in after):
            raise step.holds_old_size(margin)
    batches = {size.old for size in findings.batches.values()}
    for ref, output in zip(model.outputs, outputs, strict=True):
        step, sizes = Step(model, model.nodes[ref.node], [], findings, False), output.sizes or ()
        if output.is_bound:
            step.keep_rows_apart(*findings.batches.values())
        old = findings.resized if any(size.batch for size in sizes) else findings.resized | batches
        for size in sizes:
            if size.slot and size.old in old:
                raise step.holds_old_size(size)


def _slides_window(node: Node) -> bool:
    """Whether it is an unpadded convolution or pool, or prepares a dilated one."""
    return node.attr("padding").s == b"VALID" or node.op in ("SpaceToBatchND", "Shape")


class _Tracer:
    def __init__(self, model: Model, old_shapes: Mapping[str, Shape]) -> None:
        self._model, self._ops, self._old_shapes = model, model.graph.ops, old_shapes
        self._contexts = ControlFlow(model.nodes).contexts
        self.findings = Findings({}, set(), {})
        for name in old_shapes:
            sizes = self._input(name).sizes or ()
            if sizes[0].batch:
                self.findings.batches[name] = sizes[0]
            resized = [size.old for size in sizes if size.is_resized]
            self.findings.resized |= {*resized, math.prod(resized)} - {1}
        self.carried: dict[tuple[Subgraph, Ref], Traced] = {}  # to a loop's next iteration
        self.error: CheckpointError | None = None

    def walk(self) -> list[Traced]:
        self.findings = Findings(self.findings.batches, self.findings.resized, self.findings.freed)
        self.error, self._budget = None, Budget(self._model.graph)
        return self._subgraph(self._model, {})

    def _subgraph(self, subgraph: Subgraph, arguments: Mapping[str, Traced]) -> list[Traced]:
        results: dict[str, list[Traced]] = {name: [each] for name, each in arguments.items()}

        def get(ref: Ref) -> Traced:
            if ref.node not in results:
                return self.carried.get((subgraph, ref), Traced())
            return results[ref.node][ref.port] if ref.port < len(results[ref.node]) else Traced()

        for name, node in in_order(subgraph.nodes).items():
            if node.op != ARGUMENT:
                can_free = subgraph is self._model and not self._contexts[name].depth
                step = Step(subgraph, node, [*map(get, node.inputs)], self.findings, can_free)
                try:
                    results[name] = self._node(step)
                except InvalidError as error:
                    self.error, results[name] = self.error or error, []
        for name, node in subgraph.nodes.items():
            if node.op == "NextIteration":
                self.carried[subgraph, Ref(name)] = get(Ref(name))
        return [*map(get, subgraph.outputs)]

    def _node(self, step: Step) -> list[Traced]:
        node, is_changed = step.node, any(given.is_changed for given in step.inputs)
        try:
            outputs = self._apply_rule(step)
        except CheckpointError:
            raise
        # The other errors come from a node whose inputs or attributes don't fit its op.
        except (UnknownError, LookupError, ValueError, TypeError, ArithmeticError):
            if is_changed:
                raise step.refuse("isn't known to work at any size") from None
            outputs = [Traced()] * max(len(node.attr("_output_shapes").list.shape), 1)
        is_sum = any(given.is_sum for given in step.inputs)
        is_sum = is_sum and not any(part in node.op for part in _HAS_WEIGHTS)
        is_open = any(given.is_open for given in step.inputs)
        is_bound = any(given.is_bound for given in step.inputs) and node.op not in _CONTROL_FLOW
        completed = []
        for port, output in enumerate(outputs):
            output = self._with_recorded_shape(step, port, output)
            changed = [size for size in (*(output.sizes or ()), output.length) if size]
            changed = [size for size in changed if size.is_changed]
            if sum(bool(size.batch) for size in changed) > 1:  # each row meets every other
                step.keep_rows_apart(*changed)
            if is_bound and output.sizes:  # more than a limit or a condition depends on it
                step.keep_rows_apart(*self.findings.batches.values())
            output = output._replace(is_bound=is_bound or output.is_bound)
            self.findings.old_sizes.update(size.old for size in changed)
            is_unknown = output.sizes is None and (is_open or output.is_open)
            completed.append(output._replace(is_sum=is_sum or output.is_sum, is_open=is_unknown))
        return completed

    def _apply_rule(self, step: Step) -> list[Traced]:
        node = step.node
        if node.op == "Const":
            return [self._constant(step)]
        is_input = node.op in PLACEHOLDERS and node.name in self._model.input_infos
        if is_input and not any(default.is_changed for default in step.inputs):
            return [self._input(node.name)]
        if node.op in MERGES:
            return [functools.reduce(functools.partial(_join, step), step.inputs), Traced([])]
        if node.op in CALLERS:
            return self._call(step)
        outputs = RULES[node.op](step)
        return [outputs] if isinstance(outputs, Traced) else outputs

    def _with_recorded_shape(self, step: Step, port: int, output: Traced) -> Traced:
        """Fill in what the rule left open from the shapes that the file records."""
        recorded = self._ops.shape(step.node, port)
        if recorded is None or output.length or step.node.op in PLACEHOLDERS:
            return output
        sizes = [Size()] * len(recorded) if output.sizes is None else list(output.sizes)
        if len(sizes) == len(recorded):
            for axis, (size, old) in enumerate(zip(sizes, recorded, strict=True)):
                if size.old is None and old is not None:
                    source = step.subgraph, step.node.name
                    sizes[axis] = size._replace(old=old) if size.is_changed else fixed(old, source)
        return output._replace(sizes=sizes)

    def _input(self, name: str) -> Traced:
        if (new := self._model.input_infos[name].shape) is None:
            return Traced(is_open=True)
        sizes = []
        for axis, pair in enumerate(zip(self._old_shapes.get(name, new), new, strict=True)):
            if pair[0] is None or pair[0] == pair[1]:
                sizes.append(Size(*pair, source=(self._model, name)))
            else:
                sizes.append(Size(*pair, is_resized=True) if axis else Size(*pair, batch=name))
        return Traced(sizes)

    def _constant(self, step: Step) -> Traced:
        model, node, source = self._model, step.node, (step.subgraph, step.node.name)
        if step.subgraph is model and node.name in model.values:
            return Traced([fixed(size, source) for size in model.values[node.name].shape])
        array = constants.array(node.attr("value").tensor, model.graph.source)
        numbers = self._numbers(node)
        if step.subgraph is model and node.name in model.set_by_user:
            return self._set_by_user(node, array.shape, numbers)
        sizes = [fixed(size, source) for size in array.shape]
        if step.can_free and constants.repeated_value(array) is not None:
            for axis, size in enumerate(sizes):
                slot = Slot(node.name, None, axis, len(sizes))
                sizes[axis] = self.findings.freed.get(slot, size._replace(slot=slot))
            # Such as the length of each sequence.
            value = constants.repeated_value(array)
            is_row = len(sizes) == 1 and sizes[0].batch and array.dtype.kind == "int"
            if is_row and value in self.findings.resized:
                raise step.holds_old_size(fixed(value, source))
        if numbers is None or any(size.batch for size in sizes):
            return Traced(sizes)
        return Traced(sizes, [fixed(number, source) for number in numbers])

    def _numbers(self, node: Node) -> list[float] | None:
        """The values of a Const, if they could be sizes or computed from one."""
        if node.op == "Const" and 0 in (self._ops.shape(node, 0) or ()):
            return []
        values = constants.small_values(node, self._model.graph.source)
        if values is None or values.dtype.kind not in ("if" if len(values) == 1 else "i"):
            return None
        return list(values.tolist())

    def _set_by_user(self, node: Node, shape: Shape, numbers: list[float] | None) -> Traced:
        """Where the user's value differs from the file's, it stands for the changed axis."""

        def compare(old: float | None, new: float | None) -> Size:
            if old in (None, new) or new == -1 or isinstance(new, float):
                return Size(new, new, source=(self._model, node.name), is_set=True)
            batches = self.findings.batches.values()
            same = (size for size in batches if (size.old, size.new) == (old, new))
            return next(same, Size(old, new, is_resized=True))

        old_shape = self._model.input_infos[node.name].shape or shape
        sizes = [*map(compare, old_shape, shape)]
        if numbers is None or any(size.is_changed for size in sizes):
            return Traced(sizes)
        original = self._model.graph.nodes.get(node.name, node)
        return Traced(sizes, [*map(compare, self._numbers(original) or numbers, numbers)])

    def _call(self, step: Step) -> list[Traced]:
        node, given = step.node, step.inputs[CALLERS[step.node.op].first_argument :]
        keys = [(step.subgraph, Ref(node.name, port)) for port in range(len(given))]
        is_loop = node.op.endswith("While")
        if is_loop:
            given = _join_all(step, given, [self.carried.get(key, Traced()) for key in keys])
        results = []
        for function in map(self._model.functions.__getitem__, callees(node)):
            self._budget.spend(function, node)
            arguments = dict(zip(function.arguments, given, strict=True))
            results.append(self._subgraph(function, arguments))
        if is_loop:
            self.carried.update(zip(keys, results[-1], strict=True))
            results[0] = given  # in the place of the condition's result
        return functools.reduce(functools.partial(_join_all, step), results)


def _join_all(step: Step, first: Sequence[Traced], second: Sequence[Traced]) -> list[Traced]:
    return [_join(step, a, b) for a, b in zip(first, second, strict=True)]


def _join(step: Step, a: Traced, b: Traced) -> Traced:
    """A tensor that comes from either of two branches, or from a loop's start or its last step."""
    if a.sizes is None or b.sizes is None:
        return (b if a.sizes is None and b.sizes is not None else a)._replace(
            length=a.length or b.length
        )

    def either(x: Size, y: Size) -> Size:
        return step.match(x, y) if x.is_changed or y.is_changed or x.old == y.old else Size()

    def either_value(x: Size, y: Size) -> Size:
        return x if x[:3] == y[:3] else compute(max, Size(), x, y)

    sizes = [either(x, y) for x, y in zip(a.sizes, b.sizes, strict=True)]
    values = None
    if a.values is not None or b.values is not None:
        unknown = [Size()] * len(a.values or b.values or ())
        values = [*map(either_value, a.values or unknown, b.values or unknown)]
    return Traced(
        sizes, values, a.length or b.length, a.is_sum or b.is_sum, a.is_bound or b.is_bound
    )
