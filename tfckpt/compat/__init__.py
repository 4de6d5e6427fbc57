"""A drop-in for TensorFlow's checkpoint reader: `import tfckpt.compat as tf`.

It has the reading functions of `tf.train`, `tf.errors`, the dtypes and a little of `tf.io.gfile`,
with TensorFlow's return types and error classes. For a library that imports TensorFlow itself,
use `with tfckpt.compat.as_tensorflow():`.
"""

import sys
from typing import TYPE_CHECKING

from tfckpt.compat import absent
from tfckpt.compat import v1 as v1
from tfckpt.compat.aliasing import as_tensorflow as as_tensorflow
from tfckpt.compat.v1 import *  # noqa: F403

if not TYPE_CHECKING:
    __getattr__ = absent.refuser("tf")
    python = sys.modules[__name__]  # for `tensorflow.python.pywrap_tensorflow`
