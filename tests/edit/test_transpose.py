"""`Checkpoint.transpose`, against NumPy's."""

import itertools
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from tests.helpers.support import FIXTURES, fingerprints, flip
from tests.helpers.trees import GRAPH, V, objects, opened, restored
from tfckpt import CheckpointError, CorruptCheckpointError
from tfckpt.lazy.context import ReadContext

RNG = np.random.default_rng(0)
KERNEL = RNG.random((2, 3, 4, 5), "f4")
LARGE = RNG.random((7, 900, 1001), "f4")  # several chunks
OUTPUTS = {"v2": "out", "v1": "out", "npz": "out.npz", "safetensors": "out.safetensors"}


@pytest.mark.parametrize("format", OUTPUTS)
def test_only_the_matching_tensors_change(tmp_path, format):
    tensors = {"conv/kernel": KERNEL, "conv/bias": KERNEL[0, 0, 0], "fc/kernel": KERNEL[0, 0]}
    tensors |= {"large": LARGE, "empty": np.zeros((0, 3), "f4"), "int": np.arange(6).reshape(2, 3)}
    rules = {"conv*/kernel": (3, 2, 0, 1), "fc/*": [-1, 0], "large": (2, 0, 1), "[ei]*": (1, 0)}
    view = opened(tmp_path, tensors).transpose(rules)
    expected = tensors | {name: tensors[name].T for name in ("fc/kernel", "empty", "int")}
    expected |= {"conv/kernel": KERNEL.transpose(3, 2, 0, 1), "large": LARGE.transpose(2, 0, 1)}
    assert list(view) == list(tensors)
    assert fingerprints(view) == fingerprints(expected)
    assert all(array.flags.c_contiguous for array in view.values())
    saved = tfckpt.save(tmp_path / OUTPUTS[format], view, format=format)
    assert fingerprints(tfckpt.load(saved)) == fingerprints(expected)


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("mmap", [True, False])
def test_slices(tmp_path, axes, mmap):
    path = tfckpt.save(tmp_path / "m", {"w": LARGE})
    view = tfckpt.open(path, mmap=mmap).transpose({"w": axes})
    tensor, expected = pickle.loads(pickle.dumps(view.tensors["w"])), LARGE.transpose(axes)
    assert tensor.shape == expected.shape
    for index in np.s_[1:3], np.s_[:, 2], np.s_[..., [5, 0]], np.s_[3, 4, 5], np.s_[::-2, 1:4, 2:]:
        np.testing.assert_array_equal(tensor[index], expected[index])
    np.testing.assert_array_equal(tfckpt.load(view)["w"], expected)


def test_strings(tmp_path):
    words = np.array([[b"a", b"", b"ccc\0"], [b"\xff", b"ee", b"f"]], object)
    view = opened(tmp_path, {"s": words}).transpose({"s": (1, 0)})
    assert view.tensors["s"][2].tolist() == [b"ccc\0", b"f"]
    for name in "out", "out.npz":
        assert tfckpt.load(tfckpt.save(tmp_path / name, view))["s"].tolist() == words.T.tolist()


def test_partitioned_tensors_that_tensorflow_wrote(tmp_path):
    seen = 0
    for number, index in enumerate(sorted(FIXTURES.glob("[0-9]*/**/*.index"))):
        checkpoint = tfckpt.open(index)
        for name, array in tfckpt.checkpoint.contents_of(checkpoint).arrays.items():
            if len(array.partitions) > 1 and len(array.shape) > 1:
                view = checkpoint.select(name).transpose({name: range(len(array.shape))[::-1]})
                saved = tfckpt.open(tfckpt.save(tmp_path / f"out{number}-{seen}", view))
                found = {"saved": saved[name], "slice": view.tensors[name][1:]}
                expected = {"saved": checkpoint[name].T, "slice": checkpoint[name].T[1:]}
                assert fingerprints(found) == fingerprints(expected)
                seen += 1
    assert seen


def test_it_combines_with_other_edits(tmp_path):
    checkpoint = opened(tmp_path, {"w": LARGE})
    view = checkpoint.transpose({"w": (1, 2, 0)}).transpose({"w": (0, 2, 1)}).cast("bf16")
    view = view.rename({"w": "v"}).transpose({"v": (2, 1, 0)})
    expected = LARGE.transpose(2, 0, 1).astype(ml_dtypes.bfloat16)
    assert fingerprints(opened(tmp_path, view)) == fingerprints({"v": expected})


def test_the_object_graph_is_left_alone(tmp_path):
    tensors = objects({"w": [[1, 2]]})
    view = opened(tmp_path, tensors).transpose({"*": (1, 0)})
    assert list(view) == ["w" + V, GRAPH]
    assert restored(view, "w") == [[1], [2]]


def test_averages_must_be_put_in_place_first(tmp_path):
    tensors = {"w": np.zeros((2, 2)), "w/ExponentialMovingAverage": [[1.0, 2.0], [3.0, 4.0]]}
    checkpoint = opened(tmp_path, tensors)
    assert checkpoint.with_ema().transpose({"w": (1, 0)})["w"].tolist() == [[1, 3], [2, 4]]
    with pytest.raises(CheckpointError, match=r"with_ema\(\) first"):
        checkpoint.transpose({"w": (1, 0)}).cast("float32").with_ema()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"kernel": (1, 0)}, r"no tensor matches 'kernel'.*try '\*kernel\*'"),
        ({"a/*": (3, 2, 0, 1)}, r"'a/bias': the axes \[3, 2, 0, 1\] don't fit its shape \[5\]"),
        ({"*": (1, 0)}, "Nor do they fit 'a/kernel'"),
        ({"a/kernel": (3, 2, 0, 1), "*/kernel": (3, 2, 0, 1)}, r"both 'a/kernel' and '\*/kernel'"),
        *(
            ({"a/kernel": axes}, "no order of axes")
            for axes in [(0, 1, 2, 2), (1, 2, 3, 4), (0, 1, 2, -5), "3201", None, 3, {0, 1, 2, 3}]
        ),
        ((1, 0), "pass a dict"),
        ({0: (1, 0)}, "pass a dict"),
    ],
)
def test_wrong_rules(tmp_path, rules, message):
    with pytest.raises(CheckpointError, match=message):
        opened(tmp_path, {"a/kernel": KERNEL, "a/bias": np.zeros(5)}).transpose(rules)


@pytest.mark.parametrize("values", [KERNEL[0], LARGE], ids=["small", "large"])
@pytest.mark.parametrize("mmap", [True, False])
def test_damage_is_found(tmp_path, values, mmap):
    path = tfckpt.save(tmp_path / "m", {"w": values})
    flip(f"{path}.data-00000-of-00001", values.nbytes - 1)
    view = tfckpt.open(path, mmap=mmap).transpose({"w": (2, 1, 0)})
    for read in tfckpt.load, lambda v: v["w"], lambda v: v.tensors["w"][0, 0, 0]:
        with pytest.raises(CorruptCheckpointError, match="'w': its checksum"):
            read(view)
    with pytest.raises(CorruptCheckpointError, match="'w': its checksum"):
        tfckpt.save(tmp_path / "out", view)


def test_a_save_reads_each_byte_once_and_holds_one_tensor(tmp_path, monkeypatch):
    size, sizes = 64 << 20, []
    zeros = np.broadcast_to(np.float32(0), (4096, 4096))
    view = opened(tmp_path, dict.fromkeys("abc", zeros)).transpose({"*": (1, 0)})
    read, read_into = ReadContext.read, ReadContext.read_into

    def counting_read(self, range, start, stop):
        sizes.append(stop - start)
        return read(self, range, start, stop)

    def counting_read_into(self, range, start, out):
        sizes.append(len(out))
        return read_into(self, range, start, out)

    monkeypatch.setattr(ReadContext, "read", counting_read)
    monkeypatch.setattr(ReadContext, "read_into", counting_read_into)
    tracemalloc.start()
    try:
        tfckpt.save(tmp_path / "out", view, threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(sizes) == 3 * size
    assert size < peak < 1.6 * size
