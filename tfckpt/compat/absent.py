"""What to say about the rest of TensorFlow."""

from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any, NoReturn


def problem(name: str) -> str:
    return (
        f"{name} is not provided by tfckpt.compat, which stands in only for TensorFlow's "
        "checkpoint reader. To write checkpoints, use tfckpt.save; for the rest, TensorFlow."
    )


def refuser(owner: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for our stand-in for a class."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(problem(f"{owner}.{name}"))

    return refuse


def module_refuser(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for our stand-in for a module.

    `from module import name` replaces an AttributeError's message with its own. An empty `__path__`
    makes Python look for a submodule first, and there the hook in aliasing.py can explain.
    """
    return lambda name: [] if name == "__path__" else refuser(module)(name)


def module(name: str, /, **members: Any) -> Any:
    """A stand-in for `tf.<name>` that only gathers things which are defined elsewhere."""
    made = module_from_spec(ModuleSpec(f"tfckpt.compat.{name}", None))
    vars(made).update(members, __getattr__=module_refuser(f"tf.{name}"))
    return made
