"""`pywrap_tensorflow` and its successor `py_checkpoint_reader`."""

from typing import TYPE_CHECKING

from tfckpt.compat import stand_in
from tfckpt.compat.reader import CheckpointReader
from tfckpt.compat.train import NewCheckpointReader

__all__ = ["CheckpointReader", "NewCheckpointReader"]


if not TYPE_CHECKING:
    __getattr__ = stand_in.module_refuser("pywrap_tensorflow")
