"""The rules for products, convolutions, pools, resizes and reductions."""

from __future__ import annotations

import math
import operator

from tfckpt.graphdef.op_defs import INT32, INT64
from tfckpt.graphs.freeze.batch_norm import is_training
from tfckpt.graphs.freeze.resize.sizes import (
    Size,
    Step,
    Traced,
    UnknownError,
    compute,
    fixed,
    product,
    rule,
)


@rule("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _matmul(step: Step) -> Traced:
    (*left, rows, inner), (*right, other, columns) = step.sizes(0), step.sizes(1)
    if step.node.attr("transpose_a").b or step.node.attr("adj_x").b:
        rows, inner = inner, rows
    if step.node.attr("transpose_b").b or step.node.attr("adj_y").b:
        other, columns = columns, other
    step.keep_rows_apart(inner := step.match(inner, other))
    return Traced([*step.broadcast([left, right]), rows, columns], is_sum=inner.is_resized)


@rule("Einsum")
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


@rule("Conv2D Conv3D DepthwiseConv2dNative")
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


@rule("MaxPool AvgPool MaxPool3D AvgPool3D")
def _pool(step: Step) -> Traced:
    sizes = step.sizes(0)
    for axis, window in enumerate(step.node.attr("ksize").list.i):
        if window > 1 or step.node.attr("strides").list.i[axis] > 1:
            size = sizes[axis] = _slide(step, sizes[axis], axis, window)
            # Global pooling takes the old size for its window, and pyramid pooling a large part.
            if size.is_changed and window > 1 and (size.old or 0) < (2 if window <= 3 else 7):
                raise step.refuse(f"has a window of {window}, which may be made for the old size")
    return Traced(sizes)


@rule("Conv2DBackpropInput Conv3DBackpropInputV2")
def _transposed_convolution(step: Step) -> Traced:
    sizes, given = step.shape(0), step.sizes(2)
    sizes[0] = step.match(sizes[0], given[0])
    for axis in _spatial(step, len(sizes)):
        sizes[axis] = _new_size(step, given[axis], sizes[axis])
    return Traced(sizes)


@rule("ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea")
def _resize(step: Step) -> Traced:
    (batch, *image, channels), wanted = step.sizes(0), step.shape(1)
    pairs = zip(image, wanted, strict=True)
    return Traced([batch, *(_new_size(step, *pair) for pair in pairs), channels])


def _new_size(step: Step, given: Size, wanted: Size) -> Size:
    """The node makes one size from another. If that has changed, this must be no constant."""
    if given.is_changed and wanted.is_literal:
        raise step.holds_old_size(wanted)
    return wanted._replace(is_resized=True) if given.is_changed and not wanted.is_fixed else wanted


@rule("DepthToSpace SpaceToDepth")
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


@rule("SpaceToBatchND BatchToSpaceND")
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


@rule("Sum Mean Max Min Prod All Any ArgMax ArgMin")
def _reduce(step: Step) -> Traced:
    sizes, node, values = step.sizes(0), step.node, step.inputs[0].values
    axes = {axis % len(sizes) for axis in step.numbers(1)}
    reduced = [sizes[axis] for axis in axes]
    is_of_lengths = len(sizes) == 1 and node.attr("T").type in (INT32, INT64) and values is None
    if is_of_lengths and node.op in ("Min", "Max") and sizes[0].batch:
        return Traced([], is_bound=True)  # An RNN's loop stops there. The tracer checks its uses.
    step.keep_rows_apart(*reduced)
    keeps = node.attr("keep_dims").b
    kept = [fixed(1) if a in axes else s for a, s in enumerate(sizes) if keeps or a not in axes]
    if values is not None and len(sizes) <= 1:
        return Traced(
            kept, [product(values) if node.op == "Prod" else compute(max, Size(), *values)]
        )
    return Traced(kept, is_sum=node.op == "Sum" and any(size.is_resized for size in reduced))


@rule("BiasAdd")
def _bias_add(step: Step) -> Traced:
    sizes = step.sizes(0)
    step.match(sizes[_channels(step)], step.sizes(1)[0])
    return Traced(sizes)


@rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(step: Step) -> list[Traced]:
    others = step.sizes(0)
    [channels] = step.match_all([[others.pop(_channels(step))], step.sizes(1), step.sizes(2)])
    if is_training(step.node):
        step.keep_rows_apart(*others)
    return [Traced(step.sizes(0)), *[Traced([channels])] * 5]
