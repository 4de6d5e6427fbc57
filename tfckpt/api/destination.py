"""Where a save goes, and the saves that are refused because they would hide or break something.

Any name is a valid V2 prefix. So without these checks, a save to a wrong name would seem to succeed
while readers went on getting the old weights.
"""

from __future__ import annotations

import contextlib
import os
import re
from typing import NamedTuple

from tfckpt import formats, storage
from tfckpt.api import commit
from tfckpt.edit.roles.named import in_hash_table
from tfckpt.errors import CorruptCheckpointError, InvalidError, NotFoundError
from tfckpt.formats import V1, V2, V2_PARTS, filenames
from tfckpt.formats.base import Format
from tfckpt.lazy.array import LazyArrays
from tfckpt.lazy.dtypes import VARIANT
from tfckpt.locate import graph_file, state_file, unfinished
from tfckpt.locate.choose import in_folder
from tfckpt.locate.location import Location, find_by_exact_name, sample
from tfckpt.storage.archive import is_archive
from tfckpt.storage.folder import Folder, fold_case
from tfckpt.util import text

_DATA_SUFFIX = re.compile(r"\.data-\d+-of-\d+\Z", re.I)


class Destination(NamedTuple):
    """Where a checkpoint is to be saved, and in which format."""

    folder: Folder
    name: str
    format: Format
    typed: str  # the path as the caller gave it

    @property
    def label(self) -> str:
        return self.folder.label(self.name)

    def path_as_typed(self, name: str) -> str:
        """The path of another name in the folder, as the caller would write it."""
        return self.folder.typed_path(name or filenames.INDEX, os.path.dirname(self.typed))


def destination(path: storage.Path, format: str | None, options: storage.Options) -> Destination:
    folder, name = storage.split(path, options)
    typed = os.path.expanduser(os.fsdecode(path))
    if name.endswith(filenames.SAFETENSORS + filenames.INDEX_JSON):  # as `Checkpoint.path` gives it
        name = name.removesuffix(filenames.INDEX_JSON)
    chosen = format_named((formats.by_suffix(name) or V2).name if format is None else format)
    if pattern := filenames.V1_PATTERN.fullmatch(name):
        _refuse_unfinished_save(folder, name)
        name = pattern["prefix"]  # a file of this very name would be hidden by the shards
    if format is None:
        _refuse_foreign_suffix(folder, name)
    if chosen is V2:
        name = name.removesuffix(filenames.INDEX)
    elif name.endswith(filenames.INDEX) or filenames.DATA_SHARD.fullmatch(name):
        raise InvalidError(
            f"only V2 has files named so. Choose another name for {chosen.name}.",
            folder.label(name),
        )
    if os.path.basename(typed) in (os.curdir, os.pardir):
        typed = os.path.join(typed, "")
    return Destination(folder, name, chosen, typed)


def format_named(name: str) -> Format:
    known = next((format for format in formats.TABLE if format.name == name), None)
    if known is None or known not in formats.writable():
        problem = f"{name} can only be read" if known else f"there is no format {name!r}"
        choices = ", ".join(sorted(format.name for format in formats.writable()))
        raise InvalidError(f"{problem}. Choose one of: {choices}")
    return known


def _refuse_foreign_suffix(folder: Folder, name: str) -> None:
    if not (name.lower().endswith(filenames.FOREIGN_SUFFIXES) or _DATA_SUFFIX.search(name)):
        return
    suffixes = " or ".join(suffix for each in formats.writable() for suffix in each.suffixes)
    advice = f'End the name in {suffixes}, or pass --format v2 (format="v2") to make it a prefix.'
    if (prefix := filenames.prefix_of(name)) != name:
        advice = f"To save the checkpoint, give its prefix: {folder.label(prefix)}"
    elif name.lower().endswith((".pb", ".pbtxt")):
        advice += " `tfckpt freeze` writes frozen graphs and SavedModels."
    elif name.lower().endswith(".keras"):
        advice += " For a .keras file, run `tfckpt.keras.load_model(path).save(name)` in Python."
    problem = f"a save can't write a {name[name.rindex('.') :]} file. {advice}"
    raise InvalidError(problem, folder.label(name))


def check_name(where: Destination) -> commit.ExistingFiles:
    """The files that a save would replace. Raises if the name would hide or lose something."""
    folder, name, format, _ = where
    old = commit.existing_files(folder, name, format)
    _refuse_unfinished_save(folder, name)
    _refuse_folder(where, old)
    if name + filenames.INDEX not in old.head and folder.has_file(name):
        _refuse_file_of_another(where)
    if name.endswith(filenames.SAFETENSORS):
        _refuse_shards_of_another(where, old)
    commit.check_replaceable(folder, name, format, old)
    if moved := unfinished.moved_data(folder, name, old.data):
        raise InvalidError(
            "this is the only copy of a part of a save that TensorFlow did not finish. Move it "
            f"back to {moved[min(moved)]}, or choose another output.",
            folder.label(min(moved)),
        )
    return old


def _refuse_unfinished_save(folder: Folder, name: str) -> None:
    found = find_by_exact_name(folder, name) if filenames.PART.fullmatch(name) else None
    if found and found.format is V2_PARTS:
        problem = "this is the only copy of a save that TensorFlow did not finish. Save elsewhere."
        raise InvalidError(problem, folder.label(name))


def _refuse_folder(where: Destination, old: commit.ExistingFiles) -> None:
    """Refuse to save at the path of a folder.

    The prefix `run` would hide the folder `run` from readers. The prefix "", as in `run/`, would
    itself be hidden by the other checkpoints in that folder.
    """
    folder, name, format, typed = where
    stat = folder.stat(name)
    if not (stat and stat.is_folder):
        return
    if format is V2 and (old.head if name else typed.endswith(filenames.INDEX)):
        return  # the path opens a checkpoint already, and the save replaces that one
    if format is V2 and not name and not _opens_another(folder):
        return  # after a trailing slash, TensorFlow too saves with the prefix ""
    inside = folder.child(name) if name else folder
    advice = f"Add a name, as in {inside.label('model' + (*format.suffixes, '.ckpt')[0])}"
    if any(map(inside.has_file, filenames.SAVED_MODEL)):
        variables = inside.child(filenames.VARIABLES).label(filenames.VARIABLES)
        advice = f"To replace the weights of its SavedModel, save to {variables}"
    raise InvalidError(f"this is a folder. {advice}", where.label)


def _opens_another(folder: Folder) -> bool:
    """Whether opening the folder would give anything but its checkpoint with the prefix ""."""
    try:
        found = in_folder(folder, None).location
    except NotFoundError:
        return False
    except (CorruptCheckpointError, InvalidError):  # such as several checkpoints
        return True
    return bool(found.name) or not found.folder.is_same(folder)


def _refuse_file_of_another(where: Destination) -> None:
    """Refuse the name of a file that belongs to another checkpoint, or that a prefix would hide."""
    folder, name, format, _ = where
    file, stored = sample(folder, name), folder.stored_name(name)
    prefix = filenames.prefix_of(stored)
    if state_file.parse(file.head):
        problem = "this is a state file. Save under another name."
    elif prefix != stored and stored != filenames.v1_shard(prefix, 0, 1):
        problem = f"this is one file of the checkpoint {folder.label(prefix)}. Give its prefix."
    elif (whole := _set_of_shard(folder, name)) is not None:
        advice = "Give that path."
        if whole.name == name + filenames.INDEX_JSON:
            advice = "Delete that index first, or save under another name."
        problem = f"this is one shard of {whole.label}. {advice}"
    elif format is V2 and (formats.by_content(file) not in (None, V1) or is_archive(file.head)):
        problem = "a V2 checkpoint with this prefix would hide the file. Choose another name."
    else:
        return
    raise InvalidError(problem, where.label)


def _refuse_shards_of_another(where: Destination, old: commit.ExistingFiles) -> None:
    """Refuse to hide an index that the save leaves in place, or to replace the shards it lists."""
    from tfckpt.formats.safetensors import shards

    folder, name = where.folder, where.name
    replaced = set(map(fold_case, old.head))
    for index in filter(filenames.SAFETENSORS_INDEX.fullmatch, folder.listing() or ()):
        if fold_case(index) in replaced:
            continue
        is_hidden = index == name + filenames.INDEX_JSON
        if is_hidden or not set(old.data).isdisjoint(shards.listed(folder, index)):
            problem = f"this save would break {folder.label(index)}. Save under another name."
            raise InvalidError(problem, where.label)


def _set_of_shard(folder: Folder, name: str) -> Location | None:
    found = find_by_exact_name(folder, name) if name.endswith(filenames.SAFETENSORS) else None
    has_index = found and filenames.SAFETENSORS_INDEX.fullmatch(found.name)
    return found if has_index else None


def check_graph(where: Destination, arrays: LazyArrays) -> None:
    """Refuse to replace weights with ones that the graph beside them can't restore.

    A graph restores every tensor that was saved with it, each with a fixed dtype and shape.
    """
    before: LazyArrays = {}
    # A damaged checkpoint must not prevent the save that replaces it.
    with contextlib.suppress(CorruptCheckpointError, InvalidError, NotFoundError):
        old = find_by_exact_name(where.folder, where.name)
        if old and old.format in (V1, V2) and (graph := graph_file.find_own(old.folder, old.name)):
            before = old.read(mmap=False)
    changes = _changes(before, arrays)
    if before and where.format not in (V1, V2):
        changes = [f"makes it a {where.format.name} file"]
    if changes:
        assert graph is not None
        raise InvalidError(
            f"the graph {graph.label} could no longer restore it, as this save "
            f"{text.some(changes, 5)}. Save under another name.",
            where.label,
        )


def _changes(before: LazyArrays, after: LazyArrays) -> list[str]:
    changes = []
    for key, was in before.items():
        now = after.get(key)
        first_fixed_axis = 1 if was.dtype is VARIANT or in_hash_table(key, before) else 0
        if now is None:
            changes.append(f"drops '{key}'")
        elif was.error:  # its dtype and shape may be wrong
            continue
        elif now.dtype is not was.dtype:
            changes.append(f"makes '{key}' {now.dtype.name}, not {was.dtype.name}")
        elif now.shape[first_fixed_axis:] != was.shape[first_fixed_axis:]:
            changes.append(f"makes '{key}' {list(now.shape)}, not {list(was.shape)}")
    return changes
