"""A stand-in for TensorFlow's checkpoint reader: `import tfckpt.compat as tf`.

It has the reading functions of `tf.train`, `tf.errors`, the dtypes and a little of `tf.io.gfile`,
with TensorFlow's return types and error classes. For a library that imports TensorFlow itself,
use `with tfckpt.compat.as_tensorflow():`, and for a script, `python -m tfckpt.compat script.py`.
"""

import sys
from typing import TYPE_CHECKING

from tfckpt.compat import inspect_checkpoint, stand_in
from tfckpt.compat import v1 as v1
from tfckpt.compat.stand_in import as_tensorflow as as_tensorflow
from tfckpt.compat.v1 import *  # noqa: F403

__version__ = v1.__version__

# The other paths by which loaders import the reader.
python = stand_in.module(
    "python",
    pywrap_tensorflow=v1.pywrap_tensorflow,
    framework=stand_in.module("python.framework", errors=v1.errors, errors_impl=v1.errors),
    platform=stand_in.module("python.platform", gfile=v1.gfile, tf_logging=v1.logging),
    tools=stand_in.module("python.tools", inspect_checkpoint=inspect_checkpoint),
    training=stand_in.module(
        "python.training",
        checkpoint_management=v1.train,
        checkpoint_utils=v1.train,
        py_checkpoint_reader=v1.pywrap_tensorflow,
    ),
)
contrib = stand_in.module("contrib", framework=v1.train)

if not TYPE_CHECKING:
    __getattr__ = stand_in.module_refuser("tf")
    v2 = sys.modules[__name__]
