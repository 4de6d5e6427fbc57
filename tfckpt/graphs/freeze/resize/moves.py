"""The rules for ops that move values about, or make a tensor from a shape."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from tfckpt.graphs.freeze.resize.sizes import (
    MAX_OUTPUTS,
    RULES,
    NodeCheck,
    Size,
    TensorFacts,
    UnknownSizeError,
    compute,
    fixed,
    product,
    rule,
)


@rule("Shape")
def _shape(check: NodeCheck) -> TensorFacts:
    return TensorFacts([fixed(len(check.sizes(0)))], check.sizes(0))


RULES["Size"] = lambda check: TensorFacts([], [product(check.sizes(0))])
RULES["Rank"] = lambda check: TensorFacts([], [fixed(len(check.sizes(0)))])


@rule("ExpandDims OneHot")
def _add_axis(check: NodeCheck) -> TensorFacts:
    sizes, attrs = check.sizes(0), check.node.attrs
    if check.node.op == "OneHot":
        check.refuse_if_old_size(check.values(1)[0])
        axis = attrs["axis"].i if "axis" in attrs else -1
        sizes.insert(axis % (len(sizes) + 1), check.values(1)[0])
        return TensorFacts(sizes)
    sizes.insert(check.numbers(1)[0] % (len(sizes) + 1), fixed(1))
    return TensorFacts(sizes, check.inputs[0].values)


@rule("Squeeze")
def _squeeze(check: NodeCheck) -> TensorFacts:
    sizes = check.sizes(0)
    named = {axis % len(sizes) for axis in check.node.attr("squeeze_dims").list.i}
    # If no axis is named, it removes every axis of size 1.
    axes = named or {axis for axis, size in enumerate(sizes) if size.new == 1}
    needs_one = [sizes[axis] for axis in named] or [s for s in sizes if s.is_resized and s.old == 1]
    if any(size.is_changed and size.new != 1 for size in needs_one):
        raise check.error("removes an axis that had the size 1")
    return TensorFacts(
        [s for axis, s in enumerate(sizes) if axis not in axes], check.inputs[0].values
    )


@rule("Transpose")
def _transpose(check: NodeCheck) -> TensorFacts:
    return TensorFacts([check.sizes(0)[axis] for axis in check.numbers(1)])


def _joined_values(parts: Sequence[TensorFacts], check: NodeCheck, first: int) -> list[Size] | None:
    if all(part.values is None for part in parts):
        return None
    try:
        return [value for at in range(len(parts)) for value in check.values(first + at)]
    except UnknownSizeError:
        return None


@rule("Pack")
def _pack(check: NodeCheck) -> TensorFacts:
    sizes, axis = (
        check.match_all(map(check.sizes, range(len(check.inputs)))),
        check.node.attr("axis").i,
    )
    sizes.insert(axis % (len(sizes) + 1), fixed(len(check.inputs)))
    return TensorFacts(sizes, _joined_values(check.inputs, check, 0) if axis == 0 else None)


@rule("Concat ConcatV2")
def _concat(check: NodeCheck) -> TensorFacts:
    first, count = int(check.node.op == "Concat"), len(check.inputs) - 1
    shapes = [check.sizes(first + position) for position in range(count)]
    axis = check.numbers(0 if first else count)[0] % len(shapes[0])
    parts = [shape.pop(axis) for shape in shapes]
    sizes, total = check.match_all(shapes), compute(lambda *numbers: sum(numbers), *parts)
    if any(part.batch for part in parts):  # as when an RNN joins its steps' outputs
        part = check.match_all([part] for part in parts)[0]
        outer = product([fixed(part.outer), fixed(count)]).old
        total = product([part, fixed(count)])._replace(outer=outer)
    sizes.insert(axis, total)
    values = (
        _joined_values(check.inputs[first : first + count], check, first) if axis == 0 else None
    )
    return TensorFacts(sizes, values)


@rule("Unpack")
def _unpack(check: NodeCheck) -> list[TensorFacts]:
    sizes, count, values = check.sizes(0), check.node.attr("num").i, check.inputs[0].values
    if sizes.pop(check.node.attr("axis").i).is_changed:
        raise check.error(f"makes {count} tensors, as many as the old size")
    if values and not sizes:
        return [TensorFacts([], [value]) for value in values]
    return [TensorFacts(sizes)] * min(count, MAX_OUTPUTS)


@rule("Split")
def _split(check: NodeCheck) -> list[TensorFacts]:
    sizes, axis, count = check.sizes(1), check.numbers(0)[0], check.node.attr("num_split").i
    whole = sizes[axis]
    if whole.is_resized or (whole.batch and (whole.outer or 1) % count):
        raise check.error(f"cuts the changed axis into {count} parts that are for the old size")
    part = compute(operator.floordiv, whole, fixed(count), keeps_batch=True)
    sizes[axis] = part._replace(outer=(whole.outer or 1) // count) if whole.batch else part
    return [TensorFacts(sizes)] * min(count, MAX_OUTPUTS)


@rule("SplitV")
def _split_unevenly(check: NodeCheck) -> list[TensorFacts]:
    """Keras's GRU splits its gates with this op. One of the sizes may be -1, for the rest."""
    sizes, parts = check.sizes(0), check.values(1)
    axis = check.numbers(2)[0] % len(sizes)
    if sizes[axis].is_changed:
        raise check.old_size_error(parts[0])
    rest = compute(lambda whole, *given: whole - sum(given) - 1, sizes[axis], *parts)
    parts = [rest if part.new == -1 else part for part in parts]
    return [TensorFacts([*sizes[:axis], part, *sizes[axis + 1 :]]) for part in parts]


def _size_after_slice(
    check: NodeCheck, size: Size, start: Size | None, stop: Size | None, stride: int
) -> Size:
    """The size of an axis after `[start:stop:stride]`."""
    if stride == 1 and stop is None and (start is None or start.new == 0):
        return size
    check.refuse_if_batch(size)
    if size.is_resized:
        # A margin of one, as in `x[1:-1]`, is the same at any size. A wider one may not be.
        for end in start, stop:
            if end is not None and end.is_literal and (abs(end.old) > 1 or size.old == 1):
                raise check.old_size_error(end)
        if abs(stride) > 2:
            raise check.error(f"has a stride of {stride}, which may be made for the old size")
    given = [each for each in (start, stop) if each is not None]

    def length(whole: int, *ends: int) -> int:
        first, last = (ends[0] if start else None), (ends[-1] if stop else None)
        return len(range(whole)[first:last:stride])

    result = compute(length, size, *given)
    return result._replace(source=stop.source) if stop and stop.is_fixed else result


@rule("StridedSlice")
def _strided_slice(check: NodeCheck) -> TensorFacts:
    sizes, values = check.sizes(0), check.inputs[0].values
    starts, stops, strides = check.values(1), check.values(2), check.numbers(3)

    def is_marked(mask: str, position: int) -> bool:
        return bool(check.node.attr(f"{mask}_mask").i >> position & 1)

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
            check.refuse_if_batch(sizes[0])
            check.check_index(sizes.pop(0), starts[at])
            values = [values[check.numbers(1)[0]]] if values else None
        else:
            start = None if is_marked("begin", at) else starts[at]
            stop = None if is_marked("end", at) else stops[at]
            result.append(_size_after_slice(check, sizes.pop(0), start, stop, stride))
            if values is not None:
                values = values[
                    start and check.numbers(1)[0] : stop and check.numbers(2)[0] : stride
                ]
    return TensorFacts(result + sizes, values)


@rule("Slice")
def _slice(check: NodeCheck) -> TensorFacts:
    result, values = [], check.inputs[0].values
    for size, start, count in zip(check.sizes(0), check.values(1), check.shape(2), strict=True):
        if count.new == -1:
            result.append(_size_after_slice(check, size, start, None, 1))
        elif size.batch and start.new == 0 and count.old in (None, size.old):
            result.append(check.match(size, count))
        else:
            _size_after_slice(check, size, start, compute(operator.add, count, start), 1)
            result.append(count if count.old is not None else compute(max, size, count))
    if values is not None and len(result) == 1:
        return TensorFacts(result, values[check.numbers(1)[0] :][: result[0].new])
    return TensorFacts(result)


@rule("Gather GatherV2")
def _gather(check: NodeCheck) -> TensorFacts:
    """Only along an axis that keeps its size, such as the rows of an embedding table."""
    sizes, (given, chosen, *_) = check.sizes(0), check.inputs
    axis = check.numbers(2)[0] % len(sizes) if check.node.op == "GatherV2" else 0
    if sizes[axis].is_changed or check.node.attr("batch_dims").i:
        raise UnknownSizeError
    result = [*sizes[:axis], *check.sizes(1), *sizes[axis + 1 :]]
    if given.values is not None and chosen.values is not None and len(sizes) == 1:
        return TensorFacts(result, [given.values[index] for index in check.numbers(1)])
    return TensorFacts(result)


@rule("Pad PadV2 MirrorPad")
def _pad(check: NodeCheck) -> TensorFacts:
    result, margins = [], check.values(1)
    for size, before, after in zip(check.sizes(0), margins[::2], margins[1::2], strict=True):
        if before.new == after.new == 0:
            result.append(size)
            continue
        check.refuse_if_batch(size)
        for margin in before, after:
            if size.is_resized and margin.is_literal and margin.old > 1:
                check.findings.wide_pads.append((check, margin))
        result.append(compute(lambda *numbers: sum(numbers), size, before, after))
    return TensorFacts(result)


@rule("Tile")
def _tile(check: NodeCheck) -> TensorFacts:
    result = []
    for size, times in zip(check.sizes(0), check.shape(1), strict=True):
        check.refuse_if_old_size(times)
        if size.is_fixed and size.old == 1:
            result.append(times)
        elif times.is_fixed and times.old == 1:
            result.append(size)
        else:
            check.refuse_if_batch(size, times)
            result.append(product([times, size]))
    return TensorFacts(result)


@rule("Fill RandomUniform RandomStandardNormal TruncatedNormal")
def _fill(check: NodeCheck) -> TensorFacts:
    if check.node.op == "Fill":  # as in `tf.fill([batch], old_length)`
        check.refuse_if_old_size(check.values(1)[0])
    return TensorFacts(check.shape(0))


@rule("Range")
def _range(check: NodeCheck) -> TensorFacts:
    start, limit, delta = (check.values(position)[0] for position in range(3))
    check.refuse_if_old_size(limit)
    size = compute(lambda end, first, by: math.ceil((end - first) / by), limit, start, delta)
    if start.new == 0 and delta.new == 1:
        size = limit._replace(entry=None)
    if size.is_fixed and size.old <= 32:  # such as the axes of a transpose
        steps = [
            compute(lambda n, a, b: a + n * b, fixed(n), start, delta) for n in range(size.old)
        ]
        return TensorFacts([size], steps)
    return TensorFacts([size])
