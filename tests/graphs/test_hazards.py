"""Dropping a write is refused where the outputs would have seen it."""

import numpy as np
import pytest

import tfckpt
from tests.helpers import graphs
from tests.helpers.graphs import by_name, node, placeholder, variable
from tfckpt import CheckpointError
from tfckpt.messages.graph import AttrValue, GraphDef


@pytest.fixture
def freeze(tmp_path):
    def run(*nodes):
        graphs.written(tmp_path / "model.meta", GraphDef(node=[placeholder(), *nodes]))
        path = tfckpt.save(tmp_path / "model", {"w": np.float32([2])})
        graph, _ = graphs.freeze(path, tmp_path / "frozen.pb", outputs="out", inference=False)
        return by_name(graph)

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


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_write_in_the_other_branch_counts_only_in_a_loop(in_a_loop, freeze):
    enter, leave = ("Enter", "Exit") if in_a_loop else ("Identity", "Identity")
    frame = AttrValue(s=b"loop")
    nodes = (
        variable("w", [1], "VarHandleOp"),
        node("handle", enter, "w", frame_name=frame),
        node("fed", enter, "x", frame_name=frame),
        node("choice", "LogicalNot", "fed"),
        node("switch", "Switch", "handle", "choice"),
        node("read", "ReadVariableOp", "switch"),
        node("write", "AssignVariableOp", "switch:1", "choice"),
        node("written", "Identity", "choice", "^write"),
        node("merge", "Merge", "read", "written"),
        node("out", leave, "merge"),
    )
    if in_a_loop:  # The next iteration may take the branch that reads.
        with pytest.raises(CheckpointError, match=r"node 'read'.* after node 'write'"):
            freeze(*nodes)
    else:
        assert freeze(*nodes)["write"].op == "NoOp"
