"""`tfckpt convert --transpose` and `--metadata`."""

import numpy as np
import pytest
from safetensors import safe_open

import tfckpt
from tests.helpers.trees import objects

KERNEL = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)
SQUARE = np.float32([[1, 2], [3, 4]])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tfckpt.save("in", {"conv/kernel": KERNEL, "fc/kernel": SQUARE, "fc/bias": SQUARE[0]})


@pytest.mark.parametrize("axes", ["3,2,0,1", "(3, 2, 0, 1)", "-1,-2,0,1"])
def test_it_goes_by_the_names_before_renaming(cli, axes):
    flags = "--rename", "kernel", "w", "--transpose", "conv*", axes, "--transpose", "fc/k*", "1,0"
    assert cli("convert", "in", "out.npz", *flags).status == 0
    with np.load("out.npz") as out:
        assert out["conv/w"].tolist() == KERNEL.transpose(3, 2, 0, 1).tolist()
        assert (out["fc/w"].tolist(), out["fc/bias"].tolist()) == ([[1, 3], [2, 4]], [1, 2])


def test_a_glob_may_match_variable_names(cli):
    tfckpt.save("objects", objects({"layer/w": SQUARE}, names={"layer/w": "dense/kernel"}))
    cli("convert", "objects", "out", "--variable-names", "--transpose", "dense/*", "1,0")
    assert tfckpt.open("out")["dense/kernel"].tolist() == [[1, 3], [2, 4]]


def test_dry_run(cli):
    words = "in out --dry-run --transpose conv* 3,2,0,1 --transpose fc/k* 1,0 --rename conv c"
    lines = cli("convert", *words.split()).out.splitlines()
    assert [" ".join(line.split()) for line in lines] == [
        "rename conv/kernel -> c/kernel (transpose 3,2,0,1: [1, 2, 3, 4] -> [4, 3, 1, 2])",
        "keep fc/bias",
        "transpose fc/kernel (transpose 1,0: [2, 2] -> [2, 2])",
    ]
    plan = cli("convert", *words.split(), "--json").json["plan"]
    assert [entry["axes"] for entry in plan] == [[3, 2, 0, 1], None, [1, 0]]


def test_dry_run_follows_an_average_into_its_variable(cli):
    tfckpt.save("ema", {"w": SQUARE, "w/ExponentialMovingAverage": SQUARE})
    words = "convert ema out --dry-run --json --use-ema --transpose w 1,0"
    plan = cli(*words.split()).json["plan"]
    assert [(entry["new_name"], entry["axes"]) for entry in plan] == [(None, None), ("w", [1, 0])]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--transpose nope 1,0", "no tensor matches"),
        ("--transpose *kernel 1,0", "don't fit"),
        ("--transpose fc/kernel 1,1", "each axis once"),
        ("--transpose fc/kernel x", "or 3,2,0,1"),
        ("--transpose fc/kernel 1,0 --transpose f*l 1,0", "both 'fc/kernel' and 'f*l'"),
        ("--transpose fc/kernel 1,0 --transpose fc/kernel 0,1", "both"),
        ("--metadata format", "KEY=VALUE"),
        ("--metadata format=pt", "safetensors"),
    ],
)
def test_errors(cli, tmp_path, flags, message):
    status, out, err = cli("convert", "in", "out.npz", *flags.split())
    assert (status, out, message in err) == (2, "", True)
    assert not (tmp_path / "out.npz").exists()


@pytest.mark.parametrize("command", ["convert in", "average in in"])
def test_metadata(cli, command):
    flags = "--metadata", "format=pt", "--metadata", "note=a=b", "--metadata", "flag=true"
    assert cli(*command.split(), "-o", "m.safetensors", *flags).status == 0
    assert cli("convert", "m.safetensors", "n.safetensors", "--metadata", "note=").status == 0
    for file, note in ("m.safetensors", "a=b"), ("n.safetensors", ""):
        with safe_open(file, "np") as opened:
            assert opened.metadata() == {"format": "pt", "note": note, "flag": "true"}


@pytest.mark.parametrize(("typed", "dtype"), [("fp16", "float16"), ("bf16", "bfloat16")])
def test_short_spellings_of_dtypes(cli, typed, dtype):
    cli("convert", "in", "out", "--cast", typed)
    assert tfckpt.open("out").tensors["fc/bias"].tf_dtype == dtype
