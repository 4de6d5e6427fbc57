"""Freezing the fixtures that TensorFlow wrote. tests/oracle runs the results."""

import hashlib
import re
import shutil

import numpy as np
import pytest

import tfckpt
from tests.helpers import graphs
from tests.helpers.graphs import (
    EXPECTED,
    FREEZABLE,
    GRAPHS,
    all_nodes,
    by_name,
    freeze,
    freeze_fixture,
)
from tests.helpers.support import ROOT, flip
from tfckpt import CheckpointError, CheckpointWarning, CorruptCheckpointError
from tfckpt.messages.graph import AttrValue, GraphDef, SavedModel

STATE = re.compile(r"\w*Variable\w*|Var\w+Op|Resource\w+|Assign\w*|Ref[A-Z]\w+|Restore\w*|\w*Call")
WARNINGS = {
    "batch_norm": ["dropped the updates of 'mean'"],
    "batch_norm_resource": ["dropped the updates of 'mean'"],
    "branches": ["dropped the updates of 'old'"],
    "loop": ["dropped the updates of 'steps'"],
    "update_result": ["dropped the updates of 'count'"],
    "tf2_state": ["dropped the updates of 'state'"],
    "static_table": ["run the node 'init_all_tables'.* the table 'hash_table'$"],
    "mutable_tables": ["run the node 'init_all_tables'.* 'plain', 'dense'"],
    "saved_model_v1": ["init_all_tables", "asset file '.*saved_model_v1/assets/vocabulary.txt'"],
    "tf2_tables": ["init_all_tables", "asset file '.*tf2_tables/assets/vocabulary.txt'"],
}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "frozen.pb"


@pytest.fixture
def run(tmp_path):
    """A copy of the training fixture, to change."""
    return shutil.copytree(GRAPHS / "training", tmp_path / "run")


def content(graph, name):
    return by_name(graph)[name].attr["value"].tensor.tensor_content


@pytest.mark.parametrize("name", FREEZABLE)
def test_variables_become_the_values_that_tensorflow_restores(name, out):
    graph, warned = freeze_fixture(name, out)
    nodes, variables = by_name(graph), EXPECTED[name]["variables"]
    assert [n.op for n in all_nodes(graph) if STATE.fullmatch(n.op)] == []
    assert not any(n.device or "_class" in n.attr for n in all_nodes(graph))
    assert {i.lstrip("^").split(":")[0] for n in graph.node for i in n.input} <= nodes.keys()
    kept = nodes.keys() & variables.keys() - {"local"}
    assert kept or "table" in name
    for variable in kept:
        assert hashlib.sha256(content(graph, variable)).hexdigest() == variables[variable]
    lines, patterns = warned.splitlines(), WARNINGS.get(name, [])
    assert len(lines) == len(patterns), warned
    assert all(re.search(*pair) for pair in zip(patterns, lines, strict=True)), warned


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - FREEZABLE))
def test_a_graph_that_needs_its_writes_is_refused(name, out):
    with pytest.raises(CheckpointError, match=r"node '[\w/]*write' \((Assign|Scatter)\w+\)"):
        freeze_fixture(name, out)
    assert not out.exists()


@graphs.shared_cases()
def test_shared_cases_leave_no_variable(case, out):
    options = {"outputs": case["outputs"], "inputs": list(case["inputs"])}
    if "stateful" in case["traits"]:
        with pytest.raises(CheckpointError, match="has written it"):
            freeze(case["folder"] / "files", out, **options)
    else:
        graph, _ = freeze(case["folder"] / "files", out, **options)
        left = [n for n in all_nodes(graph) if STATE.fullmatch(n.op)]
        assert [n.op for n in left if not n.attr["_XlaMustCompile"].b] == []


# Which graph, and which weights


@pytest.mark.parametrize("name", ["", "model", "model.index", "model.meta", "checkpoint"])
def test_any_path_that_opens(name, run, out, tmp_path):
    (run / "checkpoint").write_text('model_checkpoint_path: "model"\n', encoding="utf-8")
    assert tfckpt.freeze(run / name, out, outputs="head") == str(out)
    assert (
        content(GraphDef.FromString(out.read_bytes()), "dense/bias")
        == tfckpt.open(run)["dense/bias"].tobytes()
    )


@pytest.mark.parametrize("name", ["saved_model.pb", "variables", "variables/variables.index"])
def test_any_path_into_a_saved_model(name, out, tmp_path):
    expected, _ = freeze(GRAPHS / "tf2_calls", out)
    assert freeze(GRAPHS / "tf2_calls" / name, out)[0] == expected
    assert freeze(tfckpt.open(GRAPHS / "tf2_calls" / name), out)[0] == expected


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive(kind, out, tmp_path):
    archive = shutil.make_archive(tmp_path / "packed", kind, GRAPHS, "tf2_calls")
    assert freeze(archive, out)[0] == freeze(GRAPHS / "tf2_calls", out)[0]


def test_urls(out, tmp_path):
    files = pytest.importorskip("fsspec").filesystem("memory")
    folder = f"memory://{tmp_path.name}"
    files.put(str(GRAPHS / "tf2_calls"), f"{folder}/model", recursive=True)
    assert tfckpt.freeze(f"{folder}/model", f"{folder}/frozen.pb") == f"{folder}/frozen.pb"
    assert (
        GraphDef.FromString(files.cat(f"{folder}/frozen.pb"))
        == freeze(GRAPHS / "tf2_calls", out)[0]
    )


def test_one_meta_file_serves_every_step(run, out):
    weights = tfckpt.load(run)
    for step in 1, 2:
        tfckpt.save(run / f"model-{step}", weights | {"dense/bias": np.float32([step, 0])})
    (run / "model.meta").rename(run / "model-1.meta")
    graph, _ = freeze(run, out, outputs="head", step=2)
    assert content(graph, "dense/bias") == np.float32([2, 0]).tobytes()


def test_a_graph_from_elsewhere_and_weights_in_another_format(run, out, tmp_path):
    weights = tfckpt.convert(run, tmp_path / "weights.npz")
    with pytest.raises(FileNotFoundError, match=r"no graph lies beside.*--graph"):
        freeze(weights, out, outputs="head")
    expected, _ = freeze(run, out, outputs="head")
    (tmp_path / "elsewhere").mkdir()
    bare = graphs.written(
        tmp_path / "elsewhere" / "bare.pb", graphs.read_meta("training").graph_def
    )
    assert freeze(weights, out, outputs="head", graph=run / "model.meta")[0] == expected
    assert freeze(weights, out, outputs="head", graph=bare)[0] == expected
    with pytest.raises(CheckpointError, match="their values are in a checkpoint"):
        freeze(bare, out, outputs="head")
    assert freeze(shutil.copy(bare, run), out, outputs="head")[0] == expected


def test_an_edited_checkpoint_gives_its_values(out):
    original = tfckpt.open(GRAPHS / "training")
    graph, _ = freeze(original | {"dense/bias": np.float32([4, 2])}, out, outputs="head")
    assert content(graph, "dense/bias") == np.float32([4, 2]).tobytes()
    graph, _ = freeze(original.with_ema(), out, outputs="head")
    assert content(graph, "dense/kernel") == original["dense/kernel/Shadow"].tobytes()


def test_an_average_has_the_graph_of_its_inputs(run, out):
    other = tfckpt.save(run / "model-2", tfckpt.open(run) | {"dense/bias": np.float32([0, 0])})
    graph, _ = freeze(tfckpt.average([run / "model", other]), out, outputs="head")
    assert content(graph, "dense/bias") == (tfckpt.load(run / "model")["dense/bias"] / 2).tobytes()


def test_a_reshaping_saver_takes_any_shape_of_the_right_size(out):
    edited = tfckpt.open(GRAPHS / "reshaping_saver") | {"w": np.float32([1, 2, 3])}
    tensor = by_name(freeze(edited, out, outputs="out")[0])["w"].attr["value"].tensor
    assert [dim.size for dim in tensor.tensor_shape.dim] == [1, 3]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: c.select(exclude="dense/bias"), r"lacks .* node 'dense/bias' \(VariableV2\)"),
        (lambda c: c.cast("float16"), r"is float16, and node 'dense/kernel' .* needs float32"),
        (lambda c: c | {"dense/bias": np.float32([[1, 2]])}, r"\[1, 2\], and node 'dense/bias'"),
    ],
)
def test_weights_that_do_not_fit(edit, message, out):
    with pytest.raises(CheckpointError, match=message):
        freeze(edit(tfckpt.open(GRAPHS / "training")), out, outputs="head")


def test_only_what_the_outputs_need_must_be_there(out):
    graph, _ = freeze(
        tfckpt.open(GRAPHS / "training").select("dense/bias"), out, outputs="dense/bias/read"
    )
    assert list(by_name(graph)) == ["dense/bias", "dense/bias/read"]


def test_a_partition_needs_the_whole_shape(out):
    edited = tfckpt.open(GRAPHS / "partitioned") | {"table": np.zeros((8, 2), np.float32)}
    with pytest.raises(CheckpointError, match=r"node 'table/part_0'.* a slice of \[7, 2\]"):
        freeze(edited, out, outputs="out")


def test_a_table_needs_its_contents(out):
    with pytest.raises(CheckpointError, match=r"node 'plain'.* under the key 'plain-keys'"):
        freeze(tfckpt.open(GRAPHS / "mutable_tables").select("dense*"), out, outputs="out")


def test_an_import_that_loading_never_runs_does_not_overwrite_a_restored_table(out, tmp_path):
    meta = graphs.read_meta("mutable_tables")
    reset = graphs.node("reset", "LookupTableImportV2", "plain", "new", "new")
    meta.graph_def.node.extend([graphs.placeholder("new"), reset])
    file = graphs.written(tmp_path / "model.meta", meta)
    nodes = by_name(freeze(GRAPHS / "mutable_tables", out, outputs="out", graph=file)[0])
    assert list(nodes["init_all_tables"].input) == ["^plain/import", "^dense/import"]


# Outputs and inputs


def test_a_tf2_model_without_a_signature(out, tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "saved_model", tmp_path / "export")
    meta = graphs.read_saved_model(folder)
    del meta.signature_def["serving_default"]
    graphs.written(folder / "saved_model.pb", SavedModel(meta_graphs=[meta]))
    with pytest.raises(CheckpointError, match="saved with no signature"):
        freeze(folder, out)


def test_a_node_inside_a_function_is_named_in_a_second_step(out):
    folder = ROOT / "examples" / "saved_model"
    [inner] = [node.name for node in tfckpt.read_graph(folder).nodes if node.op == "Relu"]
    with pytest.raises(CheckpointError, match="Freeze the whole model first"):
        freeze(folder, out, outputs=inner)
    graph, _ = freeze(tfckpt.freeze(folder, out), out, outputs=inner)
    assert [node.op for node in graph.node].count("MatMul") == 1


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("training", {"outputs": "heed"}, "no node 'heed'. Did you mean 'head'"),
        ("training", {"outputs": "head", "inputs": "X"}, "no node 'X'. Did you mean 'x'"),
        ("training", {"outputs": "head:1"}, "has 1 output"),
        ("training", {"outputs": [3]}, "names of nodes"),
        ("training", {"outputs": "Custom"}, r"node '.*' \(ApplyAdam\) can't be frozen"),
        ("training_resource", {"outputs": "Custom"}, r"\(ResourceApplyAdam\) can't be frozen"),
        ("training", {"outputs": "head", "inputs": "dense/bias"}, "Name the node that reads it"),
        ("training", {"signature": "a"}, "no signature 'a'. It has none"),
        ("loop", {"outputs": "out", "inputs": "while/mul"}, "inside a cond or a loop"),
        ("tf2_calls", {"outputs": "best"}, r"Did you mean '\w+Call:0'"),
        ("saved_model_v1", {"signature": "a"}, "It has 'ids', 'serving_default'"),
    ],
)
def test_wrong_names(path, options, message, out):
    with pytest.raises(CheckpointError, match=message):
        freeze(GRAPHS / path, out, **options)


def test_a_signature_gives_the_outputs_and_cuts_at_its_inputs(out):
    nodes = by_name(freeze(GRAPHS / "saved_model_v1", out, signature="ids")[0])
    assert nodes["words"].op == "Placeholder"
    assert nodes.keys().isdisjoint({"raw", "embedding", "out"})


def test_several_signatures_and_none_for_serving(out, tmp_path):
    meta = graphs.read_meta("training")
    for name, tensor in ("first", "head:0"), ("second", "MatMul:0"):
        meta.signature_def[name].outputs["y"].name = tensor
    file = graphs.written(tmp_path / "model.meta", meta)
    assert [tensor.name for tensor in tfckpt.read_graph(file).outputs] == ["head", "MatMul"]
    with pytest.raises(CheckpointError, match="several signatures: 'first', 'second'"):
        freeze(GRAPHS / "training", out, graph=file)


def test_a_signature_keeps_an_input_that_no_output_needs(out):
    assert (
        by_name(freeze(GRAPHS / "tf2_calls", out)[0])["serving_default_unused"].op == "Placeholder"
    )


def test_naming_a_placeholder_changes_nothing(out):
    plain = freeze(GRAPHS / "training", out, outputs="head")
    assert freeze(GRAPHS / "training", out, outputs=["head:0"], inputs=["x:0", "labels"]) == plain


@pytest.mark.parametrize("name", ["MatMul", "MatMul:0"])
def test_a_node_with_one_output_keeps_its_name(name, out):
    nodes = by_name(freeze(GRAPHS / "training", out, outputs="head", inputs=name)[0])
    assert nodes.keys() == {"MatMul", "dense/bias", "dense/bias/read", "head"}
    assert nodes["MatMul"].op == "Placeholder"
    assert [dim.size for dim in nodes["MatMul"].attr["shape"].shape.dim] == [-1, 2]


@pytest.mark.parametrize("options", [{}, {"inputs": "batch:1", "inference": False}])
def test_a_queue_becomes_an_input(options, out):
    _, warned = freeze(GRAPHS / "queue", out, outputs="out", inference=False)
    assert "name these as inputs: 'batch:1'" in warned
    nodes = by_name(freeze(GRAPHS / "queue", out, outputs="out", **options)[0])
    assert (nodes["batch_1"].op, nodes["batch_1"].attr["dtype"].type) == (
        "Placeholder",
        graphs.FLOAT,
    )
    assert nodes.keys().isdisjoint({"batch", "source"})


def test_an_input_takes_its_name_from_another_node(out):
    nodes = by_name(freeze(GRAPHS / "queue", out, outputs="out", inputs=["split", "split:1"])[0])
    assert nodes["split_1"].op == "Placeholder"
    assert list(nodes[nodes["out"].input[0]].input) == ["split_0", "split_1"]
    with pytest.raises(CheckpointError, match="needs that name"):
        freeze(GRAPHS / "queue", out, outputs="split_1", inputs="split:1")


def test_an_input_that_nothing_needs_gets_a_warning(out):
    _, warned = freeze(GRAPHS / "training", out, outputs="MatMul", inputs="dense/bias/read")
    assert "don't depend on the input 'dense/bias/read'" in warned


def test_tf1s_own_table_initializer_can_be_an_output(out):
    graph, _ = freeze(GRAPHS / "static_table", out, outputs="out,init_all_tables")
    assert len(by_name(graph)["init_all_tables"].input) == 2


def test_inlining_leaves_what_other_readers_expect(out):
    graph, _ = freeze(GRAPHS / "tf2_calls", out)
    assert not graph.library.function
    assert not any(name.startswith("^") for node in graph.node for name in node.input)
    [sliced] = [node for node in graph.node if node.op == "StridedSlice"]
    assert sliced.attr["ellipsis_mask"] == AttrValue(i=0)  # a default, which TF2 leaves out
    assert graph.versions.producer > 2000


# The output file


def test_a_damaged_weight_leaves_the_old_output(run, out):
    out.write_bytes(b"old")
    data = run / "model.data-00000-of-00001"
    flip(data, data.read_bytes().index(tfckpt.load(run)["dense/kernel"].tobytes()))
    with pytest.raises(CorruptCheckpointError, match=r"dense/kernel.*checksum"):
        freeze(tfckpt.open(run, verify=False), out, outputs="head")
    assert out.read_bytes() == b"old"
    assert sorted(path.name for path in out.parent.iterdir()) == ["frozen.pb", "run"]


@pytest.mark.parametrize(
    "name", ["", "model.meta", "model.index", "saved_model.pb", "a.pbtxt", "a.npz"]
)
def test_an_output_name_that_would_mislead(name, run):
    with pytest.raises(CheckpointError, match=r"such as model\.pb"):
        freeze(run, run / name, outputs="head")


def test_no_checkpoint_is_replaced_or_removed(run, tmp_path):
    freeze(run, run / "model", outputs="head")
    assert tfckpt.verify(run / "model.index").ok
    old = shutil.copytree(GRAPHS / "partitioned_v1", tmp_path / "old")
    with pytest.raises(CheckpointError, match="a checkpoint has this name"):
        freeze(old, old / "model", outputs="out")


def test_a_warning_that_is_an_error_writes_nothing(out):
    with pytest.raises(CheckpointWarning):
        tfckpt.freeze(GRAPHS / "loop", out, outputs="out", inference=False)
    assert not out.exists()


def test_a_frozen_graph_can_be_cut_again_in_place(out):
    freeze(GRAPHS / "training", out, outputs="head")
    graph, warned = freeze(out, out, outputs="MatMul")
    assert (by_name(graph).keys(), warned) == (
        {"x", "dense/kernel", "dense/kernel/read", "MatMul"},
        "",
    )
    with pytest.raises(CheckpointError, match="has no variables, so it would use no value"):
        freeze(GRAPHS / "training", out, outputs="MatMul", graph=out, inference=False)


def test_an_edited_frozen_graph_freezes_with_its_edits(out, tmp_path):
    frozen = tfckpt.open(tfckpt.freeze(ROOT / "examples" / "sample", out, outputs="probabilities"))
    bias, edited = np.arange(10, dtype="f4"), tmp_path / "edited.pb"
    _, warned = freeze(frozen | {"classifier/bias": bias}, edited, outputs="probabilities")
    assert warned == "" and tfckpt.open(edited)["classifier/bias"].tolist() == bias.tolist()
    assert tfckpt.diff(frozen, edited).changed.keys() == {"classifier/bias"}
    with pytest.raises(CheckpointError, match="float16"):
        freeze(frozen.cast("float16"), edited, outputs="probabilities")


def test_a_tables_contents_have_no_static_shape(out):
    """TF 1.15 refuses to import keys and values whose static shapes differ."""
    nodes = by_name(graphs.freeze_fixture("mutable_tables", out)[0])
    imports = [node for node in nodes.values() if node.op == "LookupTableImportV2"]
    given = [nodes[name] for node in imports for name in node.input[1:3]]
    assert given and any(node.attr["shape"].shape.unknown_rank for node in given)
