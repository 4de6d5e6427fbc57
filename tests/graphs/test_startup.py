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
    def run(*nodes, init=None, **options):
        collections = (
            {"saved_model_main_op": CollectionDef(node_list={"value": [init]})} if init else {}
        )
        nodes = *nodes, graphs.variable("unused", [])
        meta = MetaGraphDef(graph_def=GraphDef(node=nodes), collection_def=collections)
        graphs.written(tmp_path / "model.meta", meta)
        path = tfckpt.save(tmp_path / "model", {"w": np.float32(2), "trees": "..."})
        graph, warned = graphs.freeze(path, tmp_path / "frozen.pb", outputs="out", **options)
        return by_name(graph), warned

    return run


def table(name):
    return node(name, "HashTableV2", shared_name=AttrValue(s=b"words"))


LOOKUP = placeholder(), table("table"), node("out", "LookupTableFindV2", "table", "x", "x")


@pytest.mark.parametrize("inference", [None, False])
@pytest.mark.parametrize(
    ("needy", "message"),
    [
        (node("needy", "LookupTableFindV2", "table", "x", "x", Tout=1), "fills this table"),
        (node("needy", "PyFunc", "x", Tout=AttrValue(list={"type": [1]})), "calls Python code"),
        (node("needy", "TPUReplicatedInput", "x", T=1), "needs a TPU"),
    ],
)
def test_what_no_user_can_supply_is_refused_or_cut_off(needy, message, inference, freeze):
    nodes = placeholder(), table("table"), needy, node("out", "Neg", "needy")
    with pytest.raises(CheckpointError, match=f"{message}.*--input-node"):
        freeze(*nodes, inference=inference)
    assert freeze(*nodes, inference=inference, inputs="needy")[0].keys() == {"needy", "out"}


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
    graph = graphs.variable("w", []), *steps, node("out", "Neg", "w")
    nodes, warned = freeze(*graph, init="init")
    assert (nodes["w"].attr["value"].tensor.float_val, warned) == ([1], "")
    nodes, warned = freeze(*graph, init="init", inference=False)
    assert nodes["w"].attr["value"].tensor.tensor_content == np.float32(2).tobytes()
    assert "init op sets 'w'" in warned


@pytest.mark.parametrize("op", ["Unstage", "FunctionBufferingResourceGetNext"])
def test_a_staging_area_or_a_prefetch_buffer_becomes_an_input(op, freeze):
    types = AttrValue(list={"type": [1, 1]})
    source = node("next", op, **{"dtypes" if op == "Unstage" else "output_types": types})
    nodes, warned = freeze(source, node("out", "Neg", "next:1"))
    assert (nodes.keys(), nodes["next_1"].op, warned) == ({"next_1", "out"}, "Placeholder", "")


def test_a_handle_that_is_fed_is_refused(freeze):
    with pytest.raises(CheckpointError, match=r"node 'out' \(ReadVariableOp\) can't be frozen"):
        freeze(placeholder(), node("out", "ReadVariableOp", "x"))
