"""The ops that work at any size, and what each does to the axes.

A rule gives the node's outputs, or raises if this use of the op depends on an old size.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tfckpt.graphs.freeze.batch_norm import is_training
from tfckpt.graphs.freeze.resize.reshape import reshape
from tfckpt.graphs.freeze.resize.sizes import (
    Size,
    Step,
    Traced,
    UnknownError,
    compute,
    fixed,
    product,
)

Rule = Callable[[Step], Traced | list[Traced]]

RULES: dict[str, Rule] = {"Reshape": reshape}
_MAX_OUTPUTS = 100_000  # of one node, as a damaged file can state any number


def _rule(ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops.split(), rule))
        return rule

    return register


# Ops that keep the shape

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


@_rule("Identity Snapshot StopGradient PreventGradient CheckNumerics EnsureShape Print Cast")
@_rule("PlaceholderWithDefault Enter Exit NextIteration LoopCond Switch")
def _pass_on(step: Step) -> list[Traced]:
    given = step.inputs[0]
    if step.node.op == "Cast" and step.node.attr("DstT").type in (3, 9) and given.values:
        given = given._replace(values=[compute(int, v, keeps_batch=True) for v in given.values])
    return [given] * (2 if step.node.op == "Switch" else 1)


RULES["IdentityN"] = lambda step: step.inputs
RULES["NoOp"] = lambda _: []


@_rule(" ".join([*_ARITHMETIC, *_LIMITS]))
@_rule("Abs Sign Square Exp Expm1 Log Log1p Reciprocal Inv Floor Ceil Round Rint Erf Erfc Pow Mod")
@_rule("Sin Cos Tan Asin Acos Atan Atan2 Sinh Cosh Tanh IsNan IsInf IsFinite ZerosLike OnesLike")
@_rule("Relu Relu6 LeakyRelu Elu Selu Sigmoid Softplus Softsign SquaredDifference AddN MulNoNan")
@_rule("Equal NotEqual LogicalAnd LogicalOr LogicalNot SelectV2 ClipByValue Xlogy Xdivy")
@_rule("Complex ComplexAbs Real Imag Bucketize AsString StringToNumber StringToHashBucketFast")
@_rule("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars")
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
    function = _ARITHMETIC.get(op, lambda *_: None)
    if op == "Div" and isinstance(rows[0][0].old, float):
        function = operator.truediv
    return Traced(sizes, [compute(function, *row, keeps_batch=op == "Mul") for row in rows])


def _refuse_old_count(step: Step, literal: Size, sizes: list[Size]) -> None:
    """Arithmetic with a constant may hold an old size, as in `reduce_sum(x) / (height * width)`."""
    number, is_scaling = abs(literal.old), step.node.op in _SCALINGS
    if number in (0, 1):
        return
    if is_scaling and any(given.is_sum for given in step.inputs):
        raise step.holds_old_size(literal)
    resized = [size for size in sizes if size.is_resized]
    counts = step.findings.resized | {size.old for size in (*resized, product(resized))}
    meanings = [number, 1 / number, number**2, number**-2] if is_scaling else [number]
    is_count = any(math.isclose(m, c, rel_tol=1e-5) for m in meanings for c in counts if c)
    if is_count and (resized or is_scaling) and number not in (0.5, 2):  # too common to suspect
        raise step.holds_old_size(literal)


@_rule("Assert")
def _assert(step: Step) -> list[Traced]:
    if step.inputs[0].values:
        step.findings.stale_checks.append((step.subgraph, step.node))
    return []


@_rule("Select")
def _select(step: Step) -> Traced:
    """The condition is a scalar, has the shape of the choices, or has one value for each row."""
    sizes = step.match_all([step.sizes(1), step.sizes(2)])
    condition = [] if step.inputs[0].is_open else step.sizes(0)
    return Traced([*map(step.match, sizes, condition), *sizes[len(condition) :]])


@_rule("LookupTableFind LookupTableFindV2")
def _lookup(step: Step) -> Traced:
    return Traced(step.sizes(1) + step.sizes(2))


@_rule("BiasAdd")
def _bias_add(step: Step) -> Traced:
    sizes = step.sizes(0)
    step.match(sizes[_channels(step)], step.sizes(1)[0])
    return Traced(sizes)


@_rule("Softmax LogSoftmax LRN Cumsum Cumprod ReverseV2 ReverseSequence")
def _along_axes(step: Step) -> Traced:
    sizes, node = step.sizes(0), step.node
    if node.op == "ReverseSequence":
        axes = [node.attr("seq_dim").i]
        step.match(sizes[node.attr("batch_dim").i], step.sizes(1)[0])
        for length in step.inputs[1].values or ():
            step.match(sizes[axes[0]], length)
    else:
        axes = step.numbers(1) if node.inputs[1:] else [-1]
    step.keep_rows_apart(*(sizes[axis] for axis in axes))
    return Traced(sizes)


@_rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(step: Step) -> list[Traced]:
    others = step.sizes(0)
    channels = step.match(others.pop(_channels(step)), step.sizes(1)[0])
    if is_training(step.node):
        step.keep_rows_apart(*others)
    return [Traced(step.sizes(0)), *[Traced([channels])] * 5]


# Layers


@_rule("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _matmul(step: Step) -> Traced:
    (*left, rows, inner), (*right, other, columns) = step.sizes(0), step.sizes(1)
    if step.node.attr("transpose_a").b or step.node.attr("adj_x").b:
        rows, inner = inner, rows
    if step.node.attr("transpose_b").b or step.node.attr("adj_y").b:
        other, columns = columns, other
    step.keep_rows_apart(inner := step.match(inner, other))
    return Traced([*step.broadcast([left, right]), rows, columns], is_sum=inner.is_resized)


@_rule("Einsum")
def _einsum(step: Step) -> Traced:
    terms, result = step.node.attr("equation").s.decode().replace("...", ".").split("->")
    axes: dict[str, list[Size]] = {}
    for position, term in enumerate(terms.split(",")):
        sizes = step.sizes(position)
        extra = len(sizes) - len(term) + 1  # how many axes the dots stand for
        for letter in term:
            count = extra if letter == "." else 1
            axes[letter], sizes = (
                step.broadcast([sizes[:count], axes.get(letter, [])]),
                sizes[count:],
            )
    summed = [size for letter in axes if letter not in result for size in axes[letter]]
    step.keep_rows_apart(*summed)
    kept = [size for letter in result for size in axes[letter]]
    return Traced(kept, is_sum=any(size.is_resized for size in summed))


def _channels(step: Step) -> int:
    return 1 if step.node.attr("data_format").s.startswith(b"NC") else -1


def _spatial(step: Step, rank: int) -> range:
    return range(2, rank) if _channels(step) == 1 else range(1, rank - 1)


def _slide(step: Step, size: Size, axis: int, window: int) -> Size:
    """The size of an axis after a convolution or a pooling."""
    node = step.node
    stride, padding = node.attr("strides").list.i[axis], node.attr("padding").s
    dilations = node.attr("dilations").list.i
    lost = 0 if padding == b"SAME" else (window - 1) * (dilations[axis] if dilations else 1)
    lost -= sum(node.attr("explicit_paddings").list.i[2 * axis : 2 * axis + 2])
    result = compute(lambda n: -((lost - n) // stride), size)
    if result.is_changed and result.new is not None and result.new < 1:
        raise step.refuse("would get too few values for its window")
    return result


@_rule("Conv2D Conv3D DepthwiseConv2dNative")
def _convolution(step: Step) -> Traced:
    sizes, (*window, inner, channels) = step.sizes(0), step.sizes(1)
    if step.inputs[1].is_changed:
        raise UnknownError
    step.match(sizes[_channels(step)], inner)
    for axis, width in zip(_spatial(step, len(sizes)), window, strict=True):
        sizes[axis] = _slide(step, sizes[axis], axis, width.old)
    is_depthwise = step.node.op.startswith("Depthwise")
    sizes[_channels(step)] = product([inner, channels]) if is_depthwise else channels
    return Traced(sizes)


@_rule("MaxPool AvgPool MaxPool3D AvgPool3D")
def _pool(step: Step) -> Traced:
    sizes = step.sizes(0)
    for axis, window in enumerate(step.node.attr("ksize").list.i):
        if window > 1 or step.node.attr("strides").list.i[axis] > 1:
            size = sizes[axis] = _slide(step, sizes[axis], axis, window)
            # Global pooling takes the old size for its window, and pyramid pooling a large part.
            if size.is_changed and window > 1 and (size.old or 0) < (2 if window <= 3 else 7):
                raise step.refuse(f"has a window of {window}, which may be made for the old size")
    return Traced(sizes)


@_rule("Conv2DBackpropInput Conv3DBackpropInputV2")
def _transposed_convolution(step: Step) -> Traced:
    sizes, given = step.shape(0), step.sizes(2)
    sizes[0] = step.match(sizes[0], given[0])
    for axis in _spatial(step, len(sizes)):
        sizes[axis] = _new_size(step, given[axis], sizes[axis])
    return Traced(sizes)


@_rule("ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea")
def _resize(step: Step) -> Traced:
    (batch, *image, channels), wanted = step.sizes(0), step.shape(1)
    pairs = zip(image, wanted, strict=True)
    return Traced([batch, *(_new_size(step, *pair) for pair in pairs), channels])


def _new_size(step: Step, given: Size, wanted: Size) -> Size:
    """The node makes one size from another. If that has changed, this must be no constant."""
    if given.is_changed and wanted.is_literal:
        raise step.holds_old_size(wanted)
    return wanted._replace(is_resized=True) if given.is_changed and not wanted.is_fixed else wanted


@_rule("DepthToSpace SpaceToDepth")
def _move_depth(step: Step) -> Traced:
    sizes, block = step.sizes(0), fixed(step.node.attr("block_size").i)
    space, depth = operator.mul, operator.floordiv
    if step.node.op == "SpaceToDepth":
        space, depth = depth, space
    for axis in _spatial(step, 4):
        sizes[axis] = compute(space, sizes[axis], block)
    if sizes[_channels(step)].is_changed:
        raise UnknownError
    sizes[_channels(step)] = compute(depth, sizes[_channels(step)], product([block, block]))
    return Traced(sizes)


@_rule("SpaceToBatchND BatchToSpaceND")
def _dilate(step: Step) -> Traced:
    """A dilated convolution lies between these two."""
    sizes, blocks, margins = step.sizes(0), step.numbers(1), step.inputs[2].values
    count, is_to_batch = math.prod(blocks), step.node.op == "SpaceToBatchND"
    for axis, block in enumerate(blocks, 1):
        margin = compute(operator.add, *margins[2 * axis - 2 : 2 * axis]) if margins else Size()
        _new_size(step, sizes[axis], margin)
        if is_to_batch:
            sizes[axis] = compute(lambda n, m, b: (n + m) // b, sizes[axis], margin, fixed(block))
        else:
            sizes[axis] = compute(lambda n, m, b: n * b - m, sizes[axis], margin, fixed(block))
    scale = operator.mul if is_to_batch else operator.floordiv
    outer = compute(scale, fixed(sizes[0].outer), fixed(count)).old
    sizes[0] = compute(scale, sizes[0], fixed(count), keeps_batch=True)._replace(outer=outer)
    return Traced(sizes)


@_rule("Sum Mean Max Min Prod All Any ArgMax ArgMin")
def _reduce(step: Step) -> Traced:
    sizes, node, values = step.sizes(0), step.node, step.inputs[0].values
    axes = {axis % len(sizes) for axis in step.numbers(1)}
    reduced = [sizes[axis] for axis in axes]
    step.keep_rows_apart(*reduced)
    keeps = node.attr("keep_dims").b
    kept = [fixed(1) if a in axes else s for a, s in enumerate(sizes) if keeps or a not in axes]
    if values is not None and len(sizes) <= 1:
        return Traced(
            kept, [product(values) if node.op == "Prod" else compute(max, Size(), *values)]
        )
    return Traced(kept, is_sum=node.op == "Sum" and any(size.is_resized for size in reduced))


@_rule("TopKV2")
def _top_k(step: Step) -> list[Traced]:
    *sizes, last = step.sizes(0)
    step.keep_rows_apart(last)
    return [Traced([*sizes, _new_size(step, last, step.values(1)[0])])] * 2


# Ops that move values


@_rule("Shape")
def _shape(step: Step) -> Traced:
    return Traced([fixed(len(step.sizes(0)))], step.sizes(0))


RULES["Size"] = lambda step: Traced([], [product(step.sizes(0))])
RULES["Rank"] = lambda step: Traced([], [fixed(len(step.sizes(0)))])


@_rule("ExpandDims OneHot")
def _add_axis(step: Step) -> Traced:
    sizes, attrs = step.sizes(0), step.node.attrs
    if step.node.op == "OneHot":
        axis = attrs["axis"].i if "axis" in attrs else -1
        sizes.insert(axis % (len(sizes) + 1), step.values(1)[0])
        return Traced(sizes)
    sizes.insert(step.numbers(1)[0] % (len(sizes) + 1), fixed(1))
    return Traced(sizes, step.inputs[0].values)


@_rule("Squeeze")
def _squeeze(step: Step) -> Traced:
    sizes = step.sizes(0)
    axes = {axis % len(sizes) for axis in step.node.attr("squeeze_dims").list.i}
    if any(sizes[axis].is_changed and sizes[axis].new != 1 for axis in axes):
        raise step.refuse("removes an axis that had the size 1")
    if not axes:  # It removes every axis of size 1, so the rank of its result may change.
        axes = {axis for axis, size in enumerate(sizes) if size.new == 1}
        if any(size.is_resized and size.old == 1 for size in sizes):
            raise step.refuse("removes an axis that had the size 1")
    return Traced([s for axis, s in enumerate(sizes) if axis not in axes], step.inputs[0].values)


@_rule("Transpose")
def _transpose(step: Step) -> Traced:
    return Traced([step.sizes(0)[axis] for axis in step.numbers(1)])


def _joined_values(parts: Sequence[Traced], step: Step, first: int) -> list[Size] | None:
    if all(part.values is None for part in parts):
        return None
    try:
        return [value for at in range(len(parts)) for value in step.values(first + at)]
    except UnknownError:
        return None


@_rule("Pack")
def _pack(step: Step) -> Traced:
    sizes, axis = step.match_all(map(step.sizes, range(len(step.inputs)))), step.node.attr("axis").i
    sizes.insert(axis % (len(sizes) + 1), fixed(len(step.inputs)))
    return Traced(sizes, _joined_values(step.inputs, step, 0) if axis == 0 else None)


@_rule("Concat ConcatV2")
def _concat(step: Step) -> Traced:
    first, count = int(step.node.op == "Concat"), len(step.inputs) - 1
    shapes = [step.sizes(first + position) for position in range(count)]
    axis = step.numbers(0 if first else count)[0] % len(shapes[0])
    parts = [shape.pop(axis) for shape in shapes]
    sizes, total = step.match_all(shapes), compute(lambda *numbers: sum(numbers), *parts)
    if any(part.batch for part in parts):  # whole batches, one after the other
        part = step.match_all([part] for part in parts)[0]
        outer = product([fixed(part.outer), fixed(count)]).old
        total = product([part, fixed(count)])._replace(outer=outer)
    sizes.insert(axis, total)
    values = _joined_values(step.inputs[first : first + count], step, first) if axis == 0 else None
    return Traced(sizes, values)


@_rule("Unpack")
def _unpack(step: Step) -> list[Traced]:
    sizes, count, values = step.sizes(0), step.node.attr("num").i, step.inputs[0].values
    if sizes.pop(step.node.attr("axis").i).is_changed:
        raise step.refuse(f"makes {count} tensors, as many as the old size")
    if values and not sizes:
        return [Traced([], [value]) for value in values]
    return [Traced(sizes)] * min(count, _MAX_OUTPUTS)


@_rule("Split SplitV")
def _split(step: Step) -> list[Traced]:
    is_even, count = step.node.op == "Split", step.node.attr("num_split").i
    sizes, axis = step.sizes(int(is_even)), step.numbers(0 if is_even else 2)[0]
    whole = sizes[axis]
    holds_whole_batches = is_even and whole.batch and whole.outer and whole.outer % count == 0
    if whole.is_resized or (whole.batch and not holds_whole_batches):
        raise step.refuse(f"cuts the changed axis into {count} parts that are for the old size")
    part = compute(operator.floordiv, whole, fixed(count), keeps_batch=True)
    parts = [part._replace(outer=(whole.outer or count) // count or 1)]
    parts *= min(count, _MAX_OUTPUTS)
    if not is_even:
        parts = [Size() if size.new == -1 else size for size in step.values(1)]
    axis %= len(sizes)
    return [Traced([*sizes[:axis], each, *sizes[axis + 1 :]]) for each in parts]


def _take_one(step: Step, size: Size, index: Size) -> None:
    """Only the first place, and those that count from the end, are the same at any size."""
    if not size.is_changed:
        return
    if index.old is None:
        step.findings.walked.add(size.old)
    elif index.is_literal and (index.old > 0 or size.old == 1):
        raise step.holds_old_size(index)


def _take_range(step: Step, size: Size, start: Size | None, stop: Size | None, stride: int) -> Size:
    if stride == 1 and stop is None and (start is None or start.new == 0):
        return size
    step.keep_rows_apart(size)
    if size.is_resized:
        # A margin, as in `x[1:-1]`, is the same at any size. Any other constant may not be.
        has_margin = stop is not None and stop.is_fixed and stop.old < 0
        if start is not None and start.is_literal and start.old > 1 and not has_margin:
            raise step.holds_old_size(start)
        if stop is not None and stop.is_literal and (stop.old > 1 or size.old == 1):
            raise step.holds_old_size(stop)
    given = [each for each in (start, stop) if each is not None]

    def length(whole: int, *ends: int) -> int:
        first, last = (ends[0] if start else None), (ends[-1] if stop else None)
        return len(range(whole)[first:last:stride])

    result = compute(length, size, *given)
    return result._replace(source=stop.source) if stop and stop.is_fixed else result


@_rule("StridedSlice")
def _strided_slice(step: Step) -> Traced:
    sizes, values = step.sizes(0), step.inputs[0].values
    starts, stops, strides = step.values(1), step.values(2), step.numbers(3)

    def is_marked(mask: str, position: int) -> bool:
        return bool(step.node.attr(f"{mask}_mask").i >> position & 1)

    result: list[Size] = []
    if values is not None and (len(sizes) != 1 or len(starts) != 1):
        values = None
    for at, stride in enumerate(strides):
        if is_marked("ellipsis", at):
            later = sum(not is_marked("new_axis", each) for each in range(at + 1, len(strides)))
            result, sizes = result + sizes[: len(sizes) - later], sizes[len(sizes) - later :]
        elif is_marked("new_axis", at):
            result.append(fixed(1))
        elif is_marked("shrink_axis", at):
            step.keep_rows_apart(sizes[0])
            _take_one(step, sizes.pop(0), starts[at])
            values = [values[step.numbers(1)[0]]] if values else None
        else:
            start = None if is_marked("begin", at) else starts[at]
            stop = None if is_marked("end", at) else stops[at]
            result.append(_take_range(step, sizes.pop(0), start, stop, stride))
            if values is not None:
                values = values[start and step.numbers(1)[0] : stop and step.numbers(2)[0] : stride]
    return Traced(result + sizes, values)


@_rule("Slice")
def _slice(step: Step) -> Traced:
    result, values = [], step.inputs[0].values
    for size, start, count in zip(step.sizes(0), step.values(1), step.shape(2), strict=True):
        if count.new == -1:
            result.append(_take_range(step, size, start, None, 1))
        elif size.batch and start.new == 0 and count.old in (None, size.old):
            result.append(step.match(size, count))
        else:
            _take_range(step, size, start, compute(operator.add, count, start), 1)
            result.append(count if count.old is not None else compute(max, size, count))
    if values is not None and len(result) == 1:
        return Traced(result, values[step.numbers(1)[0] :][: result[0].new])
    return Traced(result)


@_rule("Gather GatherV2")
def _gather(step: Step) -> Traced:
    sizes, indices, (given, chosen, *_) = step.sizes(0), step.sizes(1), step.inputs
    axis = step.numbers(2)[0] % len(sizes) if step.node.op == "GatherV2" else 0
    shared = step.node.attr("batch_dims").i
    step.keep_rows_apart(sizes[axis])
    if sizes[axis].is_changed and indices[shared:] and chosen.values is None:
        raise UnknownError
    for index in chosen.values or [Size()]:
        _take_one(step, sizes[axis], index)
    first = step.match_all([sizes[:shared], indices[:shared]])
    result = [*first, *sizes[shared:axis], *indices[shared:], *sizes[axis + 1 :]]
    if given.values is not None and chosen.values is not None and len(sizes) == 1:
        return Traced(result, [given.values[index] for index in step.numbers(1)])
    return Traced(result)


@_rule("Pad PadV2 MirrorPad")
def _pad(step: Step) -> Traced:
    result, margins = [], step.values(1)
    for size, before, after in zip(step.sizes(0), margins[::2], margins[1::2], strict=True):
        if before.new == after.new == 0:
            result.append(size)
            continue
        step.keep_rows_apart(size)
        # More at the end than at the start fills the axis up to some length.
        if size.is_resized and after.is_literal and after.old > (before.old or 0) + 1:
            raise step.holds_old_size(after)
        result.append(compute(lambda *numbers: sum(numbers), size, before, after))
    return Traced(result)


@_rule("Tile")
def _tile(step: Step) -> Traced:
    result = []
    for size, times in zip(step.sizes(0), step.shape(1), strict=True):
        if size.is_fixed and size.old == 1:
            result.append(times)
        elif times.is_fixed and times.old == 1:
            result.append(size)
        else:
            step.keep_rows_apart(size, times)
            result.append(product([times, size]))
    return Traced(result)


@_rule("Fill RandomUniform RandomStandardNormal TruncatedNormal")
def _fill(step: Step) -> Traced:
    [value] = step.values(1) if step.node.op == "Fill" else [Size()]
    if value.is_literal and isinstance(value.old, int) and value.old in step.findings.resized:
        raise step.holds_old_size(value)  # such as the length of each sequence
    return Traced(step.shape(0))


RULES["BroadcastTo"] = lambda step: Traced(step.broadcast([step.shape(1), step.sizes(0)]))


@_rule("Range")
def _range(step: Step) -> Traced:
    start, limit, delta = (step.values(position)[0] for position in range(3))
    size = compute(lambda end, first, by: math.ceil((end - first) / by), limit, start, delta)
    if start.new == 0 and delta.new == 1:
        size = limit._replace(slot=None)
    is_short = size.is_fixed and isinstance(size.old, int) and size.old <= 32
    steps = range(size.old) if is_short else ()
    values = [compute(lambda n, a, b: a + n * b, fixed(n), start, delta) for n in steps]
    return Traced([size], [v._replace(source=size.source) for v in values] if is_short else None)


# The lists that loops read and write. TF1 passes a list along as its last input, the "flow".


def _list(step: Step) -> Traced:
    found = step.inputs[-1 if step.node.op.startswith("TensorArray") else 0]
    if found.length is None:
        raise UnknownError
    return found


def _note_item_shape(step: Step, position: int) -> None:
    if values := step.inputs[position].values:
        sizes = [value.old if value.is_fixed else -1 for value in values]
        step.findings.item_shapes[step.subgraph, step.node.name, position] = sizes


@_rule("TensorArrayV3 TensorListReserve")
def _new_list(step: Step) -> list[Traced]:
    length = step.values(len(step.inputs) - 1)[0]
    if length.is_literal:
        step.findings.limits.append((step, length))
    if step.node.op == "TensorListReserve":
        _note_item_shape(step, 0)
    return [Traced(length=length)] * 2


@_rule("TensorArrayScatterV3 TensorListFromTensor")
def _list_from_tensor(step: Step) -> Traced:
    if step.node.op == "TensorListFromTensor":
        _note_item_shape(step, 1)
        length, *sizes = step.sizes(0)
    else:
        length, *sizes = step.sizes(2)
        step.match(length, step.sizes(1)[0])
    return Traced(sizes, length=length)


@_rule("TensorArrayReadV3 TensorListGetItem")
def _read_item(step: Step) -> Traced:
    sizes, _, length, *_ = _list(step)
    _take_one(step, length or Size(), step.values(1)[0])
    if step.node.op == "TensorListGetItem":
        _note_item_shape(step, 2)
    return Traced(sizes)


@_rule("TensorArrayWriteV3 TensorListSetItem")
def _write_item(step: Step) -> Traced:
    return Traced(step.inputs[2].sizes, length=_list(step).length)


@_rule("EmptyTensorList OptionalNone TensorListPushBack OptionalFromValue")
def _keep_for_gradients(step: Step) -> Traced:
    """In a training graph, TF2's loops and branches also return what only the gradients need."""
    if step.node.op == "EmptyTensorList":
        _note_item_shape(step, 0)
    changed = (given.sizes for given in step.inputs[::-1] if given.is_changed)
    return Traced(next(changed, None), length=Size())


@_rule("TensorArraySizeV3 TensorListLength")
def _list_length(step: Step) -> Traced:
    return Traced([], [_list(step).length or Size()])


@_rule("TensorArrayGatherV3 TensorListStack")
def _stack_list(step: Step) -> Traced:
    sizes, _, length, *_ = _list(step)
    if step.node.op == "TensorListStack":
        _note_item_shape(step, 1)
    else:
        length = step.sizes(1)[0]
    if sizes is None:
        raise UnknownError
    return Traced([length or Size(), *sizes])
