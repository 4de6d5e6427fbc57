"""Valid files that TensorFlow reads but never writes."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfckpt
from tests.helpers import forge
from tests.helpers.forged import PINWHEELS, TENSORS, V1_LAYOUTS, V1_TENSORS, V2_LAYOUTS
from tests.helpers.support import fingerprints


def assert_reads_as(path, tensors, tmp_path):
    expected = fingerprints(tensors)
    assert tfckpt.verify(path).ok
    assert fingerprints(tfckpt.load(path)) == expected
    assert fingerprints(tfckpt.load(path, copy=False)) == expected
    for name in "copy", "copy.npz":
        assert fingerprints(tfckpt.load(tfckpt.convert(path, tmp_path / name))) == expected
    for mmap in True, False:
        with tfckpt.open(path, mmap=mmap) as checkpoint:
            corners = {name: (*[slice(1, 3)] * t.ndim, ...) for name, t in tensors.items()}
            found = {name: checkpoint.tensors[name][corners[name]] for name in tensors}
            assert fingerprints(found) == fingerprints({n: tensors[n][corners[n]] for n in tensors})
            assert fingerprints(checkpoint) == expected


@pytest.mark.parametrize("boxes", [None, PINWHEELS], ids=bool)
@pytest.mark.parametrize("layout", V2_LAYOUTS.values(), ids=V2_LAYOUTS)
def test_bundles(tmp_path, layout, boxes):
    assert_reads_as(forge.bundle(tmp_path / "m", TENSORS, boxes, **layout), TENSORS, tmp_path)


@pytest.mark.parametrize("boxes", [None, PINWHEELS], ids=bool)
@pytest.mark.parametrize("layout", V1_LAYOUTS.values(), ids=V1_LAYOUTS)
def test_v1_files(tmp_path, layout, boxes):
    path = forge.v1(tmp_path / "m", V1_TENSORS, boxes=boxes, **layout)
    assert_reads_as(path, V1_TENSORS, tmp_path)


@pytest.mark.parametrize("dtype", ["c8", ml_dtypes.bfloat16])
def test_a_big_endian_tensor_of_many_slabs(tmp_path, dtype):
    data = np.random.default_rng(0).bytes(5 << 20)
    tensors = {"w": np.frombuffer(data, dtype).reshape(5, -1)}
    assert_reads_as(forge.bundle(tmp_path / "m", tensors, order=">"), tensors, tmp_path)


def test_v1_integers_of_many_runs_and_every_width(tmp_path):
    rng = np.random.default_rng(0)
    tensors = {"w": rng.integers(-(2**63), 2**63, (3, 20_000)) >> rng.integers(0, 64, 20_000)}
    assert_reads_as(forge.v1(tmp_path / "m", tensors), tensors, tmp_path)


def test_v1_floats_are_viewed_in_place(tmp_path):
    with tfckpt.open(forge.v1(tmp_path / "m", {"w": np.ones(5000, "f4")})) as checkpoint:
        assert np.shares_memory(checkpoint["w"], checkpoint["w"])


def test_v1_opens_and_slices_without_reading_other_blocks(tmp_path):
    values = np.arange(4000, dtype="f4")
    forge.v1(tmp_path / "m", {"w": values}, per_block=1, boxes={"w": [[(0, 9)], [(9, 3991)]]})
    data = (tmp_path / "m").read_bytes()
    (tmp_path / "m").write_bytes(data.replace(values[-1].tobytes(), b"oops"))
    with tfckpt.open(tmp_path / "m") as checkpoint:
        assert checkpoint.tensors["w"][2:4].tolist() == [2, 3]
        with pytest.raises(tfckpt.CorruptCheckpointError, match="checksum"):
            checkpoint["w"]


@st.composite
def tilings(draw, box=((0, 4), (0, 5), (0, 3)), depth=4):
    axis = draw(st.integers(0, 2))
    start, length = box[axis]
    if not depth or length == 1:
        return [box]
    first = draw(st.integers(1, length - 1))
    halves = (start, first), (start + first, length - first)
    parts = [draw(tilings((*box[:axis], half, *box[axis + 1 :]), depth - 1)) for half in halves]
    return draw(st.permutations(parts[0] + parts[1]))


@given(tilings(), st.tuples(st.slices(4), st.slices(5), st.slices(3)), st.booleans())
def test_any_slice_of_any_boxes(tmp_path, boxes, index, v1):
    values = np.arange(60).reshape(4, 5, 3)
    write = forge.v1 if v1 else forge.bundle
    with tfckpt.open(write(tmp_path / f"m{v1}", {"w": values}, boxes={"w": boxes})) as checkpoint:
        assert checkpoint.tensors["w"][index].tolist() == values[index].tolist()
