"""One checkpoint's place, and the names that mean exactly it."""

from __future__ import annotations

import re
from typing import NamedTuple

from tfckpt import formats, lookalikes, naming
from tfckpt.errors import CorruptCheckpointError, InvalidError
from tfckpt.formats import V1, V2, Format
from tfckpt.lookalikes import OTHER_FORMATS, PLACEHOLDERS, Sample
from tfckpt.pieces import Pieces
from tfckpt.storage.folder import Folder

_ANY_V1_SHARDS = re.compile(r"(.*)-(?:\?{5}|\*)-of-(?:\?{5}|\*)|(.*)-\*-of-\d{5}|(.*)-\*", re.S)


class Location(NamedTuple):
    folder: Folder
    name: str  # a V2 prefix, a V1 pattern or a file name
    format: Format

    @property
    def path(self) -> str:
        return self.folder.path(self.name or naming.INDEX)

    @property
    def label(self) -> str:
        return self.folder.label(self.name or naming.INDEX)

    @property
    def prefix(self) -> str:
        match = naming.V1_PATTERN.fullmatch(self.name) if self.format is V1 else None
        return match["prefix"] if match else self.name

    def read(self) -> Pieces:
        try:
            return self.format.reader.read(self.folder, self.name)
        except CorruptCheckpointError as error:
            names = [self.name + naming.INDEX] if self.format is V2 else naming.v1_files(self.name)
            for name in names:
                if self.folder.label(name) == error.file and self.folder.has_file(name):
                    refuse_lookalike(self.folder, sample(self.folder, name))
            raise


def sample(folder: Folder, name: str) -> Sample:
    return lookalikes.sample(folder.file(name), name)


def refuse_lookalike(
    folder: Folder, file: Sample, table: tuple[lookalikes.LookAlike, ...] = ()
) -> None:
    expected = "an index" if file.name.endswith(naming.INDEX) else "a TensorFlow checkpoint"
    if problem := lookalikes.identify(file, table or PLACEHOLDERS + OTHER_FORMATS, expected):
        raise InvalidError(problem, folder.label(file.name)) from None


def prefix_of(name: str) -> str:
    """The prefix that a member file or a V1 pattern belongs to."""
    for pattern in naming.DATA_SHARD, naming.V1_SHARD, naming.V1_PATTERN:
        if match := pattern.fullmatch(name):
            return match["prefix"]
    if match := _ANY_V1_SHARDS.fullmatch(name):
        return match[match.lastindex or 0]
    return re.sub(r"\.(index|meta)\Z", "", name)


def exactly(folder: Folder, name: str) -> Location | None:
    """The checkpoint that a prefix, a pattern or one of its files stands for. Never a guess."""
    if folder.has_file(name + naming.INDEX):
        return Location(folder, name, V2)
    prefix = prefix_of(name)
    if name == prefix + naming.INDEX and folder.has_file(name):
        return Location(folder, prefix, V2)
    if match := naming.V1_SHARD.fullmatch(name) or naming.V1_PATTERN.fullmatch(name):
        count = int(match["count"])
        pattern = naming.v1_pattern(prefix, count)
        some = (name, naming.v1_shard(prefix, 0, count), naming.v1_shard(prefix, count - 1, count))
        if count and (any(map(folder.has_file, some)) or pattern in _v1_patterns(folder, prefix)):
            return Location(folder, pattern, V1)
        return None
    if naming.DATA_SHARD.fullmatch(name):
        return Location(folder, prefix, V2) if folder.has_file(prefix + naming.INDEX) else None
    if folder.has_file(name) and (format := formats.by_content(sample(folder, name))):
        return Location(folder, name, format)
    if prefix != name:
        return exactly(folder, prefix)
    patterns = _v1_patterns(folder, name)
    if len(patterns) > 1:
        raise InvalidError(
            f"shards of several saves have this prefix. Open one of: {', '.join(patterns)}",
            folder.label(name),
        )
    return Location(folder, patterns[0], V1) if patterns else None


def _v1_patterns(folder: Folder, prefix: str) -> list[str]:
    """The patterns of the V1 shards with a prefix: the complete sets, if there are any."""
    found: dict[int, int] = {}
    for name in folder.listing() or {}:
        match = naming.V1_SHARD.fullmatch(name) if name.startswith(prefix) else None
        if match and match["prefix"] == prefix and match["id"] < match["count"]:
            found[int(match["count"])] = found.get(int(match["count"]), 0) + 1
    counts = [count for count, present in found.items() if present == count] or list(found)
    return [naming.v1_pattern(prefix, count) for count in sorted(counts)]
