"""Write one .safetensors file, or shards and their index."""

import functools
import itertools
import json
from collections.abc import Sequence
from typing import Any

from tfckpt.errors import InvalidError
from tfckpt.formats import filenames
from tfckpt.formats.base import Target, Written, one_file, split_into_shards
from tfckpt.formats.safetensors import CODES, MAX_HEADER, METADATA, TRUE_DTYPES, shards
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.stream import Item, map_chunks
from tfckpt.storage.folder import Folder
from tfckpt.storage.staging import Output
from tfckpt.util import text

_Shard = tuple[Output, Sequence[Item]]


def _code(dtype: dtypes.DType) -> str | None:
    return CODES.get(dtype.name.removeprefix("q"))


def holds(dtype: dtypes.DType) -> bool:
    return _code(dtype) is not None


def name_problem(name: str) -> str | None:
    usable = name != METADATA and text.is_utf8(name)
    return None if usable else f"its name must be UTF-8, and not {METADATA}"


def write(arrays: LazyArrays, target: Target) -> Written:
    if target.max_shard_size and not target.name.endswith(filenames.SAFETENSORS):
        problem = "shards are named after the file, so end its name in .safetensors."
        raise InvalidError(problem, target.staging.label)
    items = list(arrays.items())
    groups = split_into_shards(items, (array.nbytes for _, array in items), target.max_shard_size)
    files = [(_write_file(group, target), group) for group in groups]
    if len(files) == 1:
        return one_file(target, files[0][0])
    written = _with_index(files, len(files), target)
    return written._replace(bridge=functools.partial(_make_bridge, files, target))


def _write_file(tensors: Sequence[Item], target: Target) -> Output:
    # Widest first, which leaves every tensor aligned.
    items = sorted(tensors, key=lambda item: -item[1].dtype.itemsize)
    header = _header(items, target)
    out = target.staging.create()
    out.write(len(header).to_bytes(8, "little") + header)
    for chunks in map_chunks(items, LazyArray.read_bytes, target.job):
        for data in chunks:
            out.write(data)
    out.close()
    return out


def _header(items: Sequence[Item], target: Target) -> bytes:
    quantized = {name: array.dtype.name for name, array in items if array.dtype.is_quantized}
    metadata = {key: value for key, value in target.metadata.items() if key != TRUE_DTYPES}
    if quantized:
        metadata[TRUE_DTYPES] = json.dumps(quantized)
    header: dict[str, Any] = {METADATA: metadata} if metadata else {}
    offset = 0
    for name, array in items:
        span = offset, offset + array.nbytes
        header[name] = {"dtype": _code(array.dtype), "shape": array.shape, "data_offsets": span}
        offset += array.nbytes
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)
    if len(encoded) > MAX_HEADER:
        raise InvalidError(
            f"its header would take {text.size(len(encoded))}, and readers of safetensors accept "
            f"{text.size(MAX_HEADER)}. Use shorter names or fewer tensors, or another format.",
            target.staging.label,
        )
    return encoded


def _names(count: int, claimed: int, target: Target) -> list[str]:
    stem = target.name.removesuffix(filenames.SAFETENSORS)
    return [f"{stem}-{n:05}-of-{claimed:05}{filenames.SAFETENSORS}" for n in range(1, count + 1)]


def _with_index(files: list[_Shard], claimed: int, target: Target) -> Written:
    """The shards and a new index. Their names say that there are `claimed` of them."""
    named = dict(zip(_names(len(files), claimed, target), files, strict=True))
    weight_map = {tensor: file for file, (_, items) in named.items() for tensor, _ in items}
    total_size = sum(array.nbytes for _, items in files for _, array in items)
    index = {"metadata": {"total_size": total_size}, "weight_map": weight_map}
    out = target.staging.create()
    out.write(json.dumps(index, indent=2, sort_keys=True).encode() + b"\n")
    out.close()
    index_name = target.name + filenames.INDEX_JSON
    return Written(
        index_name, {file: shard for file, (shard, _) in named.items()}, (index_name, out)
    )


def _make_bridge(files: list[_Shard], target: Target, folder: Folder) -> Written | None:
    """The new checkpoint under shard names that the old one doesn't use. See api/commit.py.

    The result is None if the usual names are free already.
    """
    in_use = set(shards.in_use(folder, target.name))
    counts = itertools.count(len(files))
    claimed = next(n for n in counts if in_use.isdisjoint(_names(len(files), n, target)))
    if claimed == len(files):
        return None
    bridge = _with_index(files, claimed, target)
    folder.flush(bridge.files[bridge.name].path)
    return bridge
