import importlib.util
import subprocess
import sys
import types

import numpy as np
import pytest

import tfckpt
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
        "from tensorflow.python.training import py_checkpoint_reader as home",
        "import tensorflow.python.training.py_checkpoint_reader as home",
        "import tensorflow.compat.v2 as tf; home = tf.compat.v1.train",
        "from tensorflow.compat import v2; home = v2.train",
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
        "tf.experimental",
        "tf.train.Saver",
        "tf.compat.v1.Session",
        "tf.io.decode_raw",
        "tf.io.gfile.rmtree",
        "tf.errors.AbortedError",
        "tf.pywrap_tensorflow.TF_Version",
        "tf.float32.limits",
        "tf.config.run_functions_eagerly",
        "tf.python.training.saver",
        "tf.compat.v2.Variable",
    ],
)
def test_other_names_say_that_they_are_not_provided(name):
    with pytest.raises(AttributeError, match=f"{name.split('.')[-1]} is not provided by tfckpt"):
        eval(name)


@pytest.mark.parametrize(
    "statement",
    [
        "from tensorflow import keras",
        "import tensorflow.keras",
        "from tensorflow.compat.v1 import Session",
        "import tensorflow.compat.v1.keras",
        "from tensorflow.python.training import saver",
        "from tensorflow.python.ops import variables",
        "from tensorflow.python.training.checkpoint_utils import init_from_checkpoint",
    ],
)
def test_other_imports_say_so_too(statement):
    with pytest.raises(ImportError, match="is not provided by tfckpt"), tf.as_tensorflow():
        exec(statement)


@pytest.mark.parametrize(
    "script",
    [
        "from tensorflow.python.training.checkpoint_utils import load_variable as load",
        "import tensorflow as tf; load = tf.contrib.framework.load_variable",
        """if True:
            from tensorflow.python.training.py_checkpoint_reader import CheckpointReader
            load = lambda path, name: CheckpointReader(path.encode()).get_tensor(name)""",
        """if True:
            import tensorflow.compat.v2 as tf
            assert tf.__version__ == tf.version.VERSION == tf.compat.v1.__version__ > "2"
            tf.config.set_visible_devices([], "GPU")
            for gpu in tf.config.experimental.list_physical_devices("GPU"):
                raise AssertionError
            assert tf.get_logger().name == "tensorflow"
            with tf.device("/cpu:0"):
                load = tf.train.load_variable""",
    ],
)
def test_what_old_loaders_do(tmp_path, script):
    names = {}
    with tf.as_tensorflow():
        exec(script, names)
    assert names["load"](tfckpt.save(tmp_path / "m", {"w": 7}), "w") == 7


def test_checkpoint_exists(tmp_path):
    tfckpt.save(tmp_path / "v2", {"w": 1})
    tfckpt.save(tmp_path / "v1", {"w": 1}, format="v1")
    found = [tf.train.checkpoint_exists(tmp_path / name) for name in ("v2", "v1", "v?", "v", "v3")]
    assert found == [True, True, True, False, False]


def test_inspect_checkpoint(tmp_path, capsys):
    show = tf.python.tools.inspect_checkpoint.print_tensors_in_checkpoint_file
    path = tfckpt.save(tmp_path / "m", {"w": np.int32([1, 2]), "\x1b": np.float32(3)})
    show(path, "", all_tensors=True, count_exclude_pattern="w")
    assert capsys.readouterr().out.splitlines() == [
        *("tensor: \\x1b (float32) []", "3.0", "tensor: w (int32) [2]", "[1 2]"),
        "# Excluding 1 tensors (2 params) that match w when counting.",
        "# Total number of params: 1",
    ]
    show(tmp_path / "absent", "", True)
    assert "absent" in capsys.readouterr().out
