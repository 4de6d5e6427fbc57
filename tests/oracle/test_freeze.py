"""TensorFlow runs the frozen graphs, and must get what it gets from the originals."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import tfckpt
from tests.helpers import graphs
from tests.helpers.graphs import EXPECTED, FREEZABLE, GRAPHS
from tests.helpers.sessions import run
from tfckpt.messages import graph as messages

v1 = tf.compat.v1


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", FREEZABLE)
def test_fixtures(name, optimize, tmp_path):
    case, path = EXPECTED[name], tmp_path / "frozen.pb"
    graphs.freeze_fixture(name, path)
    for feed, results in zip(case["feeds"], case["results"], strict=True):
        for got, want in zip(run(path, case["outputs"], feed, optimize), results, strict=True):
            got = np.asarray(got)
            if got.dtype == object:
                assert [each.decode() for each in got] == want
            else:
                np.testing.assert_allclose(got, np.reshape(want, got.shape), rtol=1e-5, atol=1e-6)
                assert got.shape == np.shape(want) or not got.size


@pytest.mark.skipif("TFCKPT_GRAPHS" not in os.environ, reason="TFCKPT_GRAPHS is not set")
def test_the_judge_passes_the_shared_cases(tmp_path):
    """In a process of its own, as the judge configures TensorFlow before importing it."""
    pairs = []
    for case in graphs.read_shared_cases():
        if "stateful" not in case["traits"]:  # tests/graphs/test_freeze.py sees that refused
            folder, path = case["folder"], tmp_path / f"{case['folder'].name}.pb"
            named = {"outputs": case["outputs"], "inputs": case["inputs"]}
            graphs.freeze(folder / "files", path, inference=False, **named)
            pairs += folder, path
    script = (
        "import sys, judge\n"
        "for case, path in zip(sys.argv[1::2], sys.argv[2::2]):\n"
        "    print(case, flush=True)\n"
        "    judge.judge(case, path)\n"
    )
    command = [sys.executable, "-B", "-c", script, *pairs]
    subprocess.run(command, cwd=pairs[0].parent.parent, check=True)


def test_a_keras_model(tmp_path):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            layers.Input([6], dtype="int32"),
            layers.Embedding(9, 4),
            layers.Bidirectional(layers.LSTM(3, return_sequences=True)),
            layers.GRU(3),
            layers.BatchNormalization(moving_mean_initializer="random_normal"),
            layers.Dropout(0.5),
            layers.Dense(2, activation="softmax"),
        ]
    )
    model.export(tmp_path / "model", verbose=False)
    path = tfckpt.freeze(tmp_path / "model", tmp_path / "frozen.pb")
    summary, ids = tfckpt.read_graph(tmp_path / "model"), np.int32([[1, 2, 3, 8, 0, 0], [4] * 6])
    [got] = run(path, [summary.outputs[0].name], {f"{summary.inputs[0].name}:0": ids})
    np.testing.assert_allclose(got, model(ids), atol=1e-6)


def test_a_model_that_was_loaded_and_saved_again(tmp_path):
    """Its restore function calls others, and its tables are made inside functions."""
    loaded = tf.saved_model.load(str(GRAPHS / "tf2_tables"))
    tf.saved_model.save(loaded, tmp_path / "again", signatures=loaded.signatures)
    graphs.freeze(tmp_path / "again", tmp_path / "frozen.pb")
    case, summary = EXPECTED["tf2_tables"], tfckpt.read_graph(tmp_path / "again")
    [got] = run(tmp_path / "frozen.pb", [summary.outputs[0].name], case["feeds"][0])
    assert [got.tolist()] == case["results"][0]


def test_large_constants_of_the_graph_and_its_functions(tmp_path):
    first, second = np.random.default_rng(0).random((2, 50, 50), np.float32)
    model = tf.Module()
    model.scale = tf.Variable(3.0)

    @tf.function(input_signature=[tf.TensorSpec([], tf.bool, "flag")])
    def serve(flag):
        return tf.cond(flag, lambda: tf.constant(first) * model.scale, lambda: 0.0) + second

    tf.saved_model.save(model, tmp_path / "model", signatures=serve)
    path = tfckpt.freeze(tmp_path / "model", tmp_path / "frozen.pb")
    [got] = run(path, ["StatefulPartitionedCall"], {"serving_default_flag:0": True})
    np.testing.assert_allclose(got, first * 3 + second, rtol=1e-6)


def test_every_field_of_a_graph_is_declared_as_tensorflow_has_it():
    todo, seen = [(v1.GraphDef.DESCRIPTOR, messages.GraphDef.DESCRIPTOR)], set()
    while todo:
        theirs, ours = todo.pop()
        seen.add(theirs.full_name)
        for field in theirs.fields:
            own = ours.fields_by_name[field.name]
            assert (own.number, own.type, own.is_repeated) == (
                field.number,
                field.type,
                field.is_repeated,
            )
            assert (own.containing_oneof is None) == (field.containing_oneof is None)
            if field.enum_type:
                values = [{v.name: v.number for v in f.enum_type.values} for f in (own, field)]
                assert values[0] == values[1]
            if field.message_type and field.message_type.full_name not in seen:
                todo.append((field.message_type, own.message_type))
    assert len(seen) > 25


@pytest.mark.parametrize("name", ["tf2_tables", "tf2_control_flow"])
def test_text_freezes_as_binary_does(name, tmp_path):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    model = SavedModel.FromString((GRAPHS / name / "saved_model.pb").read_bytes())
    (tmp_path / "saved_model.pbtxt").write_text(
        text_format.MessageToString(model), encoding="utf-8"
    )
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    binary, text = (
        graphs.freeze(GRAPHS / name, tmp_path / "frozen.pb", graph=tmp_path / file)
        for file in ("saved_model.pb", "saved_model.pbtxt")
    )
    assert binary == text
