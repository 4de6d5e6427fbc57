"""The ops and edges that stand in for variables and calls. tests/oracle runs whole graphs."""

import numpy as np
import pytest

import tfckpt
from tests.helpers import graphs
from tests.helpers.graphs import FLOAT, by_name, freeze_fixture, node, placeholder, variable
from tfckpt.messages.graph import GraphDef


@pytest.fixture
def frozen(tmp_path):
    return lambda name: by_name(freeze_fixture(name, tmp_path / "frozen.pb")[0])


@pytest.mark.parametrize(("name", "batch_dims"), [("gather", 0), ("batch_gather", 1)])
def test_a_gather_works_on_the_axis_after_its_batch(name, batch_dims, frozen):
    nodes = frozen("resource_reads")
    gather = nodes[name]
    assert (gather.op, gather.input[:2]) == ("GatherV2", ["table", "ids"])
    assert gather.attr["batch_dims"].i == batch_dims
    assert nodes[gather.input[2]].attr["value"].tensor.int_val == [batch_dims]


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        ("Assign", ["Identity", "x"]),
        ("AssignAdd", ["Add", "w", "x"]),
        ("AssignSub", ["Sub", "w", "x"]),
    ],
)
def test_an_update_still_gives_its_result(update, expected, tmp_path):
    nodes = [placeholder(), variable("w", []), node("out", update, "w", "x", T=FLOAT)]
    graphs.written(tmp_path / "model.meta", GraphDef(node=nodes))
    path = tfckpt.save(tmp_path / "model", {"w": np.float32(2)})
    out = by_name(graphs.freeze(path, tmp_path / "frozen.pb", outputs="out")[0])["out"]
    assert [out.op, *out.input] == expected


def test_an_inlined_node_keeps_its_outputs_apart(frozen):
    """TopKV2 gives the values and then the indices. The model slices the indices."""
    nodes = {each.op: each for each in frozen("tf2_calls").values()}
    top = nodes["TopKV2"].name
    assert (nodes["Unpack"].input[0], nodes["StridedSlice"].input[0]) == (top, f"{top}:1")


def test_a_constant_stays_in_its_branch(frozen):
    """Only a control edge keeps it from running, and so from being chosen, in the other one."""
    nodes = frozen("branches")
    merge = nodes[nodes["ready"].input[0]]
    assert [nodes[name].op for name in merge.input] == ["Const", "Const"]
    # Each waits for an Identity of one output of a Switch: first the false one, then the true one.
    for name, port in zip(merge.input, ("", "1"), strict=True):
        assert nodes[name].input
        for control in nodes[name].input:
            switch, _, found = nodes[control.removeprefix("^")].input[0].partition(":")
            assert (nodes[switch].op, found) == ("Switch", port)
