"""Parse a binary graph file, and leave the bytes of its large constants where they are.

Protobuf's parser would copy them, and it refuses 2 GiB or more. So the wire format is walked down
to each large `tensor_content`, which gives way to a `content_range`. Protobuf parses the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

from google.protobuf.message import Message

from tfckpt.errors import Malformed
from tfckpt.messages import parsing, varint
from tfckpt.messages.graph import TensorProto
from tfckpt.storage.source import Source, as_file

M = TypeVar("M", bound=Message)

# For each message, the fields that lead to a constant, and the message that each of them holds.
_ROUTES = {
    "SavedModel": {2: "MetaGraphDef"},
    "MetaGraphDef": {2: "GraphDef"},
    "GraphDef": {1: "NodeDef", 2: "FunctionDefLibrary"},
    "FunctionDefLibrary": {1: "FunctionDef"},
    "FunctionDef": {3: "NodeDef"},
    "NodeDef": {5: "AttrEntry"},
    "AttrEntry": {2: "AttrValue"},
    "AttrValue": {8: "TensorProto"},
    "TensorProto": {4: "content"},
}
_SMALLEST_NODE = 6  # bytes, with one letter each for its name and its op
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def field_start(number: int, size: int) -> bytes:
    """What comes before the `size` bytes of a message or string."""
    return varint.encode(number << 3 | _DELIMITED) + varint.encode(size)


def parse(message: type[M], source: Source, in_place_from: int) -> M:
    data = _Walker(source, in_place_from).without_content(message.__name__, 0, source.size)
    return parsing.parse(message, data)


class _Walker:
    def __init__(self, source: Source, in_place_from: int) -> None:
        self._source, self._in_place_from = source, in_place_from
        self._file = as_file(source, 1 << 20 if source.high_latency else 1 << 16)

    def without_content(self, message: str, start: int, stop: int) -> bytes:
        parts, copied, routes = [], start, _ROUTES[message]
        for number, begin, value, end in self._delimited_fields(start, stop):
            if routes.get(number) == "NodeDef" and end - value < _SMALLEST_NODE:
                # Millions of these fit in a small file, and each would take memory to parse.
                raise Malformed(f"the node at byte {begin:,} has no name or no op")
            if number not in routes or end - value < self._in_place_from:
                continue
            parts.append(self._read(copied, begin))
            if routes[number] == "content":
                place = TensorProto.FileRange(offset=value, size=end - value)
                parts.append(TensorProto(content_range=place).SerializeToString())
            else:
                inner = self.without_content(routes[number], value, end)
                parts += field_start(number, len(inner)), inner
            copied = end
        return b"".join([*parts, self._read(copied, stop)])

    def _delimited_fields(self, position: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
        """Each field's number, where it begins, where its value begins, and where it ends."""
        while position < stop:
            head = self._read(position, min(position + 2 * varint.MAX_SIZE, stop))
            tag, used = varint.decode(head, 0)
            number, wire = divmod(tag, 8)
            if number == 0 or wire not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
                raise Malformed(f"byte {position:,} starts no field")
            size = _FIXED_SIZES.get(wire, 0)
            if not size:
                value, used = varint.decode(head, used)
                size = value if wire == _DELIMITED else 0
            end = position + used + size
            if end > stop:
                if stop == self._source.size:
                    raise self._source.truncated(end, stop)
                raise Malformed(f"the field at byte {position:,} runs past its message")
            if wire == _DELIMITED:
                yield number, position, position + used, end
            position = end

    def _read(self, start: int, stop: int) -> bytes:
        self._file.seek(start)
        return self._file.read(stop - start)
