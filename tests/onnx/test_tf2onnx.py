"""Frozen graphs go through tf2onnx, and ONNX Runtime gives the outputs that TensorFlow gave."""

import subprocess
import sys

import keras
import numpy as np
import onnxruntime
import pytest

import tfckpt
from tests.helpers.graphs import EXPECTED, GRAPHS


def through_onnx(frozen, outputs, feed):
    outputs, onnx = [name if ":" in name else f"{name}:0" for name in outputs], f"{frozen}.onnx"
    names = ["--inputs", ",".join(feed), "--outputs", ",".join(outputs)]
    convert = [sys.executable, "-m", "tf2onnx.convert", "--graphdef", frozen, "--output", onnx]
    subprocess.run([*convert, *names], check=True)
    session = onnxruntime.InferenceSession(onnx)
    return session.run(outputs, {each.name: feed[each.name] for each in session.get_inputs()})


@pytest.mark.parametrize(
    ("name", "input"), [("training", "x:0"), ("tf2_calls", "serving_default_x:0")]
)
def test_fixtures(name, input, tmp_path):
    case = EXPECTED[name]
    frozen = tfckpt.freeze(GRAPHS / name, tmp_path / "frozen.pb", outputs=case["outputs"])
    got = through_onnx(frozen, case["outputs"], {input: np.float32(case["feeds"][0][input])})
    for value, want in zip(got, case["results"][0], strict=True):
        np.testing.assert_allclose(value, want, rtol=1e-5)


def test_a_keras_convolution(tmp_path):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            layers.Input([8, 8, 3]),
            layers.Conv2D(4, 3, activation="relu"),
            layers.BatchNormalization(moving_mean_initializer="random_normal"),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dense(3, activation="softmax"),
        ]
    )
    model.export(tmp_path / "model", verbose=False)
    frozen, graph = (
        tfckpt.freeze(tmp_path / "model", tmp_path / "frozen.pb"),
        tfckpt.read_graph(tmp_path / "model"),
    )
    images = np.random.default_rng(0).random((2, 8, 8, 3), np.float32)
    [got] = through_onnx(frozen, [graph.outputs[0].name], {f"{graph.inputs[0].name}:0": images})
    np.testing.assert_allclose(got, model(images), atol=1e-6)
