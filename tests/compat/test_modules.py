import importlib.util
import subprocess
import sys
import types

import pytest

import tfckpt.compat as tf


def tensorflow_modules():
    return {name: m for name, m in sys.modules.items() if name.split(".")[0] == "tensorflow"}


@pytest.mark.parametrize(
    "script",
    [
        "import tfckpt.compat as tf; tf.compat.v1.train.NewCheckpointReader; tf.io.gfile.GFile",
        "import tfckpt.compat.v1 as tf; tf.train.NewCheckpointReader; tf.compat.v1.gfile.Exists",
        "from tfckpt.compat import train, pywrap_tensorflow; pywrap_tensorflow.NewCheckpointReader",
    ],
)
def test_each_import_works_first_and_loads_nothing_heavy(script):
    check = "import sys; assert not {'tensorflow', 'ml_dtypes', 'fsspec'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", f"{script}; {check}"], check=True)


@pytest.mark.parametrize(
    "script",
    [
        "import tensorflow as tf; home = tf.train",
        "import tensorflow.compat.v1; home = tensorflow.compat.v1.train",
        "import tensorflow.compat.v1 as tf; home = tf.train",
        "import tensorflow.compat.v1.train as home",
        "from tensorflow.compat import v1; home = v1.train",
        "from tensorflow import train as home",
        "from tensorflow.python import pywrap_tensorflow as home",
        "import tensorflow.python.pywrap_tensorflow as home",
    ],
)
def test_imports_within_the_block(script):
    before, names = tensorflow_modules(), {}
    with tf.as_tensorflow():
        exec(script, names)
        assert importlib.util.find_spec("tensorflow") is not None
    assert names["home"].NewCheckpointReader is tf.train.NewCheckpointReader
    assert tensorflow_modules() == before


def test_the_block_hides_a_real_tensorflow_and_restores_it_after_an_error(monkeypatch):
    for name in "tensorflow", "tensorflow.keras":
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    before = tensorflow_modules(), list(sys.meta_path)
    with pytest.raises(ImportError, match="keras is not provided"), tf.as_tensorflow():
        with tf.as_tensorflow() as inner:
            assert inner is tf
        assert importlib.import_module("tensorflow") is tf
        importlib.import_module("tensorflow.keras")
    assert (tensorflow_modules(), sys.meta_path) == before


@pytest.mark.parametrize(
    "name",
    [
        "tf.Variable",
        "tf.train.Saver",
        "tf.compat.v1.Session",
        "tf.io.decode_raw",
        "tf.io.gfile.rmtree",
        "tf.errors.AbortedError",
        "tf.pywrap_tensorflow.TF_Version",
        "tf.float32.limits",
    ],
)
def test_other_names_say_that_they_are_not_provided(name):
    with pytest.raises(AttributeError, match=f"{name.split('.')[-1]} is not provided by tfckpt"):
        eval(name)
