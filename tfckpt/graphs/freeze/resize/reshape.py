"""The rule for `Reshape`, which must keep the rows of the batch apart and hold no old size."""

from __future__ import annotations

import itertools
import re

from tfckpt.graphs.freeze.resize.sizes import (
    NodeCheck,
    Size,
    TensorFacts,
    compute,
    fixed,
    product,
    rule,
)

_STORED_SHAPE = re.compile(r"(^|/)Shape(_\d+)?\Z")  # what `tf.shape` gives for a known shape


@rule("Reshape")
def _reshape(check: NodeCheck) -> TensorFacts:
    given, target = check.inputs[0], check.values(1)
    if given.sizes is None:
        return TensorFacts([Size() if size.new == -1 else size for size in target])
    sizes, result = list(given.sizes), list(target)
    rest = next((axis for axis, size in enumerate(target) if size.new == -1), None)
    if rest is not None:
        others = product(target[:rest] + target[rest + 1 :])
        left = compute(lambda total, known: total // known, product(sizes), others)
        result[rest] = Size(left.old, left.old)

    batch = next((axis for axis, size in enumerate(sizes) if size.batch), None)
    place = None if batch is None else _place_batch(check, sizes, batch, result, rest)
    if any(size.is_resized for size in sizes):
        # Skip the entry that is the batch size. Check a multiple, which may be `batch * length`.
        old_batches = {size.old for size in check.findings.batches.values()}
        is_batch = place is not None and target[place].old in old_batches
        checked = [Size() if is_batch and axis == place else s for axis, s in enumerate(target)]
        _refuse_old_sizes(check, sizes, checked)
        if rest is not None:
            result[rest] = result[rest]._replace(new=None, is_resized=True)
    elif rest is not None and rest != place and any(size.is_resized for size in target):
        result[rest] = Size(is_resized=True)

    if batch is not None and place is not None and place != rest and target[place].is_fixed:
        if all(size.is_fixed for axis, size in enumerate(result) if axis != place):
            numbers = [-1 if axis == place else size.new for axis, size in enumerate(result)]
            check.findings.new_shapes[check.subgraph, check.node.name, 1] = numbers
        elif not (held := check.shape(1)[place]).batch and held.new != result[place].new:
            check.tie_to_batch(held, result[place])
    return TensorFacts(result, given.values)


def _place_batch(
    check: NodeCheck, sizes: list[Size], axis: int, result: list[Size], rest: int | None
) -> int:
    """Find the axis of the result that takes the batch, and mark it there."""
    batch = check.findings.batches[sizes[axis].batch]
    # In memory, the batch repeats once for each index of the axes before it.
    repeats = product([*sizes[:axis], fixed(sizes[axis].outer)]).old

    def holds_whole_rows(place: int) -> bool:
        before, size = product(result[:place]).old, result[place].old
        if None in (before, repeats):
            is_named = place == rest or bool(result[place].batch) or size == batch.old
            return repeats is None and is_named
        if size is None:
            return repeats % before == 0 and (place == rest or bool(result[place].batch))
        return bool(repeats % before == 0 and before * size % (repeats * batch.old) == 0)

    def is_from_shape(size: Size) -> bool:
        return bool(size.batch or (size.source and _STORED_SHAPE.search(size.source[1])))

    places = [place for place in range(len(result)) if holds_whole_rows(place)]
    if not places:
        check.refuse_if_batch(batch)
    # Several axes may fit. Prefer one that equals the old batch size, then one from `tf.shape`.
    place = min(places, key=lambda p: (result[p].old != batch.old, not is_from_shape(result[p])))
    size = result[place]
    if size.is_literal and place != rest:
        if batch.old == 1 and size.old != 1:  # Every number is a multiple of this batch size.
            raise check.old_size_error(size)
        for other, twin in enumerate(result):
            is_written = twin.is_literal and (other != rest or batch.old == 1)
            is_twin = other != place and is_written and twin.old == batch.old
            if is_twin and is_from_shape(twin) >= is_from_shape(size):
                raise check.old_size_error(size)  # either of the two could mean the batch
    elif size.is_set and size.is_fixed:
        raise check.old_size_error(size)
    count = compute(lambda total, rows: total // rows, fixed(size.old), fixed(batch.old))
    outer = compute(lambda a, b: a // b, fixed(repeats), fixed(product(result[:place]).old)).old
    is_resized = size.is_resized or (sizes[axis].is_resized and place == rest)
    result[place] = product([batch, count])._replace(outer=outer, is_resized=is_resized)
    return place


def _refuse_old_sizes(check: NodeCheck, sizes: list[Size], target: list[Size]) -> None:
    """Each constant in the target must divide the unchanged axes at the same end of the shape.

    If the length of [batch, length, 12] changes, [-1, 3, 4] passes and [-1, 24] doesn't.
    """
    can_grow = any(size.is_resized or size.new == -1 for size in target)
    target = [Size() if size.new == -1 else size for size in target]
    literals = [size for size in target if size.is_literal]
    if not literals:
        return
    old = [size.old for size in sizes if size.is_resized and size.old]
    suspect = max(literals, key=lambda s: (any(s.old % n == 0 for n in old), s.old in old))
    if any(s.is_resized and s.old == 1 for s in sizes) and not any(s.is_resized for s in target):
        raise check.old_size_error(suspect)  # any constant may be a product with the old 1
    for direction in 1, -1:
        have, want = (
            [*itertools.takewhile(lambda size: size.is_fixed, each[::direction])]
            for each in (sizes, target)
        )
        if product(have).old % product(want).old:
            raise check.old_size_error(suspect)
    unchanged = product(size for size in sizes if size.is_fixed)
    if unchanged.old % product(literals).old or not can_grow:
        raise check.old_size_error(suspect)
