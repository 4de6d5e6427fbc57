"""Read and write TensorFlow checkpoints without TensorFlow.

What is in `__all__` is public, as are `tfckpt.keras`, `tfckpt.torch`, `tfckpt.compat` and the
command. The rest may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "2.0.0"

# Each name is imported on first use, so that the command starts quickly and catches Ctrl-C early.
_NAMES = {
    "checkpoint": ["Checkpoint", "open"],
    "errors": ["CheckpointError", "CheckpointWarning", "CorruptCheckpointError"],
    "api.average": ["average"],
    "api.convert": ["convert"],
    "api.diff": ["Diff", "diff"],
    "graphs.freeze_graph": ["freeze"],
    "api.history": ["history"],
    "api.load": ["load"],
    "graphs.read_graph": ["Graph", "read_graph"],
    "api.save": ["save"],
    "api.saver": ["Saver"],
    "api.verify": ["Report", "verify"],
    "tensor": ["Tensor"],
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}

if TYPE_CHECKING:
    from tfckpt.api.average import average as average
    from tfckpt.api.convert import convert as convert
    from tfckpt.api.diff import Diff as Diff
    from tfckpt.api.diff import diff as diff
    from tfckpt.api.history import history as history
    from tfckpt.api.load import load as load
    from tfckpt.api.save import save as save
    from tfckpt.api.saver import Saver as Saver
    from tfckpt.api.verify import Report as Report
    from tfckpt.api.verify import verify as verify
    from tfckpt.checkpoint import Checkpoint as Checkpoint
    from tfckpt.checkpoint import open as open
    from tfckpt.errors import CheckpointError as CheckpointError
    from tfckpt.errors import CheckpointWarning as CheckpointWarning
    from tfckpt.errors import CorruptCheckpointError as CorruptCheckpointError
    from tfckpt.graphs.freeze_graph import freeze as freeze
    from tfckpt.graphs.read_graph import Graph as Graph
    from tfckpt.graphs.read_graph import read_graph as read_graph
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
