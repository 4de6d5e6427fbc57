"""Find and read a model that is split into several .safetensors files.

Such a set goes by the name of its index. Without an index it goes by the name of its first shard,
which says how many shards there are.
"""

import contextlib
import json
import re

from tfckpt.errors import (
    CheckpointError,
    CorruptCheckpointError,
    InvalidError,
    MissingShardError,
    NotFoundError,
    is_about_the_data,
)
from tfckpt.formats.base import WithMetadata
from tfckpt.formats.filenames import INDEX_JSON, SAFETENSORS, SAFETENSORS_INDEX, SAFETENSORS_SHARD
from tfckpt.formats.safetensors import MAX_HEADER, reader
from tfckpt.formats.sniff import PLACEHOLDERS, identify, sample
from tfckpt.lazy.context import OpenOptions
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import FETCH_AGAIN, Source
from tfckpt.util import text

_USUAL_INDEX = f"model{SAFETENSORS}{INDEX_JSON}"


def find_set(folder: Folder, name: str) -> str | None:
    """The name of the set of shards that a file's name stands for, or None if there is none."""
    if SAFETENSORS_INDEX.fullmatch(name):
        return name if folder.has_file(name) else None
    if not folder.has_file(name):  # `model.safetensors` stands for the shards that took its place
        return name + INDEX_JSON if folder.has_file(name + INDEX_JSON) else None
    shard = SAFETENSORS_SHARD.fullmatch(name)
    own = _index_of(shard) if shard else _USUAL_INDEX
    others = filter(SAFETENSORS_INDEX.fullmatch, folder.listing() or ()) if shard else ()
    for index in filter(folder.has_file, dict.fromkeys([own, *others])):
        files = listed(folder, index)
        # An index that lists nothing is damaged. Choose it anyway, so that reading reports that.
        if name in files or (shard and index == own and not files):
            return index
    if shard and folder.has_file(own):
        raise InvalidError(
            f"{own} doesn't list this shard, so it is left from another save. Open that index.",
            folder.label(name),
        )
    return _numbered(shard)[0] if shard and int(shard["count"]) > 1 else None


def group(folder: Folder, files: list[str]) -> tuple[list[str], set[str]]:
    """The sets among a folder's files, and all the files that belong to those."""
    indexes = list(filter(SAFETENSORS_INDEX.fullmatch, files))
    members = {shard for index in indexes for shard in listed(folder, index)}
    # As in transformers, a plain file wins over shards of the same name.
    plain = set(files).difference(members, indexes)
    sets = {index: None for index in indexes if index.removesuffix(INDEX_JSON) not in plain}
    for shard in filter(None, map(SAFETENSORS_SHARD.fullmatch, files)):
        own = _index_of(shard)
        if not (shard[0] in members or own in indexes or own.removesuffix(INDEX_JSON) in plain):
            sets[_numbered(shard)[0]] = None
        members.add(shard[0])
    return list(sets), members | set(indexes)


def files_of(folder: Folder, name: str) -> list[str]:
    """The shards that a save as `name` replaces, with any that an earlier save left behind."""
    near = folder.names_starting(name.removesuffix(SAFETENSORS))
    shards = filter(None, map(SAFETENSORS_SHARD.fullmatch, near))
    own = [shard[0] for shard in shards if _index_of(shard) == name + INDEX_JSON]
    return sorted({*own, *filter(folder.has_file, listed(folder, name + INDEX_JSON))})


def in_use(folder: Folder, name: str) -> list[str]:
    """Of `files_of`, those that make up the checkpoint that is there now."""
    return listed(folder, name + INDEX_JSON) or files_of(folder, name)


def read(folder: Folder, name: str, opened: OpenOptions) -> WithMetadata:
    arrays, failures = read_intact_shards(folder, name, opened)
    if failures:
        raise failures[0]
    return arrays


def read_intact_shards(
    folder: Folder, name: str, opened: OpenOptions = OpenOptions(mmap=False)
) -> tuple[WithMetadata, list[CheckpointError]]:
    """The tensors of the shards that open, and an error for each that doesn't."""
    index = None
    wanted: dict[str, set[str]] = {}  # the tensors that each file must hold
    if shard := SAFETENSORS_SHARD.fullmatch(name):
        wanted = {file: set() for file in _numbered(shard)}
    else:
        for tensor, file in _weight_map(index := folder.file(name)).items():
            wanted.setdefault(file, set()).add(tensor)

    arrays, failures = WithMetadata(), list[CheckpointError]()
    for file in sorted(wanted):
        try:
            found = _read_shard(folder, file, opened)
            if wrong := (wanted[file] - found.keys()) | (found.keys() & arrays.keys()):
                raise CorruptCheckpointError(
                    f"it lacks or repeats {text.quoted(sorted(wrong), 3)}, so the model's files "
                    f"come from different saves. {FETCH_AGAIN}",
                    folder.label(file),
                )
        except CorruptCheckpointError as error:
            if not is_about_the_data(error):
                raise
            failures.append(error)
        else:
            arrays |= found
            arrays.metadata = {**found.metadata, **arrays.metadata}
    # A save replaces the index before the shards. So if the index is still the one that we opened,
    # the shards that we have opened belong to it.
    if index:
        index.ensure_not_replaced()
    return arrays, failures


def _read_shard(folder: Folder, file: str, opened: OpenOptions) -> WithMetadata:
    try:
        return reader.read(folder, file, opened)
    except NotFoundError:
        problem = "this shard of the model is missing. Copy or download it."
        raise MissingShardError(problem, folder.label(file)) from None
    except CorruptCheckpointError:
        if cause := identify(sample(folder.file(file), file), PLACEHOLDERS, "a shard"):
            raise CorruptCheckpointError(cause, folder.label(file)) from None
        raise


def _weight_map(index: Source) -> dict[str, str]:
    """The name of each tensor's file.

    A file outside the index's folder is refused, because a later save may delete the listed files.
    """
    index.verify_container()
    try:
        files: dict[str, str] = dict(json.loads(index[:MAX_HEADER])["weight_map"])
        for file in set(files.values()):
            if not re.fullmatch(r"[^/\\:\0]+\.safetensors", file):
                raise ValueError(f"'{file}' is no .safetensors file beside it")
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        problem = f"its weight_map is damaged ({text.shorten(str(error))}). {FETCH_AGAIN}"
        raise CorruptCheckpointError(problem, index.label) from None
    return files


def listed(folder: Folder, index: str) -> list[str]:
    """The shards that an index names. Empty if it is absent or damaged."""
    if not folder.has_file(index):
        return []
    with contextlib.suppress(CorruptCheckpointError):
        return list(dict.fromkeys(_weight_map(folder.file(index)).values()))
    return []


def _index_of(shard: re.Match[str]) -> str:
    stem = shard["stem"].removesuffix(SAFETENSORS) + shard["variant"]
    return stem + SAFETENSORS + INDEX_JSON


def _numbered(shard: re.Match[str]) -> list[str]:
    """The names of all shards of a set, from that of one."""
    before, after = shard[0][: shard.start("id")], shard[0][shard.end("id") :]
    return [f"{before}{number:05}{after}" for number in range(1, int(shard["count"]) + 1)]
