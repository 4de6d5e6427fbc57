import os
import re
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from tests.helpers.support import FIXTURES, flip

CUBE = np.arange(60).reshape(3, 4, 5)


@pytest.fixture
def show(cli, tmp_path):
    return lambda value, *options: cli(
        "show", tfckpt.save(tmp_path / "m", {"t": value}), "t", *options
    )


@pytest.mark.parametrize(
    ("value", "header", "printed", "as_json"),
    [
        (np.int64(7), "int64 []", "7", 7),
        (np.uint64([2**64 - 1]), "uint64 [1]", f"[{2**64 - 1}]", [2**64 - 1]),
        (np.array([True, False]), "bool [2]", "[ True False]", [True, False]),
        (np.zeros((0, 3), np.float32), "float32 [0, 3]", "[]", []),
        (np.float32([np.nan, -np.inf]), "float32 [2]", "[ nan -inf]", ["NaN", "-Infinity"]),
        (np.complex64(1 + 2j), "complex64 []", "1.+2.j", [1, 2]),
        (np.array([1.5, -2], ml_dtypes.bfloat16), "bfloat16 [2]", "[ 1.5 -2. ]", [1.5, -2]),
        (np.array([-8, 7], ml_dtypes.int4), "int4 [2]", "[-8  7]", [-8, 7]),
        (b"hi\x1b", "string []", r"b'hi\x1b'", "hi\x1b"),
        (
            np.array([b"a\0", b"\xff"], object),
            "string [2]",
            r"[b'a\x00' b'\xff']",
            ["a\0", "\udcff"],
        ),
    ],
)
def test_values(show, value, header, printed, as_json):
    status, out, err = show(value)
    assert (status, err) == (0, "")
    assert out.startswith(f"t: {header}, ")
    assert out.splitlines()[-1] == printed
    assert show(value, "--json").json["values"] == as_json


@pytest.mark.parametrize(
    ("typed", "index"),
    [
        ("1", 1),
        ("-2:", np.s_[-2:]),
        ("1,2,3", np.s_[1, 2, 3]),
        ("[:, 1:3]", np.s_[:, 1:3]),
        ("...,::-2", np.s_[..., ::-2]),
        ("5:9", np.s_[5:9]),
    ],
)
def test_slice(show, typed, index):
    shown = show(CUBE, "--slice", typed, "--json").json
    assert (shown["values"], shown["shape"]) == (CUBE[index].tolist(), list(CUBE[index].shape))
    assert show(CUBE, "--slice", typed).out.endswith(f"\n{CUBE[index]}\n")


@pytest.mark.parametrize("typed", ["3", "0,0,0,0", "...,...", "::0", "a", "", "9" * 30])
def test_a_wrong_slice(show, typed):
    status, out, err = show(CUBE, "--slice", typed)
    assert (status, out) == (2, "")
    assert "[3, 4, 5]" in err or "is no index" in err


@pytest.mark.parametrize(
    ("value", "middle"), [(np.arange(5000), " 2345 "), (b"a" * 999 + b"Z", "Z")]
)
def test_full(show, value, middle):
    assert middle not in show(value).out
    assert middle in show(value, "--full").out


def test_statistics_and_histogram(show):
    lines = show(np.repeat(np.float32([0.5, 12.5]), [30, 10])).out.splitlines()
    assert lines[1].split()[:6] == ["min", "0.5", "max", "12.5", "mean", "3.5"]
    bins = [line.split() for line in lines if " to " in line]
    assert [int(words[3]) for words in bins] == [30, *[0] * 10, 10]
    assert len(bins[0][4]) > len(bins[-1][4]) > 0


def test_names(cli, objects):
    for name in "dense/kernel", "dense/kernel:0", "layer/w/.ATTRIBUTES/VARIABLE_VALUE:0":
        assert cli("show", objects, name, "--json").json["values"] == [1, 2]
    status, _, err = cli("show", objects, "dense/kernal")
    assert (status, "Did you mean 'dense/kernel'" in err) == (2, True)


def test_a_variant_is_refused(cli):
    [(path, name), *_] = [
        (index, record["name"])
        for index in sorted(FIXTURES.glob("2.21/*.index"))
        for record in tfckpt.open(index).records()
        if record["dtype"] == "variant"
    ]
    status, out, err = cli("show", path, name)
    assert (status, out, "only TensorFlow can decode" in err) == (2, "", True)
    assert cli("ls", path, "--stats").status == 0


def test_a_name_that_really_ends_in_colon_zero(cli, tmp_path):
    path = tfckpt.save(tmp_path / "m", {"a": 1, "a:0": 2, "b:0": 3})
    shown = [cli("show", path, name, "--json").json["values"] for name in ("a", "a:0", "b")]
    assert shown == [1, 2, 3]


@pytest.mark.parametrize("shape", [(2000,), (7, 200), (6, 7, 30), (1, 1500, 1)])
def test_a_summary_is_what_numpy_prints(show, shape):
    values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    assert show(values).out.endswith(f"\n{np.array2string(values, 100)}\n")


@pytest.mark.parametrize("at_once", [1, 4, 7, 25])
@pytest.mark.parametrize(("typed", "index"), [("...", ...), ("::-1,1:,::2", np.s_[::-1, 1:, ::2])])
def test_values_in_several_chunks(show, monkeypatch, at_once, typed, index):
    monkeypatch.setattr("tfckpt.cli.show._AT_ONCE", at_once)
    shown = show(CUBE, "--slice", typed, "--json").json
    assert (shown["values"], shown["stats"]["max"]) == (CUBE[index].tolist(), 59)
    lines = show(CUBE, "--slice", typed, "--full").out.splitlines()
    numbers = re.findall(r"\d+", "".join(line for line in lines if line.strip()[:1] == "["))
    assert list(map(int, numbers)) == CUBE[index].ravel().tolist()


@pytest.mark.parametrize(
    "options", [[], ["--slice", "0:2"], ["--slice", ":,0"], ["--slice", "::2"]]
)
def test_memory_does_not_grow_with_the_tensor(cli, tmp_path, options):
    values = np.broadcast_to(np.arange(4000, dtype=np.float64), (6000, 4000))
    path = tfckpt.save(tmp_path / "m", {"t": values})
    tracemalloc.start()
    try:
        result = cli("show", path, "t", "--threads", 1, *options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        os.remove(path + ".data-00000-of-00001")
    assert (result.status, "min 0 " in result.out) == (0, True)
    assert peak < values.nbytes / 2


@pytest.mark.parametrize("options", [[], ["--slice", "0"], ["--json"]])
@pytest.mark.parametrize("value", [np.zeros(300_000), np.full(300_000, b"abc", object)])
def test_damage_is_found_before_anything_is_printed(cli, tmp_path, value, options):
    path = tfckpt.save(tmp_path / "m", {"t": value})
    flip(path + ".data-00000-of-00001", 700_000)
    status, out, err = cli("show", path, "t", *options)
    assert (status, out, "tensor 't'" in err) == (1, "", True)


@pytest.mark.parametrize(("typed", "index"), [("...", ...), ("::-3", np.s_[::-3])])
@pytest.mark.parametrize("dtype", [np.int64, bytes])
def test_the_summary_of_a_slice_that_is_not_loaded(show, monkeypatch, dtype, typed, index):
    monkeypatch.setattr("tfckpt.cli.show._AT_ONCE", 100)
    values = np.arange(10_000, 20_000).astype(dtype)
    assert show(values, "--slice", typed).out.splitlines()[-1] == str(values[index])
