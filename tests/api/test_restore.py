import shutil
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from tests.helpers.faults import LAYOUTS, OLD, save, which
from tests.helpers.support import corpus, digest, fingerprints, flip
from tfckpt import CheckpointError, Saver

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


def zeros(tensors=OLD):
    return {name: np.zeros_like(value) for name, value in tensors.items()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fills_the_arrays_in_place(tmp_path, layout):
    variables = zeros()
    arrays = dict(variables)
    result = Saver(variables).restore(save(tmp_path, OLD, layout))
    assert which(arrays) == "old"
    assert (result.restored, result.missing, result.unused) == (["a", "b", "c"], [], [])


@pytest.mark.parametrize(
    "source",
    [
        lambda run: run,
        lambda run: run / "checkpoint",
        lambda run: run / "m-1.index",
        lambda run: bytes(run / "m-1.data-00000-of-00001"),
        lambda run: shutil.make_archive(run, "zip", run),
        tfckpt.open,
    ],
)
def test_takes_any_path_that_open_takes(tmp_path, source):
    Saver(OLD).save(tmp_path / "run/m", 1)
    source = source(tmp_path / "run")
    for _ in range(2):  # the caller's checkpoint stays open
        Saver(variables := zeros()).restore(source)
        assert which(variables) == "old"


@corpus("valid")
@pytest.mark.filterwarnings("ignore::tfckpt.CheckpointWarning")
def test_restores_published_checkpoints(case):
    path = f"{case['files']}/{case['open']}"
    known = {name: t for name, t in case["tensors"].items() if t and t["sha256"]}
    tensors = tfckpt.open(path).tensors
    variables = {name: np.zeros(t["shape"], tensors[name].dtype) for name, t in known.items()}
    Saver(variables, allow_empty=True).restore(path)
    assert {n: digest(v) for n, v in variables.items()} == {
        n: t["sha256"] for n, t in known.items()
    }


TARGETS = {
    "fortran": lambda shape, dtype: np.zeros(shape, dtype, order="F"),
    "strided": lambda shape, dtype: np.zeros((*shape, 2), dtype)[..., 0],
    "reversed": lambda shape, dtype: np.zeros(shape, dtype)[::-1],
    "big-endian": lambda shape, dtype: np.zeros(shape, dtype.newbyteorder(">")),
    "masked": lambda shape, dtype: np.ma.zeros(shape, dtype),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("format", ["v2", "v1", "npz"])
def test_any_layout_of_the_target(tmp_path, target, format):
    large = np.arange(9 << 17, dtype=np.float64).reshape(-1, 3)  # more than one slab
    stored = {"grid": GRID, "reshaped": GRID, "complex": GRID * (1 + 2j), "large": large}
    expected = stored | {"reshaped": GRID.reshape(3, 8)}
    variables = {name: TARGETS[target](v.shape, v.dtype) for name, v in expected.items()}
    Saver(variables, reshape=True).restore(tfckpt.save(tmp_path / "m", stored, format=format))
    assert all(np.array_equal(variables[name], value) for name, value in expected.items())


@pytest.mark.parametrize(
    "value",
    [
        np.array(7),
        np.array(True),
        np.zeros((0, 3)),
        GRID.astype(ml_dtypes.bfloat16),
        np.array([1, -2], np.int8).view([("qint8", "i1")]),
        np.array(b"a\0", object),
        np.array([[b"\xff", b""], [b"a\0", b"bc"]], object),
        np.empty(0, object),
        np.array([b"ab", b"c"]),
        np.array(["né", ""]),
        np.array("scalar"),
    ],
    ids=repr,
)
def test_every_kind_of_array_comes_back(tmp_path, value):
    variables = zeros({"v": value})
    Saver(variables).restore(Saver({"v": value}).save(tmp_path / "m"))
    assert variables["v"].tolist() == value.tolist()


def test_quantized_values_fill_plain_integers(tmp_path):
    path = tfckpt.save(tmp_path / "m", {"q": np.array([1, -2], "i1").view([("qint8", "i1")])})
    Saver(variables := {"q": np.zeros(2, "i1")}).restore(path)
    assert variables["q"].tolist() == [1, -2]


MISFITS = [
    (GRID, np.zeros((6, 4), "f4"), r"\[6, 4\] here and \[4, 6\].*reshape=True"),
    (GRID[0], np.zeros((4, 6), "f4"), r"\[4, 6\] here and \[6\] in the checkpoint\."),
    (GRID, np.zeros((4, 6)), "float64 here and float32"),
    (GRID, np.zeros((4, 6), object), "string here and float32"),
    (b"long", np.zeros((), "S3"), "object array"),
    (b"a\0", np.zeros((), "S3"), "object array"),
    (b"\xff", np.zeros((), "U3"), "object array"),
]


@pytest.mark.parametrize(("stored", "target", "message"), MISFITS)
def test_a_misfit_changes_nothing_unless_strict_is_off(tmp_path, stored, target, message):
    path = tfckpt.save(tmp_path / "m", OLD | {"z": stored})
    variables = zeros() | {"z": target.copy()}
    with pytest.raises(CheckpointError, match=f"'z'.*{message}"):
        Saver(variables).restore(path)
    assert not any(variables[name].any() for name in OLD)
    result = Saver(variables).restore(path, strict=False)
    assert (result.missing, variables.pop("z").tolist()) == (["z"], target.tolist())
    assert which(variables) == "old"


def test_reshape_needs_the_same_size(tmp_path):
    with pytest.raises(CheckpointError, match=r"\[5\] here and \[4\]"):
        Saver({"a": np.zeros(5, "f4")}, reshape=True).restore(save(tmp_path, OLD, "v2"))


@pytest.mark.parametrize("value", [1.0, np.float32(1), [0.0] * 4, np.broadcast_to(GRID[0, 0], 4)])
def test_what_cannot_be_filled_changes_nothing(tmp_path, value):
    variables = zeros() | {"c": value}
    with pytest.raises(CheckpointError, match="'c': it is not a writable NumPy array"):
        Saver(variables).restore(save(tmp_path, OLD, "v2"))
    assert not variables["a"].any()


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("last", [GRID, np.ones(5 << 18, "f4"), np.array([b"text"], object)])
@pytest.mark.parametrize("damage", ["flip", "truncate", "delete"])
def test_damage_in_the_last_tensor_changes_nothing(tmp_path, strict, last, damage):
    path = tfckpt.save(tmp_path / "m", OLD | {"z": last}, max_shard_size=48)
    shard = tmp_path / "m.data-00001-of-00002"
    if damage == "flip":
        flip(shard, -1)
    elif damage == "truncate":
        shard.write_bytes(shard.read_bytes()[:-1])
    else:
        shard.unlink()
    variables = zeros() | {"z": last.copy()}
    before = fingerprints(variables)
    with pytest.raises(tfckpt.CorruptCheckpointError, match="'z'"):
        Saver(variables).restore(tfckpt.open(path, verify=False), strict=strict)
    assert fingerprints(variables) == before
    assert Saver(zeros()).restore(path).unused == ["z"]  # what nothing takes is not read


def test_without_strict_it_reports_the_rest(tmp_path):
    path, variables = save(tmp_path, OLD, "v2"), {"new": np.ones(1), "b": np.zeros(4, "f4")}
    with pytest.raises(KeyError, match="'new'"):
        Saver(variables).restore(path)
    assert not variables["b"].any()
    result = Saver(variables).restore(path, strict=False)
    assert (result.restored, result.missing, result.unused) == (["b"], ["new"], ["a", "c"])
    assert fingerprints(variables) == fingerprints({"new": np.ones(1), "b": OLD["b"]})


@pytest.mark.parametrize(("format", "order"), [("v2", "C"), ("v2", "F"), ("v1", "C"), ("npz", "C")])
def test_holds_about_one_tensor_at_a_time(tmp_path, format, order):
    stored = {f"w{n}": np.full((1024, 1024), n, "f4") for n in range(8)}
    path = tfckpt.save(tmp_path / "m", stored, format=format)
    variables = {name: np.zeros((1024, 1024), "f4", order) for name in stored}
    tracemalloc.start()
    try:
        Saver(variables).restore(path, threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * stored["w0"].nbytes
    assert (variables["w7"] == 7).all()


@pytest.mark.parametrize("strict", [True, False])
def test_a_damaged_header_is_damage_and_no_misfit(tmp_path, strict):
    tensors, path = {"a": GRID, "b": GRID}, tmp_path / "m.npz"
    tfckpt.save(path, tensors)
    flip(path, path.read_bytes().index(b"NUMPY"))
    variables = zeros(tensors)
    with pytest.raises(tfckpt.CorruptCheckpointError, match="tensor 'a'"):
        Saver(variables).restore(path, strict=strict)
    assert not variables["b"].any()
    assert Saver({"b": variables["b"]}).restore(path, strict=strict).unused == ["a"]
