"""How large an object graph may be.

Two bytes in the file make an object that takes hundreds in memory, so objects are counted before
the graph is parsed.
"""

from tfckpt.errors import InvalidError
from tfckpt.messages import wire
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.util import text

MAX_BYTES = 64_000_000
MAX_OBJECTS = 250_000
MAX_ENTRIES = 1_000_000  # of all objects together: edges, stored values and slots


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

    def read(start: int, stop: int) -> bytes:
        return data[start:stop]

    entries = 0
    for objects, node in enumerate(wire.fields(read, 0, len(data)), 1):
        check_objects(objects)
        for _ in wire.fields(read, node.start, node.stop):
            entries += 1
            if entries > MAX_ENTRIES:
                raise TooLargeError
