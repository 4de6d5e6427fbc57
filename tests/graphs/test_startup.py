"""State and code outside a graph's variables: each is kept, refused or warned of."""

import numpy as np
import pytest

import tfckpt
from tests.helpers import graphs
from tests.helpers.graphs import STRING, by_name, const, node, placeholder
from tfckpt import CheckpointError
from tfckpt.messages.graph import AttrValue, CollectionDef, GraphDef, MetaGraphDef


@pytest.fixture
def freeze(tmp_path):
    def run(*nodes, init=None):
        collections = (
            {"saved_model_main_op": CollectionDef(node_list={"value": [init]})} if init else {}
        )
        meta = MetaGraphDef(graph_def=GraphDef(node=nodes), collection_def=collections)
        graphs.written(tmp_path / "model.meta", meta)
        path = tfckpt.save(tmp_path / "model", {"w": np.float32(2), "trees": "..."})
        graph, warned = graphs.freeze(path, tmp_path / "frozen.pb", outputs="out")
        return by_name(graph), warned

    return run


def table(name):
    return node(name, "HashTableV2", shared_name=AttrValue(s=b"words"))


LOOKUP = placeholder(), table("table"), node("out", "LookupTableFindV2", "table", "x", "x")


def test_a_table_that_nothing_fills(freeze):
    nodes, warned = freeze(*LOOKUP)
    assert "init_all_tables" not in nodes
    assert "neither the graph nor the checkpoint fills the table 'table'" in warned


def test_a_table_is_filled_through_another_node_and_from_a_file(freeze):
    path = const("path", [], STRING, string_val=[b"words.txt"])
    fill = node("fill", "InitializeTableFromTextFileV2", "twin", "path")
    nodes, warned = freeze(*LOOKUP, table("twin"), path, fill)
    assert list(nodes["init_all_tables"].input) == ["^fill"]
    assert "needs the asset file 'words.txt'" in warned and "the node 'path'" in warned


def test_the_init_op_sets_up_a_custom_resource(freeze):
    model = node("model", "CustomModel", shared_name=AttrValue(s=b"model"))
    steps = node("load", "CustomLoad", "model"), node("init", "NoOp", "^load")
    nodes, _ = freeze(model, *steps, node("out", "CustomPredict", "model"), init="init")
    assert list(nodes["init_all_tables"].input) == ["^load"]


def test_restored_state_that_is_no_table_is_refused(freeze):
    strings = [const(n, [1], STRING, string_val=[v]) for n, v in (("k", b"trees"), ("s", b""))]
    read = node("read", "RestoreV2", "s", "k", "s", dtypes=AttrValue(list={"type": [STRING]}))
    trees = node("trees", "BoostedTreesEnsembleResourceHandleOp")
    restore = node("restore", "BoostedTreesDeserializeEnsemble", "trees", "read", "read")
    with pytest.raises(CheckpointError, match=r"node 'trees' .* node 'restore' .* its state"):
        freeze(*strings, read, trees, restore, node("out", "BoostedTreesPredict", "trees"))


def test_the_init_op_overwrites_a_saved_variable(freeze):
    steps = const("one", [], float_val=[1]), node("init", "Assign", "w", "one")
    nodes, warned = freeze(graphs.variable("w", []), *steps, node("out", "Neg", "w"), init="init")
    assert nodes["w"].attr["value"].tensor.tensor_content == np.float32(2).tobytes()
    assert "init op sets 'w'" in warned


def test_python_code(freeze):
    _, warned = freeze(placeholder(), node("out", "PyFunc", "x"))
    assert "the Python code that 'out' calls" in warned


def test_a_handle_that_is_fed_is_refused(freeze):
    with pytest.raises(CheckpointError, match=r"node 'out' \(ReadVariableOp\) can't be frozen"):
        freeze(placeholder(), node("out", "ReadVariableOp", "x"))
