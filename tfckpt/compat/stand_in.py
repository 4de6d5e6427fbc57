"""Stand in for the module `tensorflow`, and explain that the rest of TensorFlow is absent."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, NoReturn

_OURS = "tfckpt.compat"
_IN_BOTH_VERSIONS = "config config.experimental errors gfile io io.gfile logging train version"
_PATHS = [
    *(
        f"{top}{name}"
        for top in ("", "compat.v1.", "compat.v2.")
        for name in _IN_BOTH_VERSIONS.split()
    ),
    *("compat", "compat.v1", "compat.v2", "contrib", "contrib.framework"),
    *("python", "python.pywrap_tensorflow"),
    *("python.framework", "python.framework.errors", "python.framework.errors_impl"),
    *("python.platform", "python.platform.gfile", "python.platform.tf_logging"),
    *("python.tools", "python.tools.inspect_checkpoint"),
    *("python.training", "python.training.checkpoint_management"),
    *("python.training.checkpoint_utils", "python.training.py_checkpoint_reader"),
]


def _not_provided(name: str) -> str:
    return (
        f"{name} is not provided by tfckpt.compat, which stands in only for TensorFlow's "
        "checkpoint reader. To write checkpoints, use tfckpt.save; for the rest, TensorFlow."
    )


def refuser(owner: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for a stand-in class, which raises that the attribute is not provided."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(_not_provided(f"{owner}.{name}"))

    return refuse


def module_refuser(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for our stand-in for a module.

    `from module import name` replaces an AttributeError's message with its own. An empty `__path__`
    makes Python look for a submodule first, and there our import hook can explain.
    """
    return lambda name: [] if name == "__path__" else refuser(module)(name)


def module(name: str, /, **members: Any) -> Any:
    """A stand-in for `tf.<name>` that only gathers things which are defined elsewhere."""
    made = module_from_spec(ModuleSpec(f"tfckpt.compat.{name}", None))
    vars(made).update(members, __getattr__=module_refuser(f"tf.{name}"))
    return made


def _is_tensorflow(name: str) -> bool:
    return name.partition(".")[0] == "tensorflow"


class _ImportHook:
    """An import hook that answers for the parts of TensorFlow that have no alias."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        # `from tensorflow import keras` asks for `tfckpt.compat.keras`, our module's real name.
        # Python replaces the message of an error that names the module it asked for, so name
        # `tensorflow.keras` instead.
        if name.startswith(f"{_OURS}."):
            name = "tensorflow" + name.removeprefix(_OURS).replace(".v1.", ".compat.v1.")
        if _is_tensorflow(name):
            raise ModuleNotFoundError(_not_provided(name), name=name)


def _take() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _is_tensorflow(name)}


def install() -> tuple[dict[str, ModuleType], _ImportHook]:
    """Make `import tensorflow` give the stand-in. Returns the hidden modules and the hook."""
    top = importlib.import_module(_OURS)
    aliases = {f"tensorflow.{p}": functools.reduce(getattr, p.split("."), top) for p in _PATHS}
    hidden, hook = _take(), _ImportHook()
    sys.meta_path.insert(0, hook)
    sys.modules.update(aliases, tensorflow=top)
    return hidden, hook


@contextlib.contextmanager
def as_tensorflow() -> Iterator[ModuleType]:
    """Within the block, `import tensorflow` gives `tfckpt.compat`, in every thread.

    Afterwards `sys.modules` has what it had before, a real TensorFlow included. A module that was
    first imported within the block keeps the stand-in.
    """
    hidden, hook = install()
    try:
        yield sys.modules["tensorflow"]
    finally:
        _take()
        sys.modules.update(hidden)
        sys.meta_path.remove(hook)
