"""tests/oracle/test_training_mode.py checks these warnings on graphs that TensorFlow builds."""

import numpy as np
import pytest

import tfckpt
from tests.helpers import graphs
from tests.helpers.graphs import const, node, placeholder, variable
from tfckpt.messages.graph import GraphDef


@pytest.mark.parametrize(
    ("rate", "is_training"),
    [(const("rate", [], float_val=[0.5]), True), (placeholder("rate"), False)],
)
def test_dropout_with_a_fixed_rate(tmp_path, rate, is_training):
    nodes = [
        *(placeholder(), variable("w", [1]), rate),
        node("dropout/Shape", "Shape", "x"),
        node("dropout/random", "RandomUniform", "dropout/Shape"),
        node("dropout/GreaterEqual", "GreaterEqual", "dropout/random", "rate"),
        node("out", "SelectV2", "dropout/GreaterEqual", "x", "w"),
    ]
    graph = graphs.written(tmp_path / "graph.pb", GraphDef(node=nodes))
    path = tfckpt.save(tmp_path / "model", {"w": np.float32([1])})
    _, said = graphs.freeze(path, tmp_path / "out.pb", graph=graph, outputs="out")
    assert ("'dropout/GreaterEqual'), as in training" in said) == is_training
