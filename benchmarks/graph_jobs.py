"""The rows of the benchmark that are about graphs."""

import importlib

import tfckpt
from benchmarks import limits
from benchmarks.inputs import Inputs
from benchmarks.jobs import ONE_THREAD, OURS, TF, Row


def _tf():
    """Imported on use, so that only TensorFlow's process holds TensorFlow."""
    return importlib.import_module("benchmarks.graph_tensorflow_side")


def _model(inputs: Inputs) -> tuple[str, str]:
    """A 1.07 GB model's prefix, and the graph that `freeze_graph` makes of it."""
    prefix, done = str(inputs.folder / "perceptron"), inputs.folder / "perceptron.done"
    frozen = f"{prefix}-frozen.pb"
    if not done.exists():
        _tf().save_perceptron(prefix, 16, 128 if inputs.small else 4096)
        _tf().freeze(prefix, frozen)
        done.touch()
    return prefix, frozen


def freeze(inputs, out):
    (prefix, _), out = _model(inputs), out + ".pb"
    sides = {
        OURS: [lambda: tfckpt.freeze(prefix, out, outputs="logits")],
        ONE_THREAD: [lambda: tfckpt.freeze(prefix, out, outputs="logits", threads=1)],
        TF: [lambda: _tf().freeze(prefix, out)],
        "cp": [lambda: limits.cp(prefix + ".data-00000-of-00001", out)],
    }
    return Row("a 1 GB model, frozen", 5, [prefix], sides, limit="cp")


def freeze_inference(inputs, out):
    """TensorFlow's side only freezes, so this row shows what the added passes cost."""
    row, (prefix, _) = freeze(inputs, out), _model(inputs)
    row.sides[OURS] = [lambda: tfckpt.freeze(prefix, out + ".pb", outputs="logits", inference=True)]
    del row.sides[ONE_THREAD]
    return row._replace(title="a 1 GB model, frozen with `inference=True`")


def frozen_constants(inputs, out):
    _, path = _model(inputs)
    sides = {
        OURS: [lambda: tfckpt.load(path, copy=False)],
        "owned arrays": [lambda: tfckpt.load(path)],
        TF: [lambda: _tf().constants(path)],
    }
    return Row("a 1 GB frozen graph, as views", 20, [path], sides)
