"""Read one .safetensors file."""

import json
import math
from collections.abc import Iterator
from typing import Any

from tfckpt.errors import CorruptCheckpointError, InvalidError
from tfckpt.formats.base import WithMetadata
from tfckpt.formats.safetensors import CODES, MAX_HEADER, METADATA, TRUE_DTYPES
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import RangeArray, StoredArray, unknown_dtype
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ByteRange, OpenOptions, ReadContext
from tfckpt.storage.damage import FETCH_AGAIN
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Source
from tfckpt.util import text

_DTYPES = {code: dtypes.BY_NAME[name] for name, code in CODES.items()}
# NumPy can't view these, as most share a byte among values. They are listed and verified only.
_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "F8_E8M0": 8}


def read(folder: Folder, name: str, opened: OpenOptions) -> WithMetadata:
    source = folder.file(name)
    size = int.from_bytes(source[:8], "little")
    try:
        if size > MAX_HEADER:
            raise ValueError(f"it claims {size:,} bytes")
        header = json.loads(bytes(source.read(8, size)), object_pairs_hook=_without_duplicates)
        return _arrays(header, source, 8 + size, opened)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise CorruptCheckpointError(
            f"its safetensors header is damaged ({text.shorten(str(error))}). {FETCH_AGAIN}",
            source.label,
        ) from None


class _PackedArray(RangeArray):
    """A tensor with one of the dtypes in `_BITS`."""

    def read(self, box: Box | None, context: ReadContext) -> dtypes.Array:
        raise InvalidError(
            f"tfckpt can't decode {self.dtype.name}. Read it with the safetensors package, or "
            "leave it out.",
            self.range.source.label,
        )

    def contents(self, context: ReadContext) -> Iterator[memoryview]:
        return context.open(self.range).chunks(0, self.nbytes)


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) != len(pairs):
        raise ValueError("a name occurs twice")
    return fields


def _arrays(header: dict[str, Any], source: Source, base: int, opened: OpenOptions) -> WithMetadata:
    metadata, arrays = header.pop(METADATA, None) or {}, WithMetadata()
    true_dtypes = json.loads(metadata.pop(TRUE_DTYPES, "{}"))
    arrays.metadata = {k: v for k, v in metadata.items() if type(v) is str and text.is_utf8(k + v)}
    position = 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        shape, (start, stop) = tuple(entry["shape"]), entry["data_offsets"]
        if any(type(n) is not int for n in (*shape, start, stop)) or dtypes.shape_problem(shape):
            raise ValueError(f"the shape of '{name}' is impossible")
        if not text.is_utf8(name):  # JSON can spell half of a surrogate pair
            raise ValueError("a name is not UTF-8")
        if start != position or stop < start:
            raise ValueError(f"the data of '{name}' doesn't follow that of the tensor before")
        position = stop
        code, dtype = str(entry["dtype"]), _DTYPES.get(entry["dtype"])
        if not (bits := 8 * dtype.itemsize if dtype else _BITS.get(code)):
            unknown = dtypes.DType(0, code, "unknown", 0, "object")
            arrays[name] = unknown_dtype(unknown, shape, source.label)
            continue
        if 8 * (stop - start) != math.prod(shape) * bits:
            raise ValueError(f"the size of '{name}' doesn't fit its shape")
        range = ByteRange(source, base + start, stop - start, None, opened)
        if dtype is None:
            arrays[name] = _PackedArray(dtypes.packed(code), shape, range)
        elif true_dtypes.get(name) == f"q{dtype.name}":
            arrays[name] = StoredArray(dtypes.BY_NAME[true_dtypes[name]], shape, range)
        else:
            arrays[name] = StoredArray(dtype, shape, range)
    if base + position < source.size:
        raise ValueError("it doesn't describe all of the data")
    return arrays
