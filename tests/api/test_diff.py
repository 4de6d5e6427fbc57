import math

import crc32c
import ml_dtypes
import numpy as np
import pytest

import tfckpt
from tests.helpers.support import FIXTURES, corpus, flip

INF, NAN = math.inf, math.nan


@pytest.fixture
def diff(tmp_path):
    def compare(a, b, formats=("v2", "v2"), **options):
        sides = zip("ab", (a, b), formats, strict=True)
        paths = [tfckpt.save(tmp_path / f"{n}.{f}", tensors, format=f) for n, tensors, f in sides]
        return tfckpt.diff(*paths, **options)

    return compare


@pytest.mark.parametrize("formats", [("v2", "v1"), ("v1", "npz"), ("npz", "safetensors")])
def test_every_kind_of_change(diff, formats):
    same = {"same": [1.0, NAN], "empty": np.zeros((0, 2))}
    a = {"gone": 1, "old": [5, 6], "shape": [1, 2], "dtype": 1.5, "values": [1.0, 2, 10]}
    b = {
        "fresh": 2,
        "new": [5, 6],
        "shape": [[1, 2]],
        "dtype": np.float32(1),
        "values": [1.0, 1, 8],
    }
    found = diff(same | a, same | b, formats)
    assert (found.added, found.removed, found.renamed) == (["fresh"], ["gone"], {"old": "new"})
    assert {name: (c.kind, c.max_abs, c.max_rel) for name, c in found.changed.items()} == {
        "shape": ("shape", None, None),
        "dtype": ("dtype", 0.5, 0.5),
        "values": ("values", 2, 1),
    }
    assert found.changed["values"].detail.startswith("2 of 3 differ")
    assert repr(found).startswith("<Diff: 1 added, 1 removed, 3 changed, 1 renamed; 2 weights")
    assert found.unchanged == ["empty", "same"]
    assert found.same is False
    assert diff(same | a, same | a, formats).same is True


@pytest.mark.parametrize(
    ("a", "b", "tolerance", "gap"),
    [
        ([NAN, INF, -INF, 0.0], [-NAN, INF, -INF, -0.0], {}, None),
        ([NAN, 1], [NAN, 2], {}, (1, 0.5)),
        ([NAN], [1.0], {"atol": 1e300}, (INF, INF)),
        ([1.0], [INF], {"rtol": 1}, (INF, INF)),
        ([INF], [-INF], {}, (INF, INF)),
        ([1.0, 0], [0.0, 0], {}, (1, INF)),
        ([5e-324], [0.0], {}, (5e-324, INF)),
        ([3.0], [4.0], {"atol": 1}, None),
        ([3.0], [4.0], {"rtol": 0.25}, None),
        ([4.0], [3.0], {"rtol": 0.25}, (1, 1 / 3)),
        ([4.0], [2.0], {"rtol": 0.5, "atol": 1}, None),
        ([1e308], [-1e308], {}, (INF, 2)),
        ([2**62 + 1], [2**62], {}, (1, 2.0**-62)),
        ([2**63 - 1], [-(2**63)], {}, (2.0**64, 2)),
        (np.uint8([0]), np.uint8([255]), {}, (255, 1)),
        (np.int8([-128]), np.int8([64]), {}, (192, 3)),
        ([False], [True], {}, (1, 1)),
        ([4 + 4j], [1 + 0j], {}, (5, 5)),
        ([complex(NAN, 1)], [complex(NAN, 1)], {}, None),
        (*np.array([[1, NAN], [2, NAN]], ml_dtypes.bfloat16), {}, (1, 0.5)),
        ([b"ab", b"c"], [b"a", b"bc"], {"atol": 9}, (None, None)),
        ([b"a\0"], [b"a"], {}, (None, None)),
    ],
)
def test_values(diff, a, b, tolerance, gap):
    change = diff({"w": a}, {"w": b}, **tolerance).changed.get("w")
    assert (change and (change.kind, change.max_abs, change.max_rel)) == (gap and ("values", *gap))


@pytest.mark.parametrize(
    ("a", "b", "max_abs"),
    [
        (np.int64([-1, 2**53, -(2**63)]), np.float64([-1, 2**53, -(2**63)]), None),
        (np.int64([2**53 + 1]), np.float64([2**53]), 1),
        (np.uint64([2**64 - 1]), np.float32([2**64]), 1),
        (np.int64([2**53 + 1]), np.complex128([2**53]), 1),
        (np.int8([-1]), np.uint8([255]), 256),  # the same bytes
        (np.int32([1]), np.int32([1]).view("f4"), 1),
        (np.array([1.5, NAN, -INF], ml_dtypes.bfloat16), np.float16([1.5, NAN, -INF]), None),
        (np.array([256], ml_dtypes.bfloat16), np.int32([257]), 1),
        (np.float16([1]), np.float32([1 + 2**-20]), 2**-20),
        ([True, False], [1.0, -0.0], None),
        ([True], [2], 1),
        (np.complex64([2]), [2], None),
        ([2 + 3j], [2.0], 3),
        (np.zeros(0, "f2"), np.zeros(0, "i1"), None),
    ],
)
def test_ignore_dtype(diff, a, b, max_abs):
    for pair in ({"w": a}, {"w": b}), ({"w": b}, {"w": a}):
        assert diff(*pair).changed["w"].kind == "dtype"
        change = diff(*pair, ignore_dtype=True).changed.get("w")
        assert (change and (change.kind, change.max_abs)) == (max_abs and ("values", max_abs))


def test_strings_never_equal_numbers(diff):
    change = diff({"w": b"1"}, {"w": 1}, ignore_dtype=True, atol=INF).changed["w"]
    assert (change.kind, change.detail, change.max_abs) == ("dtype", "string -> int64", None)


def test_records_have_the_largest_change_first(diff):
    a = {"a": [9.0, 0], "b": [4.0, 4], "c": NAN, "d": 1, "gone": 2, "old": 3, "shape": [1]}
    b = {"a": [8.0, 0], "b": [3.0, 4], "c": 1.0, "d": 1.0, "come": 4, "new": 3, "shape": 1}
    records = diff(a, b).records()
    keys = "name", "kind", "new_name", "differing", "size", "max_abs", "max_rel", "relative_norm"
    assert all(record.keys() == {*keys, "detail", "variable_name"} for record in records)
    assert [tuple(record[key] for key in keys) for record in records] == [
        ("c", "values", None, 1, 1, INF, INF, INF),
        ("b", "values", None, 1, 2, 1, 1 / 3, pytest.approx(0.2)),
        ("a", "values", None, 1, 2, 1, 0.125, pytest.approx(0.125)),
        ("d", "dtype", None, 0, 1, 0, 0, 0),
        ("gone", "removed", *[None] * 6),
        ("come", "added", *[None] * 6),
        ("old", "renamed", "new", *[None] * 5),
        ("shape", "shape", *[None] * 6),
    ]
    assert diff(a, a).records() == []


@pytest.mark.parametrize("format", ["v1", "npz"])
def test_strings_across_formats(diff, format):
    strings = np.array([[b"", b"a\0"], [b"\xff", b"long" * 99]], object)
    found = diff(
        {"s": strings, "a": b"x", "n": b"1"}, {"s": strings, "b": b"x", "n": 1}, ("v2", format)
    )
    assert found.renamed == {"a": "b"}
    assert {name: c.detail for name, c in found.changed.items()} == {"n": "string -> int64"}


def test_variants_compare_by_their_bytes(tmp_path):
    original = tfckpt.open(FIXTURES / "2.21" / "v2-variant")
    [name] = (name for name, tensor in original.tensors.items() if tensor.tf_dtype == "variant")
    assert tfckpt.diff(original, tfckpt.save(tmp_path / "copy", original)).same
    moved = tfckpt.save(tmp_path / "moved", {"state": original.tensors[name]})
    assert tfckpt.diff(original, moved).renamed == {name: "state"}
    assert tfckpt.diff(original, original | {name: b""}).changed[name].kind in ("dtype", "shape")


def test_equal_checksums_prove_nothing(diff):
    # Any message followed by its own CRC has the same CRC.
    a, b = (m + crc32c.crc32c(m).to_bytes(4, "little") for m in (b"abcd", b"wxyz"))
    assert crc32c.crc32c(a) == crc32c.crc32c(b)
    a, b = np.frombuffer(a, "u1"), np.frombuffer(b, "u1")
    found = diff({"w": a, "old": a}, {"w": b, "new": b})
    assert (list(found.changed), found.renamed) == (["w"], {})


def test_renames_pair_by_content_then_by_name(diff):
    zeros = np.zeros(2, "f4")
    a = {"a/1/bias": zeros, "a/2/bias": zeros, "a/beta": zeros, "i": zeros.view("i4")}
    b = {"z/1/bias": zeros, "y/2/bias": zeros, "b/beta": zeros, "u": zeros.view("u4"), "c": zeros}
    found = diff(a, b)
    assert found.renamed == {"a/1/bias": "z/1/bias", "a/2/bias": "y/2/bias", "a/beta": "b/beta"}
    assert (found.removed, found.added) == (["i"], ["c", "u"])


def test_large_tensors(diff):
    a = np.arange(2_500_000, dtype="f4").reshape(5, -1)
    b = a.copy()
    b[0, 1], b[-1, -1] = 0.5, b[-1, -1] + 3
    found = diff({"w": a, "old": a}, {"w": b, "new": a}, ("v1", "npz"), threads=2)
    assert found.renamed == {"old": "new"}
    assert (
        found.changed["w"].detail
        == "2 of 2,500,000 differ, largest difference 3 (relative 1), |a-b|/|b| 1.33e-09"
    )


def test_damage_is_no_difference(tmp_path):
    a, b = (tfckpt.save(tmp_path / name, {"w": [1.0]}) for name in "ab")
    flip(f"{b}.data-00000-of-00001", 0)
    with pytest.raises(tfckpt.CorruptCheckpointError, match=r"b\.data"):
        tfckpt.diff(a, b)


@pytest.mark.parametrize("options", [{"rtol": -1}, {"atol": NAN}])
def test_bad_tolerances(diff, options):
    with pytest.raises(tfckpt.CheckpointError, match="0 or more"):
        diff({}, {}, **options)


@corpus("valid")
def test_published_checkpoints_equal_their_copies(case, tmp_path):
    path = case["files"] / (case["open"] or ".index")
    assert tfckpt.diff(path, tfckpt.convert(path, tmp_path / "copy")).same


def test_a_damaged_tensor_is_damage_and_no_change_of_shape(tmp_path):
    good, bad = (tfckpt.save(tmp_path / f"{name}.npz", {"w": np.ones(3)}) for name in "ab")
    damaged = (tmp_path / "b.npz").read_bytes().replace(b"'descr'", b"'dexcr'")
    (tmp_path / "b.npz").write_bytes(damaged)
    with pytest.raises(tfckpt.CorruptCheckpointError, match="'w'"):
        tfckpt.diff(good, bad)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32, np.int64])
@pytest.mark.parametrize(("rtol", "atol"), [(0, 0), (0.05, 0), (0, 3), (0.01, 2)])
def test_the_figures_of_a_tensor_with_few_changed_rows(diff, dtype, rtol, atol):
    """Its equal parts are not compared number by number, yet they count in the norm."""
    random = np.random.default_rng(0)
    b = random.uniform(20, 200, (1300, 1000)).astype(dtype)
    a = b.copy()
    a[600:610] += random.uniform(-9, 9, (10, 1000)).astype(dtype)
    change = diff({"w": a}, {"w": b}, rtol=rtol, atol=atol).changed["w"]
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert change.differing == np.count_nonzero(~np.isclose(a, b, rtol, atol))
    assert change.max_abs == abs(a - b).max()
    assert change.max_rel == pytest.approx((abs(a - b) / b).max())
    assert change.relative_norm == pytest.approx(np.linalg.norm(a - b) / np.linalg.norm(b))


def test_a_diff_is_neither_true_nor_false(tmp_path):
    path = tfckpt.save(tmp_path / "m", {"w": 1})
    with pytest.raises(tfckpt.CheckpointError, match=r"\.same"):
        bool(tfckpt.diff(path, path))


@pytest.mark.parametrize("format", ["v2", "v1", "npz", "safetensors"])
def test_large_tensors_are_renamed_across_formats(diff, format):
    values = np.arange(3 << 20, dtype="f4")
    other = np.append(values[:-1], np.float32(0))
    found = diff({"a": values, "b": other}, {"y": other, "z": values}, ("v2", format))
    assert found.renamed == {"a": "z", "b": "y"}
