"""`tf.train`'s reading functions. A path is anything that `tfckpt.open` takes."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tfckpt import storage
from tfckpt.compat import gfile, stand_in, translate
from tfckpt.compat.reader import CheckpointReader, with_cached_reader
from tfckpt.errors import warn
from tfckpt.formats import filenames
from tfckpt.locate import state_file
from tfckpt.storage.folder import Folder


@dataclasses.dataclass
class CheckpointState:
    """The fields of a training folder's state file, with the oldest save first."""

    model_checkpoint_path: str
    all_model_checkpoint_paths: list[str]
    all_model_checkpoint_timestamps: list[float]
    last_preserved_timestamp: float


@storage.closes_files_on_error
def load_checkpoint(ckpt_dir_or_file: storage.Path) -> CheckpointReader:
    """A reader of a checkpoint, or of a folder's latest one."""
    return CheckpointReader(ckpt_dir_or_file)


def NewCheckpointReader(filepattern: storage.Path) -> CheckpointReader:
    """TensorFlow 1's name for `load_checkpoint`."""
    return load_checkpoint(filepattern)


def list_variables(ckpt_dir_or_file: storage.Path) -> list[tuple[str, list[int]]]:
    """The name and shape of each tensor, sorted by name."""
    return sorted(
        with_cached_reader(ckpt_dir_or_file, CheckpointReader.get_variable_to_shape_map).items()
    )


def load_variable(ckpt_dir_or_file: storage.Path, name: str) -> Any:
    """One tensor's values, as `get_tensor` gives them. `name` may end in ":0".

    The index is parsed again only when the checkpoint has changed.
    """

    def read(reader: CheckpointReader) -> Any:
        plain = name.removesuffix(":0")
        is_literal = reader.has_tensor(name) and not reader.has_tensor(plain)
        return reader.get_tensor(name if is_literal else plain)

    return with_cached_reader(ckpt_dir_or_file, read)


@storage.closes_files
def checkpoint_exists(checkpoint_prefix: storage.Path) -> bool:
    """Whether a V2 index has this prefix, or any file or folder matches it."""
    prefix = os.fsdecode(checkpoint_prefix)
    return bool(gfile.glob([prefix + filenames.INDEX, prefix]))


@storage.closes_files
def get_checkpoint_state(
    checkpoint_dir: storage.Path, latest_filename: str | None = None
) -> CheckpointState | None:
    """What a folder's state file says, with relative paths joined to the folder; else None."""
    with _state(checkpoint_dir, latest_filename) as (folder, _, state):
        if state is None:
            return None
    latest, *paths = (
        path if storage.URL.match(path) else _join(checkpoint_dir, folder, path)
        for path in (state.latest, *state.paths)
    )
    return CheckpointState(latest, paths, state.timestamps, state.last_preserved)


@storage.closes_files
def latest_checkpoint(
    checkpoint_dir: storage.Path, latest_filename: str | None = None
) -> str | None:
    """The path of the checkpoint that a folder's state file names, or None if there is none.

    If the folder was moved or copied, this gives the checkpoint in it, with a warning.
    """
    with _state(checkpoint_dir, latest_filename) as (folder, name, state):
        followed = state_file.follow(folder, state) if state else None
    if state is None or followed is None:
        return None
    location = followed.location
    if not followed.as_written:
        warn(f"{folder.label(name)} names {state.latest}; using {location.label} instead")
    return location.folder.typed_path(location.handle)


@contextlib.contextmanager
def _state(
    directory: storage.Path, name: str | None
) -> Iterator[tuple[Folder, str, state_file.State | None]]:
    with translate.converting():
        folder, last = storage.split(os.fsdecode(directory) or os.curdir)
        if last:
            folder = storage.open_archive(folder, last) or folder.child(last)
        name = name or filenames.STATE_FILE
        with contextlib.closing(folder):
            yield folder, name, state_file.read(folder, name)


def _join(directory: storage.Path, folder: Folder, path: str) -> str:
    return path if path.startswith("/") else folder.typed_path(path, os.fsdecode(directory))


if not TYPE_CHECKING:
    __getattr__ = stand_in.module_refuser("tf.train")
