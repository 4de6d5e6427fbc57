"""Parse a message from bytes that may be damaged."""

from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from tfckpt.errors import Malformed

M = TypeVar("M", bound=Message)


def parse(message: type[M], data: bytes) -> M:
    try:
        return message.FromString(data)
    except (DecodeError, UnicodeDecodeError, MemoryError):
        raise Malformed(f"a {message.__name__} doesn't parse") from None
