"""A stand-in for TensorFlow's checkpoint reader: `import tfckpt.compat as tf`.

It has the reading functions of `tf.train`, `tf.errors`, the dtypes and a little of `tf.io.gfile`,
with TensorFlow's return types and error classes. For a library that imports TensorFlow itself,
use `with tfckpt.compat.as_tensorflow():`, and for a script, `python -m tfckpt.compat script.py`.
"""

import sys
from typing import TYPE_CHECKING

from tfckpt.compat import stand_in
from tfckpt.compat import v1 as v1
from tfckpt.compat.internal_paths import contrib as contrib
from tfckpt.compat.internal_paths import python as python
from tfckpt.compat.stand_in import as_tensorflow as as_tensorflow
from tfckpt.compat.v1 import *  # noqa: F403

__version__ = v1.__version__

if not TYPE_CHECKING:
    __getattr__ = stand_in.module_refuser("tf")
    v2 = sys.modules[__name__]
