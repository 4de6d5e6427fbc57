"""Parse a binary graph file, and leave the bytes of its large constants where they are.

Protobuf's parser would copy them, and it refuses 2 GiB or more. So the wire format is walked down
to each large `tensor_content`, which gives way to a `content_range`. Protobuf parses the rest.
"""

from __future__ import annotations

from typing import TypeVar

from google.protobuf.message import Message

from tfckpt.errors import Malformed
from tfckpt.messages import wire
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


def parse(message: type[M], source: Source, in_place_from: int) -> M:
    data = _Walker(source, in_place_from).without_content(message.__name__, 0, source.size)
    return wire.parse(message, data)


class _Walker:
    def __init__(self, source: Source, in_place_from: int) -> None:
        self._source, self._in_place_from = source, in_place_from
        self._file = as_file(source, 1 << 20 if source.high_latency else 1 << 16)

    def without_content(self, message: str, start: int, stop: int) -> bytes:
        parts, copied, routes = [], start, _ROUTES[message]
        for number, is_delimited, begin, value, end in wire.fields(self._read, start, stop):
            if end > stop:
                if stop == self._source.size:
                    raise self._source.truncated(end, stop)
                raise Malformed(f"the field at byte {begin:,} runs past its message")
            if not is_delimited:
                continue
            if routes.get(number) == "NodeDef" and end - value < _SMALLEST_NODE:
                # Refuse such nodes early: millions fit in a small file, and each would take memory
                # to parse.
                raise Malformed(f"the node at byte {begin:,} has no name or no op")
            if number not in routes or end - value < self._in_place_from:
                continue
            parts.append(self._read(copied, begin))
            if routes[number] == "content":
                place = TensorProto.FileRange(offset=value, size=end - value)
                parts.append(TensorProto(content_range=place).SerializeToString())
            else:
                inner = self.without_content(routes[number], value, end)
                parts += wire.field_start(number, len(inner)), inner
            copied = end
        return b"".join([*parts, self._read(copied, stop)])

    def _read(self, start: int, stop: int) -> bytes:
        self._file.seek(start)
        return self._file.read(stop - start)
