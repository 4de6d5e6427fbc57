"""The rules for ops that keep the shape of their inputs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from tfckpt.graphdef.op_defs import INT32, INT64
from tfckpt.graphs.freeze.resize.sizes import (
    RULES,
    Size,
    Step,
    Traced,
    UnknownError,
    compute,
    product,
    rule,
)

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["Add", "AddV2"], operator.add),
    **dict.fromkeys(["Div", "FloorDiv"], operator.floordiv),
    **dict.fromkeys(["RealDiv", "DivNoNan"], operator.truediv),
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorMod": operator.mod,
    "Neg": operator.neg,
    "Maximum": max,
    "Minimum": min,
    "Sqrt": math.sqrt,
    "Rsqrt": lambda x: 1 / math.sqrt(x),
}
_SCALINGS = ("Mul", "Div", "RealDiv", "DivNoNan")
_LIMITS = ("Less", "LessEqual", "Greater", "GreaterEqual", "Minimum", "Maximum")


@rule("Identity Snapshot StopGradient PreventGradient CheckNumerics EnsureShape Print Cast")
@rule("PlaceholderWithDefault Enter Exit NextIteration LoopCond Switch")
def _pass_on(step: Step) -> list[Traced]:
    given = step.inputs[0]
    if step.node.op == "Cast" and step.node.attr("DstT").type in (INT32, INT64) and given.values:
        given = given._replace(values=[compute(int, v, keeps_batch=True) for v in given.values])
    return [given] * (2 if step.node.op == "Switch" else 1)


RULES["IdentityN"] = lambda step: step.inputs
RULES["NoOp"] = lambda _: []


@rule(" ".join([*_ARITHMETIC, *_LIMITS]))
@rule("Abs Sign Square Exp Expm1 Log Log1p Reciprocal Inv Floor Ceil Round Rint Erf Erfc Pow Mod")
@rule("Sin Cos Tan Asin Acos Atan Atan2 Sinh Cosh Tanh IsNan IsInf IsFinite ZerosLike OnesLike")
@rule("Relu Relu6 LeakyRelu Elu Selu Sigmoid Softplus Softsign SquaredDifference AddN MulNoNan")
@rule("Equal NotEqual LogicalAnd LogicalOr LogicalNot SelectV2 ClipByValue Xlogy Xdivy")
@rule("Complex ComplexAbs Real Imag Bucketize AsString StringToNumber StringToHashBucketFast")
@rule("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars")
def _elementwise(step: Step) -> Traced:
    op, inputs = step.node.op, step.inputs
    known = [position for position, given in enumerate(inputs) if not given.is_open]
    if len(known) < len(inputs) and not any(given.is_changed for given in inputs):
        raise UnknownError
    sizes = step.broadcast([step.sizes(position) for position in known])
    scalars = [i.values[0] for i in inputs if i.values and len(i.values) == 1]
    literals = [value for value in scalars if value.is_literal]
    if op in _LIMITS:
        step.findings.limits += [(step, each) for each in literals if isinstance(each.old, int)]
    if not all(given.values for given in inputs):
        for literal in literals:
            _refuse_old_count(step, literal, sizes)
        return Traced(sizes)

    count = max(len(given.values or ()) for given in inputs)
    columns = [[*each] * (count // len(each)) for given in inputs if (each := given.values)]
    rows = list(zip(*columns, strict=True))
    if op == "Equal":  # Its values only tell `_assert` that it compares with an old size.
        old = {size.old for size in step.findings.batches.values()} | step.findings.resized
        is_stale = any(value.is_literal and value.old in old for row in rows for value in row)
        return Traced(sizes, [Size()] * count if is_stale else None)
    for literal in literals:  # as in `tf.shape(x)[0] * length`
        is_open = any(not value.is_fixed and not value.is_resized for value in scalars)
        if op == "Mul" and is_open and literal.old in step.findings.resized:
            raise step.holds_old_size(literal)
    function = _ARITHMETIC.get(op, lambda *_: None)
    if op == "Div" and isinstance(rows[0][0].old, float):
        function = operator.truediv
    return Traced(sizes, [compute(function, *row, keeps_batch=op == "Mul") for row in rows])


def _refuse_old_count(step: Step, literal: Size, sizes: list[Size]) -> None:
    """Arithmetic with a constant may hold an old size, as in `reduce_sum(x) / (height * width)`."""
    number, is_scaling = abs(literal.old), step.node.op in _SCALINGS
    is_batch = any(size.batch and size.old == number for size in sizes)
    if is_batch and is_scaling and (number > 2 or step.node.op != "Mul"):
        raise step.holds_old_size(literal)
    if number in (0, 1):
        return
    if is_scaling and any(given.is_sum for given in step.inputs):
        raise step.holds_old_size(literal)
    resized = [size for size in sizes if size.is_resized]
    counts = step.findings.resized | {size.old for size in (*resized, product(resized))}
    meanings = [number, 1 / number, number**2, number**-2] if is_scaling else [number]
    is_count = any(math.isclose(m, c, rel_tol=1e-5) for m in meanings for c in counts - {None, 1})
    is_too_common = number in (0.5, 2) and all(size.old != 2 for size in resized)
    if is_count and (resized or is_scaling) and not is_too_common:
        raise step.holds_old_size(literal)


@rule("Assert")
def _assert(step: Step) -> list[Traced]:
    if step.inputs[0].values:
        step.findings.stale_checks.append((step.subgraph, step.node))
    return []


@rule("Select")
def _select(step: Step) -> Traced:
    """The condition is a scalar, has the shape of the choices, or has one value for each row."""
    sizes = step.match_all([step.sizes(1), step.sizes(2)])
    condition = [] if step.inputs[0].is_open else step.sizes(0)
    return Traced([*map(step.match, sizes, condition), *sizes[len(condition) :]])


@rule("LookupTableFind LookupTableFindV2")
def _lookup(step: Step) -> Traced:
    return Traced(step.sizes(1) + step.sizes(2))


@rule("Softmax LogSoftmax LRN Cumsum Cumprod ReverseV2 ReverseSequence")
def _along_axes(step: Step) -> Traced:
    sizes, node = step.sizes(0), step.node
    if node.op == "ReverseSequence":
        axes = [node.attr("seq_dim").i]
        step.match(sizes[node.attr("batch_dim").i], step.sizes(1)[0])
        if lengths := step.inputs[1].values:
            step.refuse_old_length(lengths[0])
    else:
        axes = step.numbers(1) if node.inputs[1:] else [-1]
    step.keep_rows_apart(*(sizes[axis] for axis in axes))
    return Traced(sizes)
