"""`pywrap_tensorflow`, where the oldest loaders get their reader."""

from typing import TYPE_CHECKING

from tfckpt.compat import absent
from tfckpt.compat.train import NewCheckpointReader

__all__ = ["NewCheckpointReader"]


if not TYPE_CHECKING:
    __getattr__ = absent.refuser("pywrap_tensorflow")
