"""Each edit, proved by restoring its output into a live model."""

import contextlib
import random

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfckpt
from tests.helpers.trees import GRAPH, V, random_rename, random_tree

v1 = tf.compat.v1


@pytest.fixture
def saved(tmp_path):
    """Write a view and return its path."""
    return lambda view, name="edited": tfckpt.save(tmp_path / name, view)


# A TF1 graph


class Session:
    def __init__(self, optimizer=None, scope="enc", dtype=tf.float32, ema=False, parts=None):
        with tf.Graph().as_default():
            partitioner = parts and v1.fixed_size_partitioner(parts)
            with v1.variable_scope(scope):
                kernel = v1.get_variable("kernel", [4, 3], dtype, partitioner=partitioner)
                lookalike = v1.get_variable("Adamantine", [3], dtype)
                v1.get_variable("bn/moving_mean", [3], dtype, trainable=False)
            step = v1.train.get_or_create_global_step()
            self.weights = v1.trainable_variables()
            if optimizer:
                loss = tf.reduce_sum(tf.square(tf.convert_to_tensor(kernel) + lookalike))
                with v1.variable_scope("train"):
                    self.train = optimizer().minimize(loss, step)
            if ema:
                self.ema = tf.train.ExponentialMovingAverage(0.5)
                with tf.control_dependencies([self.train]):
                    self.train = self.ema.apply(self.weights)
            self.saver, self.session = v1.train.Saver(), v1.Session()
            self.session.run(v1.global_variables_initializer())

    def trained(self, path):
        for _ in range(2):
            self.session.run(self.train)
        with self.session.graph.as_default():
            return tfckpt.open(self.saver.save(self.session, str(path), write_meta_graph=False))

    def values(self, path=None):
        if path:
            with self.session.graph.as_default():
                self.saver.restore(self.session, path)
        return self.session.run(self.weights)


MODEL = {"enc/kernel", "enc/Adamantine", "enc/bn/moving_mean", "global_step"}
OPTIMIZERS = {
    "Adam": v1.train.AdamOptimizer,
    "RMSProp": lambda: v1.train.RMSPropOptimizer(0.1, centered=True),
    "Momentum": lambda: v1.train.MomentumOptimizer(0.1, 0.9),
    "Adagrad": lambda: v1.train.AdagradOptimizer(0.1),
    "ProximalAdagrad": lambda: v1.train.ProximalAdagradOptimizer(0.1),
    "Ftrl": lambda: v1.train.FtrlOptimizer(0.1),
    "Adadelta": v1.train.AdadeltaOptimizer,
}


@pytest.mark.parametrize(
    ("name", "parts"), [*((name, None) for name in OPTIMIZERS), ("Adam", 2), ("Ftrl", 2)]
)
def test_stripped_graph_restores(name, parts, tmp_path, saved):
    source = Session(OPTIMIZERS[name], parts=parts)
    full = source.trained(tmp_path / "in")
    assert set(full.without_optimizer()) == MODEL < set(full)
    restored = Session(parts=parts).values(saved(full.without_optimizer()))
    np.testing.assert_equal(restored, source.values())


@pytest.mark.parametrize("parts", [None, 2])
def test_graph_restores_its_moving_averages(parts, tmp_path, saved):
    source = Session(OPTIMIZERS["Adam"], ema=True, parts=parts)
    view = source.trained(tmp_path / "in").without_optimizer().with_ema()
    assert set(view) == MODEL
    averages = source.session.run([source.ema.average(weight) for weight in source.weights])
    np.testing.assert_equal(Session(parts=parts).values(saved(view)), averages)
    assert not np.array_equal(averages[0], source.values()[0])


def test_graph_restores_what_was_selected_renamed_replaced_and_cast(tmp_path, saved):
    source = Session(OPTIMIZERS["Adam"], ema=True)
    view = source.trained(tmp_path / "in").select("enc/*", "global_step", exclude="*Average")
    view = (view | {"enc/Adamantine": np.ones(3, "f4")}).rename(lambda n: n.replace("enc", "body"))
    restored = Session(scope="body", dtype=tf.float16).values(saved(view.cast(tf.float16)))
    np.testing.assert_equal(restored, [source.values()[0].astype("f2"), np.ones(3)])


def test_graph_restores_an_average(tmp_path, saved):
    source = Session(OPTIMIZERS["Adam"])
    inputs, kernels = zip(
        *((source.trained(tmp_path / n), source.values()[0]) for n in "abc"), strict=True
    )
    restored = Session(OPTIMIZERS["Adam"]).values(saved(tfckpt.average(inputs)))
    np.testing.assert_equal(restored[0], np.mean(kernels, 0, "f8").astype("f4"))


# Objects with slots


class Model:
    """Modules with a variable at each path, and Adam's slots for each of those."""

    def __init__(self, paths, optimizer=None, ties=(), dtype="float32"):
        self.root = tf.train.Checkpoint()
        self.variables = [self.put(path, tf.Variable(tf.zeros(2, dtype))) for path in paths]
        for path, number in dict(ties).items():
            self.put(path, self.variables[number])
        self.all = list(self.variables)
        if optimizer:
            adam = self.put(optimizer, v1.train.AdamOptimizer())
            adam._create_slots(self.variables)
            self.all += [adam.get_slot(v, slot) for v in self.variables for slot in "mv"]
            self.all += adam._get_beta_accumulators()

    def put(self, path, value):
        *parents, last = path.split("/")
        holder = self.root
        for name in parents:
            if not hasattr(holder, name):
                setattr(holder, name, tf.Module())
            holder = getattr(holder, name)
        setattr(holder, last, value)
        return value

    def trained(self, path, start=1):
        for number, variable in enumerate(self.all, start):
            variable.assign(tf.fill(variable.shape, float(number)))
        return tfckpt.open(self.root.write(str(path)))

    def values(self, path=None):
        if path:
            self.root.read(path).assert_consumed()
        return [float(variable.numpy().flat[0]) for variable in self.all]


PATHS = ["enc/a/w", "enc/b", "dec/w"]


def swap(name):
    return {"enc": "dec", "dec": "enc"}.get(name[:3], name[:3]) + name[3:]


@pytest.mark.parametrize(
    ("rename", "optimizer"),
    [
        (lambda name: name.replace("enc/", "body/encoder/"), "opt"),
        (lambda name: name.replace("opt/", "train/adam/"), "train/adam"),
        (lambda name: "adam" + name[3:] if name.startswith("opt/") else name, "adam"),
        (lambda name: "net/" + name, "net/opt"),
        (lambda name: name.removeprefix("enc/"), "opt"),
        (lambda name: name.replace("enc/", "dec/"), "opt"),
        (swap, "opt"),
    ],
    ids=["scope", "optimizer", "optimizer's own", "prefix added", "removed", "poured", "swap"],
)
def test_renamed_objects_restore_with_their_slots(rename, optimizer, tmp_path, saved):
    source = Model(PATHS, "opt", {"enc/tied": 2})
    path = saved(source.trained(tmp_path / "in").rename(rename))
    target = Model(map(rename, PATHS), optimizer, {rename("enc/tied"): 2})
    assert target.values(path) == source.values()
    partial = Model([rename("enc/tied")])
    partial.root.read(path).expect_partial()
    assert partial.values() == [3]


def test_renamed_objects_restore_through_a_manager(tmp_path, saved):
    source = Model(PATHS, "opt")
    source.trained(tmp_path / "unused")
    tf.train.CheckpointManager(source.root, tmp_path / "run", 1).save()
    view = tfckpt.open(tmp_path / "run").rename(lambda n: n.replace("enc/", "body/encoder/"))
    target = Model(["body/encoder/a/w", "body/encoder/b", "dec/w"], "opt")
    target.root.restore(saved(view)).assert_consumed()
    assert target.values() == source.values()


def test_random_renames_restore_or_are_refused(tmp_path, saved):
    restored = 0
    for seed in range(40):
        rng = random.Random(seed)
        paths, ties = random_tree(rng)
        source = Model(paths, "opt", ties)
        checkpoint = source.trained(tmp_path / f"in{seed}")
        # TensorFlow chooses which of a tied variable's paths is its key.
        stored = {checkpoint[name].flat[0]: name.removesuffix(V) for name in checkpoint}
        paths = [stored[number + 1] for number in range(len(paths))]
        rename = random_rename(rng, paths)
        try:
            view = checkpoint.rename(rename)
        except tfckpt.CheckpointError:
            continue
        target = Model([rename(path + V).removesuffix(V) for path in paths], "opt")
        assert target.values(saved(view, f"out{seed}")) == source.values(), seed
        restored += 1
    assert restored > 20


def test_selected_objects_restore_and_the_dropped_are_missed(tmp_path, saved):
    path = saved(Model(PATHS, "opt").trained(tmp_path / "in").select("enc/*", "opt/*"))
    assert Model(PATHS[:2], "opt").values(path) == [1, 2, 4, 5, 6, 7, 10, 11]
    with pytest.raises(AssertionError, match="not bound"):
        Model(PATHS, "opt").values(path)


def test_stripped_cast_and_averaged_objects_restore(tmp_path, saved):
    inputs = [Model(PATHS, "opt").trained(tmp_path / str(start), start) for start in (1, 2, 6)]
    mean = tfckpt.average(inputs)
    # Adam's two powers of beta count the steps, so they are the last input's.
    assert Model(PATHS, "opt").values(saved(mean)) == [*range(3, 12), 15, 16]
    small = mean.without_optimizer().cast("bfloat16")
    assert Model(PATHS, dtype="bfloat16").values(saved(small, "small")) == [3, 4, 5]


def test_replaced_and_added_keys_restore(tmp_path, saved):
    new = {f"enc/b{V}": np.full(2, 8, "f4"), f"head/out/w{V}": np.full(2, 9, "f4")}
    view = Model(PATHS).trained(tmp_path / "in") | new
    assert Model([*PATHS, "head/out/w"]).values(saved(view)) == [1, 8, 3, 9]


def test_merged_objects_restore_with_ties_and_slots(tmp_path, saved):
    first = Model(["enc/w"], "opt").trained(tmp_path / "a")
    second = Model(["dec/w"], "opt", {"head/w": 0}).trained(tmp_path / "b", 11)
    merged = saved(first | second)
    assert Model(["enc/w", "head/w"], "opt").values(merged) == [1, 11, 2, 3, 12, 13, 14, 15]


def test_plain_names_restore_into_a_graph_and_back(tmp_path, saved):
    plain = Model(PATHS).trained(tmp_path / "in").rename(lambda name: name.removesuffix(V))
    assert GRAPH not in plain
    with tf.Graph().as_default(), v1.Session() as session:
        variables = [v1.get_variable(path, [2]) for path in PATHS]
        v1.train.Saver().restore(session, saved(plain))
        assert [value[0] for value in session.run(variables)] == [1, 2, 3]
    assert Model(PATHS).values(saved(plain.rename(lambda name: name + V), "back")) == [1, 2, 3]


def test_hash_tables_survive(tmp_path, saved):
    source, target = Model(["enc/w"], "opt"), Model(["body/w"])
    table = tf.lookup.experimental.MutableHashTable
    source.put("enc/vocab", table(tf.string, tf.int64, -1)).insert(
        ["a", "b"], tf.constant([5, 6], tf.int64)
    )
    restored = target.put("body/vocab", table(tf.string, tf.int64, -1))
    view = source.trained(tmp_path / "in").without_optimizer()
    assert target.values(saved(view.rename(lambda name: name.replace("enc/", "body/")))) == [1]
    assert restored.lookup(tf.constant(["b", "a", "c"])).numpy().tolist() == [6, 5, -1]


def test_objects_restore_their_moving_averages(tmp_path, saved):
    weight, ema = tf.Variable([2.0, 2.0], name="w"), tf.train.ExponentialMovingAverage(0.5)
    ema.apply([weight])
    weight.assign([4.0, 4.0])
    ema.apply([weight])
    path = tf.train.Checkpoint(w=weight, shadow=[ema.average(weight)]).write(str(tmp_path / "in"))
    assert Model(["w"]).values(saved(tfckpt.open(path).with_ema())) == [3]


# Keras 3


def network(dtype="float32"):
    layers = [
        keras.layers.Dense(4, name="dense", dtype=dtype),
        keras.layers.BatchNormalization(name="bn", dtype=dtype),
        keras.layers.Dense(1, name="out", dtype=dtype),
    ]
    return keras.Sequential([keras.Input([3]), *layers], name="net")


def train(model, optimizer):
    model.compile(optimizer, "mse", run_eagerly=True)
    for _ in range(2):
        model.train_on_batch(np.arange(12.0).reshape(4, 3), np.ones((4, 1)))
    return model


@pytest.fixture(scope="module")
def model():
    return train(network(), keras.optimizers.Adam(0.1, use_ema=True, ema_momentum=0.5))


LAYOUTS = {
    "inside": lambda model: tf.train.Checkpoint(model=model),
    "beside": lambda model: tf.train.Checkpoint(model=model, optimizer=model.optimizer),
    "root": tf.train.Checkpoint,
}


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return request.param


@pytest.fixture
def trained(model, layout, tmp_path):
    return tfckpt.open(LAYOUTS[layout](model).write(str(tmp_path / "in")))


def weights_from(path, layout, name="model", dtype="float32"):
    fresh = network(dtype)
    root = tf.train.Checkpoint(fresh) if layout == "root" else tf.train.Checkpoint(**{name: fresh})
    root.read(path).expect_partial().assert_existing_objects_matched()
    return fresh.get_weights()


def test_keras_weights_survive_stripping(model, layout, trained, saved):
    stripped = trained.without_optimizer()
    np.testing.assert_equal(weights_from(saved(stripped), layout), model.get_weights())
    names = set(stripped.with_ema().with_variable_names())
    assert {name for name in names if not name.startswith("loss/")} == {
        w.path for w in model.weights
    }


@pytest.mark.parametrize("strip", [False, True])
def test_keras_restores_its_moving_averages(model, layout, trained, saved, strip):
    averages = iter(model.optimizer._model_variables_moving_average)
    expected = [(next(averages) if w.trainable else w).numpy() for w in model.weights]
    view = (trained.without_optimizer() if strip else trained).with_ema()
    np.testing.assert_equal(weights_from(saved(view), layout), expected)
    assert not np.array_equal(expected[0], model.get_weights()[0])


def test_keras_variable_names(model, trained):
    named = trained.with_variable_names()
    np.testing.assert_equal([named[w.path] for w in model.weights], model.get_weights())


def test_keras_restores_when_renamed_cast_and_averaged(model, layout, trained, saved):
    # As the root, the model gains a prefix; else it loses one.
    rename = (lambda n: "net/" + n) if layout == "root" else (lambda n: n.removeprefix("model/"))
    view = tfckpt.average([trained] * 3).rename(rename).cast("float64")
    restored = weights_from(saved(view), "inside" if layout == "root" else "root", "net", "float64")
    np.testing.assert_equal(restored, model.get_weights())


@pytest.mark.parametrize(
    "optimizer",
    [
        keras.optimizers.SGD,
        lambda: keras.optimizers.Adafactor(keras.optimizers.schedules.CosineDecay(0.1, 9)),
        lambda: keras.optimizers.RMSprop(gradient_accumulation_steps=2),
        lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.Nadam()),
    ],
    ids=["SGD", "Adafactor", "accumulating", "loss scale"],
)
def test_other_keras_optimizers_are_stripped(optimizer, tmp_path):
    model = train(network(), optimizer())
    path = LAYOUTS["beside"](model).write(str(tmp_path / "in"))
    names = set(tfckpt.open(path).without_optimizer().with_variable_names())
    assert {name for name in names if not name.startswith("loss/")} == {
        w.path for w in model.weights
    }


@pytest.mark.parametrize("how", ["export", "saved_model"])
def test_a_keras_saved_model_is_stripped_only_if_it_still_loads(model, how, tmp_path):
    folder = str(tmp_path / "exported")
    model.export(folder, verbose=False) if how == "export" else tf.saved_model.save(model, folder)
    stripped = tfckpt.open(folder).without_optimizer()
    np.testing.assert_equal(weights_named(stripped, model), model.get_weights())
    assert not any("momentum" in name for name in stripped.with_variable_names())
    is_partial = how != "export"  # an export holds no optimizer
    refusal = pytest.raises(tfckpt.CheckpointError, match="could no longer restore")
    with refusal if is_partial else contextlib.nullcontext():
        tfckpt.save(f"{folder}/variables/variables", stripped)
    inputs = np.ones((1, 3), "f4")
    serve = tf.saved_model.load(folder).signatures["serving_default"]
    np.testing.assert_allclose(*serve(tf.constant(inputs)).values(), model(inputs), rtol=1e-5)


def weights_named(checkpoint, model):
    named = checkpoint.with_variable_names()
    return [named[weight.path] for weight in model.weights]


def keras_3_before_its_first_step():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(use_ema=True), "mse")
    model.optimizer.build(model.trainable_variables)
    return model


@pytest.mark.parametrize(
    "edit",
    [
        lambda ckpt: ckpt.select(exclude="*optimizer*"),
        lambda ckpt: ckpt.select("model/*").without_optimizer(),
        lambda ckpt: ckpt.with_ema(),
        lambda ckpt: ckpt.without_optimizer().with_variable_names().with_ema(),
    ],
)
def test_keras_3_keeps_its_weights(tmp_path, edit):
    model = keras_3_before_its_first_step()
    path = tf.train.Checkpoint(model=model, optimizer=model.optimizer).write(str(tmp_path / "c"))
    edited = edit(tfckpt.open(path)).with_variable_names()
    for weight in model.weights:
        assert np.array_equal(edited[weight.path], weight.numpy())


def test_a_cast_joins_slices_that_tensorflow_cannot(tmp_path, saved):
    model = tf.train.Checkpoint(w=tf.Variable(tf.ones((100, 8), tf.float16)))
    policy = tf.train.experimental.MaxShardSizePolicy(500)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    joined = saved(tfckpt.open(model.write(str(tmp_path / "c"), options)).cast("float16"))
    model.w.assign(tf.zeros_like(model.w))
    model.read(joined).assert_consumed()
    assert model.w.numpy().all()


def test_a_float_step_counter_with_no_name_is_not_averaged_or_cast(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        w, step = v1.Variable([1.0], name="w"), v1.Variable(0.0)
        train = v1.train.GradientDescentOptimizer(1).minimize(w, step)
        session.run(v1.global_variables_initializer())
        saver, paths = v1.train.Saver(), []
        for number in 1, 2:
            session.run(train)
            paths.append(saver.save(session, str(tmp_path / "m"), number))
    mean = tfckpt.average(paths).cast("float16")
    assert (mean["Variable"], mean["Variable"].dtype, mean["w"]) == (2, np.float32, -0.5)


def test_the_slots_of_a_tpu_embedding_are_the_optimizers(tmp_path):
    api = tf.tpu.experimental.embedding
    features = {"watched": api.FeatureConfig(api.TableConfig(100, 8, name="video"))}
    embedding = api.TPUEmbeddingForServing(features, api.Adam(0.1))
    embedding.build()
    path = tf.train.Checkpoint(emb=embedding).write(str(tmp_path / "c"))
    assert set(tfckpt.open(path).without_optimizer()) == {"emb/video" + V, GRAPH}
