"""What to say about the rest of TensorFlow."""

from collections.abc import Callable
from typing import NoReturn


def problem(name: str) -> str:
    return (
        f"{name} is not provided by tfckpt.compat, which stands in only for TensorFlow's "
        "checkpoint reader. To write checkpoints, use tfckpt.save; for the rest, TensorFlow."
    )


def refuser(module: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for our stand-in for `module`."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(problem(f"{module}.{name}"))

    return refuse
