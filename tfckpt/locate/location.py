"""One checkpoint's place, and the names that mean exactly it."""

from typing import NamedTuple

from tfckpt import formats
from tfckpt.errors import CorruptCheckpointError, InvalidError
from tfckpt.formats import V1, V2, filenames, sniff
from tfckpt.formats.base import Format
from tfckpt.formats.sniff import Sample
from tfckpt.lazy.array import LazyArrays
from tfckpt.lazy.ranges import OpenOptions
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
        """The name, unless that would mean a folder, as the prefixes "" and "." do."""
        return self.name + filenames.INDEX if self.name in ("", ".", "..") else self.name

    @property
    def prefix(self) -> str:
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
        return [self.name + filenames.INDEX] if self.format is V2 else filenames.v1_files(self.name)

    def read(self, opened: OpenOptions = OpenOptions()) -> LazyArrays:
        try:
            return self.format.reader.read(self.folder, self.name, opened)
        except CorruptCheckpointError as error:
            for name in self.index_files:
                if self.folder.label(name) == error.file:
                    refuse_lookalike(self.folder, name)
            raise


def sample(folder: Folder, name: str) -> Sample:
    return sniff.sample(folder.file(name), name)


def refuse_lookalike(folder: Folder, name: str, table: sniff.Table = sniff.TABLE) -> None:
    """Raise if the file is there and the table knows it as something else."""
    expected = "an index" if name.endswith(filenames.INDEX) else "a TensorFlow checkpoint"
    if folder.has_file(name) and (problem := sniff.identify(sample(folder, name), table, expected)):
        raise InvalidError(problem, folder.label(name)) from None


def exactly(folder: Folder, name: str) -> Location | None:
    """The checkpoint that a prefix, a pattern or one of its files stands for. Never a guess."""
    prefix = filenames.prefix_of(name)
    if found := bundle(folder, name):
        return found
    if name.endswith(filenames.INDEX) or filenames.DATA_SHARD.fullmatch(name):
        return bundle(folder, prefix)
    if match := filenames.V1_SHARD.fullmatch(name) or filenames.V1_PATTERN.fullmatch(name):
        return _v1_of_count(folder, prefix, int(match["count"]))
    if (found := by_content(folder, name)) and found.format.rank < formats.LAST_RESORT:
        return found
    if name.endswith(filenames.META):
        return exactly(folder, prefix) or _v1_of_any_count(folder, name)
    return _v1_of_any_count(folder, prefix)


def by_content(folder: Folder, name: str) -> Location | None:
    format = formats.by_content(sample(folder, name)) if folder.has_file(name) else None
    return Location(folder, name, format) if format else None


def bundle(folder: Folder, prefix: str) -> Location | None:
    return Location(folder, prefix, V2) if folder.has_file(prefix + filenames.INDEX) else None


def saved_model(folder: Folder) -> Location | None:
    return bundle(folder.child(filenames.VARIABLES), filenames.VARIABLES)


def _v1_of_count(folder: Folder, prefix: str, count: int) -> Location | None:
    """One shard is enough here: reading names those that are missing."""
    pattern = filenames.v1_pattern(prefix, count)
    shards, listing = filenames.v1_files(pattern), folder.listing()
    if listing is None:
        is_there = any(map(folder.has_file, shards[:1] + shards[-1:]))
    else:
        is_there = any(shard in listing for shard in shards)
    return Location(folder, pattern, V1) if is_there else None


def _v1_of_any_count(folder: Folder, prefix: str) -> Location | None:
    sets = filenames.v1_sets(name for name in folder.listing() or () if name.startswith(prefix))
    patterns = [pattern for pattern in sets if filenames.prefix_of(pattern) == prefix]
    if len(patterns) > 1:
        raise InvalidError(
            f"shards of several saves have this prefix. Open one of: {', '.join(patterns)}",
            folder.label(prefix),
        )
    return Location(folder, patterns[0], V1) if patterns else None
