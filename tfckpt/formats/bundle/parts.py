"""Read a save that TensorFlow did not finish.

TensorFlow writes one small bundle per device or shard, and merges these parts as its last step.
We join them as that merge would. The slices of a partitioned variable may lie in several parts.
"""

from tfckpt.errors import CorruptCheckpointError, Malformed, MissingShardError
from tfckpt.formats import filenames
from tfckpt.formats.bundle import reader
from tfckpt.formats.protos import check_slice_count
from tfckpt.lazy import boxes
from tfckpt.lazy.array import LazyArray, LazyArrays, UnreadableArray
from tfckpt.lazy.context import OpenOptions
from tfckpt.lazy.partitioned import PartitionedArray
from tfckpt.storage.folder import Folder
from tfckpt.util import text


def read(folder: Folder, name: str, opened: OpenOptions) -> LazyArrays:
    """All parts for a pattern such as `part-?????-of-00002`, or else the one part of that name."""
    if not filenames.V1_PATTERN.fullmatch(name) and folder.has_file(name + filenames.INDEX):
        return _read_one(folder, name, opened)
    label = folder.label(name)
    if absent := missing(folder, name):
        raise folder.denial or MissingShardError(_describe_missing(folder, name, absent), label)
    by_name: dict[str, list[LazyArray]] = {}
    for part in filenames.v1_files(name):
        for tensor, array in reader.read(folder, part, opened).items():
            by_name.setdefault(tensor, []).append(array)
    return {tensor: _join(arrays, label) for tensor, arrays in by_name.items()}


def missing(folder: Folder, name: str) -> list[str]:
    """The parts that lack their index or their data."""
    parts, listing = filenames.v1_files(name), folder.listing()
    if listing is None:
        names = [n for p in parts for n in (p + filenames.INDEX, filenames.data_shard(p, 0, 1))]
        listing = dict.fromkeys(filter(folder.has_file, names), False)
    with_data = {match["prefix"] for n in listing if (match := filenames.DATA_SHARD.fullmatch(n))}
    return [p for p in parts if p + filenames.INDEX not in listing or p not in with_data]


def _describe_missing(folder: Folder, name: str, absent: list[str]) -> str:
    if folder.has_file(absent[0] + filenames.INDEX):
        advice = filenames.where_a_merge_moves(absent[0])
    else:
        advice = (
            "It may still be writing, or it was stopped. If it ran on several machines, gather "
            "the parts from each in this folder."
        )
    return (
        f"TensorFlow did not finish this save, and {len(absent):,} of its "
        f"{len(filenames.v1_files(name)):,} parts are missing or incomplete: "
        f"{text.some(absent, 10)}. {advice} To read one part alone, open it by name."
    )


def _join(arrays: list[LazyArray], label: str) -> LazyArray:
    first = arrays[0]
    if len(arrays) == 1 or any(array.error for array in arrays):
        return next((array for array in arrays if array.error), first)
    partitions = [partition for array in arrays for partition in array.partitions]
    try:
        check_slice_count(len(partitions))
        if not all(
            a.partitions and (a.dtype, a.shape) == (first.dtype, first.shape) for a in arrays
        ):
            raise Malformed("several parts hold it, and not as slices of one variable")
    except Malformed as error:
        problem = f"{error}. Check that all parts come from one save."
        return UnreadableArray(first.dtype, first.shape, CorruptCheckpointError(problem, label))
    return PartitionedArray(first.dtype, first.shape, partitions, label)


def _read_one(folder: Folder, name: str, opened: OpenOptions) -> LazyArrays:
    """Read one part. A variable whose other slices lie in other parts is made unreadable."""
    arrays, whole = reader.read(folder, name, opened), filenames.all_parts(name)
    if whole == name:
        return arrays
    problem = f"this part holds only some of its slices. Open all parts together, as '{whole}'."
    error = CorruptCheckpointError(problem, folder.label(name))
    return {
        tensor: UnreadableArray(array.dtype, array.shape, error) if _has_gap(array) else array
        for tensor, array in arrays.items()
    }


def _has_gap(array: LazyArray) -> bool:
    slices = [partition.box for partition in array.partitions]
    return bool(slices and boxes.tiling_problem(array.shape, slices))
