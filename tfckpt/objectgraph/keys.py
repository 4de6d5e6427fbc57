"""The names in an object-based checkpoint.

    <path>/.ATTRIBUTES/<attribute>
    <variable's path>/.OPTIMIZER_SLOT/<optimizer's path>/<slot>/.ATTRIBUTES/<attribute>

A path is attribute names joined by `/`, with `.` written `..` and `/` written `.S`.
"""

import re
from typing import NamedTuple

GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
ATTRIBUTES = "/.ATTRIBUTES/"
SLOT = "/.OPTIMIZER_SLOT/"
VALUE = "VARIABLE_VALUE"

Path = tuple[str, ...]


class Key(NamedTuple):
    path: Path
    attribute: str
    optimizer: Path | None = None  # only a slot has one; `path` is then its variable's
    slot: str = ""


def parse(name: str) -> Key | None:
    """The parts of a key, or None for a plain name such as `dense/kernel`."""
    owner, found, attribute = name.rpartition(ATTRIBUTES)
    if not found:
        return None
    variable, is_slot, rest = owner.partition(SLOT)
    if not is_slot:
        return Key(split(owner), attribute)
    optimizer, _, slot = rest.rpartition("/")
    return Key(split(variable), attribute, split(optimizer), _unescape(slot))


def plain(name: str) -> str:
    """`a/b` for `a/b/.ATTRIBUTES/VARIABLE_VALUE`, and `t/table-keys` for a hash table's keys."""
    return name.removesuffix(ATTRIBUTES + VALUE).replace(ATTRIBUTES, "/").lstrip("/") or name


def with_own_name(key: str, variable_name: str | None) -> str:
    """A key as people see it: `layer-0/kernel/.ATTRIBUTES/VARIABLE_VALUE (dense/kernel)`."""
    return f"{key} ({variable_name})" if variable_name else key


def is_bookkeeping(name: str) -> bool:
    """Whether a string is TensorFlow's record of the objects, or of a Keras layer's config."""
    return name == GRAPH or name.endswith("OBJECT_CONFIG_JSON")


def split(text: str) -> Path:
    return tuple(map(_unescape, text.split("/"))) if text else ()


def _unescape(part: str) -> str:
    return re.sub(r"\.([.S])", lambda m: "." if m[1] == "." else "/", part) if "." in part else part
