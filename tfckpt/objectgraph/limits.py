"""How large an object graph may be.

Two bytes in the file make an object that takes hundreds in memory, so objects are counted before
the graph is parsed.
"""

from collections.abc import Iterator

from tfckpt.errors import InvalidError, Malformed
from tfckpt.messages import varint
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.util import text

MAX_BYTES = 64_000_000
MAX_OBJECTS = 250_000
MAX_ENTRIES = 1_000_000  # of all objects together: edges, stored values and slots

_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type


class TooLargeError(InvalidError):
    def __init__(
        self, problem: str = "", file: str | None = None, tensor: str | None = GRAPH
    ) -> None:
        problem = problem or (
            f"the object graph is over the limit of {text.size(MAX_BYTES)}, {MAX_OBJECTS:,} "
            f"objects or {MAX_ENTRIES:,} edges, values and slots. The other tensors still read; "
            "to edit them, first give them all plain names, which drops the graph."
        )
        super().__init__(problem, file, tensor)


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise TooLargeError


def check_objects(count: int) -> None:
    if count > MAX_OBJECTS:
        raise TooLargeError


def check(data: bytes) -> None:
    """Refuse a serialized graph that is over a limit, without parsing it."""
    check_bytes(len(data))
    if len(data) <= 2 * MAX_OBJECTS:
        return
    entries = 0
    for objects, (start, stop) in enumerate(_fields(data, 0, len(data)), 1):
        check_objects(objects)
        for _ in _fields(data, start, stop):
            entries += 1
            if entries > MAX_ENTRIES:
                raise TooLargeError


def _fields(data: bytes, position: int, stop: int) -> Iterator[tuple[int, int]]:
    """Where the contents of each field of a message start and stop. A number has none."""
    while position < stop:
        tag, position = varint.decode(data, position)
        if tag % 8 in _FIXED_SIZES:
            size, position = 0, position + _FIXED_SIZES[tag % 8]
        else:
            value, position = varint.decode(data, position)
            size = value if tag % 8 == _DELIMITED else 0
        if position + size > stop:
            raise Malformed("a field runs past its end")
        yield position, position + size
        position += size
