"""Dropping a write is refused where the outputs would have seen it."""

import numpy as np
import pytest

import tfckpt
from tests.helpers import graphs
from tests.helpers.graphs import by_name, node, placeholder, variable
from tfckpt import CheckpointError
from tfckpt.messages.graph import GraphDef


@pytest.fixture
def freeze(tmp_path):
    def run(*nodes):
        graphs.written(tmp_path / "model.meta", GraphDef(node=[placeholder(), *nodes]))
        path = tfckpt.save(tmp_path / "model", {"w": np.float32([2])})
        return by_name(graphs.freeze(path, tmp_path / "frozen.pb", outputs="out")[0])

    return run


def test_a_write_changes_the_shape_only_of_a_variable_that_has_no_fixed_one(freeze):
    steps = node("write", "AssignVariableOp", "w", "x"), node("out", "VariableShape", "w", "^write")
    assert freeze(variable("w", [1], "VarHandleOp"), *steps)["out"].op == "Shape"
    with pytest.raises(CheckpointError, match=r"node 'out'.* after node 'write'"):
        freeze(variable("w", [-1], "VarHandleOp"), *steps)


def test_the_result_of_an_update_that_follows_another(freeze):
    first, second = (
        node("first", "AssignAdd", "w", "x"),
        node("out", "AssignAdd", "w", "x", "^first"),
    )
    with pytest.raises(CheckpointError, match=r"node 'out'.* after node 'first'"):
        freeze(variable("w", [1]), first, second)


def test_a_write_through_another_node_of_the_same_variable(freeze):
    twin = variable("twin", [1], "VarHandleOp")
    write = node("write", "AssignVariableOp", "twin", "x")
    nodes = variable("w", [1], "VarHandleOp"), write, node("out", "ReadVariableOp", "w", "^write")
    assert "twin" not in freeze(twin, *nodes)
    twin.attr["shared_name"].s = b"w"
    with pytest.raises(CheckpointError, match=r"node 'out'.* after node 'write'"):
        freeze(twin, *nodes)
