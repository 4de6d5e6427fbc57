import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tfckpt.lazy import boxes

SHAPES = st.lists(st.integers(1, 4), max_size=4).map(tuple)


def boxes_in(shape):
    ends = (st.lists(st.integers(0, n), min_size=2, max_size=2, unique=True) for n in shape)
    return st.tuples(*(pair.map(sorted).map(tuple) for pair in ends))


def numbered(shape):
    return np.arange(math.prod(shape)).reshape(shape)


@given(SHAPES, st.integers(1, 30))
def test_slabs_are_small_and_follow_one_another(shape, limit):
    seen = []
    for slab in boxes.chunks(shape, limit):
        run = boxes.take(numbered(shape), slab).ravel().tolist()
        assert 0 < len(run) <= limit and run == list(range(*boxes.flat_range(shape, slab)))
        seen += run
    assert seen == list(range(math.prod(shape)))


@given(SHAPES, st.data())
def test_a_box_lies_in_its_enclosing_slab(shape, data):
    box, array = data.draw(boxes_in(shape)), numbered(shape)
    slab = boxes.enclosing_chunk(shape, box)
    run = array.ravel()[slice(*boxes.flat_range(shape, slab))].reshape(boxes.shape_of(slab))
    assert np.array_equal(boxes.take(run, boxes.to_local(box, slab)), boxes.take(array, box))
    assert boxes.to_global(boxes.to_local(box, slab), slab) == boxes.overlap(box, slab) == box


@given(SHAPES, st.data())
def test_tiling_agrees_with_counting(shape, data):
    tiles, cover = [], np.zeros(shape, int)
    for box in data.draw(st.lists(boxes_in(shape), max_size=3)):
        tiles.append(box)
        boxes.take(cover, box)[...] += 1
    # Fill gaps only up to the right total, so that counting elements alone can't tell.
    for cell in np.argwhere(cover == 0).tolist()[: max(cover.size - cover.sum(), 0)]:
        tiles.append(tuple((i, i + 1) for i in cell))
        cover[tuple(cell)] += 1
    assert boxes.tiling_problem(shape, tiles) == (
        None if cover.max() == 1 else "its slices overlap"
    )


def test_a_gap():
    assert "hold 4 of 6" in boxes.tiling_problem((3, 2), [((0, 2), (0, 2))])
