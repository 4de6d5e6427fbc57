"""Read and write TensorFlow checkpoints without TensorFlow.

What is in `__all__` is public, as are `tfckpt.compat` and the command. The rest may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "1.0.0"

if TYPE_CHECKING:
    from tfckpt.checkpoint import Checkpoint, load, open
    from tfckpt.errors import CheckpointError, CheckpointWarning, CorruptCheckpointError
    from tfckpt.ops.average import average
    from tfckpt.ops.convert import convert
    from tfckpt.ops.diff import Diff, diff
    from tfckpt.ops.history import history
    from tfckpt.ops.save import save
    from tfckpt.ops.saver import Saver
    from tfckpt.ops.verify import Report, verify
    from tfckpt.tensor import Tensor

__all__ = [
    "Checkpoint",
    "CheckpointError",
    "CheckpointWarning",
    "CorruptCheckpointError",
    "Diff",
    "Report",
    "Saver",
    "Tensor",
    "average",
    "convert",
    "diff",
    "history",
    "load",
    "open",
    "save",
    "verify",
]

# Each name is imported on first use, so that the command starts quickly and catches Ctrl-C early.
_HOMES = {
    "checkpoint": ["Checkpoint", "load", "open"],
    "errors": ["CheckpointError", "CheckpointWarning", "CorruptCheckpointError"],
    "ops.average": ["average"],
    "ops.convert": ["convert"],
    "ops.diff": ["Diff", "diff"],
    "ops.history": ["history"],
    "ops.save": ["save"],
    "ops.saver": ["Saver"],
    "ops.verify": ["Report", "verify"],
    "tensor": ["Tensor"],
}


def _import(name: str) -> Any:
    if name == "compat":
        return importlib.import_module(f"{__name__}.compat")
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # or type checkers would accept any name
    __getattr__ = _import
