"""What one folder holds, and what lies below it."""

import re

from tfckpt import formats
from tfckpt.errors import DeniedError, NotFoundError
from tfckpt.formats import GRAPHDEF, SHARDED_SAFETENSORS, V1, V2, filenames
from tfckpt.formats.base import Format
from tfckpt.formats.sniff import Sample
from tfckpt.locate import unfinished
from tfckpt.locate.location import Location, is_part, sample
from tfckpt.storage.folder import Folder, fold_case
from tfckpt.storage.staging import TEMPORARY

_TEMPORARY = re.compile(rf"(\._|{re.escape(TEMPORARY)}).*|.*\.tempstate\d+", re.S)
# A V1 file can have any name, so we look inside files, except those with these names. That also
# keeps a copy of an index, such as `m.index.bak`, from passing for a V1 file.
_NEVER_V1 = re.compile(
    r".*\.(pyc?|ipynb|txt|md|json|ya?ml|csv|log|png|jpe?g|gif|wav|mp[34]|ldb|sst|meta"
    r"|index[^a-z].*)",
    re.I | re.S,
)
_LIKELY = re.compile(r"ckpt|checkpoint|\.index\Z|-\d+\Z", re.I)
_MAX_UNLIKELY = 200  # how many files we look into whose names don't match `_LIKELY`

_HIDDEN_FOLDER = re.compile(r"\..*|__MACOSX|__pycache__", re.S)
_SEARCH_DEPTH, _SEARCH_FOLDERS = 4, 2000


class FolderListing:
    """The files of one folder, sorted into checkpoints, remains of checkpoints and the rest."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        entries = folder.listing() or {}
        self.subfolders = sorted(name for name, is_folder in entries.items() if is_folder)
        self.files = sorted(name for name, is_folder in entries.items() if not is_folder)
        self.data_files: dict[str, list[str]] = {}  # by prefix
        self.unrecognised: list[Sample] = []  # files that we looked into, in none of our formats
        self.denied: dict[str, DeniedError] = {}  # files that we may not look into
        self.unfinished = unfinished.among(folder, self.files)

        sets, in_sets = self._sharded_safetensors()
        indexes, v1_shards, others = [], [], []
        for name in self.files:
            part = filenames.PART_FILE.fullmatch(name)
            if (
                name in in_sets
                or _TEMPORARY.fullmatch(name)
                or (part and is_part(folder, part["part"]))
            ):
                continue
            if name.endswith(filenames.INDEX):
                indexes.append(name)
            elif match := filenames.DATA_SHARD.fullmatch(name):
                self.data_files.setdefault(match["prefix"], []).append(name)
            elif filenames.V1_SHARD.fullmatch(name):
                v1_shards.append(name)
            elif not _NEVER_V1.fullmatch(name):
                others.append(name)

        self._respell_data_files(indexes)
        bundles = self._bundles(indexes)
        # If a V2 checkpoint and another format have the same prefix, only the V2 one counts.
        taken = {each.prefix for each in bundles}
        rest = self._sharded_v1(v1_shards) + self._single_files(others) + sets
        rest = [each for each in rest if each.prefix not in taken]
        self.checkpoints = bundles + [each for each in rest if each.format is V1]
        self.checkpoints.sort(key=lambda each: (each.stem, each.step or 0))
        rest = [each for each in rest if each.format is not V1]
        self.graphs = [each for each in rest if each.format is GRAPHDEF]
        self.graphs = [g for g in self.graphs if g.name in filenames.SAVED_MODEL][:1] or self.graphs
        self.array_files = [each for each in rest if each.format is not GRAPHDEF]  # such as .npz
        self.without_index = [Location(folder, p, V2) for p in self.data_files if p not in taken]
        self.every_checkpoint = self.checkpoints + self.without_index

    def series(self, stem: str) -> list[Location]:
        """The numbered checkpoints of one stem, lowest step first."""

        def belongs(each: Location) -> bool:
            file = each.index_files[0]
            return self.folder.is_same_name(file, stem + file.removeprefix(each.stem))

        numbered = (each for each in self.checkpoints if each.step is not None)
        return sorted(filter(belongs, numbered), key=lambda each: each.step or 0)

    def _respell_data_files(self, indexes: list[str]) -> None:
        """On a disk that ignores case, saving `m` over `M` may leave files of both spellings."""
        spellings = {fold_case(name): name for name in indexes}
        for prefix in list(self.data_files):
            wanted = prefix + filenames.INDEX
            index = spellings.get(fold_case(wanted), wanted)
            if index != wanted and self.folder.is_same_name(index, wanted):
                owner = index.removesuffix(filenames.INDEX)
                files = [owner + name.removeprefix(prefix) for name in self.data_files.pop(prefix)]
                self.data_files.setdefault(owner, []).extend(files)

    def _bundles(self, indexes: list[str]) -> list[Location]:
        """The V2 checkpoints among these `.index` files.

        Other programs write `.index` files too, so look inside those that have no data file.
        """
        prefixes = {name: name.removesuffix(filenames.INDEX) for name in indexes}
        return [
            Location(self.folder, prefix, V2)
            for name, prefix in prefixes.items()
            # An index is a table, and `_look_at` reports every table as V1.
            if prefix in self.data_files or self._look_at(name) is V1
        ]

    def _sharded_v1(self, names: list[str]) -> list[Location]:
        """The sharded V1 checkpoints among these files.

        Data sets have thousands of files named like V1 shards, so look at only three of each set.
        """
        return [
            Location(self.folder, pattern, V1)
            for pattern, shards in filenames.v1_sets(names).items()
            if any(self._look_at(shard) is V1 for shard in shards[:3])
        ]

    def _sharded_safetensors(self) -> tuple[list[Location], set[str]]:
        """The sets of shards, and the files that belong to those."""
        if not (files := [name for name in self.files if filenames.SAFETENSORS in name]):
            return [], set()
        from tfckpt.formats.safetensors import shards

        names, members = shards.group(self.folder, files)
        return [Location(self.folder, name, SHARDED_SAFETENSORS) for name in names], members

    def _single_files(self, names: list[str]) -> list[Location]:
        unlikely = [name for name in names if not is_likely(name)]
        names = [*filter(is_likely, names), *unlikely[:_MAX_UNLIKELY]]
        return [Location(self.folder, n, format) for n in names if (format := self._look_at(n))]

    def _look_at(self, name: str) -> Format | None:
        try:
            if self.folder.has_file(name):
                file = sample(self.folder, name)
                if format := formats.by_content(file):
                    return format
                self.unrecognised.append(file)
            elif isinstance(self.folder.denial, DeniedError):
                # The file is in the listing, so this denial can't mean that it is absent.
                raise self.folder.denial
        except NotFoundError:  # deleted since the listing
            pass
        except DeniedError as error:
            self.denied[name] = error
        return None

    def require_readable(self) -> None:
        """Raise if access was denied to a file that is named like a checkpoint."""
        for name, error in self.denied.items():
            if is_likely(name) or formats.by_suffix(name):
                raise error

    def require_later_steps_readable(self, chosen: Location) -> None:
        for name, error in self.denied.items():
            if is_later(name, chosen):
                raise error


def is_later(name: str, chosen: Location) -> bool:
    """Whether a file belongs to a later step of the same series."""
    stem, step = filenames.split_step(filenames.prefix_of(name))
    return stem == chosen.stem and (step or 0) > (chosen.step or 0)


def is_likely(name: str) -> bool:
    """Whether a file is named as checkpoints are."""
    return _LIKELY.search(name) is not None


def newest(candidates: list[Location]) -> Location | None:
    """The only candidate, or the highest step of a single series. Otherwise None."""
    steps = [each.step for each in candidates if each.step is not None]
    if len(steps) == len(candidates) and len({each.stem for each in candidates}) == 1:
        highest = max(steps)
        candidates = [each for each in candidates if each.step == highest]
    return candidates[0] if len(candidates) == 1 else None


def search(top: FolderListing) -> list[FolderListing]:
    """A folder and those below it, nearest first."""
    found, level, seen = [top], [top], {top.folder.identity()}
    for _ in range(_SEARCH_DEPTH):
        below = {
            folder.identity(): folder
            for listing in level
            for folder in _subfolders_to_search(listing)
        }
        if len(seen) + len(below) > _SEARCH_FOLDERS:
            raise NotFoundError(
                "it has too many folders to search. Pass the one that holds the checkpoint.",
                top.folder.label(),
            )
        level = [
            FolderListing(folder) for identity, folder in below.items() if identity not in seen
        ]
        seen |= below.keys()
        found += level
    return found


def _subfolders_to_search(listing: FolderListing) -> list[Folder]:
    """The subfolders to search: none if it has checkpoints, which win over an export below."""
    if listing.checkpoints:
        return []
    names = [name for name in listing.subfolders if not _HIDDEN_FOLDER.fullmatch(name)]
    # If a merge failed halfway, the indexes of these data files are in a temporary folder.
    if listing.data_files:
        names = [name for name in names if filenames.TEMP_FOLDER.fullmatch(name)]
    return [listing.folder.child(name) for name in names]
