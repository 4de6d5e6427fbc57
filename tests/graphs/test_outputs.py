"""Freezing with no flags: which guesses it keeps, and which inputs it makes."""

import numpy as np
import pytest

import tfckpt
from tests.helpers import graphs
from tests.helpers.graphs import FLOAT, GRAPHS, node, placeholder, variable
from tfckpt.graphdef.nodes import Ref
from tfckpt.graphs import guess
from tfckpt.messages.graph import AttrValue, GraphDef

FLOATS = AttrValue(list={"type": [FLOAT, FLOAT]})


@pytest.fixture
def freeze(cli, tmp_path, monkeypatch):
    """Freeze these nodes after a layer `h`, as if the guess were `likely`."""

    def run(likely, *nodes, flags=("--json",)):
        layer = placeholder(), variable("w", [1]), node("h", "Mul", "x", "w", T=FLOAT)
        graphs.written(tmp_path / "model.meta", GraphDef(node=[*layer, *nodes]))
        path = tfckpt.save(tmp_path / "model", {"w": np.float32([2])})
        monkeypatch.setattr(guess, "outputs", lambda _: [*map(Ref, likely)])
        return cli("freeze", path, tmp_path / "frozen.pb", "--force", *flags)

    return run


def names(tensors):
    return [tensor["name"] for tensor in tensors]


def test_the_outputs_are_called_a_guess(cli, tmp_path):
    result = cli("freeze", GRAPHS / "training", tmp_path / "frozen.pb")
    assert result.out.split("outputs (a guess, best first)\n")[1].split()[0] == "head"
    _, warned = graphs.freeze(GRAPHS / "training", tmp_path / "frozen.pb")
    assert "the outputs are a guess, best first: 'head'" in warned


def test_three_are_kept_that_need_no_more_than_the_first(freeze):
    plain = [node(name, "Neg", "h", T=FLOAT) for name in "aefg"]
    labelled = placeholder("label"), node("b", "Sub", "h", "label", T=FLOAT)
    table = node("table", "HashTableV2"), node("fill", "InitializeTableV2", "table", "w", "w")
    lookup, python = node("c", "LookupTableFindV2", "table", "h", "w"), node("d", "PyFunc", "h")
    frozen = freeze("abcdefg", *plain, *labelled, *table, lookup, python).json
    assert (names(frozen["inputs"]), names(frozen["outputs"])) == (["x"], ["a", "e", "f"])
    assert frozen["guessed"]


def test_a_first_guess_that_cannot_be_frozen_is_left_out_and_named(freeze):
    result = freeze("ah", node("a", "PyFunc", "h"))
    assert names(result.json["outputs"]) == ["h"] and "likeliest output, 'a'" in result.err


def test_a_lesser_guess_hides_no_refusal_of_training(freeze):
    noise = node("gaussian_noise/draw", "RandomStandardNormal", "x")
    result = freeze("ah", noise, node("a", "Add", "h", "gaussian_noise/draw", T=FLOAT))
    assert result.status == 2 and "--no-inference" in result.err


def test_no_guess(freeze):
    assert "none looks likely. Name them with --output-node" in freeze("").err


def test_the_listing_names_an_estimators_features(freeze, cli, tmp_path):
    nodes = (
        node("next", "IteratorGetNext", "x", output_types=FLOATS),
        node(age := "dnn/input_layer/age_bucketized/Cast", "Neg", "next:1", T=FLOAT),
        node(other := "dnn/input_layer/concat", "Neg", "next", T=FLOAT),
        node("a", "AddN", age, other, "w", T=FLOAT),
    )
    assert freeze("a", *nodes).json["features"] == {"next_1": "age"}
    assert "feature: age" in freeze("a", *nodes, flags=()).out
    assert "feature: age" in cli("graph", tmp_path / "model").out
    assert names(freeze("a", *nodes, flags=("--json", "--set=next_0=1")).json["inputs"]) == [
        "next_1"
    ]


def test_a_placeholder_whose_default_is_a_queue_is_the_input(freeze):
    queue = node("next", "IteratorGetNext", "x", output_types=FLOATS)
    images = node("images", "PlaceholderWithDefault", "next", dtype=FLOAT)
    frozen = freeze("a", queue, images, node("a", "Mul", "images", "w", T=FLOAT)).json
    assert names(frozen["inputs"]) == ["images"]


def test_a_queue_inside_a_cond_is_refused(freeze):
    switch = node("switch", "Switch", "h", "x", T=FLOAT)
    queue = node("next", "IteratorGetNext", "switch:1", output_types=FLOATS)
    result = freeze("a", switch, queue, node("a", "Merge", "switch", "next", T=FLOAT))
    assert result.status == 2 and "node 'next' (IteratorGetNext) reads from a queue" in result.err
