"""Stand in for the module `tensorflow`."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType

from tfckpt.compat import absent

# The submodule of tfckpt.compat that answers to each name.
_ALIASES = {
    "tensorflow": "",
    "tensorflow.compat": "",
    "tensorflow.compat.v1": ".v1",
    "tensorflow.python": "",
    "tensorflow.python.pywrap_tensorflow": ".pywrap_tensorflow",
} | {
    f"{parent}.{name}": "." + name.rpartition(".")[2]
    for parent in ("tensorflow", "tensorflow.compat.v1")
    for name in ("errors", "gfile", "io", "io.gfile", "train")
}


def _is_tensorflow(name: str) -> bool:
    return name.partition(".")[0] == "tensorflow"


class _Refuser:
    """An import hook that answers for the parts of TensorFlow that have no alias."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if _is_tensorflow(name):
            raise ModuleNotFoundError(absent.problem(name), name=name)


def _take() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _is_tensorflow(name)}


@contextlib.contextmanager
def as_tensorflow() -> Iterator[ModuleType]:
    """Within the block, `import tensorflow` gives `tfckpt.compat`, in every thread.

    Afterwards `sys.modules` has what it had before, a real TensorFlow included. A module that was
    first imported within the block keeps the stand-in.
    """
    aliases = {
        name: importlib.import_module(f"tfckpt.compat{ours}") for name, ours in _ALIASES.items()
    }
    before, refuser = _take(), _Refuser()
    sys.meta_path.insert(0, refuser)
    try:
        sys.modules.update(aliases)
        yield aliases["tensorflow"]
    finally:
        _take()
        sys.modules.update(before)
        sys.meta_path.remove(refuser)
