"""Read and write TensorFlow checkpoints without TensorFlow.

What is in `__all__` is public, as are `tfckpt.keras`, `tfckpt.torch`, `tfckpt.compat` and the
command. The rest may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "1.2.0"

# Each name is imported on first use, so that the command starts quickly and catches Ctrl-C early.
_NAMES = {
    "checkpoint": ["Checkpoint", "open"],
    "errors": ["CheckpointError", "CheckpointWarning", "CorruptCheckpointError"],
    "ops.average": ["average"],
    "ops.convert": ["convert"],
    "ops.diff": ["Diff", "diff"],
    "ops.freeze": ["freeze"],
    "ops.history": ["history"],
    "ops.load": ["load"],
    "ops.read_graph": ["Graph", "read_graph"],
    "ops.save": ["save"],
    "ops.saver": ["Saver"],
    "ops.verify": ["Report", "verify"],
    "tensor": ["Tensor"],
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}

if TYPE_CHECKING:
    from tfckpt.checkpoint import Checkpoint as Checkpoint
    from tfckpt.checkpoint import open as open
    from tfckpt.errors import CheckpointError as CheckpointError
    from tfckpt.errors import CheckpointWarning as CheckpointWarning
    from tfckpt.errors import CorruptCheckpointError as CorruptCheckpointError
    from tfckpt.ops.average import average as average
    from tfckpt.ops.convert import convert as convert
    from tfckpt.ops.diff import Diff as Diff
    from tfckpt.ops.diff import diff as diff
    from tfckpt.ops.freeze import freeze as freeze
    from tfckpt.ops.history import history as history
    from tfckpt.ops.load import load as load
    from tfckpt.ops.read_graph import Graph as Graph
    from tfckpt.ops.read_graph import read_graph as read_graph
    from tfckpt.ops.save import save as save
    from tfckpt.ops.saver import Saver as Saver
    from tfckpt.ops.verify import Report as Report
    from tfckpt.ops.verify import verify as verify
    from tfckpt.tensor import Tensor as Tensor
else:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name in ("compat", "keras", "torch"):
            return importlib.import_module(f"tfckpt.{name}")
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'tfckpt' has no attribute '{name}'")
        globals()[name] = getattr(importlib.import_module(f"tfckpt.{_MODULE_OF[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return [*_MODULE_OF, "__version__"]
