"""`tf.io`."""

from typing import TYPE_CHECKING

from tfckpt.compat import gfile, stand_in

__all__ = ["gfile"]


if not TYPE_CHECKING:
    __getattr__ = stand_in.module_refuser("tf.io")
