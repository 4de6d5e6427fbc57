"""Freezing to a SavedModel folder. tests/oracle has TensorFlow load it."""

import os
import shutil

import numpy as np
import pytest

import tfckpt
from tests.helpers import graphs
from tests.helpers.graphs import GRAPHS
from tests.helpers.support import ROOT
from tfckpt import CheckpointError
from tfckpt.messages.graph import MetaGraphDef, SavedModel

SAMPLE = ROOT / "examples" / "sample"


def files(folder):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for file in folder.rglob("*")
        if file.is_file()
    }


@pytest.fixture
def freeze(cli):
    def run(output, *flags, source=SAMPLE):
        names = "--output-node", "probabilities"
        return cli("freeze", source, output, "--format", "saved_model", *names, *flags)

    return run


def test_it_has_a_signature_and_opens(freeze, tmp_path):
    assert freeze(tmp_path / "serving" / "1").status == 0
    meta = graphs.read_saved_model(tmp_path / "serving" / "1")
    signature = meta.signature_def["serving_default"]
    assert meta.meta_info_def.tags == ["serve"]
    assert {key: tensor.name for key, tensor in signature.inputs.items()} == {"waves": "waves:0"}
    assert [dim.size for dim in signature.outputs["probabilities"].tensor_shape.dim] == [-1, 10]
    stored, frozen = tfckpt.open(SAMPLE), tfckpt.open(tmp_path / "serving" / "1")
    np.testing.assert_array_equal(frozen["classifier/kernel"], stored["classifier/kernel"])


def test_assets_are_copied_and_tables_are_filled_on_load(tmp_path):
    source = GRAPHS / "tf2_tables"
    _, warned = graphs.freeze(source, tmp_path / "made", format="saved_model")
    meta = graphs.read_saved_model(tmp_path / "made")
    assert files(tmp_path / "made" / "assets") == files(source / "assets") != {}
    assert meta.collection_def["saved_model_main_op"].node_list.value == ["init_all_tables"]
    assert warned == ""


def test_only_force_replaces_a_saved_model(freeze, tmp_path):
    folder = shutil.copytree(GRAPHS / "tf2_tables", tmp_path / "model")
    assert freeze(folder).status == 2
    assert files(folder) == files(GRAPHS / "tf2_tables")
    assert freeze(folder, "--force").status == 0
    assert os.listdir(folder) == ["saved_model.pb"]


@pytest.mark.parametrize("other", ["notes.txt", "variables/notes.txt", "assets.extra/warmup"])
def test_a_folder_with_other_files_is_never_replaced(other, freeze, tmp_path):
    folder = shutil.copytree(GRAPHS / "tf2_tables", tmp_path / "model")
    (folder / other).parent.mkdir(exist_ok=True)
    (folder / other).write_bytes(b"mine")
    before = files(folder)
    assert "Choose a new folder" in freeze(folder, "--force").err
    assert files(folder) == before


def test_the_method_and_the_extra_files_stay(tmp_path):
    source = shutil.copytree(GRAPHS / "tf2_tables", tmp_path / "original")
    meta = graphs.read_saved_model(source)
    meta.signature_def["serving_default"].method_name = "tensorflow/serving/regress"
    graphs.written(source / "saved_model.pb", SavedModel(meta_graphs=[meta]))
    (source / "assets.extra").mkdir()
    (source / "assets.extra" / "warmup").write_bytes(b"requests")
    for _ in range(2):  # The second time replaces the first.
        tfckpt.freeze(source, tmp_path / "made", format="saved_model")
    signature = graphs.read_saved_model(tmp_path / "made").signature_def["serving_default"]
    assert signature.method_name == "tensorflow/serving/regress"
    assert files(tmp_path / "made" / "assets.extra") == {"warmup": b"requests"}
    assert not any(b"original" in data for data in files(tmp_path / "made").values())


def test_a_model_is_not_frozen_over_its_own_variables(tmp_path):
    folder = shutil.copytree(GRAPHS / "tf2_calls", tmp_path / "model")
    with pytest.raises(CheckpointError, match="its variables would be lost"):
        tfckpt.freeze(folder, folder, format="saved_model")
    assert files(folder) == files(GRAPHS / "tf2_calls")


def test_a_failure_leaves_no_folder(freeze, tmp_path):
    run = shutil.copytree(SAMPLE, tmp_path / "run")
    data = run / "model.ckpt-300.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[::-1])
    assert freeze(tmp_path / "model", source=run).status == 1
    assert os.listdir(tmp_path) == ["run"]


@pytest.mark.parametrize(("format", "is_filled"), [("graphdef", True), ("saved_model", False)])
def test_default_attributes_are_filled_in_only_for_a_frozen_graph(format, is_filled, tmp_path):
    """TensorFlow 1.15 refuses a MaxPool with `explicit_paddings`, even if that list is empty."""
    meta = MetaGraphDef()
    meta.graph_def.node.extend([graphs.placeholder(), graphs.node("y", "MaxPool", "x", T=1)])
    pool = meta.meta_info_def.stripped_op_list.op.add(name="MaxPool")
    pool.output_arg.add(name="output", type_attr="T")
    pool.attr.add(name="explicit_paddings").default_value.list.SetInParent()
    source = graphs.written(tmp_path / "model.meta", meta)
    graph, _ = graphs.freeze(source, tmp_path / "made", outputs="y", format=format)
    [pool] = (node for node in graph.node if node.op == "MaxPool")
    assert ("explicit_paddings" in pool.attr) == is_filled
