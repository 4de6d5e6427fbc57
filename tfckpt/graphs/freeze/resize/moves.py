"""The rules for ops that move values about, or make a tensor from a shape."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from tfckpt.graphs.freeze.resize.sizes import (
    MAX_OUTPUTS,
    RULES,
    Size,
    Step,
    Traced,
    UnknownError,
    compute,
    fixed,
    product,
    rule,
)


@rule("Shape")
def _shape(step: Step) -> Traced:
    return Traced([fixed(len(step.sizes(0)))], step.sizes(0))


RULES["Size"] = lambda step: Traced([], [product(step.sizes(0))])
RULES["Rank"] = lambda step: Traced([], [fixed(len(step.sizes(0)))])


@rule("ExpandDims OneHot")
def _add_axis(step: Step) -> Traced:
    sizes, attrs = step.sizes(0), step.node.attrs
    if step.node.op == "OneHot":
        axis = attrs["axis"].i if "axis" in attrs else -1
        sizes.insert(axis % (len(sizes) + 1), step.values(1)[0])
        return Traced(sizes)
    sizes.insert(step.numbers(1)[0] % (len(sizes) + 1), fixed(1))
    return Traced(sizes, step.inputs[0].values)


@rule("Squeeze")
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


@rule("Transpose")
def _transpose(step: Step) -> Traced:
    return Traced([step.sizes(0)[axis] for axis in step.numbers(1)])


def _joined_values(parts: Sequence[Traced], step: Step, first: int) -> list[Size] | None:
    if all(part.values is None for part in parts):
        return None
    try:
        return [value for at in range(len(parts)) for value in step.values(first + at)]
    except UnknownError:
        return None


@rule("Pack")
def _pack(step: Step) -> Traced:
    sizes, axis = step.match_all(map(step.sizes, range(len(step.inputs)))), step.node.attr("axis").i
    sizes.insert(axis % (len(sizes) + 1), fixed(len(step.inputs)))
    return Traced(sizes, _joined_values(step.inputs, step, 0) if axis == 0 else None)


@rule("Concat ConcatV2")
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


@rule("Unpack")
def _unpack(step: Step) -> list[Traced]:
    sizes, count, values = step.sizes(0), step.node.attr("num").i, step.inputs[0].values
    if sizes.pop(step.node.attr("axis").i).is_changed:
        raise step.refuse(f"makes {count} tensors, as many as the old size")
    if values and not sizes:
        return [Traced([], [value]) for value in values]
    return [Traced(sizes)] * min(count, MAX_OUTPUTS)


@rule("Split")
def _split(step: Step) -> list[Traced]:
    sizes, axis, count = step.sizes(1), step.numbers(0)[0], step.node.attr("num_split").i
    whole = sizes[axis]
    if whole.is_resized or (whole.batch and (whole.outer or 1) % count):
        raise step.refuse(f"cuts the changed axis into {count} parts that are for the old size")
    part = compute(operator.floordiv, whole, fixed(count), keeps_batch=True)
    sizes[axis] = part._replace(outer=(whole.outer or 1) // count) if whole.batch else part
    return [Traced(sizes)] * min(count, MAX_OUTPUTS)


@rule("SplitV")
def _split_unevenly(step: Step) -> list[Traced]:
    sizes, parts = step.sizes(0), step.values(1)
    axis = step.numbers(2)[0] % len(sizes)
    if sizes[axis].is_changed:
        raise step.holds_old_size(parts[0])
    rest = compute(lambda whole, *given: whole - sum(given) - 1, sizes[axis], *parts)
    return [Traced([*sizes[:axis], rest if p.new == -1 else p, *sizes[axis + 1 :]]) for p in parts]


def _take_range(step: Step, size: Size, start: Size | None, stop: Size | None, stride: int) -> Size:
    if stride == 1 and stop is None and (start is None or start.new == 0):
        return size
    step.keep_rows_apart(size)
    if size.is_resized:
        # A margin of one, as in `x[1:-1]`, is the same at any size. A wider one may not be.
        for end in start, stop:
            if end is not None and end.is_literal and (abs(end.old) > 1 or size.old == 1):
                raise step.holds_old_size(end)
        if abs(stride) > 2:
            raise step.refuse(f"has a stride of {stride}, which may be made for the old size")
    given = [each for each in (start, stop) if each is not None]

    def length(whole: int, *ends: int) -> int:
        first, last = (ends[0] if start else None), (ends[-1] if stop else None)
        return len(range(whole)[first:last:stride])

    result = compute(length, size, *given)
    return result._replace(source=stop.source) if stop and stop.is_fixed else result


@rule("StridedSlice")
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
            step.take_one(sizes.pop(0), starts[at])
            values = [values[step.numbers(1)[0]]] if values else None
        else:
            start = None if is_marked("begin", at) else starts[at]
            stop = None if is_marked("end", at) else stops[at]
            result.append(_take_range(step, sizes.pop(0), start, stop, stride))
            if values is not None:
                values = values[start and step.numbers(1)[0] : stop and step.numbers(2)[0] : stride]
    return Traced(result + sizes, values)


@rule("Slice")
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


@rule("Gather GatherV2")
def _gather(step: Step) -> Traced:
    sizes, indices, (given, chosen, *_) = step.sizes(0), step.sizes(1), step.inputs
    axis = step.numbers(2)[0] % len(sizes) if step.node.op == "GatherV2" else 0
    shared = step.node.attr("batch_dims").i
    step.keep_rows_apart(sizes[axis])
    if sizes[axis].is_changed and indices[shared:] and chosen.values is None:
        raise UnknownError
    for index in chosen.values or [Size()]:
        step.take_one(sizes[axis], index)
    first = step.match_all([sizes[:shared], indices[:shared]])
    result = [*first, *sizes[shared:axis], *indices[shared:], *sizes[axis + 1 :]]
    if given.values is not None and chosen.values is not None and len(sizes) == 1:
        return Traced(result, [given.values[index] for index in step.numbers(1)])
    return Traced(result)


@rule("Pad PadV2 MirrorPad")
def _pad(step: Step) -> Traced:
    result, margins = [], step.values(1)
    for size, before, after in zip(step.sizes(0), margins[::2], margins[1::2], strict=True):
        if before.new == after.new == 0:
            result.append(size)
            continue
        step.keep_rows_apart(size)
        for margin in before, after:
            if size.is_resized and margin.is_literal and margin.old > 1:
                step.findings.wide_pads.append((step, margin))
        result.append(compute(lambda *numbers: sum(numbers), size, before, after))
    return Traced(result)


@rule("Tile")
def _tile(step: Step) -> Traced:
    result = []
    for size, times in zip(step.sizes(0), step.shape(1), strict=True):
        step.refuse_old_length(times)
        if size.is_fixed and size.old == 1:
            result.append(times)
        elif times.is_fixed and times.old == 1:
            result.append(size)
        else:
            step.keep_rows_apart(size, times)
            result.append(product([times, size]))
    return Traced(result)


@rule("Fill RandomUniform RandomStandardNormal TruncatedNormal")
def _fill(step: Step) -> Traced:
    if step.node.op == "Fill":  # The value may be the length of each sequence.
        step.refuse_old_length(step.values(1)[0])
    return Traced(step.shape(0))


@rule("Range")
def _range(step: Step) -> Traced:
    start, limit, delta = (step.values(position)[0] for position in range(3))
    step.refuse_old_length(limit)
    size = compute(lambda end, first, by: math.ceil((end - first) / by), limit, start, delta)
    if start.new == 0 and delta.new == 1:
        size = limit._replace(slot=None)
    if size.is_fixed and size.old <= 32:  # such as the axes of a transpose
        steps = [
            compute(lambda n, a, b: a + n * b, fixed(n), start, delta) for n in range(size.old)
        ]
        return Traced([size], steps)
    return Traced([size])
