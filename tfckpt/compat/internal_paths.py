"""`tensorflow.python` and `tf.contrib`: the other paths by which loaders import the reader."""

from tfckpt.compat import errors, gfile, inspect_checkpoint, logging, pywrap_tensorflow, train
from tfckpt.compat.stand_in import module

python = module(
    "python",
    pywrap_tensorflow=pywrap_tensorflow,
    framework=module("python.framework", errors=errors, errors_impl=errors),
    platform=module("python.platform", gfile=gfile, tf_logging=logging),
    tools=module("python.tools", inspect_checkpoint=inspect_checkpoint),
    training=module(
        "python.training",
        checkpoint_management=train,
        checkpoint_utils=train,
        py_checkpoint_reader=pywrap_tensorflow,
    ),
)
contrib = module("contrib", framework=train)
