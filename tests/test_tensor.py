import os
import pickle

import hypothesis.extra.numpy as arrays
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfckpt
from tests.helpers import forge
from tests.helpers.samples import FORMATS, reads, sample
from tests.helpers.support import flip

CUBE = np.arange(4 * 5 * 6, dtype=np.int32).reshape(4, 5, 6)
WORDS = CUBE.astype("S").astype(object)
ALL = forge.WHOLE
BOXES = [
    ((0, 1), ALL, ALL),
    ((1, 3), (0, 2), ALL),
    ((1, 3), (2, 3), (0, 5)),
    ((1, 3), (2, 3), (5, 1)),
]


@pytest.fixture(scope="module")
def cubes(tmp_path_factory):
    """The same values, stored in every way that has its own code for a box."""
    folder, both = tmp_path_factory.mktemp("cubes"), {"cube": CUBE, "words": WORDS}
    boxes = dict.fromkeys(both, BOXES)
    np.savez(folder / "numpy.npz", cube=np.asfortranarray(CUBE), words=CUBE.astype("U"))
    paths = [
        *(tfckpt.save(folder / name, both, format=name) for name in ("v1", "v2", "npz")),
        forge.bundle(folder / "boxes", both, boxes, shards=2, order=">"),
        forge.v1(folder / "v1-boxes", both, boxes=boxes),
        folder / "numpy.npz",
    ]
    return [(t, both[name]) for path in paths for name, t in tfckpt.open(path).tensors.items()]


def assert_like_numpy(cubes, index):
    for tensor, array in cubes:
        try:
            expected = array[index]
        except (IndexError, TypeError, ValueError) as error:
            with pytest.raises(type(error)):
                tensor[index]
        else:
            found = tensor[index]
            assert type(found) is type(expected) and np.array_equal(found, expected)


ITEMS = st.one_of(
    st.integers(-6, 6),
    st.slices(6),
    st.lists(st.integers(-4, 3), max_size=2),
    st.sampled_from([None, ..., True, np.uint8(2), np.array([[3], [1]]), CUBE[0] % 2 == 0]),
)


@settings(max_examples=120)
@given(
    arrays.basic_indices(CUBE.shape, allow_newaxis=True)
    | arrays.integer_array_indices(CUBE.shape)
    | st.lists(ITEMS, max_size=4).map(tuple)
)
def test_any_index_gives_what_numpy_gives(cubes, index):
    assert_like_numpy(cubes, index)


@pytest.mark.parametrize(
    "index",
    [
        CUBE > 50,
        (..., 3, CUBE[0] > 9),
        (True, 1, 2, 3),
        (..., ...),
        (0, 0, 0, 0),
        slice(None, None, 0),
        slice(10**30),
        np.array([3, 1], np.uint64),
        np.int8(-1),
        range(2),
        1.0,
        "a",
    ],
    ids=lambda index: type(index).__name__,
)
def test_odd_indices(cubes, index):
    assert_like_numpy(cubes, index)


def test_a_slice_touches_only_the_pieces_it_needs(tmp_path):
    path = forge.bundle(tmp_path / "a", {"cube": CUBE}, {"cube": BOXES}, shards=4)
    tensor = tfckpt.open(path).tensors["cube"]
    for index, shards in (0, [0]), (np.s_[2:, 3, 4:], [2, 3]), (np.s_[1:1], []):
        with reads() as log:
            assert np.array_equal(tensor[index], CUBE[index])
        assert sorted({int(file[-14:-9]) for file, _, _ in log}) == shards


@pytest.mark.parametrize("mmap", [True, False])
def test_a_piece_is_checked_once(tmp_path, mmap):
    values = sample("int32", (100, 100))
    tensor = tfckpt.open(tfckpt.save(tmp_path / "a", {"w": values}), mmap=mmap).tensors["w"]
    for nbytes in values.nbytes, values[10:20].nbytes:
        with reads() as log:
            assert (tensor[10:20] == values[10:20]).all()
        assert sum(size for _, _, size in log) == nbytes


def test_attributes(cubes):
    tensor = cubes[0][0]
    facts = tensor.shape, tensor.ndim, tensor.size, tensor.nbytes, tensor.dtype, len(tensor)
    assert facts == (CUBE.shape, 3, CUBE.size, CUBE.nbytes, CUBE.dtype, 4)
    assert repr(tensor) == "<Tensor 'cube': int32 [4, 5, 6], 480 B>"
    assert np.array_equal(list(tensor), CUBE)
    assert np.asarray(tensor, np.float64).dtype == np.float64


def test_scalars_and_empties(tmp_path):
    tensors = tfckpt.open(tfckpt.save(tmp_path / "a", {"n": 7, "s": "a", "e": CUBE[:, :0]})).tensors
    assert (tensors["n"][()], tensors["s"][()], tensors["n"][None].tolist()) == (7, b"a", [7])
    assert tensors["e"][1:3].shape == (2, 0, 6)
    with pytest.raises(TypeError):
        len(tensors["n"])
    with pytest.raises(IndexError):
        tensors["n"][0]


@pytest.mark.parametrize("format", FORMATS)
def test_it_pickles_small_even_after_a_read(tmp_path, format):
    values = sample("int32", (1 << 17,))
    path = tfckpt.save(tmp_path / "a", {"w": values, "other": values}, format=format)
    tensor = tfckpt.open(path).tensors["w"]
    assert tensor[5] == values[5]
    pickled = pickle.dumps(tensor)
    assert len(pickled) < 4096 and (pickle.loads(pickled)[:] == values).all()
    tfckpt.save(path, {"w": values[::-1]}, format=format)
    with pytest.raises(tfckpt.CheckpointError, match="replaced"):
        pickle.loads(pickled)[5]


@pytest.mark.parametrize("format", ["v2", "v1", "npz"])
def test_a_pickled_tensor_verifies_its_own_copy_of_the_file(tmp_path, format):
    """A worker's copy can have the same size, time and ends, and be damaged in between."""
    values = sample("float32", (1 << 17,))
    with tfckpt.open(tfckpt.save(tmp_path / "a", {"w": values}, format=format)) as ckpt:
        tensor = ckpt.tensors["w"]
        assert tensor[:2].tobytes() == values[:2].tobytes()
        pickled = pickle.dumps(tensor)
    file = max(tmp_path.iterdir(), key=os.path.getsize)
    before = file.stat()
    flip(file, before.st_size // 2)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(tfckpt.CheckpointError, match="checksum"):
        pickle.loads(pickled)[:2]
