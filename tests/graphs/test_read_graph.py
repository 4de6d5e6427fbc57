import shutil
import subprocess
import sys

import pytest

import tfckpt
from tests.helpers import graphs
from tests.helpers.graphs import EXPECTED, GRAPHS
from tfckpt.messages.graph import AttrValue, GraphDef, MetaGraphDef


def names(tensors):
    return [tensor.name for tensor in tensors]


@pytest.mark.parametrize("name", ["training", "training_resource"])
def test_a_training_graph(name):
    graph = tfckpt.read_graph(GRAPHS / name)
    assert graph.tensorflow_version == "2.21.0"
    assert graph.inputs == [("x", "float32", (None, 3))]  # and not the labels
    assert graph.outputs[0] == ("head", "float32", (None, 2))
    assert (graph.signatures, graph.missing, graph.ops["RestoreV2"]) == ({}, [], 1)
    variables = {variable.name: variable for variable in graph.variables}
    assert variables["dense/bias"] == ("dense/bias", "dense/bias", "float32", (2,), "trainable")
    assert variables["dense/bias/Custom_1"].role == variables["beta1_power"].role == "optimizer"
    assert variables["dense/kernel/Shadow"].role == "moving average"


def test_a_tf2_saved_model():
    graph = tfckpt.read_graph(GRAPHS / "tf2_calls")
    [(name, signature)] = graph.signatures.items()
    assert (name, list(signature.outputs)) == ("serving_default", ["best", "second"])
    assert signature.inputs["x"] == ("serving_default_x", "float32", (None, 3))
    assert names(graph.outputs) == EXPECTED["tf2_calls"]["outputs"]
    roles = {variable.key.split("/")[0]: variable.role for variable in graph.variables}
    assert roles == {"first": "trainable", "second": "trainable", "offset": "other"}
    assert graph.ops["TopKV2"] == 1


def test_the_serving_graph_of_several():
    graph = tfckpt.read_graph(GRAPHS / "saved_model_v1")
    assert (list(graph.signatures), names(graph.inputs)) == (["ids", "serving_default"], ["words"])
    assert graph.missing == ["local"]


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("queue", ["batch:1"]),
        ("iterator", ["rate", "IteratorGetNext:0"]),
        ("loop", ["x"]),
        ("batch_norm", ["training", "x"]),
        ("several_savers", ["x"]),
        ("partitioned", ["ids"]),
    ],
)
def test_guesses(name, inputs):
    graph = tfckpt.read_graph(GRAPHS / name)
    assert (names(graph.inputs), graph.outputs[0].name) == (inputs, "out")


@pytest.mark.skipif(not graphs.read_shared_cases(), reason="TFCKPT_GRAPHS is not set")
def test_guesses_on_published_graphs():
    first, five = [], []
    for case in graphs.read_shared_cases():
        graph = tfckpt.read_graph(case["folder"] / "files")
        if not graph.signatures and not case["folder"].name.startswith("made-"):
            first.append(case["outputs"][0] in names(graph.outputs[:1]))
            five.append(case["outputs"][0] in names(graph.outputs[:5]))
    assert sum(first) >= 0.7 * len(first) > 0
    assert sum(five) >= 0.85 * len(five)


def test_keys_and_what_the_checkpoint_lacks():
    graph = tfckpt.read_graph(tfckpt.open(GRAPHS / "swapped_keys").select("a"))
    assert {variable.name: variable.key for variable in graph.variables} == {"a": "b", "b": "a"}
    assert graph.missing == ["b"]


@pytest.mark.parametrize(
    "file", ["training/model.meta", "several_savers/graph.pbtxt", "tf2_calls/saved_model.pb"]
)
def test_a_lone_graph(file, tmp_path):
    whole = tfckpt.read_graph(GRAPHS / file)
    assert whole.checkpoint is not None
    for path in shutil.copy(GRAPHS / file, tmp_path), tmp_path:
        alone = tfckpt.read_graph(path)
        assert (alone.outputs, alone.missing, alone.checkpoint) == (whole.outputs, [], None)


def test_a_frozen_graph(tmp_path):
    path = tfckpt.freeze(GRAPHS / "training", tmp_path / "frozen.pb", outputs="head")
    for graph in tfckpt.read_graph(path), tfckpt.read_graph(tfckpt.open(path)):
        assert (names(graph.inputs), names(graph.outputs), graph.variables) == (["x"], ["head"], [])


def test_every_leaf_of_a_frozen_graph_is_an_output(tmp_path):
    leaves = [graphs.node(f"key{i}", "Identity", "y") for i in range(12)]
    leaves += [graphs.node("echo", "Identity", "x"), graphs.node("fixed", "Identity", "c")]
    body = [graphs.placeholder(), graphs.const("c", [2]), graphs.node("y", "Mul", "x", "c")]
    graph = tfckpt.read_graph(graphs.written(tmp_path / "g.pb", GraphDef(node=body + leaves)))
    assert sorted(names(graph.outputs)) == sorted(names(leaves))


@pytest.mark.parametrize("name", graphs.FREEZABLE)
def test_nodes_come_after_their_inputs_and_without_machinery(name):
    graph = tfckpt.read_graph(GRAPHS / name)
    later = set(names(graph.nodes))
    assert {tensor.name.partition(":")[0] for tensor in graph.outputs} <= later
    for node in graph.nodes:
        assert node.op == "Merge" or later.isdisjoint(i.partition(":")[0] for i in node.inputs)
        assert not node.name.startswith(("gradients", "save/", "init"))
        later.remove(node.name)


def test_the_nodes_of_a_tf2_model_have_their_frozen_names(tmp_path):
    nodes = tfckpt.read_graph(GRAPHS / "tf2_calls").nodes
    assert nodes[0] == ("serving_default_x", "Placeholder", (), "float32", (None, 3))
    frozen = graphs.by_name(graphs.freeze_fixture("tf2_calls", tmp_path / "frozen.pb")[0])
    computed = [node for node in nodes if not node.op.startswith("Identity")]
    assert {"MatMul", "TopKV2"} <= {node.op for node in computed}
    assert all(frozen[node.name].op == node.op for node in computed)


def test_calls_that_cannot_be_inlined_are_listed_as_they_are(tmp_path):
    meta = MetaGraphDef(object_graph_def={"nodes": [{}]})
    meta.signature_def["serving_default"].outputs["y"].name = "out:0"
    meta.graph_def.node.extend([graphs.placeholder(), graphs.call("out", "f0", "x")])
    for level in range(40):  # Each function calls the next one twice.
        body = [graphs.call(n, f"f{level + 1}", i) for n, i in (("b", "a"), ("c", "b:output:0"))]
        graphs.add_function(meta.graph_def, f"f{level}", body, "c:output:0")
    graphs.add_function(meta.graph_def, "f40", [graphs.node("n", "Neg", "a", T=1)], "n:y:0")
    assert names(tfckpt.read_graph(graphs.written(tmp_path / "m.meta", meta)).nodes) == ["x", "out"]


def test_a_graph_is_made_without_nodes():
    graph = tfckpt.Graph("g.pb", None, 0, [], [], {}, {}, [], [], None)
    assert graph.nodes == [] and "no outputs" in graph._repr_html_()


def test_a_notebook_folds_all_but_the_interface_and_the_scopes():
    page = tfckpt.read_graph(GRAPHS / "training")._repr_html_()
    shown, _, folded = page.partition("<details>")
    assert "likely outputs" in shown and "forward pass" in shown
    assert "beta1_power" in folded and "ApplyAdam" in folded
    assert "beta1_power" not in shown and "<details open" not in folded


def test_a_damaged_checkpoint_leaves_the_summary(tmp_path):
    run = shutil.copytree(GRAPHS / "training", tmp_path / "run")
    (run / "model.index").write_bytes((run / "model.index").read_bytes()[:-9])
    with pytest.warns(tfckpt.CheckpointWarning, match="not compared with its checkpoint"):
        assert tfckpt.read_graph(run).outputs[0].name == "head"


@pytest.mark.parametrize(("producer", "shape"), [(21, None), (22, ())])
def test_an_empty_shape_once_meant_an_unknown_one(producer, shape, tmp_path):
    x = graphs.node("x", "Placeholder", dtype=1, shape=AttrValue(shape={}))
    graph = GraphDef(node=[x, graphs.node("y", "Shape", "x")], versions={"producer": producer})
    summary = tfckpt.read_graph(graphs.written(tmp_path / "graph.pb", graph))
    assert (summary.inputs, summary.outputs) == ([("x", "float32", shape)], [("y", "int32", None)])


def test_names_stay_text_in_a_notebook(tmp_path):
    graph = GraphDef(node=[graphs.placeholder("<script>"), graphs.node("<u>/y", "<b>", "<script>")])
    page = tfckpt.read_graph(graphs.written(tmp_path / "graph.pb", graph))._repr_html_()
    assert "&lt;script&gt;" in page and "&lt;b&gt;" in page and "a guess" in page
    assert "<script>" not in page and "<u>" not in page and page.count("<table>") == 3


def test_opening_and_reading_load_nothing_of_graphs():
    script = "import sys, tfckpt; tfckpt.load(sys.argv[1]); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, GRAPHS / "training"], capture_output=True, check=True
    )
    assert {b"tfckpt.messages.graph", b"tfckpt.graphdef"}.isdisjoint(done.stdout.split())
