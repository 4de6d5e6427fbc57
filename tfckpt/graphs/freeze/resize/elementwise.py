"""The rules for ops that keep the shape of their inputs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from tfckpt.graphdef.op_defs import INT32, INT64
from tfckpt.graphs.freeze.resize.sizes import (
    RULES,
    NodeCheck,
    Size,
    TensorFacts,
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
def _pass_on(check: NodeCheck) -> list[TensorFacts]:
    given = check.inputs[0]
    if check.node.op == "Cast" and check.node.attr("DstT").type in (INT32, INT64) and given.values:
        given = given._replace(values=[compute(int, v, keeps_batch=True) for v in given.values])
    return [given] * (2 if check.node.op == "Switch" else 1)


RULES["IdentityN"] = lambda check: check.inputs
RULES["NoOp"] = lambda _: []


@rule(" ".join([*_ARITHMETIC, *_LIMITS]))
@rule("Abs Sign Square Exp Expm1 Log Log1p Reciprocal Inv Floor Ceil Round Rint Erf Erfc Pow Mod")
@rule("Relu Relu6 LeakyRelu Elu Selu Sigmoid Softplus Softsign SquaredDifference AddN MulNoNan")
@rule("Sin Cos Tanh IsNan ZerosLike OnesLike ClipByValue Bucketize FakeQuantWithMinMaxVars")
@rule("Equal NotEqual LogicalAnd LogicalOr LogicalNot SelectV2")
def _elementwise(check: NodeCheck) -> TensorFacts:
    op, inputs = check.node.op, check.inputs
    sizes = check.broadcast([check.sizes(position) for position in range(len(inputs))])
    scalars = [i.values[0] for i in inputs if i.values and len(i.values) == 1]
    literals = [value for value in scalars if value.is_literal]
    if op in _LIMITS:
        check.findings.limits += [(check, each) for each in literals if isinstance(each.old, int)]
    if not all(given.values for given in inputs):
        for value in (value for given in inputs for value in given.values or ()):
            if value.is_literal:
                _refuse_old_count(check, value, sizes)
        return TensorFacts(sizes)

    # From here on, the node computes with sizes, as in `tf.shape(x)[1] // 2`.
    count = max(len(given.values or ()) for given in inputs)
    columns = [[*each] * (count // len(each)) for given in inputs if (each := given.values)]
    rows = list(zip(*columns, strict=True))
    if op == "Equal":
        # The result has `values` only if it compares with an old size. `_assert` looks for that.
        old = {size.old for size in check.findings.batches.values()} | check.findings.resized
        is_stale = any(value.is_literal and value.old in old for row in rows for value in row)
        return TensorFacts(sizes, [Size()] * count if is_stale else None)
    for literal in literals:  # as in `tf.shape(x)[0] * length`
        may_be_batch = any(not value.is_fixed and not value.is_resized for value in scalars)
        if op == "Mul" and may_be_batch and literal.old in check.findings.resized:
            raise check.old_size_error(literal)
    function = _ARITHMETIC.get(op, lambda *_: None)
    if op == "Div" and isinstance(rows[0][0].old, float):
        function = operator.truediv
    return TensorFacts(sizes, [compute(function, *row, keeps_batch=op == "Mul") for row in rows])


def _refuse_old_count(check: NodeCheck, literal: Size, sizes: list[Size]) -> None:
    """Arithmetic with a constant may hold an old size, as in `reduce_sum(x) / (height * width)`."""
    number, is_scaling = abs(literal.old), check.node.op in _SCALINGS
    is_batch = any(size.batch and size.old == number for size in sizes)
    if is_batch and is_scaling and (number > 2 or check.node.op != "Mul"):
        raise check.old_size_error(literal)
    if number in (0, 1):
        return
    if is_scaling and any(given.is_sum for given in check.inputs):
        raise check.old_size_error(literal)
    resized = [size for size in sizes if size.is_resized]
    counts = check.findings.resized | {size.old for size in (*resized, product(resized))}
    # A factor may be n, 1 / n, sqrt(n) or 1 / sqrt(n) for an old size n.
    meanings = [number, 1 / number, number**2, number**-2] if is_scaling else [number]
    is_count = any(math.isclose(m, c, rel_tol=1e-5) for m in meanings for c in counts - {None, 1})
    # Models halve and double all the time, so these two only count where the old size was 2.
    is_too_common = number in (0.5, 2) and all(size.old != 2 for size in resized)
    if is_count and not is_too_common:
        raise check.old_size_error(literal)


@rule("Assert")
def _assert(check: NodeCheck) -> list[TensorFacts]:
    """An assertion that a tensor has the old size would always fail, so it is removed."""
    if check.inputs[0].values:
        check.findings.stale_checks.append((check.subgraph, check.node))
    return []


@rule("Select")
def _select(check: NodeCheck) -> TensorFacts:
    """The condition is a scalar, has the shape of the choices, or has one value for each row."""
    sizes = check.match_all([check.sizes(1), check.sizes(2)])
    condition = check.sizes(0)
    return TensorFacts([*map(check.match, sizes, condition), *sizes[len(condition) :]])


@rule("Softmax LogSoftmax LRN Cumsum ReverseV2 ReverseSequence")
def _along_axes(check: NodeCheck) -> TensorFacts:
    sizes, node = check.sizes(0), check.node
    if node.op == "ReverseSequence":
        axes = [node.attr("seq_dim").i]
        check.match(sizes[node.attr("batch_dim").i], check.sizes(1)[0])
        if lengths := check.inputs[1].values:
            check.refuse_if_old_size(lengths[0])
    else:
        axes = check.numbers(1) if node.inputs[1:] else [-1]
    check.refuse_if_batch(*(sizes[axis] for axis in axes))
    return TensorFacts(sizes)
