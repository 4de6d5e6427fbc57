"""The rules for products, convolutions, pools, resizes and reductions."""

from __future__ import annotations

import math
import operator

from tfckpt.graphdef.op_defs import INT32, INT64
from tfckpt.graphs.freeze.batch_norm import is_training
from tfckpt.graphs.freeze.resize.sizes import (
    NodeCheck,
    Size,
    TensorFacts,
    UnknownSizeError,
    compute,
    fixed,
    product,
    rule,
)


@rule("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _matmul(check: NodeCheck) -> TensorFacts:
    (*left, rows, inner), (*right, other, columns) = check.sizes(0), check.sizes(1)
    if check.node.attr("transpose_a").b or check.node.attr("adj_x").b:
        rows, inner = inner, rows
    if check.node.attr("transpose_b").b or check.node.attr("adj_y").b:
        other, columns = columns, other
    check.refuse_if_batch(inner := check.match(inner, other))
    return TensorFacts([*check.broadcast([left, right]), rows, columns], is_sum=inner.is_resized)


@rule("Einsum")
def _einsum(check: NodeCheck) -> TensorFacts:
    """Only for an equation with a letter for each axis, and so without `...`."""
    terms, result = check.node.attr("equation").s.decode().split("->")
    if "." in terms:
        raise UnknownSizeError
    axes: dict[str, Size] = {}
    for position, term in enumerate(terms.split(",")):
        for letter, size in zip(term, check.sizes(position), strict=True):
            [axes[letter]] = check.broadcast([[size], [axes.get(letter, size)]])
    summed = [size for letter, size in axes.items() if letter not in result]
    check.refuse_if_batch(*summed)
    return TensorFacts(
        [axes[letter] for letter in result], is_sum=any(s.is_resized for s in summed)
    )


def _channel_axis(check: NodeCheck) -> int:
    return 1 if check.node.attr("data_format").s.startswith(b"NC") else -1


def _spatial_axes(check: NodeCheck, rank: int) -> range:
    return range(2, rank) if _channel_axis(check) == 1 else range(1, rank - 1)


def _size_after_window(check: NodeCheck, size: Size, axis: int, window: int) -> Size:
    """The size of an axis after a convolution or a pooling."""
    node = check.node
    stride, padding = node.attr("strides").list.i[axis], node.attr("padding").s
    dilations = node.attr("dilations").list.i
    lost = 0 if padding == b"SAME" else (window - 1) * (dilations[axis] if dilations else 1)
    lost -= sum(node.attr("explicit_paddings").list.i[2 * axis : 2 * axis + 2])
    result = compute(lambda n: -((lost - n) // stride), size)
    if result.is_changed and result.new is not None and result.new < 1:
        raise check.error("would get too few values for its window")
    return result


@rule("Conv2D Conv3D DepthwiseConv2dNative")
def _convolution(check: NodeCheck) -> TensorFacts:
    sizes, (*window, inner, channels) = check.sizes(0), check.sizes(1)
    if check.inputs[1].is_changed:
        raise UnknownSizeError
    check.match(sizes[_channel_axis(check)], inner)
    for axis, width in zip(_spatial_axes(check, len(sizes)), window, strict=True):
        sizes[axis] = _size_after_window(check, sizes[axis], axis, width.old)
    is_depthwise = check.node.op.startswith("Depthwise")
    sizes[_channel_axis(check)] = product([inner, channels]) if is_depthwise else channels
    return TensorFacts(sizes)


@rule("MaxPool AvgPool MaxPool3D AvgPool3D")
def _pool(check: NodeCheck) -> TensorFacts:
    sizes = check.sizes(0)
    for axis, window in enumerate(check.node.attr("ksize").list.i):
        if window > 1 or check.node.attr("strides").list.i[axis] > 1:
            size = sizes[axis] = _size_after_window(check, sizes[axis], axis, window)
            # A pool that left only a few values, as a global one does, was made for the old size.
            if size.is_changed and window > 1 and (size.old or 0) < (2 if window <= 3 else 7):
                raise check.error(f"has a window of {window}, which may be made for the old size")
    return TensorFacts(sizes)


@rule("Conv2DBackpropInput Conv3DBackpropInputV2")
def _transposed_convolution(check: NodeCheck) -> TensorFacts:
    sizes, given = check.shape(0), check.sizes(2)
    sizes[0] = check.match(sizes[0], given[0])
    for axis in _spatial_axes(check, len(sizes)):
        sizes[axis] = _target_size(check, given[axis], sizes[axis])
    return TensorFacts(sizes)


@rule("ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea")
def _resize(check: NodeCheck) -> TensorFacts:
    (batch, *image, channels), wanted = check.sizes(0), check.shape(1)
    pairs = zip(image, wanted, strict=True)
    return TensorFacts([batch, *(_target_size(check, *pair) for pair in pairs), channels])


def _target_size(check: NodeCheck, given: Size, wanted: Size) -> Size:
    """The size that a resize or a transposed convolution gives. It must follow a changed input."""
    if given.is_changed and wanted.is_literal:
        raise check.old_size_error(wanted)
    return wanted._replace(is_resized=True) if given.is_changed and not wanted.is_fixed else wanted


@rule("DepthToSpace")
def _depth_to_space(check: NodeCheck) -> TensorFacts:
    sizes, block = check.sizes(0), check.node.attr("block_size").i
    if sizes[_channel_axis(check)].is_changed:
        raise UnknownSizeError
    for axis in _spatial_axes(check, 4):
        sizes[axis] = compute(lambda n: n * block, sizes[axis])
    sizes[_channel_axis(check)] = compute(lambda n: n // block**2, sizes[_channel_axis(check)])
    return TensorFacts(sizes)


@rule("SpaceToBatchND BatchToSpaceND")
def _dilate(check: NodeCheck) -> TensorFacts:
    """A dilated convolution lies between these two. Only its batch may change."""
    (batch, *rest), blocks = check.sizes(0), check.numbers(1)
    if any(size.is_changed for size in rest):
        raise UnknownSizeError
    scale = operator.mul if check.node.op == "SpaceToBatchND" else operator.floordiv
    count = fixed(math.prod(blocks))
    outer = compute(scale, fixed(batch.outer), count).old
    batch = compute(scale, batch, count, keeps_batch=True)._replace(outer=outer)
    return TensorFacts([batch, *[Size()] * len(blocks), *rest[len(blocks) :]])


@rule("Sum Mean Max Min Prod All Any ArgMax ArgMin")
def _reduce(check: NodeCheck) -> TensorFacts:
    sizes, node, values = check.sizes(0), check.node, check.inputs[0].values
    axes = {axis % len(sizes) for axis in check.numbers(1)}
    reduced = [sizes[axis] for axis in axes]
    is_of_lengths = len(sizes) == 1 and node.attr("T").type in (INT32, INT64) and values is None
    if is_of_lengths and node.op in ("Min", "Max") and sizes[0].batch:
        # An RNN's loop stops at the batch's longest sequence. walk.py refuses other uses of it.
        return TensorFacts([], is_seq_limit=True)
    check.refuse_if_batch(*reduced)
    keeps = node.attr("keep_dims").b
    kept = [fixed(1) if a in axes else s for a, s in enumerate(sizes) if keeps or a not in axes]
    if values is not None and len(sizes) <= 1:
        return TensorFacts(
            kept, [product(values) if node.op == "Prod" else compute(max, Size(), *values)]
        )
    return TensorFacts(kept, is_sum=node.op == "Sum" and any(size.is_resized for size in reduced))


@rule("BiasAdd")
def _bias_add(check: NodeCheck) -> TensorFacts:
    sizes = check.sizes(0)
    check.match(sizes[_channel_axis(check)], check.sizes(1)[0])
    return TensorFacts(sizes)


@rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(check: NodeCheck) -> list[TensorFacts]:
    others = check.sizes(0)
    [channels] = check.match_all(
        [[others.pop(_channel_axis(check))], check.sizes(1), check.sizes(2)]
    )
    if is_training(check.node):
        check.refuse_if_batch(*others)
    return [TensorFacts(check.sizes(0)), *[TensorFacts([channels])] * 5]
