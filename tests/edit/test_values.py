"""Casts and means."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from tests.helpers.support import FIXTURES, fingerprints, flip
from tests.helpers.trees import V, objects, opened, restored
from tfckpt import CheckpointError
from tfckpt.checkpoint import contents_of

# The largest value, and the first that is past rounding down to it.
LIMITS = {
    "float32": (2.0**128 - 2.0**104, 2.0**128 - 2.0**103),
    "bfloat16": (2.0**128 - 2.0**120, 2.0**128 - 2.0**119),
    "float16": (65504, 65520),
    "float8_e5m2": (57344, 61440),
    "float8_e5m2fnuz": (57344, 61440),
    "float8_e4m3fn": (448, 465),
    "float8_e4m3fnuz": (240, 248),
    "float8_e4m3b11fnuz": (30, 31),
    "float4_e2m1fn": (6, 7.01),
}
FLOATS = ["float64", *LIMITS]
OTHERS = {"int": np.int64(2**60 + 1), "bool": True, "complex": np.complex128(1e300j), "text": b"x"}


def numpy(name):
    if not hasattr(np, name) and not hasattr(ml_dtypes, name):
        pytest.skip(f"this ml_dtypes has no {name}")
    return np.dtype(getattr(ml_dtypes, name, name))


@pytest.mark.parametrize("target", FLOATS)
def test_cast_touches_every_float_and_nothing_else(tmp_path, target):
    def floats(dtype=None):
        present = [name for name in FLOATS if hasattr(np, name) or hasattr(ml_dtypes, name)]
        tensors = {n: np.array([[0, 0.5], [-1.5, 6]]).astype(numpy(dtype or n)) for n in present}
        edges = {"scalar": np.array(2.0), "empty": np.zeros((0, 2))}
        return tensors | {n: v.astype(numpy(dtype or "float64")) for n, v in edges.items()}

    view = opened(tmp_path, floats() | OTHERS).cast(target)
    assert fingerprints(opened(tmp_path, view)) == fingerprints(
        floats(target) | OTHERS | {"text": np.array(b"x", object)}
    )


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("target", LIMITS)
def test_overflow_is_an_error(tmp_path, target, sign):
    largest, beyond = (sign * float(value) for value in LIMITS[target])
    tensors = {"fits": [0, largest * (1 + 1e-9)], "big": [0, beyond], "huge": [sign * 1e300]}
    view = opened(tmp_path, tensors).cast(numpy(target))
    assert view["fits"].astype("f8")[1] == largest
    for name in "big", "huge":
        with pytest.raises(CheckpointError, match=f"overflows {target}") as caught:
            tfckpt.save(tmp_path / "out", view.select(name))
        assert caught.value.tensor == name
    assert not list(tmp_path.glob("*out*"))


@pytest.mark.parametrize(
    ("target", "value", "holds"),
    [
        ("float16", -np.inf, True),
        ("float16", np.nan, True),
        ("float8_e4m3fn", np.nan, True),
        ("float8_e4m3fn", np.inf, False),
        ("float4_e2m1fn", np.nan, False),
        ("float4_e2m1fn", np.inf, False),
    ],
)
def test_what_was_not_finite_stays_so_or_is_refused(tmp_path, target, value, holds):
    view = opened(tmp_path, {"w": [1, value]}).cast(numpy(target))
    if holds:
        np.testing.assert_equal(view["w"].astype("f8"), [1, value])
    else:
        with pytest.raises(CheckpointError, match="overflows"):
            view["w"]


def test_a_nan_hides_no_overflow(tmp_path):
    with pytest.raises(CheckpointError, match="70000 overflows"):
        opened(tmp_path, {"w": [np.nan, 7e4]}).cast("float16")["w"]


@pytest.mark.parametrize("target", ["int8", "complex64", "fp17", "", ",", None, 3, int])
def test_cast_takes_only_floats(tmp_path, target):
    with pytest.raises(CheckpointError, match="Choose one of: float32"):
        opened(tmp_path, {"w": 1.0}).cast(target)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("float32", [2**24, 1, 1, -(2**24)]),
        ("float16", [65504, 65504, 60000]),
        ("bfloat16", [256, 1, 1, 1, 1]),
        ("float8_e4m3fn", [448, 448, 64]),
        ("float64", [2.0**1023] * 3),
        ("float64", [2.0**-1074] * 3),
    ],
)
def test_average_sums_in_float64(tmp_path, dtype, values):
    inputs = [opened(tmp_path, {"w": np.array(float(v)).astype(numpy(dtype))}) for v in values]
    mean = np.array(float(sum(map(Fraction, values)) / len(values))).astype(numpy(dtype))
    assert fingerprints(tfckpt.average(inputs)) == fingerprints({"w": mean})


def test_average_streams_across_formats(tmp_path):
    arrays = np.random.default_rng(0).standard_normal((3, 1500, 1000), "f4")
    names = "a.npz", "b.safetensors", "c"
    mean = tfckpt.average(
        tfckpt.save(tmp_path / n, {"w": a}) for n, a in zip(names, arrays, strict=True)
    )
    expected = arrays.mean(0, "f8").astype("f4")
    np.testing.assert_array_equal(opened(tmp_path, mean)["w"], expected)
    np.testing.assert_array_equal(mean.tensors["w"][700:, 3:5], expected[700:, 3:5])


def test_all_else_comes_from_the_last(tmp_path):
    table = "t/.ATTRIBUTES/table"
    rests = [
        {"step": 1, "text": b"a", f"{table}-keys": [1, 2], f"{table}-values": [5.0, 6]},
        {"step": 4, "text": b"bc", f"{table}-keys": [2, 1], f"{table}-values": [6.0, 5]},
    ]
    mean = tfckpt.average(
        opened(tmp_path, objects({"w": n}, tables=["t"]) | rests[n]) for n in (0, 1)
    )
    assert {name: mean[name].tolist() for name in rests[1]} == rests[1]
    assert restored(mean, "w") == mean["w" + V] == 0.5


@pytest.mark.parametrize("other", [{"w": [1.0]}, {"w": np.float32(1)}, {"w": 1.0, "x": 1}, {}])
def test_average_refuses_a_mismatch(tmp_path, other):
    with pytest.raises(CheckpointError, match=r"name, shape or dtype of '[wx]'"):
        tfckpt.average([opened(tmp_path, other), opened(tmp_path, {"w": 1.0})])


def test_average_needs_all_its_inputs(tmp_path):
    path = tfckpt.save(tmp_path / "a", {"w": 1.0})
    for inputs, message in ([], "nothing to"), (path, "pass a list"), ([path, path + "bc"], "abc"):
        with pytest.raises(CheckpointError, match=message):
            tfckpt.average(inputs)


@pytest.mark.parametrize("spoiled", ["a.npz", "b.npz"])
def test_a_damaged_input_is_not_taken_for_another_model(tmp_path, spoiled):
    paths = [tfckpt.save(tmp_path / name, {"w": np.ones(3)}) for name in ("a.npz", "b.npz")]
    flip(tmp_path / spoiled, (tmp_path / spoiled).read_bytes().index(b"NUMPY"))
    with pytest.raises(tfckpt.CorruptCheckpointError, match=f"{spoiled}: tensor 'w'"):
        tfckpt.average(paths)


@pytest.mark.parametrize(("short", "full"), [("fp16", "float16"), ("bf16", "bfloat16")])
def test_short_spellings(tmp_path, short, full):
    assert opened(tmp_path, {"w": 1.0}).cast(short).tensors["w"].tf_dtype == full


@pytest.mark.parametrize("table", ["t/.ATTRIBUTES/table", "MutableHashTable"])
def test_a_hash_table_that_grew_comes_from_the_last_input(tmp_path, table):
    def save(rows, width=2):
        tensors = {"-keys": np.arange(rows), "-values": np.full((rows, width), float(rows))}
        return opened(tmp_path, {table + k: v for k, v in tensors.items()} | {"w": float(rows)})

    assert fingerprints(tfckpt.average([save(0), save(2), save(4)])) == fingerprints(
        dict(save(4)) | {"w": 2.0}
    )
    with pytest.raises(CheckpointError, match="shape"):
        tfckpt.average([save(2), save(2, width=3)])


def test_the_quick_cast_to_float16_gives_numpys_bits(tmp_path):
    """Every finite float16, the ties between them, the floats next to both, and random bits."""
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    edges = np.concatenate([halves, (halves[:-1] + halves[1:]) / 2]).view(np.uint32)
    beyond = np.float32(65520).view(np.uint32)
    random = np.random.default_rng(0).integers(0, beyond, 1 << 19, np.uint32)
    bits = np.concatenate([edges, edges + 1, edges[1:] - 1, random, [beyond - 1]]).astype(np.uint32)
    finite = np.concatenate([bits, bits | np.uint32(1 << 31)]).view(np.float32)
    tensors = {"finite": finite, "special": np.append(finite, np.float32([np.nan, -np.inf]))}
    view = opened(tmp_path, tensors).cast("float16")
    for name, values in tensors.items():
        assert view[name].tobytes() == values.astype(np.float16).tobytes()


def test_one_overflow_among_many_values_is_an_error(tmp_path):
    values = np.zeros(1 << 20, np.float32)
    values[-5] = -65520
    with pytest.raises(CheckpointError, match="-65520 overflows float16"):
        opened(tmp_path, {"w": values}).cast("float16")["w"]


def test_complex_weights_and_weights_named_like_a_table_are_averaged(tmp_path):
    def tensors(n):
        pair = dict.fromkeys(["attention-keys", "attention-values"], np.float32([n]))
        return pair | {"z": np.complex64(complex(n, np.inf)), "y": [complex(1e308, n)]}

    mean = tfckpt.average(opened(tmp_path, tensors(n)) for n in (1, 3))
    assert fingerprints(mean) == fingerprints(tensors(2))


def test_no_counter_is_averaged(tmp_path):
    counters = "global_step", "train/global_step", "epoch", "beta1_power", "Adam/iter"
    weights = "w", "w/Adam", "quantizer/step"
    mean = tfckpt.average(
        opened(tmp_path, dict.fromkeys(counters + weights, n)) for n in (1.0, 3.0)
    )
    assert dict(mean) == dict.fromkeys(counters, 3) | dict.fromkeys(weights, 2)


def test_the_files_of_one_checkpoint_count_once(tmp_path, cli):
    for step, value in (1, 0.0), (2, 10.0):
        tfckpt.save(tmp_path / f"m-{step}", {"w": value})
    (tmp_path / "m-1.meta").touch()
    files = sorted(tmp_path.glob("m-*"))
    assert tfckpt.average(files)["w"] == 5
    assert len(cli("average", *files, "-o", tmp_path / "mean.npz", "--json").json["inputs"]) == 2
    assert tfckpt.load(tmp_path / "mean.npz")["w"] == 5


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("rename", [str, lambda name: name.replace("/", ".")])
def test_a_cast_does_not_narrow_training_state(tmp_path, dtype, rename):
    state = {"w/Adam_1": [2e-9], "Adam/beta_2": 0.999, "global_step": 70_001}
    state = {name: np.float32(value) for name, value in state.items()}
    checkpoint = opened(tmp_path, state | {"w": np.ones(1, "f4")}).rename(rename)
    cast = dict(checkpoint.cast(dtype))
    assert cast.pop("w").dtype.name == dtype
    assert fingerprints(cast) == fingerprints({rename(n): v for n, v in state.items()})
    assert {array.dtype.name for array in checkpoint.cast("float64").values()} == {"float64"}


@pytest.mark.parametrize(("old", "new"), [("bfloat16", "float16"), ("float16", "bfloat16")])
def test_a_cast_between_16_bit_floats_spares_training_state(tmp_path, old, new):
    state = {"w/Adam_1": np.array([2e-9, 0.999], old)}  # each of the two dtypes loses one of these
    cast = dict(opened(tmp_path, state | {"w": np.ones(2, old)}).cast(new))
    assert fingerprints(cast) == fingerprints(state | {"w": np.ones(2, new)})


@pytest.mark.parametrize("name", ["2.21/v2-partitioned", "2.21/v2-max-shard-size"])
def test_a_cast_joins_all_slices(tmp_path, name):
    before = tfckpt.open(FIXTURES / name)
    after = tfckpt.open(tfckpt.save(tmp_path / "m", before.cast("float64")))
    assert any(array.partitions for array in contents_of(before).arrays.values())
    assert not any(array.partitions for array in contents_of(after).arrays.values())
    assert tfckpt.diff(before, after, ignore_dtype=True).same
