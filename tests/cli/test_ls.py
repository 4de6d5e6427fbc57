import os

import numpy as np
import pytest

import tfckpt
from tests.helpers import trees
from tests.helpers.support import FIXTURES, corpus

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
    ("globs", "expected"),
    [(["*kernel"], [KERNEL]), (["g*", "*/bias", "enc/b???"], ["enc/bias", "global_step"])],
)
def test_globs(cli, model, globs, expected):
    assert names(cli("ls", model, "--json", *globs)) == expected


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
    assert kernel == pytest.approx(expected | {"norm": 506**0.5, "nan": 0, "inf": 0})
    assert (bias["nan"], bias["inf"]) == (1, 1)
    for layout in [], ["--tree"]:
        assert "[3, 4] 48 B 0 11 5.5 3.45205 22.4944 1 0 0" in "|".join(
            words(cli("ls", model, "--stats", *layout).out)
        )


def test_variable_names(cli, objects):
    row = "layer/w/.ATTRIBUTES/VARIABLE_VALUE float32 [2] 8 B dense/kernel"
    assert row in words(cli("ls", objects).out)
    assert words(cli("ls", objects, "dense/*").out)[1:3] == [row, ""]
    assert "dense/kernel" in cli("ls", objects, "--tree", "--stats").out


@pytest.mark.parametrize(
    ("flags", "labels"),
    [
        ("", [trees.GRAPH, "dense/bias", "dense/kernel", "opt/m"]),
        ("--tree", [trees.GRAPH, "dense/", "bias", "kernel", "opt/m"]),
        ("*e*", ["dense/bias", "dense/kernel"]),
        ("l/b/*", ["dense/bias"]),
        ("--strip-optimizer --exclude _*", ["dense/bias", "dense/kernel"]),
    ],
)
def test_listing_by_variable_names(cli, tmp_path, flags, labels):
    own = {"l/a": "dense/kernel", "l/b": "dense/bias"}
    ties = {"opt/_variables/0": "opt/m", "opt/iterations": "opt/m"}
    tensors = trees.objects({"l/a": 1, "l/b": 2, "opt/m": 3}, names=own, ties=ties)
    path = tfckpt.save(tmp_path / "c", tensors)
    heading, *rows = words(cli("ls", path, "--variable-names", *flags.split()).out.split("\n\n")[0])
    assert (heading, [row.split()[0] for row in rows]) == ("name dtype shape size", labels)


def test_json_keeps_the_keys_with_variable_names(cli, objects):
    assert set(names(cli("ls", objects, "--variable-names", "--json"))) == set(tfckpt.open(objects))


def test_metric_counters_are_not_the_models_parameters(cli, tmp_path):
    counters = {"keras_api/metrics/0/custom": [0, 0], "loss/total": 0, "loss/count": 0}
    counters |= {"recall/true_positives": [0] * 3, "recall/false_negatives": [0] * 3}
    weights = {"norm/mean": [0, 0], "norm/count": 0, "keras_api/metrics/0/encoder/kernel": 0}
    path = tfckpt.save(tmp_path / "c", trees.objects(counters | weights))
    listing = cli("ls", path, "--json", "--strip-optimizer").json
    assert (listing["parameters"], listing["parameters_by_role"]["metrics"]) == (4, 10)
    assert (listing["roles"]["model"], listing["roles"]["metrics"]) == (4 * 4, 4 * 10)
    assert "(metrics 10, model 4)" in tfckpt.open(path).with_variable_names()._repr_html_()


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


def names(result):
    return [each["name"] for each in result.json["tensors"]]


def test_parameters(cli, model, objects):
    listing = cli("ls", model, "--json").json
    assert listing["parameters"] == 12 + 4 + 1
    assert listing["parameters_by_role"] == {"model": 17, "optimizer": 24}
    assert words(cli("ls", model).out)[-1] == "41 parameters (optimizer 24, model 17)"
    assert words(cli("ls", objects).out)[-1] == "2 parameters (model 2)"
    assert cli("ls", model, "*Adam", "--json").json["parameters"] == 0


def test_sort_by_size(cli, model):
    expected = [KERNEL, f"{KERNEL}/Adam", f"{KERNEL}/Adam_1", "enc/bias", "global_step"]
    assert names(cli("ls", model, "--sort", "size", "--json")) == expected
    assert [line.split()[0] for line in words(cli("ls", model, "--sort=size").out)[1:6]] == expected


@pytest.mark.parametrize(
    ("flags", "labels"),
    [
        ("--depth 1", ["enc/", "global_step"]),
        ("--tree --depth 2", ["enc/", "bias", "dense/", "global_step"]),
        ("--depth 2 --sort size", ["enc/", "dense/", "bias", "global_step"]),
    ],
)
def test_depth(cli, model, flags, labels):
    table, totals = cli("ls", model, *flags.split()).out.split("\n\n")
    assert [line.split()[0] for line in table.splitlines()[1:]] == labels
    assert totals.startswith("5 tensors")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--strip-optimizer", ["enc/bias", KERNEL, "global_step"]),
        ("--strip-optimizer --include *kernel*", [KERNEL]),
        ("g* --include */bias", ["enc/bias", "global_step"]),
        ("--exclude *kernel* --exclude g*", ["enc/bias"]),
    ],
)
def test_selection(cli, model, flags, expected):
    result = cli("ls", model, "--json", *flags.split())
    assert (names(result), result.err) == (expected, "")


@pytest.mark.parametrize(("glob", "message"), [("*", "no tensor is left"), ("x", "matches 'x'")])
def test_a_wrong_exclusion(cli, model, glob, message):
    status, _, err = cli("ls", model, "--exclude", glob)
    assert (status, message in err) == (2, True)


def test_it_says_when_roles_are_a_guess(cli, objects):
    assert cli("ls", objects).err == ""
    os.remove(objects + ".data-00000-of-00001")
    status, _, err = cli("ls", objects)
    assert (status, "roles are guessed" in err, "missing" in err) == (0, True, True)


def test_shapes_and_axes_of_a_frozen_graph_are_not_parameters(cli):
    listing = cli("ls", FIXTURES / "frozen" / "frozen.pb", "--json").json
    assert set(listing["roles"]) == {"model", "other constants"}
    assert listing["parameters_by_role"] == {"model": listing["parameters"]}


def test_people_get_numbers_in_their_natural_order(cli, tmp_path):
    path = tfckpt.save(tmp_path / "m", {"layer_10": 1, "layer_2": 1})
    for command in ["ls", path], ["convert", path, tmp_path / "m.npz", "--dry-run"]:
        out = cli(*command).out
        assert out.index("layer_2") < out.index("layer_10")
