"""What one folder holds."""

from __future__ import annotations

import contextlib
import re

from tfckpt import formats, naming
from tfckpt.errors import StorageError
from tfckpt.formats import V1, V2
from tfckpt.locate.location import Location, sample
from tfckpt.lookalikes import Sample
from tfckpt.storage.folder import Folder
from tfckpt.storage.staging import TEMPORARY

# A V1 file can have any name, so files are opened and looked at; these never need to be.
_NEVER_V1 = re.compile(
    r".*\.(py[c]?|ipynb|txt|md|json|ya?ml|csv|log|html?|png|jpe?g|gif|wav|mp[34]|ldb|sst)", re.I
)
_LEFTOVER = re.compile(rf"(\._|{re.escape(TEMPORARY)}).*|.*\.(tempstate\d+|index.+)", re.S)
_MAX_ODD_NAMES = 200


class Survey:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        listing = folder.listing() or {}
        self.subfolders = sorted(name for name, is_folder in listing.items() if is_folder)
        self.files = sorted(name for name, is_folder in listing.items() if not is_folder)
        self.checkpoints: list[Location] = []  # V1 and V2
        self.converted: list[Location] = []  # the other formats
        self.strangers: list[Sample] = []
        self.data_files: dict[str, list[str]] = {}  # by prefix

        patterns: set[str] = set()
        unknown = []
        for name in self.files:
            if (_LEFTOVER.fullmatch(name) and not name.endswith(naming.INDEX)) or name[:2] == "._":
                continue
            if name.endswith(naming.INDEX):
                self.checkpoints.append(Location(folder, name.removesuffix(naming.INDEX), V2))
            elif match := naming.DATA_SHARD.fullmatch(name):
                self.data_files.setdefault(match["prefix"], []).append(name)
            elif match := naming.V1_SHARD.fullmatch(name):
                pattern = naming.v1_pattern(match["prefix"], int(match["count"]))
                if pattern not in patterns and self._format(name) is V1:
                    patterns.add(pattern)
            elif not _NEVER_V1.fullmatch(name) and not name.endswith(naming.META):
                unknown.append(name)

        bundles = {location.name for location in self.checkpoints}
        singles = [Location(folder, pattern, V1) for pattern in sorted(patterns)]
        odd = [n for n in unknown if "ckpt" not in n and naming.split_step(n)[1] is None]
        skipped = set(odd[_MAX_ODD_NAMES:])
        for name in unknown:
            if name not in skipped and (format := self._format(name)):
                singles.append(Location(folder, name, format))
        for location in singles:
            if location.prefix not in bundles:  # V2 wins
                (self.checkpoints if location.format is V1 else self.converted).append(location)
        self.checkpoints.sort(key=_by_series_and_step)

    def _format(self, name: str) -> formats.Format | None:
        with contextlib.suppress(StorageError):  # not ours to read
            if self.folder.has_file(name):
                file = sample(self.folder, name)
                if format := formats.by_content(file):
                    return format
                self.strangers.append(file)
        return None

    def series(self, stem: str) -> list[Location]:
        """The numbered checkpoints of one stem, lowest step first."""
        return [c for c in self.checkpoints if step_of(c) is not None and stem_of(c) == stem]

    def without_index(self) -> list[str]:
        prefixes = {location.prefix for location in self.checkpoints}
        return [prefix for prefix in self.data_files if prefix not in prefixes]


def stem_of(location: Location) -> str:
    return naming.split_step(location.prefix)[0]


def step_of(location: Location) -> int | None:
    return naming.split_step(location.prefix)[1]


def _by_series_and_step(location: Location) -> tuple[str, int]:
    step = step_of(location)
    return stem_of(location), -1 if step is None else step


def newest(candidates: list[Location]) -> Location | None:
    """The only candidate, or the highest step of a single series. Anything else is a guess."""
    if len(candidates) == 1:
        return candidates[0]
    steps = [step_of(each) for each in candidates]
    one_series = len({stem_of(each) for each in candidates}) == 1 and None not in steps
    return candidates[-1] if one_series and steps[-1] != steps[-2] else None
