"""How `convert` and `average` write their output."""

import argparse
import os
import re
import warnings
from typing import Any

from tfckpt import formats, storage
from tfckpt.api import commit
from tfckpt.api.save import Destination, WriteOptions, destination, writable_arrays, write
from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.cli.output import note, say, say_json
from tfckpt.errors import InvalidError, warn
from tfckpt.formats import V2, filenames
from tfckpt.locate import unfinished
from tfckpt.util import text

_DATA_SUFFIX = re.compile(r"\.data-\d+-of-\d+\Z", re.I)


def checked_destination(args: argparse.Namespace) -> Destination:
    """Where the output goes. Wrong options and an existing output fail here, before any reading."""
    if args.format == "saved_model":
        raise InvalidError(f"{args.command} writes weights, and no graph. {_use_freeze(args)}")
    # The library warns about some of the names that the command refuses. Don't say both.
    with warnings.catch_warnings(record=True) as held:
        where = destination(args.output, args.format, args.storage_options)
    _write_options(args, where)
    _refuse_misleading_name(args, where)
    for warning in held:
        warnings.warn(warning.message, stacklevel=1)
    if not getattr(args, "dry_run", False):
        _refuse_existing(args, where)
    return where


def _refuse_existing(args: argparse.Namespace, where: Destination) -> None:
    old = commit.existing_files(where.folder, where.name, where.format)
    if not old.head:
        for name, home in unfinished.moved_data(where.folder, where.name, old.data).items():
            raise InvalidError(
                "this is the only copy of a part of a save that TensorFlow did not finish. Move it "
                f"back to {home}, or choose another output.",
                where.folder.label(name),
            )
    if old.names and not args.force:
        raise InvalidError(
            "it exists. Pass --force to replace it.", where.folder.label(old.names[0])
        )


def _refuse_misleading_name(args: argparse.Namespace, where: Destination) -> None:
    """Any name is a valid V2 prefix, so without this a wrong name would seem to succeed."""
    folder, name, format, _ = where
    stat = folder.stat(name) if name else None
    wants_saved_model = args.format is None and _is_named_saved_model(where)
    if stat and stat.is_folder and not folder.has_file(name + filenames.INDEX):
        example = folder.child(name).label("model" + (*format.suffixes, ".ckpt")[0])
        freeze = f"{_use_freeze(args)} " if wants_saved_model else ""
        problem = f"this is a folder. {freeze}Add a name, as in {example}"
        raise InvalidError(problem, folder.label(name))
    is_foreign = name.lower().endswith(filenames.REFUSED_SUFFIXES) or _DATA_SUFFIX.search(name)
    if args.format is None and is_foreign:
        advice = _use_freeze(args) if wants_saved_model else _advice_for_suffix(args, where)
        suffixes = " or ".join(suffix for each in formats.writable() for suffix in each.suffixes)
        raise InvalidError(
            f"{args.command} can't write that kind of file. End the name in {suffixes}, or pass "
            f"--format v2 to use it as a checkpoint's prefix. {advice}".rstrip(),
            folder.label(name),
        )
    if wants_saved_model and format is V2:
        note(f"hint: this writes a V2 checkpoint, with no graph. {_use_freeze(args)}")
    if (by_suffix := formats.by_suffix(name)) and by_suffix is not format:
        warn(f"{folder.label(name)} will be {format.name}, though its name says {by_suffix.name}")


def _is_named_saved_model(where: Destination) -> bool:
    last = where.name or os.path.basename(os.path.normpath(where.folder.label()))
    return last.lower() in ("saved_model", "savedmodel", "saved_model.pb", "saved_model.pbtxt")


def _use_freeze(args: argparse.Namespace) -> str:
    command = f"tfckpt freeze {_input_path(args)} FOLDER --format saved_model"
    return f"For a SavedModel, use `{command}`."


def _advice_for_suffix(args: argparse.Namespace, where: Destination) -> str:
    """How else to get a kind of file that `convert` and `average` don't write, or ""."""
    if where.name.lower().endswith(".pb"):
        return "For a frozen graph, use `tfckpt freeze`."
    if where.name.lower().endswith(".keras"):
        import json

        source, output = _input_path(args), where.folder.label(where.name)
        load = f"model = tfckpt.keras.load_model({json.dumps(source, ensure_ascii=False)})"
        save = f"model.save({json.dumps(output, ensure_ascii=False)})"
        return f"For a .keras file, run `{load}` and `{save}` in Python."
    return ""


def _input_path(args: argparse.Namespace) -> str:
    """The input of `convert`, to show in advice. `average` has several, and gets a placeholder."""
    return storage.without_credentials(getattr(args, "path", "PATH"))


def _write_options(args: argparse.Namespace, where: Destination) -> WriteOptions:
    metadata = dict(args.metadata)
    return WriteOptions.of(
        where.format, args.max_shard_size, args.alignment, args.compress, metadata
    )


def write_and_report(
    args: argparse.Namespace, where: Destination, source: Checkpoint, extra: dict[str, Any]
) -> None:
    """Write `source`, and say what was written. `extra` has more keys for --json."""
    arrays = writable_arrays(where, source)
    options = _write_options(args, where)
    name = write(where, contents_of(source).view(arrays), options, args.threads, args.progress)
    path = storage.without_credentials(where.spelled(name))
    nbytes = sum(array.nbytes for array in arrays.values())
    if not name:
        prefix = path.removesuffix(filenames.INDEX)
        note(f"its files are hidden (.index and .data-*), and TensorFlow takes it as '{prefix}'")
    if args.json:
        summary = {"path": path, "format": where.format.name, "tensors": len(arrays)}
        say_json(summary | {"nbytes": nbytes} | extra)
    else:
        totals = f"{text.count(len(arrays), 'tensor')}, {text.size(nbytes)}"
        say(f"wrote {path} ({where.format.name}, {totals})")
