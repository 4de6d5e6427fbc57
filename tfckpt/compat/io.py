"""`tf.io`."""

from typing import TYPE_CHECKING

from tfckpt.compat import absent, gfile

__all__ = ["gfile"]


if not TYPE_CHECKING:
    __getattr__ = absent.module_refuser("tf.io")
