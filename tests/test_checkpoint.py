import copy
import os
import pickle

import numpy as np
import pytest

import tfckpt
from tests.helpers.faults import held_files, lists_open_files
from tests.helpers.samples import reads
from tests.helpers.support import fingerprints, flip
from tests.helpers.trees import V, objects, opened

TENSORS = {
    "dense/kernel": np.arange(6, dtype=np.float32).reshape(2, 3),
    "dense/bias": np.ones(3, np.float32),
    "step": np.array(7),
    "note": np.array(b"hi\0", object),
}


@pytest.fixture
def path(tmp_path):
    return tfckpt.save(tmp_path / "model", TENSORS)


@pytest.fixture
def data(path):
    return path + ".data-00000-of-00001"


def test_it_is_a_mapping_in_the_order_of_the_data(path):
    ckpt = tfckpt.open(path)
    assert list(ckpt) == list(ckpt.tensors) == list(tfckpt.load(path)) == list(TENSORS)
    assert fingerprints(dict(ckpt)) == fingerprints(TENSORS)
    assert all(type(array) is np.ndarray and not array.flags.writeable for array in ckpt.values())
    assert (ckpt.get("step"), ckpt.get("nope", 1), ckpt.tensors.get("nope")) == (7, 1, None)
    assert (ckpt.path, ckpt.format, len(ckpt.tensors)) == (path, "v2", 4)
    assert ckpt.records()[0] == {
        "name": "dense/kernel",
        "dtype": "float32",
        "shape": (2, 3),
        "nbytes": 24,
    }


def test_an_index_alone_lists(path, data):
    os.remove(data)
    ckpt = tfckpt.open(path)
    assert {n: t.shape for n, t in ckpt.tensors.items()} == {n: a.shape for n, a in TENSORS.items()}
    for read in ckpt.__getitem__, ckpt.get:
        with pytest.raises(FileNotFoundError, match="data-00000-of-00001"):
            read("step")


@pytest.mark.parametrize("wrong", ["dense/kernel:0", "dense/kernal", "kernel", "Dense/Kernel"])
def test_a_wrong_name_suggests_near_ones(path, wrong):
    ckpt = tfckpt.open(path)
    for read in ckpt.__getitem__, ckpt.tensors.__getitem__, lambda name: tfckpt.load(path, [name]):
        with pytest.raises(KeyError, match="Did you mean 'dense/kernel'") as caught:
            read(wrong)
        assert isinstance(caught.value, tfckpt.CheckpointError) and caught.value.tensor == wrong


@pytest.mark.parametrize("key", [0, None, b"step", ""])
def test_a_key_that_is_no_name(path, key):
    ckpt = tfckpt.open(path)
    assert key not in ckpt
    with pytest.raises(KeyError):
        ckpt[key]


def test_arrays_outlive_a_close(path):
    with tfckpt.open(path) as ckpt:
        kernel = ckpt["dense/kernel"]
    ckpt.close()
    assert kernel.sum() == 15 and list(ckpt) == list(TENSORS)
    for use in ckpt.__getitem__, lambda _: tfckpt.load(ckpt), lambda _: tfckpt.save(path, ckpt):
        with pytest.raises(ValueError, match="closed"):
            use("step")


@lists_open_files
def test_close_lets_go_of_the_files(tmp_path, path):
    with tfckpt.open(path) as ckpt:
        assert ckpt["step"] == 7 and held_files(tmp_path)
    assert not held_files(tmp_path)


def test_damage_spoils_one_tensor_each_time_it_is_read(path, data):
    flip(data, 0)
    ckpt = tfckpt.open(path)
    for _ in range(2):
        with pytest.raises(tfckpt.CorruptCheckpointError, match="checksum") as caught:
            ckpt["dense/kernel"]
    assert (caught.value.file, caught.value.tensor) == (data, "dense/kernel")
    assert ckpt["step"] == 7
    assert tfckpt.open(path, verify=False)["dense/kernel"].view(np.uint32)[0, 0] == 1
    with pytest.raises(tfckpt.CorruptCheckpointError):
        tfckpt.load(tfckpt.open(path, verify=False))


def test_an_unmapped_read_checks_the_bytes_that_it_gets(path, data):
    ckpt = tfckpt.open(path, mmap=False)
    kernel = ckpt["dense/kernel"]
    with open(data, "r+b") as file:
        file.write(b"\1")
    assert kernel[0, 0] == 0
    with pytest.raises(tfckpt.CheckpointError):
        ckpt["dense/kernel"]


@pytest.mark.parametrize("names", ["step", ["step"], iter(["step", "step"]), {"step": 1}])
def test_load_reads_only_the_names(path, data, names):
    with reads() as log:
        assert tfckpt.load(path, names) == {"step": 7}
    assert [size for file, _, size in log if file == data] == [8]


def test_loaded_arrays_are_the_callers_own(path):
    extra = np.zeros(3)
    ckpt = tfckpt.open(path) | {"extra": extra}
    for array in tfckpt.load(ckpt).values():
        array[...] = 9
    assert not ckpt["extra"].flags.writeable and extra.flags.writeable
    assert fingerprints(ckpt) == fingerprints(TENSORS | {"extra": np.zeros(3)})


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda ckpt: pickle.loads(pickle.dumps(ckpt))])
def test_it_pickles(path, clone):
    ckpt = tfckpt.open(path)
    assert ckpt["step"] == 7
    assert fingerprints(clone(ckpt)) == fingerprints(TENSORS)


def test_threads_must_be_positive(path):
    with pytest.raises(ValueError, match="threads"):
        tfckpt.load(path, threads=0)


def test_a_variables_own_name_leads_to_its_key(tmp_path):
    names = {"a": "dense/kernel", "b": "twin", "c": "twin"}
    checkpoint = opened(tmp_path, objects({"a": 1, "b": 2, "c": 3}, names=names))
    lookups = checkpoint.__getitem__, checkpoint.tensors.__getitem__
    for look_up in *lookups, lambda name: checkpoint.rename({name: "new"}):
        for name in "dense/kernel", "dense/kernel:0":
            with pytest.raises(KeyError, match=rf"key is 'a{V}'.*with_variable_names\(\)"):
                look_up(name)
        with pytest.raises(KeyError, match=f"keys are 'b{V}', 'c{V}'"):
            look_up("twin")


def test_records_with_roles_and_statistics(tmp_path):
    values = {"layer/w": [0, 2, np.nan], "layer/b": [np.inf]}
    tensors = objects(values, slots={("layer/b", "opt", "m"): [1]}, names={"layer/w": "dense/w"})
    path = tfckpt.save(tmp_path / "c", tensors)
    records = tfckpt.open(path).records(roles=True, stats=True, threads=2, progress=False)
    figures = "min", "max", "mean", "std", "norm", "zeros", "nan", "inf"
    assert list(records[0])[4:] == ["role", "variable_name", *figures]
    expected = [
        ["model", "dense/w", 0, 2, 1, 1, np.nan, 1, 1, 0],
        ["model", "layer/b", None, None, None, None, np.inf, 0, 0, 1],
        ["optimizer", "layer/b/.OPTIMIZER_SLOT/opt/m", 1, 1, 1, 0, 1, 0, 0, 0],
        ["object graph", *[None] * 9],
    ]
    np.testing.assert_equal([list(record.values())[4:] for record in records], expected)
    assert list(tfckpt.open(path).records()[0]) == ["name", "dtype", "shape", "nbytes"]


def test_records_say_when_roles_are_a_guess_and_give_no_figures_of_damage(tmp_path):
    ckpt = tfckpt.open(tfckpt.save(tmp_path / "c", objects({"w": 1})))
    (tmp_path / "c.data-00000-of-00001").write_bytes(b"")
    with pytest.warns(tfckpt.CheckpointWarning, match="roles are guessed"):
        assert ckpt.records(roles=True)[0]["role"] == "model"
    with pytest.raises(tfckpt.CheckpointError, match="'w/"):
        ckpt.records(stats=True)
