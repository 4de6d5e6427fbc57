"""Indexing costs what it selects."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfckpt
from tests.helpers import forge
from tests.helpers.samples import reads
from tfckpt.lazy import indexing

VALUES = np.arange(4000 * 250, dtype="f4").reshape(4000, 250)
LOOKUPS = [[0, 3999], np.s_[::3999], np.s_[::-3999, 5], np.isin(np.arange(4000), [1, 3998])]


@pytest.fixture(scope="module")
def ends(tmp_path_factory):
    """Four partitions of rows, of which the two in the middle are gone."""
    boxes = {"w": [[(start, 1000), None] for start in range(0, 4000, 1000)]}
    path = forge.bundle(tmp_path_factory.mktemp("ends") / "m", {"w": VALUES}, boxes, shards=4)
    for file in Path(path).parent.glob("*.data-*"):
        if file.read_bytes()[:4] in (VALUES[1000, 0].tobytes(), VALUES[2000, 0].tobytes()):
            file.unlink()
    return path


@pytest.mark.parametrize("index", LOOKUPS, ids=range(4))
@pytest.mark.parametrize("mmap", [True, False])
def test_a_lookup_touches_only_its_partitions(ends, index, mmap):
    checkpoint = tfckpt.open(ends, mmap=mmap)
    for view in checkpoint, checkpoint.cast("float64"):
        assert np.array_equal(view.tensors["w"][index], VALUES[index])
    with pytest.raises(FileNotFoundError):
        checkpoint.tensors["w"][[0, 1500]]


def test_a_lookup_reads_its_rows_and_one_checksum_pass(ends):
    tensor = tfckpt.open(ends, mmap=False).tensors["w"]
    for expected in VALUES.nbytes // 2, 3 * VALUES[0].nbytes:
        with reads() as log:
            assert np.array_equal(tensor[[3999, 0, 500, 0]], VALUES[[3999, 0, 500, 0]])
        assert sum(size for _, _, size in log) == expected


@pytest.mark.parametrize("index", [np.s_[:, 0], np.s_[::5000], [0, 9999]], ids=str)
def test_an_unmapped_tensor_is_not_held_whole(tmp_path, index):
    path = tfckpt.save(tmp_path / "m", {"w": np.broadcast_to(np.float32(1), (10_000, 2000))})
    tensor = tfckpt.open(path, mmap=False).tensors["w"]
    tracemalloc.start()
    try:
        assert tensor[index].all()
        assert tracemalloc.get_traced_memory()[1] < tensor.nbytes // 2
    finally:
        tracemalloc.stop()


def axis(size):
    numbers = st.integers(-size, size - 1)
    return st.slices(size) | numbers | st.lists(numbers, min_size=2, max_size=2)


@pytest.mark.parametrize("mmap", [True, False])
@given(st.tuples(axis(6), axis(5), axis(9)), st.sampled_from([0, 8, 100]), st.booleans())
def test_any_index_in_any_groups(tmp_path, monkeypatch, mmap, index, gap, strings):
    monkeypatch.setattr(indexing, "MAX_GAP", gap)
    values = np.arange(270).reshape(6, 5, 9)
    values = values.astype("S").astype(object) if strings else values
    boxes = {"w": [[(0, 2), None, None], [(2, 4), (0, 3), None], [(2, 4), (3, 2), None]]}
    with tfckpt.open(forge.bundle(tmp_path / "m", {"w": values}, boxes), mmap=mmap) as checkpoint:
        assert np.array_equal(checkpoint.tensors["w"][index], values[index])
