import numpy as np
import pytest

import tfckpt
from tests.helpers.trees import V, objects


@pytest.fixture(autouse=True)
def checkpoints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tfckpt.save("a", {"gone": 1, "old": [5], "s": [1], "t": 1.0, "w": [3.0, 1]})
    tfckpt.save("b.npz", {"come": 2, "new": [5], "s": 1, "t": np.float16(1), "w": [np.nan, 1]})
    tfckpt.save("near", tfckpt.open("a") | {"w": [4.0, 1]})


def test_a_line_for_each_difference(cli):
    result = cli("diff", "a", "b.npz")
    assert result.status == 1
    assert [" ".join(line.split()) for line in result.out.splitlines()] == [
        "removed gone",
        "added come",
        "renamed old to new",
        "shape s int64 [1] -> int64 []",
        "dtype t float64 -> float16, largest difference 0 (relative 0), |a-b|/|b| 0",
        "values w 1 of 2 differ, largest difference inf (relative inf), |a-b|/|b| inf",
        "1 added, 1 removed, 3 changed, 1 renamed",
        "worst: w: 1 of 2 differ, largest difference inf (relative inf), |a-b|/|b| inf",
    ]


def test_a_half_precision_copy_against_a_tolerance(cli):
    tfckpt.save("full", {"a": [1 + 2**-13], "b": [1 + 2**-12], "c": [1.0]})
    tfckpt.save("half", tfckpt.open("full").cast("float16"))
    result = cli("diff", "full", "half", "--atol", "1e-3")
    assert ("3 changed" in result.out, "--ignore-dtype" in result.err) == (True, True)
    assert cli("diff", "full", "half", "--atol", "1e-3", "--ignore-dtype") == (0, "same\n", "")
    status, out, _ = cli("diff", "full", "half", "--ignore-dtype")
    assert (status, out.splitlines()[-3]) == (1, "2 changed")
    assert out.splitlines()[-1].startswith("worst: b: 1 of 1 differ, largest difference 0.000244")


def test_how_far_a_tensor_moved(cli):
    change = cli("diff", "a", "near", "--json").json["changed"]["w"]
    assert change["relative_norm"] == pytest.approx(1 / np.hypot(4, 1))


def test_json(cli):
    found = cli("diff", "a", "b.npz", "--json").json
    assert found.pop("changed")["w"]["max_abs"] == "Infinity"
    assert found == {
        "same": False,
        "added": ["come"],
        "removed": ["gone"],
        "renamed": {"old": "new"},
        "unchanged": [],
    }


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("a a.index", 0),
        ("a near", 1),
        ("a near --atol 1", 0),
        ("a near --atol 0.9", 1),
        ("a near --rtol 0.25 --threads 1", 0),
        ("near a --rtol 0.25", 1),
        ("a near --rtol -1", 2),
        ("a nope", 2),
    ],
)
def test_exit_status(cli, words, status):
    result = cli("diff", *words.split())
    assert (result.status, result.out == "same\n") == (status, status == 0)


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        ("--include w", "1 changed"),
        ("--include gone", "1 removed"),
        ("--include come --include t", "1 added, 1 changed"),
        ("--exclude ? --exclude *e", "1 renamed"),
    ],
)
def test_a_glob_need_match_only_one_side(cli, flags, verdict):
    assert verdict in cli("diff", "a", "b.npz", *flags.split()).out.splitlines()


@pytest.mark.parametrize("flags", ["--include nope", "--exclude nope", "--exclude *"])
def test_selecting_nothing_is_not_the_same(cli, flags):
    assert cli("diff", "a", "b.npz", *flags.split())[:2] == (2, "")


@pytest.fixture
def trained_and_exported():
    slots = {("model/layer/w", "opt", "m"): 3}
    own = {"model/layer/w": "dense/kernel", "model/layer/b": "dense/bias"}
    tfckpt.save(
        "trained", objects({"model/layer/w": 1, "model/layer/b": 2}, slots=slots, names=own)
    )
    own = {"variables/0": "dense/kernel", "variables/1": "dense/bias"}
    tfckpt.save("exported", objects({"variables/0": 1, "variables/1": 5}, names=own))


@pytest.mark.parametrize(
    ("flags", "changed"),
    [
        ("", ["dense/bias"]),
        ("--exclude dense/bias", []),
        ("--include model/*/w/*", []),
        ("--include variables/1/*", ["dense/bias"]),
    ],
)
def test_a_checkpoint_against_its_export(cli, trained_and_exported, flags, changed):
    words = "trained exported --variable-names --strip-optimizer --json " + flags
    result = cli("diff", *words.split())
    found = result.json
    assert (found["added"], found["removed"], found["renamed"]) == ([], [], {})
    assert (list(found["changed"]), result.status, result.err) == (changed, len(changed), "")


def test_the_object_graph_of_what_is_left_out_is_no_difference(cli, trained_and_exported):
    tfckpt.save("small", tfckpt.open("trained").select("*/w/.ATT*"))
    assert cli("diff", "trained", "small", "--include", "dense/kernel").out == "same\n"


def test_the_model_comes_first_and_a_dead_layer_is_named(cli):
    for path, moved in ("early", 1), ("late", 2):
        values = {"layer_10": moved * 9 - 8, "layer_2": moved, "dead": 1, "global_step": 0}
        slots = {("dead", "opt", "m"): moved**9, ("layer_2", "opt", "m"): 0}
        tfckpt.save(path, objects(values, slots=slots, names={"dead": "conv/kernel"}))
    lines = cli("diff", "late", "early").out.splitlines()
    assert [line.split()[1].split("/")[0] for line in lines[:3]] == ["layer_2", "layer_10", "dead"]
    assert lines[4] == f"1 weight didn't move: dead{V} (conv/kernel)"
    assert lines[5].startswith("worst: layer_10")
    assert "OPTIMIZER_SLOT" in tfckpt.diff("late", "early").records()[0]["name"]
    assert "(conv/kernel)" in cli("diff", "late", "early", "--strip-optimizer").out
