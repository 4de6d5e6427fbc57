import os

import numpy as np
import pytest

from tests.helpers.support import corpus

KERNEL = "enc/dense/kernel"


def words(out):
    return [" ".join(line.split()) for line in out.splitlines()]


def test_lists_by_name_with_totals_and_roles(cli, model):
    status, out, err = cli("ls", model)
    assert (status, err) == (0, "")
    assert words(out)[:3] == [
        "name dtype shape size",
        "enc/bias float32 [4] 16 B",
        f"{KERNEL} float32 [3, 4] 48 B",
    ]
    assert f"5 tensors, 168 B (v2, {model})" in words(out)
    assert "optimizer 96 B 57%" in words(out)


def test_json(cli, model):
    listing = cli("ls", model, "--json").json
    assert (listing["path"], listing["format"], listing["nbytes"]) == (model, "v2", 168)
    assert (listing["roles"]["optimizer"], sum(listing["roles"].values())) == (96, 168)
    assert listing["tensors"][1] == {
        "name": KERNEL,
        "dtype": "float32",
        "shape": [3, 4],
        "nbytes": 48,
        "role": "model",
        "variable_name": None,
    }


@pytest.mark.parametrize(
    ("globs", "names"),
    [(["*kernel"], [KERNEL]), (["g*", "*/bias", "enc/b???"], ["enc/bias", "global_step"])],
)
def test_globs(cli, model, globs, names):
    assert [each["name"] for each in cli("ls", model, "--json", *globs).json["tensors"]] == names


def test_a_glob_that_matches_nothing(cli, model):
    status, out, err = cli("ls", model, "dense")
    assert (status, out) == (2, "")
    assert "'*dense*'" in err


def test_tree(cli, model):
    out = cli("ls", model, "--tree").out
    assert words(out)[1] == "enc/ 4 tensors 160 B"
    assert "\n  bias " in out
    assert out.count("float32") == 4


def test_stats(cli, model):
    records = cli("ls", model, "--stats", "--json").json["tensors"]
    bias, kernel = (record["stats"] for record in records[:2])
    expected = {"min": 0, "max": 11, "mean": 5.5, "std": np.arange(12).std(), "zeros": 1}
    assert kernel == pytest.approx(expected | {"nan": 0, "inf": 0})
    assert (bias["nan"], bias["inf"]) == (1, 1)
    for layout in [], ["--tree"]:
        assert "[3, 4] 48 B 0 11 5.5 3.45205 1 0 0" in "|".join(
            words(cli("ls", model, "--stats", *layout).out)
        )


def test_variable_names(cli, objects):
    row = "layer/w/.ATTRIBUTES/VARIABLE_VALUE float32 [2] 8 B dense/kernel"
    assert row in words(cli("ls", objects).out)
    assert words(cli("ls", objects, "dense/*").out)[1:3] == [row, ""]
    assert "dense/kernel" in cli("ls", objects, "--tree", "--stats").out


def test_an_index_is_enough_except_for_stats(cli, objects):
    os.remove(objects + ".data-00000-of-00001")
    assert len(cli("ls", objects, "--json").json["tensors"]) == 2
    status, _, err = cli("ls", objects, "--stats")
    assert (status, "missing" in err) == (1, True)


@corpus("valid", "index-only")
def test_published_checkpoints(cli, case):
    path = case["files"] / (case["open"] or ".index")
    assert len(cli("ls", path, "--json").json["tensors"]) == len(case["tensors"])
    assert cli("ls", path, "--tree").status == 0
