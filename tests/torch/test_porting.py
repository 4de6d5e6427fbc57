"""The code of docs/porting.md gives the outputs of the TensorFlow in $TFCKPT_TENSORFLOW."""

import os
import re
import subprocess

import pytest
import torch

import tfckpt
from tests.helpers.support import ROOT

PAGE = (ROOT / "docs" / "porting.md").read_text(encoding="utf-8")
MODEL, *PORT, COMPARISON = re.findall(r"^```python\n(.*?)^```$", PAGE, re.M | re.S)

# Runs after the page's model, and adds the cases that it lacks.
RECORD = """
import numpy as np
import tf_keras

strided = tf.layers.conv2d(images, 2, 3, strides=2, padding="same", name="strided")
oblong = images[:, :7]
pools = dict(max_pool=tf.nn.max_pool2d, average_pool=tf.nn.avg_pool2d)
pooled = {name: pool(oblong, 3, 2, "SAME") for name, pool in pools.items()}
keras_states = tf_keras.layers.LSTM(6, return_sequences=True, name="keras")(series)

rng = np.random.default_rng(0)
inputs = {"images": rng.normal(size=(4, 8, 8, 3)), "series": rng.normal(size=(4, 7, 5))}
inputs = {name: value.astype("float32") for name, value in inputs.items()}
with tf.Session() as session:
    for variable in sorted(tf.global_variables(), key=lambda variable: variable.name):
        low, high = (0.005, 0.1) if "variance" in variable.name else (-0.3, 0.3)
        variable.load(rng.uniform(low, high, variable.shape))
    tf.train.Saver().save(session, "./model.ckpt")
    outputs = dict(logits=logits, states=states, strided=strided, keras_states=keras_states)
    outputs = session.run(outputs | pooled, {images: inputs["images"], series: inputs["series"]})
np.savez("expected.npz", **inputs, **outputs)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("porting")
    (folder / "model.py").write_text(MODEL + RECORD, encoding="utf-8")
    command = [os.environ["TFCKPT_TENSORFLOW"], "model.py"]
    subprocess.run(command, cwd=folder, env=os.environ | {"TF_USE_LEGACY_KERAS": "1"}, check=True)
    return folder


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_the_page_gives_tensorflows_outputs():
    assert "assert_close" in COMPARISON
    exec("\n".join([*PORT, COMPARISON]), {})


@pytest.mark.parametrize(
    ("row", "step", "without"),
    [
        ("Batch norm's epsilon", "eps=1e-3, ", ""),
        ("The flatten order", "x.permute(0, 2, 3, 1)", "x"),
        ("The gate order", "[i, f + forget_bias, g, o]", "[i, g, f + forget_bias, o]"),
        ("`forget_bias`", ", forget_bias=1.0", ""),
    ],
)
def test_each_step_matters_as_much_as_the_page_says(row, step, without):
    code, names = "\n".join([*PORT, COMPARISON]), {}
    assert code.count(step) == 1
    with pytest.raises(AssertionError, match="not close"):
        exec(code.replace(step, without), names)
    error = max((names[key] - names["expected"][key]).abs().max() for key in ("logits", "states"))
    assert f"| {row} | {error:.2g} |" in PAGE


def test_same_padding_with_a_stride():
    exec("\n".join(PORT), page := {})
    weights, expected = tfckpt.torch.load("model.ckpt"), tfckpt.torch.load("expected.npz")
    images = expected["images"].permute(0, 3, 1, 2)
    kernel = weights["strided/kernel"].permute(3, 2, 0, 1)
    outputs = torch.conv2d(page["same"](images, 3, 2), kernel, weights["strided/bias"], stride=2)
    torch.testing.assert_close(outputs.permute(0, 2, 3, 1), expected["strided"])
    for pool in "max_pool", "average_pool":
        outputs = page[pool](images[:, :, :7], 3, 2)
        torch.testing.assert_close(outputs.permute(0, 2, 3, 1), expected[pool])


def test_keras_lstm():
    weights, expected = tfckpt.torch.load("model.ckpt"), tfckpt.torch.load("expected.npz")
    lstm = torch.nn.LSTM(5, 6, batch_first=True)
    lstm.load_state_dict(
        {
            "weight_ih_l0": weights["keras/lstm_cell/kernel"].T,
            "weight_hh_l0": weights["keras/lstm_cell/recurrent_kernel"].T,
            "bias_ih_l0": weights["keras/lstm_cell/bias"],
            "bias_hh_l0": torch.zeros(4 * 6),
        }
    )
    torch.testing.assert_close(lstm(expected["series"])[0], expected["keras_states"])
