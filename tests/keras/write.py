"""Run with TensorFlow and tf_keras: save the models and their outputs in the folder given."""

import inspect
import json
import os
import pickle
import sys
from pathlib import Path

os.environ.update(TF_USE_LEGACY_KERAS="1", TF_CPP_MIN_LOG_LEVEL="2")

import configs
import models
import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras.src.saving.legacy.saving_utils import trace_model_call

rng = np.random.default_rng(0)


def randomized(model):
    """Initial values would hide a mix-up: every bias is zero."""
    for weight in model.weights:
        if not isinstance(weight, tf.Variable):  # a lookup table
            continue
        if weight.dtype.is_floating and "summary" not in weight.name:
            low = 0.5 if "variance" in weight.name else -1
            weight.assign(tf.cast(rng.uniform(low, 1, weight.shape), weight.dtype))
    for layer in model.layers:
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    return model


def calibrated(model):
    """Give batch norm true statistics. Otherwise the signal in a deep network dies or overflows."""
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(rng.normal(0, 100, (16, *model.input_shape[1:])), training=True)
    return model


def record(model, name):
    model.reset_states()
    np.save(f"{name}.npy", tf.cast(model(models.inputs_of(model), training=False), "float64"))


def save(model, name):
    randomized(model).save_weights(f"{name}/weights")
    record(model, name)
    return model


def train(model, optimizer):
    x = models.inputs_of(model)
    model.compile(optimizer, "mse", metrics=["mae", keras.metrics.RootMeanSquaredError()])
    model.run_eagerly = True
    model.train_on_batch(x, np.zeros(model(x).shape))
    model.run_eagerly = False
    return model


def save_training_checkpoints():
    optimizers = {
        "adam": keras.optimizers.Adam(use_ema=True),
        "legacy": keras.optimizers.legacy.Adam(),
        "scaled": keras.mixed_precision.LossScaleOptimizer(keras.optimizers.SGD(momentum=0.5)),
    }
    for name, optimizer in optimizers.items():
        save(train(models.nested(keras), optimizer), f"trained {name}")

    model = train(randomized(models.subclassed(keras)), keras.optimizers.legacy.Adam())
    other, step = models.nested(keras), tf.Variable(7)
    checkpoints = {
        "attribute": tf.train.Checkpoint(net=model, optimizer=model.optimizer, step=step),
        "deep": tf.train.Checkpoint(state=tf.train.Checkpoint(nets={"g": [model]}, d=other)),
        "twice": tf.train.Checkpoint(model=model, alias=model),
        "root": tf.train.Checkpoint(model, step=step),
    }
    for name, checkpoint in checkpoints.items():
        tf.train.CheckpointManager(checkpoint, f"checkpoint {name}", 1).save()
    record(model, "checkpoint")

    for name, names in ("twins", ((None,) * 3,) * 2), ("named twins", ("abc", "xyz")):
        first, second = (randomized(models.sequential(keras, each)) for each in names)
        tf.train.Checkpoint(model=first, ema=second).save(f"{name}/ckpt")
        record(second, name)
    module = tf.Module()
    module.classifier = randomized(models.nested(keras))
    tf.saved_model.save(module, "module")
    record(module.classifier, "module")
    models.sequential(keras).export("exported")


def save_special_cases():
    lookup = keras.layers.IntegerLookup(output_mode="tf_idf")
    lookup.adapt([[1, 2], [2, 3]])
    model = keras.Sequential([keras.Input((2,), dtype="int64"), lookup, keras.layers.Dense(2)])
    model.save_weights("lookup/weights")
    np.save("lookup.npy", model.layers[1].kernel)

    for name, build in models.PORTS.items():
        save_whole(save(build(keras), name), name)
    save_whole(randomized(models.two_sources(keras)), "two inputs")
    for depth in 1, 2:
        save(models.masked_subclass(keras, depth), f"masked subclass {depth}")
    save(models.attention_by_keywords(keras), "keywords")
    model = models.single_layer(keras, "Normalization")
    model.layers[1].count.assign(2**40)
    save(model, "large count")

    for name, shape in models.LIKE_METRICS:
        save(models.scaled(keras, name, shape), f"weight {name} {shape}")
    kinds = "Sum", "Mean", "TruePositives", "Precision", "AUC", "R2Score"
    metrics = [getattr(keras.metrics, kind)() for kind in kinds]
    metrics[-1].update_state(np.ones((2, 1)), np.ones((2, 1)))  # which makes its variables
    save(models.scaled(keras, metrics=metrics), "metrics")


def save_whole(model, name, traced=False):
    # Tracing each layer takes most of the time, and changes neither the config nor the weights.
    # With `traced`, the file gets only the trace of the whole model, as Keras makes it.
    signatures = trace_model_call(model) if traced else {}
    model.save(f"whole/{name}", save_traces=False, signatures=signatures)
    model.reset_states()
    record_whole(model, name)


def record_published():
    if running := os.environ.get("TFCKPT_RUNNING"):
        for case in Path(running).glob("sm2-keras-*"):
            record_whole(keras.models.load_model(case / "files", compile=False), case.name)


def record_whole(model, name):
    """Inputs for the model, with its outputs and its losses for them."""

    def sample(tensor):
        if tensor.dtype == tf.uint8:
            return models.inputs_of(model)
        if tensor.dtype.is_integer or isinstance(model.layers[0], keras.layers.Embedding):
            return np.array([[3, 1, 4, 0, 0], [2, 6, 5, 3, 1]], tensor.dtype.name)
        values = rng.normal(size=[size or 2 for size in tensor.shape]).astype("float32")
        return values * 100 if name in configs.APPLICATIONS else values

    inputs = tf.nest.map_structure(sample, model.input)
    outputs = plain(model(inputs, training=False))
    outputs = tf.nest.map_structure(lambda each: np.array(tf.cast(each, "float64")), outputs)
    recorded = {"inputs": plain(inputs), "outputs": outputs, "loss": float(sum(model.losses))}
    recorded["trainable"] = {layer.name: layer.trainable for layer in model.layers}
    Path(f"whole/{name}.pickle").write_bytes(pickle.dumps(recorded))


def plain(value):
    """Without TensorFlow's own classes for dicts, lists and tuples."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    return value


def layers_with_weights():
    """The public layers whose source makes a weight, and those that wrap other layers."""

    def makes_weights(cls):
        bases = cls.__mro__[: cls.__mro__.index(keras.layers.Layer)]
        source = "".join(map(inspect.getsource, bases))
        return "add_weight(" in source or issubclass(cls, keras.layers.RNN | keras.layers.Wrapper)

    classes = {cls for cls in vars(keras.layers).values() if inspect.isclass(cls)}
    layers = [cls for cls in classes if issubclass(cls, keras.layers.Layer)]
    return sorted(cls.__name__ for cls in layers if makes_weights(cls))


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    for name in models.LAYERS:
        save_whole(save(models.single_layer(keras, name), f"layer {name}"), f"layer {name}")
    for name, build in (models.MODELS | models.HALF_PRECISION | models.CHANGED).items():
        model = save(build(keras), name)
        if name not in ("subclassed", "custom layers"):
            save_whole(model, name)
        if name in models.SAVED_MODELS:
            train(model, "adam").save(f"saved {name}")
            record(model, f"saved {name}")
    for seed in models.SEEDS:
        save_whole(save(models.random_graph(keras, seed), f"random {seed}"), f"random {seed}")
    for name, build in configs.MODELS.items():
        save_whole(randomized(build()), name, traced=name != "operators")
    for build in configs.FULLY_TRACED:
        model = randomized(build())
        model.save(f"whole/{build.__name__}")
        record_whole(model, build.__name__)
    for name in configs.APPLICATIONS:
        save_whole(calibrated(randomized(configs.application(name))), name, "V3" in name)
    record_published()
    save_training_checkpoints()
    save_special_cases()
    Path("all layers.json").write_text(json.dumps(dir(keras.layers)), encoding="utf-8")
    Path("layers.json").write_text(json.dumps(layers_with_weights()), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
