"""Where one checkpoint lies, and how to find it from an exact name."""

import os
from typing import NamedTuple

from tfckpt import formats
from tfckpt.errors import CorruptCheckpointError, InvalidError
from tfckpt.formats import GRAPHDEF, SHARDED_SAFETENSORS, V1, V2, V2_PARTS, filenames, sniff
from tfckpt.formats.base import Format
from tfckpt.formats.sniff import Sample
from tfckpt.lazy.array import LazyArrays
from tfckpt.lazy.context import OpenOptions
from tfckpt.storage.folder import Folder


class Location(NamedTuple):
    folder: Folder
    name: str  # a V2 prefix, a V1 pattern or a file name
    format: Format

    @property
    def path(self) -> str:
        return self.folder.path(self.handle)

    @property
    def label(self) -> str:
        return self.folder.label(self.handle)

    @property
    def handle(self) -> str:
        """The name to open. A prefix such as "" would mean a folder, so it gets `.index`."""
        return self.name + filenames.INDEX if self.name in ("", ".", "..") else self.name

    @property
    def prefix(self) -> str:
        """The prefix that it was saved under or, for an unfinished save, was meant to get."""
        if self.format is V2_PARTS:
            return _meant_prefix(self.folder, self.name) or ""
        match = filenames.V1_PATTERN.fullmatch(self.name) if self.format is V1 else None
        return match["prefix"] if match else self.name

    @property
    def stem(self) -> str:
        return filenames.split_step(self.prefix)[0]

    @property
    def step(self) -> int | None:
        return filenames.split_step(self.prefix)[1]

    @property
    def index_files(self) -> list[str]:
        """The files that list its tensors: all but V2's data files."""
        if self.format is V2:
            return [self.name + filenames.INDEX]
        suffix = filenames.INDEX if self.format is V2_PARTS else ""
        return [name + suffix for name in filenames.v1_files(self.name)]

    def is_same(self, other: "Location") -> bool:
        """Whether both are one checkpoint, perhaps in two spellings."""
        names = self.index_files[0], other.index_files[0]
        return self.folder.is_same_name(*names) and self.folder.is_same(other.folder)

    def read(self, verify: bool = True, mmap: bool | None = None) -> LazyArrays:
        """The arrays. By default only V1 and V2 are mapped, which TensorFlow replaces by renaming.

        `np.savez` and others rewrite a file in place, which would kill a process that maps it.
        """
        if mmap is None:
            mmap = self.format in (V1, V2, V2_PARTS)
        try:
            return self.format.reader.read(self.folder, self.name, OpenOptions(verify, mmap))
        except CorruptCheckpointError as error:
            for name in self.index_files:
                if self.folder.label(name) == error.file and self.format is not GRAPHDEF:
                    is_json = self.format is SHARDED_SAFETENSORS
                    refuse_lookalike(
                        self.folder, name, sniff.PLACEHOLDERS if is_json else sniff.TABLE
                    )
                    self._refuse_foreign_index(name)
            raise

    def _refuse_foreign_index(self, name: str) -> None:
        """Raise if the `.index` file is another program's, so that it is not called damaged."""
        if self.format is not V2 or V1.recognises(file := sample(self.folder, name)):
            return  # a true index is a table, as a V1 file is
        listing = self.folder.listing() if any(file.head + file.tail) else None
        if listing and not any(n != name and filenames.prefix_of(n) == self.name for n in listing):
            raise InvalidError(sniff.UNKNOWN, self.folder.label(name)) from None


def sample(folder: Folder, name: str) -> Sample:
    return sniff.sample(folder.file(name), name)


def refuse_lookalike(folder: Folder, name: str, table: sniff.LookAlikes = sniff.TABLE) -> None:
    """Raise if the file exists and the table recognises it as something that we can't read."""
    expected = "an index" if name.endswith(filenames.INDEX) else "a TensorFlow checkpoint"
    if folder.has_file(name) and (problem := sniff.identify(sample(folder, name), table, expected)):
        raise InvalidError(problem, folder.label(name)) from None


def find_by_exact_name(folder: Folder, name: str) -> Location | None:
    """The checkpoint that has this prefix, pattern or file. It never guesses."""
    prefix = filenames.prefix_of(name)
    if found := bundle(folder, name):
        return found
    if name.endswith(filenames.INDEX) or filenames.DATA_SHARD.fullmatch(name):
        return bundle(folder, prefix)
    if found := _set_of_parts(folder, name) or _safetensors_shards(folder, name):
        return found
    if match := filenames.V1_SHARD.fullmatch(name) or filenames.V1_PATTERN.fullmatch(name):
        return _if_any_file(Location(folder, filenames.v1_pattern(prefix, int(match["count"])), V1))
    # A graph file is no exact match: if it has variables, it stands for the checkpoint beside it.
    # resolve.py decides that.
    if (found := by_content(folder, name)) and found.format is not GRAPHDEF:
        return found
    if name.endswith(filenames.META):
        return find_by_exact_name(folder, prefix) or _v1_of_any_count(folder, name)
    return _v1_of_any_count(folder, prefix)


def by_content(folder: Folder, name: str) -> Location | None:
    format = formats.by_content(sample(folder, name)) if folder.has_file(name) else None
    return Location(folder, name, format) if format else None


def bundle(folder: Folder, prefix: str) -> Location | None:
    if not folder.has_file(prefix + filenames.INDEX):
        return None
    return Location(folder, prefix, V2_PARTS if is_part(folder, prefix) else V2)


def is_part(folder: Folder, prefix: str) -> bool:
    """Whether a bundle belongs to an unfinished save.

    The only part of a save counts as a checkpoint once it is moved out of its temporary folder.
    """
    match = filenames.PART.fullmatch(prefix)
    if not match or not match["id"] < match["count"]:
        return False
    return int(match["count"]) > 1 or _meant_prefix(folder, prefix) is not None


def _meant_prefix(folder: Folder, part: str) -> str | None:
    if (match := filenames.PART.fullmatch(part)) and match["prefix"] is not None:
        return match["prefix"]
    match = filenames.TEMP_FOLDER.fullmatch(os.path.basename(os.path.abspath(folder.label())))
    return match["prefix"] if match else None


def _set_of_parts(folder: Folder, pattern: str) -> Location | None:
    if not (match := filenames.PART.fullmatch(pattern)) or match["id"].isdigit():
        return None
    return _if_any_file(Location(folder, filenames.all_parts(pattern), V2_PARTS))


def _safetensors_shards(folder: Folder, name: str) -> Location | None:
    if not name.endswith(filenames.SAFETENSORS) and not filenames.SAFETENSORS_INDEX.fullmatch(name):
        return None
    from tfckpt.formats.safetensors import shards

    found = shards.find_set(folder, name)
    return Location(folder, found, SHARDED_SAFETENSORS) if found else None


def saved_model(folder: Folder) -> Location | None:
    return bundle(folder.child(filenames.VARIABLES), filenames.VARIABLES)


def _if_any_file(found: Location) -> Location | None:
    """`found`, if any of its shards or parts exists. The reader reports the missing ones."""
    folder, names = found.folder, found.index_files
    if folder.listing() is None:
        return found if any(map(folder.has_file, names[:1] + names[-1:])) else None
    present = folder.names_starting(filenames.prefix_of(names[0])) if names else ()
    return found if set(names).intersection(present) else None


def _v1_of_any_count(folder: Folder, prefix: str) -> Location | None:
    sets = filenames.v1_sets(folder.names_starting(prefix))
    patterns = [pattern for pattern in sets if filenames.prefix_of(pattern) == prefix]
    if len(patterns) > 1:
        raise InvalidError(
            f"shards of several saves have this prefix. Open one of: {', '.join(patterns)}",
            folder.label(prefix),
        )
    return Location(folder, patterns[0], V1) if patterns else None
