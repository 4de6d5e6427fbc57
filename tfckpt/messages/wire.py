"""Parse bytes that may be damaged: as a whole message or, where that costs too much, by field.

message  fields, in any order
field    tag (a varint: number << 3 | wire type), value
value    a varint, 8 or 4 bytes, or a varint size and that many bytes (a message or a string)
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from google.protobuf.message import DecodeError, Message

from tfckpt.errors import Malformed
from tfckpt.messages import varint

M = TypeVar("M", bound=Message)
Read = Callable[[int, int], bytes]  # gives the bytes from a start to a stop

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {_VARINT: 0, _DELIMITED: 0, 1: 8, 5: 4}  # by wire type; 0 where a varint follows


class Field(NamedTuple):
    number: int
    is_delimited: bool
    tag_start: int
    start: int  # of the contents; a varint has none
    stop: int  # past the end of the message, if that is damaged or cut off


def parse(message: type[M], data: bytes) -> M:
    try:
        return message.FromString(data)
    except (DecodeError, UnicodeDecodeError, MemoryError):
        raise Malformed(f"a {message.__name__} doesn't parse") from None


def field_start(number: int, size: int) -> bytes:
    """What comes before the `size` bytes of a message or string."""
    return varint.encode(number << 3 | _DELIMITED) + varint.encode(size)


def fields(read: Read, position: int, stop: int) -> Iterator[Field]:
    """The fields of the message that lies between two positions. Their contents are not read."""
    while position < stop:
        head = read(position, min(position + 2 * varint.MAX_SIZE, stop))
        tag, used = varint.decode(head, 0)
        number, wire_type = tag >> 3, tag & 7
        size = _FIXED_SIZES.get(wire_type)
        if number == 0 or size is None:
            raise Malformed(f"byte {position:,} starts no field")
        if not size:
            value, used = varint.decode(head, used)
            size = value if wire_type == _DELIMITED else 0
        start = position + used
        yield Field(number, wire_type == _DELIMITED, position, start, start + size)
        position = start + size
