""".safetensors: raw arrays after a JSON header. It has no checksums.

    u64 size of the header | {name: {dtype, shape, data_offsets}, "__metadata__": {...}} | data

The data has no gaps. Quantized tensors are stored as integers, and the metadata key
`tfckpt.dtypes.v1` holds a JSON object with their true dtypes.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

from tfckpt.errors import CorruptCheckpointError, InvalidError
from tfckpt.formats.base import Target, WithMetadata, Written, one_file
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import LazyArray, LazyArrays, RangeArray, StoredArray, unknown_dtype
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ByteRange, OpenOptions, ReadContext
from tfckpt.lazy.stream import map_chunks
from tfckpt.storage.damage import FETCH_AGAIN
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Source
from tfckpt.util import text

_CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}
_DTYPES = {code: dtypes.BY_NAME[name] for name, code in _CODES.items()}
# NumPy can't view these, as most share a byte among values. They are listed and verified only.
_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "F8_E8M0": 8}
_METADATA, _TRUE_DTYPES = "__metadata__", "tfckpt.dtypes.v1"
_MAX_HEADER = 100_000_000  # the reference library's limit


def _code(dtype: dtypes.DType) -> str | None:
    return _CODES.get(dtype.name.removeprefix("q"))


def holds(dtype: dtypes.DType) -> bool:
    return _code(dtype) is not None


def name_problem(name: str) -> str | None:
    usable = name != _METADATA and text.is_utf8(name)
    return None if usable else f"its name must be UTF-8, and not {_METADATA}"


def write(arrays: LazyArrays, target: Target) -> Written:
    # Widest first, which leaves every tensor aligned.
    items = sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize)
    quantized = {name: p.dtype.name for name, p in items if p.dtype.is_quantized}
    metadata = {key: value for key, value in target.metadata.items() if key != _TRUE_DTYPES}
    if quantized:
        metadata[_TRUE_DTYPES] = json.dumps(quantized)
    header: dict[str, Any] = {_METADATA: metadata} if metadata else {}
    offset = 0
    for name, array in items:
        span = offset, offset + array.nbytes
        header[name] = {"dtype": _code(array.dtype), "shape": array.shape, "data_offsets": span}
        offset += array.nbytes
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)
    if len(encoded) > _MAX_HEADER:
        raise InvalidError(
            f"its header would take {text.size(len(encoded))}, and readers of safetensors accept "
            f"{text.size(_MAX_HEADER)}. Use shorter names or fewer tensors, or another format.",
            target.staging.label,
        )

    out = target.staging.create()
    out.write(len(encoded).to_bytes(8, "little") + encoded)
    for chunks in map_chunks(items, LazyArray.read_bytes, target.job):
        for data in chunks:
            out.write(data)
    return one_file(target, out)


def read(folder: Folder, name: str, opened: OpenOptions) -> LazyArrays:
    source = folder.file(name)
    size = int.from_bytes(source[:8], "little")
    try:
        if size > _MAX_HEADER:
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


def _arrays(header: dict[str, Any], source: Source, base: int, opened: OpenOptions) -> LazyArrays:
    metadata, arrays = header.pop(_METADATA, None) or {}, WithMetadata()
    true_dtypes = json.loads(metadata.pop(_TRUE_DTYPES, "{}"))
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
