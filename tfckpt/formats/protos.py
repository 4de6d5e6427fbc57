"""What the messages of V1 and V2 share: versions, shapes, and the slices of a partitioned tensor.

Both formats store a slice under this key:

    slice key  00 | name, escaped | 00 01 | rank | start and length of each axis

In the name, 00 is written 00 ff, and ff is written ff 00. The rank is 00 for a scalar, or else 01
and one byte. A whole axis has the start 0 and the length -1. The leading bits of a start or a
length say how many bytes it has, so that keys sort as their numbers do.
"""

import contextlib
import functools
import re
from collections.abc import Iterator

from tfckpt.errors import CheckpointError, CorruptCheckpointError, InvalidError, Malformed
from tfckpt.lazy import dtypes
from tfckpt.lazy.boxes import Box, Extents
from tfckpt.lazy.dtypes import Shape
from tfckpt.messages import TensorShapeProto, TensorSliceProto, VersionDef
from tfckpt.messages.wire import parse

VERSION = 1  # of both formats, as producer and as consumer
_MAX_SHAPE_SIZE = 1 << 16  # parsing takes many times a message's size in memory
MAX_SLICES = 20_000  # of one tensor
WHOLE_AXIS = (0, -1)
_KEY_START = re.compile(rb"\x00(?:[^\x00\xff]|\x00\xff|\xff\x00)*\x00\x01")


def check_version(version: VersionDef, file: str) -> None:
    if version.min_consumer > VERSION or VERSION in version.bad_consumers:
        raise InvalidError(
            f"it is of format version {version.producer}, which a reader of version {VERSION} must "
            "refuse. Read it with the TensorFlow that wrote it.",
            file,
        )


def decode_shape(data: bytes) -> Shape:
    if len(data) > _MAX_SHAPE_SIZE:
        raise Malformed(f"its shape takes {len(data):,} bytes")
    return _decode_shape(data)


@functools.lru_cache(maxsize=256)  # many tensors share few shapes
def _decode_shape(data: bytes) -> Shape:
    proto = parse(TensorShapeProto, data)
    if proto.unknown_rank:
        raise Malformed("its shape is unknown")
    if len(proto.dim) > dtypes.MAX_RANK:
        raise Malformed(dtypes.shape_problem((1,) * len(proto.dim)) or "")
    shape = tuple(dim.size for dim in proto.dim)
    if problem := dtypes.shape_problem(shape):
        raise Malformed(problem)
    return shape


@functools.lru_cache(maxsize=1024)
def encode_shape(shape: Shape) -> bytes:
    return TensorShapeProto(dim=[TensorShapeProto.Dim(size=n) for n in shape]).SerializeToString()


def inconsistent(problem: object, file: str) -> CheckpointError:
    return CorruptCheckpointError(
        f"{problem}. The program that wrote the file was faulty; "
        "`tfckpt convert --skip-damaged` rescues the other tensors.",
        file,
    )


@contextlib.contextmanager
def entry_errors(file: str) -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise inconsistent(error, file) from None


def decode_slice(proto: TensorSliceProto, shape: Shape) -> tuple[Extents, Box]:
    """A slice as it is stored, by starts and lengths, and as a box, by starts and stops."""
    if len(proto.extent) != len(shape):
        raise Malformed("a slice has another rank than the tensor")
    extents = tuple(
        (axis.start, axis.length if axis.HasField("length") else -1) for axis in proto.extent
    )
    box = tuple(
        (0, size) if extent == WHOLE_AXIS else (extent[0], sum(extent))
        for extent, size in zip(extents, shape, strict=True)
    )
    if not all(0 <= start <= stop <= size for (start, stop), size in zip(box, shape, strict=True)):
        raise Malformed(f"a slice lies outside the shape {list(shape)}")
    return extents, box


def encode_slice(extents: Extents) -> TensorSliceProto:
    axis = TensorSliceProto.Extent
    return TensorSliceProto(
        extent=[axis() if e == WHOLE_AXIS else axis(start=e[0], length=e[1]) for e in extents]
    )


def check_slice_count(count: int) -> None:
    if count > MAX_SLICES:
        raise Malformed(f"it has {count:,} slices, and the limit is {MAX_SLICES:,}")


def slice_key_start(name: bytes) -> bytes:
    escaped = b"\0\xff".join(part.replace(b"\xff", b"\xff\0") for part in name.split(b"\0"))
    return b"\0" + escaped + b"\0\1"


def slice_key_start_of(key: bytes) -> bytes:
    """The part of a slice key that `slice_key_start` gives; empty for another key."""
    match = _KEY_START.match(key)
    return match[0] if match else b""


def slice_key(name: bytes, extents: Extents) -> bytes:
    rank = bytes([1, len(extents)]) if extents else b"\0"
    return slice_key_start(name) + rank + b"".join(_signed(n) for axis in extents for n in axis)


@functools.lru_cache(maxsize=256)
def _signed(value: int) -> bytes:
    """Big-endian two's complement in n bytes, with the top n bits inverted."""
    size = (value if value >= 0 else ~value).bit_length() // 7 + 1
    marker = ((1 << size) - 1) << 7 * size
    return (value % (1 << 8 * size) ^ marker).to_bytes(size, "big")
