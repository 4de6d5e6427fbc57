"""`load_model` rebuilds what tf_keras saved: with equal outputs, or not at all."""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import tfckpt
from tests.keras import models
from tests.keras.checks import OLDER, assert_equal_outputs, error_of_older, recorded
from tfckpt.keras import load_model, load_weights
from tfckpt.messages.graph import KerasMetadata, SavedModel

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*does not support masking", "ignore:Explicitly requested dtype float64"
)

IMPORT = "run `import tfckpt.keras.builtin`"
SHARED = "nested models share a layer"
# The models that give equal outputs, each with the warnings that it must give.
EQUAL = {
    **dict.fromkeys((f"layer {name}" for name in models.LAYERS), ()),
    **dict.fromkeys(models.MODELS.keys() - {"subclassed", "custom layers", "harmless epsilon"}, ()),
    **dict.fromkeys(models.CHANGED.keys() - {"bicubic", "explicit mask"}, ()),
    **dict.fromkeys([f"{kind}_layers" for kind in ("series", "image", "volume", "recurrent")], ()),
    **dict.fromkeys(["integer_layers", "operators", "masks", "stacked_rnns", "for_training"], ()),
    **dict.fromkeys(["corrected_layers", "masked_attention", "normalization_first"], ()),
    **dict.fromkeys(["stateful", "used_twice", "transfer without dropout"], ()),
    **dict.fromkeys([f"layer ConvLSTM{rank}D" for rank in (1, 2, 3)], (IMPORT,)),
    **dict.fromkeys(["hard_sigmoid", "hard gates", "default gates", "hard_sigmoids"], (IMPORT,)),
    **dict.fromkeys(["always training", "transfer"], (IMPORT,)),
    **dict.fromkeys(["nested", "nested_masks"], (SHARED,)),
    "structure": (SHARED, IMPORT),
}
REFUSED = {
    "harmless epsilon": "has a tiny epsilon, and no trace",
    "added_loss": "has a loss from add_loss.*load_weights",
    "repeated_activations": "Tanh twice.*Sigmoid twice.*Tanh twice.*Mul:2",
    "own_activation_in_training": "Mul:2",
    "explicit mask": "is a Lambda.*freeze",
    "local": "custom class LocallyConnected1D",
    "open_sizes": "slices at a position that only a call decides",
    "time_major": "time_major=True",
    "two_axes": "has several axes",
    "vocabulary": "IntegerLookup layer, which in Keras 3 needs TensorFlow",
    "area": "'area', which only KERAS_BACKEND=tensorflow",
    "bicubic": "'bicubic', which only KERAS_BACKEND=tensorflow",
    "bicubic upsampling": "'bicubic', which only KERAS_BACKEND=tensorflow",
    "wrapped crop": "wraps a layer that needs other operations",
    "mask_out_of_a_wrapped_model": "passes a mask into or out of its Sequential",
}


def load(name, **options):
    """The model, which must load with exactly the warnings that are listed for it."""
    if not EQUAL.get(name):  # any warning of ours is an error in these tests
        return load_model(f"whole/{name}", **options)
    with pytest.warns(tfckpt.CheckpointWarning) as caught:
        model = load_model(f"whole/{name}", **options)
    ours = [str(each.message) for each in caught if each.category is tfckpt.CheckpointWarning]
    for pattern, message in zip(EQUAL[name], ours, strict=True):
        assert re.search(pattern, message)
    return model


@pytest.mark.parametrize("name", sorted(EQUAL))
def test_equal_outputs(name):
    assert_equal_outputs(load(name), name)


@pytest.mark.parametrize("seed", models.SEEDS)
def test_random_graph(seed):
    assert_equal_outputs(load(f"random {seed}"), f"random {seed}")


@pytest.mark.parametrize("policy", models.HALF_PRECISION)
def test_half_precision(policy):
    model = load(policy)
    assert {layer.dtype_policy.name for layer in model.layers} == {policy}
    assert_equal_outputs(model, policy, tolerance=0.02)


@pytest.mark.parametrize("name", ["MobileNetV3Small", "EfficientNetB0", "ResNet50"])
def test_application(name):
    old = recorded(name)
    outputs = load(name).predict_on_batch(old["inputs"])  # JAX then compiles once, not each layer
    np.testing.assert_allclose(outputs, old["outputs"], 5e-3, 5e-3)  # rounding grows with depth


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    with pytest.raises(tfckpt.CheckpointError, match=REFUSED[name]):
        load(name)


def test_every_layer_of_both_versions_is_covered():
    def class_names(path):
        return re.findall(r'"class_name": "(\w+)"', path.read_bytes().decode("latin-1"))

    paths = (Path("whole", name, "keras_metadata.pb") for name in EQUAL)
    covered = {name for path in paths for name in class_names(path)}
    old = json.loads(Path("all layers.json").read_text(encoding="utf-8"))
    classes = filter(inspect.isclass, (getattr(keras.layers, name, None) for name in old))
    of_tensorflow = {"Hashing", "HashedCrossing", "IntegerLookup", "StringLookup"}
    others = {"Layer", "Wrapper", "Lambda", "TextVectorization"}
    assert {cls.__name__ for cls in classes} - covered == of_tensorflow | others


@pytest.mark.parametrize("version", ["2.1", "2.3"])
def test_early_tensorflow_2(version):
    model = load_model(OLDER / version / "model")
    assert error_of_older(model, f"{version}/model") < 1e-4
    assert [layer.name for layer in model.layers] == ["input_1", "inner", "head"]


def test_the_relu_and_the_epsilon_of_tensorflow_2_4():
    assert error_of_older(load_model(OLDER / "2.4" / "model"), "2.4/model") < 1e-3


def test_a_tiny_epsilon_without_a_trace(tmp_path):
    copy = shutil.copytree(OLDER / "2.4" / "model", tmp_path / "model")
    saved = SavedModel.FromString((copy / "saved_model.pb").read_bytes())
    saved.meta_graphs[0].graph_def.library.Clear()
    (copy / "saved_model.pb").write_bytes(saved.SerializeToString())
    with pytest.raises(tfckpt.CheckpointError, match="has a tiny epsilon"):
        load_model(copy)


def test_strings_need_the_tensorflow_backend():
    with pytest.raises(tfckpt.CheckpointError, match=r"needs TensorFlow.*KERAS_BACKEND=tensorflow"):
        load_model(OLDER / "2.4" / "text")


def test_the_programs_own_code_under_the_names_of_keras():
    with pytest.raises(tfckpt.CheckpointError, match=r"LeakyRelu:0\.1, no Leaky") as caught:
        load("own_activations")
    assert (
        "custom_objects={'softmax': function, 'leaky_relu': function, 'hard_sigmoid': function, "
        "'Conv1D': Class}"
    ) in str(caught.value)

    class Padded(keras.layers.Conv1D):
        def call(self, inputs):
            return super().call(keras.ops.pad(inputs, [[0, 0], [1, 0], [0, 0]]))

    own = {
        "softmax": lambda x: keras.ops.softmax(x, 1),
        "leaky_relu": lambda x: keras.ops.leaky_relu(x, 0.1),
        "hard_sigmoid": keras.activations.hard_sigmoid,
        "Conv1D": Padded,
    }
    assert_equal_outputs(load("own_activations", custom_objects=own), "own_activations")


def test_training_holds_for_one_call(tmp_path):
    load("transfer").save(tmp_path / "model.keras")
    old = recorded("transfer")
    for model in load("transfer"), keras.saving.load_model(tmp_path / "model.keras"):
        outputs = keras.ops.convert_to_numpy(model(old["inputs"], training=True))
        kept = outputs != 0
        assert 0.3 < kept.mean() < 0.7
        # The base still predicts, and dropout doubles what it keeps.
        np.testing.assert_allclose(outputs[kept], 2 * old["outputs"][kept], 1e-4, 1e-4)
        assert_equal_outputs(model, "transfer")
        model.get_layer("base").trainable = False
        assert model.trainable_weights == []


def test_a_crop_is_still_random_in_training():
    model, inputs = load("crop"), recorded("crop")["inputs"]
    outputs = [keras.ops.convert_to_numpy(model(inputs, training=True)) for _ in range(5)]
    assert np.ptp(outputs, axis=0).max() > 0.01


def test_an_older_keras_is_refused(monkeypatch):
    model = load("named")
    monkeypatch.setattr(keras, "__version__", "3.10.0")
    with pytest.raises(tfckpt.CheckpointError, match=r"needs Keras 3\.16.* 3\.10\.0 is installed"):
        load("named")
    with pytest.raises(tfckpt.CheckpointError, match=r"needs Keras 3\.16"):
        load_weights(model, "named")


def test_a_private_attribute_of_keras_that_has_gone():
    model = models.CHANGED["masked rnn"](keras)
    del model._nodes_by_depth
    with pytest.raises(AttributeError, match="_nodes_by_depth"):
        load_weights(model, "masked rnn")


def test_attention_that_took_no_masks():
    assert error_of_older(load_model(OLDER / "2.8" / "model"), "2.8/model") < 1e-5


@pytest.mark.parametrize("name", ["sm2-keras-dense", "sm2-keras-lstm", "sm2-keras-simple-rnn"])
def test_published_model(name):
    if "TFCKPT_RUNNING" not in os.environ:
        pytest.skip("TFCKPT_RUNNING names no folder of published models")
    path = Path(os.environ["TFCKPT_RUNNING"], name, "files")
    assert_equal_outputs(load_model(path), name)


def test_structure_names_and_flags():
    model, old = load("structure"), recorded("structure")
    keras.tree.assert_same_structure(model(old["inputs"]), old["outputs"])
    flags = {name.replace("/", "_"): flag for name, flag in old["trainable"].items()}
    flags["frozen.fixed"] = False  # the wrapper for its call with training=False
    assert {layer.name: layer.trainable for layer in model.layers} == flags
    assert model.get_layer("inner").get_layer("block_dense") is model.get_layer("block_dense")
    assert len(model.trainable_weights) == 4


def test_further_training():
    model, old = load("for_training"), recorded("for_training")
    assert (type(model), model.name, model.compiled) == (keras.Sequential, "net", False)
    model(old["inputs"])
    assert keras.ops.convert_to_numpy(sum(model.losses)) == pytest.approx(old["loss"], rel=1e-4)
    dense = model.get_layer("dense")
    assert dense.kernel_initializer.stddev == 0.5
    model.compile("sgd", "mse")
    model.train_on_batch(old["inputs"], np.zeros((2, 2)))
    kernel, bias = dense.get_weights()
    assert np.linalg.norm(kernel, axis=0).max() < 0.501
    assert bias.min() >= 0


def test_saving_as_keras(tmp_path):
    """Keras alone loads the files, in a process of its own, but for our hard_sigmoid."""
    names = ["operators", "masks", "stacked_rnns", "series_layers", "corrected_layers"]
    names += ["masked_attention", "transfer without dropout", "hard gates"]
    for name in names:
        load(name).save(tmp_path / f"{name}.keras")
        keras.utils.clear_session(free_memory=False)
        assert_equal_outputs(keras.saving.load_model(tmp_path / f"{name}.keras"), name)
    code = f"""if True:
        import keras
        for name in {names}:
            if name == "hard gates":
                import tfckpt.keras.builtin
            keras.saving.load_model(name + ".keras")
    """
    environment = os.environ | {"KERAS_BACKEND": "numpy"}  # which compiles nothing
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)


class Scale(keras.Layer):
    def __init__(self, power, **options):
        super().__init__(**options)
        self.power, self.dense = power, keras.layers.Dense(4)

    def build(self, shape):
        self.factor = self.add_weight(name="factor", shape=shape[-1:])
        self.dense.build(shape)

    def call(self, x):
        return self.dense(x) * self.factor**self.power


class Half(keras.Layer):
    def call(self, x):
        return x / 2


CUSTOM = {
    "shift": lambda x, by: x + by,
    "Scale": Scale,
    "cube": lambda x: x**3,
    "Normalization": Half,
    "math.cumsum": lambda x, axis: keras.ops.cumsum(x, axis),
}


def test_one_error_lists_every_custom_object():
    with pytest.raises(tfckpt.CheckpointError) as caught:
        load("custom")
    for name in "'shift' is a Lambda", "'scale'", "'cubed'", "'half'", "'tf.math.cumsum'":
        assert name in str(caught.value)
    assert (
        "custom_objects={'shift': function, 'mine>Scale': Class, 'cube': function, "
        "'Normalization': Class, 'math.cumsum': function}"
    ) in str(caught.value)


def test_custom_objects():
    assert_equal_outputs(load("custom", custom_objects=CUSTOM), "custom")


def test_a_custom_class_that_lacks_a_weight():
    class Lacking(Scale):
        def build(self, shape):
            self.factor = 1.0
            self.dense.build(shape)

    with pytest.raises(tfckpt.CheckpointError, match=r"Unused: .*factor"):
        load("custom", custom_objects=CUSTOM | {"Scale": Lacking})


def test_an_archive_and_an_open_checkpoint(tmp_path):
    archive = shutil.make_archive(str(tmp_path / "model"), "zip", "whole", "named")
    assert_equal_outputs(load_model(archive), "named")
    assert_equal_outputs(load_model(tfckpt.open("whole/named")), "named")


def test_a_model_that_was_saved_with_its_traces_and_optimizer():
    model = load_model("saved images")
    outputs = keras.ops.convert_to_numpy(model(models.inputs_of(model), training=False))
    assert np.abs(outputs - np.load("saved images.npy")).max() < 2e-4


@pytest.mark.parametrize(
    ("path", "problem"), [("saved subclassed", "subclass 'Net'"), ("module", "no Keras config")]
)
def test_a_saved_model_without_layers(path, problem):
    with pytest.raises(tfckpt.CheckpointError, match=f"{problem}.*load_weights.*freeze"):
        load_model(path)


def edited(tmp_path, edit):
    """A copy of the model `branches`, whose config went through `edit`."""
    copy = shutil.copytree("whole/named branches", tmp_path / "model")
    metadata = KerasMetadata.FromString((copy / "keras_metadata.pb").read_bytes())
    described = json.loads(metadata.nodes[0].metadata)
    edit({layer["name"]: layer for layer in described["config"]["layers"]}, described["config"])
    metadata.nodes[0].metadata = json.dumps(described).encode()
    (copy / "keras_metadata.pb").write_bytes(metadata.SerializeToString())
    return copy


NAMING_A_MODULE = {"module": "keras_cv", "class_name": "Thing", "config": {}}


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"inbound_nodes": [[["a", 0, 0, {}]]]}, "cycle"),
        ({"inbound_nodes": [[["nowhere", 0, 0, {}]]]}, "'a' fails with KeyError"),
        ({"inbound_nodes": 3}, "fails with TypeError"),
        ({"class_name": "TFSMLayer"}, "custom class TFSMLayer"),
        ({"class_name": "TorchModuleWrapper"}, "custom class TorchModuleWrapper"),
        (NAMING_A_MODULE, "custom class Thing"),
        ({"config": {"units": 10**9}}, "no stored weight is as large"),
        ({"config": {"units": 4, "use_bias": False}}, "Unused: .*a/bias"),
        ({"config": {"units": 4, "novelty": 1}}, "novelty=1"),
        ({"config": {"units": 4, "activation": NAMING_A_MODULE}}, "custom class Thing"),
        ({"config": {"units": 4, "bias_constraint": NAMING_A_MODULE}}, "constraint Thing"),
        ({"config": {"units": 4, "quantization_config": NAMING_A_MODULE}}, "quantization_config"),
    ],
)
def test_a_config_that_is_damaged_or_names_code(change, problem, tmp_path):
    path = edited(tmp_path, lambda layers, _: layers["a"].update(change))
    with pytest.raises(tfckpt.CheckpointError, match=problem):
        load_model(path)


def test_a_custom_class_is_given_no_module_to_import(tmp_path):
    seen = []

    def thing(units, bias_initializer, **options):
        seen.append(bias_initializer)
        return keras.layers.Dense(units, **options)

    thing.from_config = lambda config: thing(**config)
    change = {"class_name": "Thing", "config": {"units": 4, "bias_initializer": NAMING_A_MODULE}}
    path = edited(tmp_path, lambda layers, _: layers["a"].update(change))
    load_model(path, custom_objects={"Thing": thing})
    assert seen == [{"class_name": "Thing", "config": {}}]


def test_the_config_of_another_model(tmp_path):
    path = edited(tmp_path, lambda _, config: config["layers"].clear())
    with pytest.raises(tfckpt.CheckpointError, match="other layers than the checkpoint"):
        load_model(path)
