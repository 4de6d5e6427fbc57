"""What the messages of V1 and V2 share: shapes, versions, and the error for a faulty entry."""

import contextlib
import functools
from collections.abc import Iterator

from tfckpt.errors import CheckpointError, CorruptCheckpointError, InvalidError, Malformed
from tfckpt.lazy import dtypes
from tfckpt.lazy.dtypes import Shape
from tfckpt.messages import TensorShapeProto, VersionDef
from tfckpt.messages.parsing import parse

VERSION = 1  # of both formats, as producer and as consumer
_MAX_SHAPE_SIZE = 1 << 16  # parsing takes many times a message's size in memory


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
