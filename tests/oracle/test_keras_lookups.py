"""`load_model` restores vocabularies. Keras 3's lookup layers need TensorFlow."""

import json
import os
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import layers

import tfckpt
from tests.helpers.support import ROOT
from tfckpt.keras import load_model, load_weights

TEXTS = [["A good film"], ["a dull, dull plot, déjà vu"], ["good"]]


def adapted(layer, data):
    layer.adapt(data)
    return layer


def shout(text):
    return tf.strings.upper(text)


def test_vocabularies(tmp_path):
    texts, numbers = tf_keras.Input((1,), dtype="string"), tf_keras.Input((1,), dtype="int64")
    replaced = layers.StringLookup(vocabulary=["old"])
    replaced.set_vocabulary(["new", "good"])
    of_texts = [
        adapted(layers.TextVectorization(output_sequence_length=5), TEXTS),
        adapted(layers.TextVectorization(5, shout, ngrams=2, output_mode="count"), TEXTS),
        adapted(layers.TextVectorization(12, output_mode="tf_idf", pad_to_max_tokens=True), TEXTS),
        adapted(layers.StringLookup(num_oov_indices=2, mask_token=""), TEXTS),
        replaced,
    ]
    of_numbers = [
        adapted(layers.IntegerLookup(output_mode="one_hot"), [7, 2, 2]),
        layers.IntegerLookup(vocabulary=[9, 4, 6], invert=True),
    ]
    outputs = [layer(texts) for layer in of_texts] + [layer(numbers) for layer in of_numbers]
    old = tf_keras.Model([texts, numbers], outputs)
    old.save(tmp_path / "old")
    new = load_model(tmp_path / "old", custom_objects={"shout": shout})
    inputs = [tf.constant([*TEXTS, ["a new plot"]]), tf.constant([[2], [7], [1], [5]], "int64")]
    for found, expected in zip(new(inputs), old(inputs), strict=True):
        np.testing.assert_allclose(found, expected, 1e-6)


def test_a_vocabulary_in_the_checkpoint():
    folder = ROOT / "tests" / "fixtures" / "keras" / "2.4"
    recorded = np.load(folder / "text.npz")
    outputs = load_model(folder / "text")(tf.constant(recorded["inputs"]))
    np.testing.assert_array_equal(outputs, recorded["outputs"])


def test_a_vocabulary_file_is_refused(tmp_path):
    (tmp_path / "words").write_text("good\nfilm\n", encoding="utf-8")
    lookup = layers.StringLookup(vocabulary=str(tmp_path / "words"))
    tf_keras.Sequential([tf_keras.Input((1,), dtype="string"), lookup]).save(tmp_path / "old")
    with pytest.raises(tfckpt.CheckpointError, match="vocabulary from a file"):
        load_model(tmp_path / "old")


def test_a_port_without_its_vocabulary_is_refused(tmp_path):
    def build(k, vocabulary):
        lookup = k.layers.IntegerLookup(vocabulary=vocabulary)
        return k.Sequential([k.Input((1,), dtype="int64"), lookup, k.layers.Embedding(3, 2)])

    build(tf_keras, [5, 7]).save_weights(tmp_path / "old")
    with pytest.raises(tfckpt.CheckpointError, match="set_vocabulary"):
        load_weights(build(keras, None), tmp_path / "old")
    assert len(load_weights(build(keras, [5, 7]), tmp_path / "old").restored) == 1


@pytest.mark.parametrize("name", ["sm2-keras-lookups", "sm2-keras-normalization"])
def test_published_model(name):
    if "TFCKPT_DEFAULTS" not in os.environ:
        pytest.skip("TFCKPT_DEFAULTS names no folder of published models")
    folder = Path(os.environ["TFCKPT_DEFAULTS"], name)
    old = tf_keras.models.load_model(folder / "files", compile=False)
    rng, inputs = np.random.default_rng(0), []
    for tensor in old.inputs:
        case = json.loads((folder / "case.json").read_text(encoding="utf-8"))
        shape = 16, *case["inputs"][f"serving_default_{tensor.name}"]["shape"][1:]
        user = tensor._keras_history.layer.outbound_nodes[0].layer
        values = user.get_vocabulary() if hasattr(user, "get_vocabulary") else np.arange(9.0)
        inputs.append(tf.constant(rng.choice(values, shape), tensor.dtype))
    inputs = inputs if len(inputs) > 1 else inputs[0]
    np.testing.assert_allclose(load_model(folder / "files")(inputs), old(inputs), 1e-4, 1e-5)
