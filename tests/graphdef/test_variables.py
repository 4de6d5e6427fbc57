"""A variable's key comes from the restore ops, and its role from the ops that update it."""

import numpy as np
import pytest

import tfckpt
from tests.helpers import graphs
from tests.helpers.graphs import GRAPHS, STRING, by_name, const, node, variable
from tfckpt import CheckpointError
from tfckpt.graphdef.load import load
from tfckpt.graphdef.roles import training_state
from tfckpt.messages.graph import AttrValue, CollectionDef, GraphDef, MetaGraphDef, VariableDef
from tfckpt.storage.source import Memory

WEIGHTS = {"a": np.float32([1]), "b": np.float32([2]), "whole": np.float32([3, 4])}


def saver(name, target, key, part="", through=None):
    value = f"{name}/{'through' if through else 'read'}"
    dtypes = AttrValue(list={"type": [1]})
    return [
        const(f"{name}/path", [], STRING),
        const(f"{name}/keys", [1], STRING, string_val=[key.encode()]),
        const(f"{name}/slices", [1], STRING, string_val=[part.encode()]),
        node(
            f"{name}/read",
            "RestoreV2",
            *(f"{name}/{n}" for n in ("path", "keys", "slices")),
            dtypes=dtypes,
        ),
        node(f"{name}/through", through or "Identity", f"{name}/read"),
        node(name, "Assign", target, value),
    ]


@pytest.fixture
def value_of(tmp_path):
    def run(name, *nodes, **meta):
        graph = GraphDef(node=[variable("a", [1]), variable("b", [1]), *nodes])
        graphs.written(tmp_path / "model.meta", MetaGraphDef(graph_def=graph, **meta))
        frozen, _ = graphs.freeze(
            tfckpt.save(tmp_path / "model", WEIGHTS), tmp_path / "out.pb", outputs=name
        )
        return np.frombuffer(
            by_name(frozen)[name].attr["value"].tensor.tensor_content, "f4"
        ).tolist()

    return run


def test_without_a_saver_the_name_is_the_key(value_of):
    assert value_of("b") == [2]


def test_without_a_saver_a_partition_is_in_the_collection(value_of):
    part = {"full_name": "whole", "full_shape": [2], "var_offset": [1], "var_shape": [1]}
    item = VariableDef(variable_name="a:0", save_slice_info_def=part).SerializeToString()
    assert value_of(
        "a", collection_def={"variables": CollectionDef(bytes_list={"value": [item]})}
    ) == [4]


def test_the_files_own_saver_wins(value_of):
    nodes = *saver("first", "a", "a"), *saver("second", "a", "b")
    assert value_of("a", *nodes, saver_def={"restore_op_name": "second"}) == [2]
    with pytest.raises(CheckpointError, match=r"node 'a'.*Savers disagree on its key \('a', 'b'\)"):
        value_of("a", *nodes)


def test_a_saver_for_another_checkpoint_loses(value_of):
    assert value_of("a", *saver("warm_start", "a", "elsewhere"), *saver("save", "a", "b")) == [2]


def test_a_key_that_belongs_to_another_variable_is_not_taken(value_of):
    with pytest.raises(CheckpointError, match=r"node 'b'.*its name is the key of 'a'"):
        value_of("b", *saver("save", "a", "b"))


def test_a_computed_value_is_not_guessed(value_of):
    with pytest.raises(CheckpointError, match=r"node 'a'.*from a value that the graph computes"):
        value_of("a", *saver("save", "a", "a", through="Neg"))


@pytest.mark.parametrize("part", ["2 1,2", "2", "2 0,1:0,1", "x 0,1", "2 -1,1", "2 2 0,1"])
def test_an_impossible_slice(part, value_of):
    assert value_of("a", *saver("save", "a", "whole", "2 1,1")) == [4]
    with pytest.raises(CheckpointError, match="impossible slice"):
        value_of("a", *saver("save", "a", "whole", part))


@pytest.mark.parametrize("name", ["training", "training_resource"])
def test_update_ops_give_roles_whatever_the_names(name):
    graph = load(Memory((GRAPHS / name / "model.meta").read_bytes(), "file"))
    state = training_state(graph, tfckpt.open(GRAPHS / name))
    slots = {f"dense/{v}/Custom{n}" for v in ("kernel", "bias") for n in ("", "_1")}
    assert state.optimizer == slots | {"beta1_power", "beta2_power"}
    assert state.averages == {"dense/kernel/Shadow": "dense/kernel"}
    assert state.weights == {"dense/kernel", "dense/bias"}


def test_sparse_slots_go_by_the_names_of_dense_ones():
    names = "w", "w/mine", "table", "table/mine", "table/other"
    step = node("step", "ApplyAdagrad", "w", "w/mine", "rate", "rate")
    graph = GraphDef(node=[*(variable(name, [1]) for name in names), const("rate", []), step])
    state = training_state(load(Memory(graph.SerializeToString(), "file")), names)
    assert state.optimizer == {"w/mine", "table/mine"}
