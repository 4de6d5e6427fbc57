"""TensorFlow's loaders run the SavedModels that freezing writes."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfckpt
from tests.helpers import graphs
from tests.helpers.graphs import EXPECTED, GRAPHS

v1 = tf.compat.v1


def served(folder, feed):
    """The outputs by key, from TF2's loader, once TF1's has given the same."""
    signature = tf.saved_model.load(str(folder)).signatures["serving_default"]
    specs = signature.structured_input_signature[1]
    got = signature(**{key: tf.constant(value, specs[key].dtype) for key, value in feed.items()})
    with tf.Graph().as_default(), v1.Session() as session:
        old = v1.saved_model.load(session, ["serve"], str(folder)).signature_def["serving_default"]
        fetches = {key: info.name for key, info in old.outputs.items()}
        same = session.run(fetches, {old.inputs[key].name: value for key, value in feed.items()})
    for key, value in same.items():
        np.testing.assert_allclose(got[key], value, rtol=1e-6)
    return same


@pytest.mark.parametrize("name", ["tf2_calls", "tf2_tables", "tf2_control_flow", "saved_model_v1"])
def test_a_saved_model_keeps_its_keys_tables_and_assets(name, tmp_path):
    case, source = EXPECTED[name], shutil.copytree(GRAPHS / name, tmp_path / "source")
    signature = tfckpt.read_graph(source).signatures["serving_default"]
    keys = {f"{tensor.name}:0": key for key, tensor in signature.inputs.items()}
    feed = {keys[tensor]: value for tensor, value in case["feeds"][0].items()}
    _, warned = graphs.freeze(source, tmp_path / "made", format="saved_model")
    shutil.rmtree(source)
    got = served((tmp_path / "made").rename(tmp_path / "moved"), feed)
    assert warned == "" and got.keys() == signature.outputs.keys()
    by_tensor = {tensor.name.removesuffix(":0"): got[k] for k, tensor in signature.outputs.items()}
    for tensor, expected in zip(case["outputs"], case["results"][0], strict=True):
        np.testing.assert_allclose(by_tensor[tensor.removesuffix(":0")], expected, rtol=1e-5)


@pytest.mark.parametrize("by_way_of_a_frozen_graph", [False, True])
def test_without_a_signature_the_keys_are_the_names(by_way_of_a_frozen_graph, tmp_path):
    case, source = EXPECTED["training"], GRAPHS / "training"
    if by_way_of_a_frozen_graph:
        source = tfckpt.freeze(source, tmp_path / "frozen.pb", outputs="head")
    tfckpt.freeze(source, tmp_path / "made", outputs="head", format="saved_model")
    got = served(tmp_path / "made", {"x": case["feeds"][0]["x:0"]})
    np.testing.assert_allclose(got["head"], case["results"][0][0], rtol=1e-5)


def test_an_input_with_a_default_is_in_the_signature(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder_with_default(tf.zeros([1, 2]), [None, 2], "x")
        y = tf.multiply(x, v1.Variable([2.0, 3.0]), "y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model"))
        expected = session.run(y, {x: np.ones((3, 2))})
    tfckpt.freeze(tmp_path, tmp_path / "made", outputs="y", format="saved_model")
    np.testing.assert_array_equal(served(tmp_path / "made", {"x": np.ones((3, 2))})["y"], expected)


@pytest.mark.parametrize("has_moved", [False, True])
def test_a_checkpoints_vocabularies_are_copied(has_moved, tmp_path):
    folder = tmp_path / "training"
    files = [folder / "words.txt", tmp_path / "elsewhere" / "words.txt"][: 2 - has_moved]
    with tf.Graph().as_default(), v1.Session() as session:
        words, ids = v1.placeholder(tf.string, [None], "words"), 0
        for file, content in zip(files, ["a\nb\n", "c\nb\na\n"], strict=False):
            file.parent.mkdir()
            file.write_text(content, encoding="utf-8")
            lines = tf.lookup.TextFileInitializer(str(file), tf.string, -2, tf.int64, -1)
            ids += tf.lookup.StaticHashTable(lines, -1)[words]
        y = tf.gather(v1.Variable([5.0, 6.0, 7.0]), ids, name="y")
        session.run([v1.global_variables_initializer(), v1.tables_initializer()])
        v1.train.Saver().save(session, str(folder / "model"), write_state=False)
        expected = session.run(y, {words: ["b", "a"]})
    folder = folder.rename(tmp_path / "moved") if has_moved else folder
    tfckpt.freeze(folder, tmp_path / "made", outputs="y", format="saved_model")
    shutil.rmtree(folder)
    assert tmp_path.name.encode() not in (tmp_path / "made" / "saved_model.pb").read_bytes()
    np.testing.assert_array_equal(served(tmp_path / "made", {"words": ["b", "a"]})["y"], expected)
