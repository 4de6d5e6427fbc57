"""Memory is reused, but only when nothing can reach its old values."""

import threading

import numpy as np
import pytest

import tfckpt
from tests.helpers.samples import FORMATS
from tfckpt.checkpoint import contents_of
from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.stream import job, map_chunks
from tfckpt.util import buffers

SHAPE = (300, 400)

HOLDERS = {
    "the array": lambda array: array,
    "a view of a view": lambda array: array[5:].T[::2],
    "another dtype": lambda array: array.view(np.uint8),
    "a memoryview": lambda array: array.data.cast("B")[8:],
    "an array on a memoryview": lambda array: np.frombuffer(array.data, np.uint8)[1:],
    "an iterator": lambda array: array.flat,
}


def lender():
    return buffers.reusing(lambda shape: buffers.empty(shape, np.float32))


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_memory_is_lent_again_only_after_its_last_holder_is_gone(hold):
    lend = lender()
    first = lend(SHAPE)
    address, holder = first.ctypes.data, hold(first)
    del first
    second = lend(SHAPE)
    assert second.ctypes.data != address
    del holder
    assert lend(SHAPE).ctypes.data == address


def test_threads_never_share_a_buffer():
    lend, clashes = lender(), []

    def work(number):
        for _ in range(200):
            array = lend(SHAPE)
            array[...] = number
            clashes.extend(array[array != number][:1])

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not clashes


@pytest.fixture(scope="module")
def weights():
    """Tensors of several chunks, of several steps, and small enough to share a read."""
    random = np.random.default_rng(0)
    shapes = [(2100, 1500), (900, 1000), (900, 1000), SHAPE, (200, 200), (200, 200), (1500, 2100)]
    return {f"w{n}": random.standard_normal(shape, np.float32) for n, shape in enumerate(shapes)}


@pytest.fixture(scope="module")
def path(weights, tmp_path_factory):
    return tfckpt.save(tmp_path_factory.mktemp("buffers") / "a", weights)


# Each edit, and what NumPy makes of an array.
EDITS = {
    "copy": (lambda ckpt: ckpt, lambda array: array),
    "cast": (lambda ckpt: ckpt.cast("float16"), lambda array: array.astype(np.float16)),
    "transpose": (lambda ckpt: ckpt.transpose({"*": (1, 0)}), np.transpose),
    "average": (
        lambda ckpt: tfckpt.average([ckpt, ckpt.cast("float16").cast("float32")]),
        lambda array: ((array.astype("f8") + array.astype("f2")) / 2).astype("f4"),
    ),
}


@pytest.mark.parametrize(("edit", "expected"), EDITS.values(), ids=EDITS)
def test_a_writer_may_keep_every_chunk(path, weights, edit, expected):
    arrays = contents_of(edit(tfckpt.open(path))).arrays
    with job("", arrays, 3, False) as reading:
        kept = list(map(list, map_chunks(arrays.items(), LazyArray.read_bytes, reading)))
    for chunks, array in zip(kept, weights.values(), strict=True):
        assert b"".join(chunks) == expected(array).tobytes()


@pytest.mark.parametrize("format", FORMATS)
def test_files_and_their_checksums_have_the_right_values(path, weights, tmp_path, format):
    edit, expected = EDITS["average"]
    out = tfckpt.save(tmp_path / "b", edit(tfckpt.open(path)), format=format, threads=4)
    for name, array in tfckpt.load(out).items():  # this compares the checksums too
        np.testing.assert_array_equal(array, expected(weights[name]))


@pytest.mark.parametrize(("edit", "expected"), EDITS.values(), ids=EDITS)
def test_the_arrays_that_a_user_gets_are_not_reused(path, weights, edit, expected):
    view = edit(tfckpt.open(path, mmap=False))
    owned, views = tfckpt.load(view, threads=3), tfckpt.load(view, copy=False, threads=3)
    rows = {name: view.tensors[name][1:] for name in view}
    tfckpt.diff(view, path)
    for name, array in weights.items():
        assert owned[name].flags.owndata
        for found in owned[name][1:], views[name][1:], rows[name]:
            assert np.array_equal(found, expected(array)[1:])
