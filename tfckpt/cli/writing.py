"""How `convert` and `average` write their output."""

import argparse
import os
from collections.abc import Sequence
from typing import Any

from tfckpt import formats, storage
from tfckpt.api.destination import Destination, check_name, destination
from tfckpt.api.save import WriteOptions, writable_arrays, write
from tfckpt.api.verify import Problem
from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.cli.output import note, say, say_json
from tfckpt.errors import InvalidError, warn
from tfckpt.formats import filenames
from tfckpt.formats.filenames import INDEX
from tfckpt.lazy.array import LazyArrays, total_bytes
from tfckpt.objectgraph import keys
from tfckpt.util import text


def checked_destination(args: argparse.Namespace) -> Destination:
    """Where the output goes. Wrong options and an existing output fail here, before any reading."""
    if args.format == "saved_model":
        raise InvalidError(f"{args.command} writes weights, and no graph. {_use_freeze(args)}")
    where = destination(args.output, args.format, args.storage_options)
    _write_options(args, where)
    old = check_name(where)
    if not (where.name or old.names or args.format or args.output.endswith(INDEX)):
        example = where.folder.label("model")  # with no name, the files would be hidden ones
        advice = f"Add a name, as in {example}.ckpt or {example}.safetensors"
        raise InvalidError(f"this is a folder. {advice}", where.label)
    if old.names and not args.force and not getattr(args, "dry_run", False):
        raise InvalidError(
            "it exists. Pass --force to replace it.", where.folder.label(old.names[0])
        )
    if args.format is None and _is_named_saved_model(where):
        note(f"hint: this writes a V2 checkpoint, with no graph. {_use_freeze(args)}")
    if (by_suffix := formats.by_suffix(where.name)) and by_suffix is not where.format:
        warn(f"{where.label} will be {where.format.name}, though its name says {by_suffix.name}")
    return where


def _is_named_saved_model(where: Destination) -> bool:
    last = where.name or os.path.basename(os.path.normpath(where.folder.label()))
    return last.lower() in ("saved_model", "savedmodel")


def _use_freeze(args: argparse.Namespace) -> str:
    # `average` has no single `args.path`, so its message shows a placeholder.
    path = storage.without_credentials(getattr(args, "path", "PATH"))
    return f"For a SavedModel, use `tfckpt freeze {path} FOLDER --format saved_model`."


def _write_options(args: argparse.Namespace, where: Destination) -> WriteOptions:
    metadata = dict(args.metadata)
    return WriteOptions.of(
        where.format, args.max_shard_size, args.alignment, args.compress, metadata
    )


def left_out(where: Destination, source: Checkpoint, written: LazyArrays) -> list[Problem]:
    """The tensors that the format can't hold, such as variants, for --json to list."""
    arrays = contents_of(source).arrays
    if len(arrays) == len(written):
        return []
    return [
        Problem(name, f"{where.format.name} can't hold a {array.dtype.name}")
        for name, array in arrays.items()
        if name not in written and not keys.is_bookkeeping(name)
    ]


def write_and_report(
    args: argparse.Namespace,
    where: Destination,
    source: Checkpoint,
    lost: Sequence[Problem] = (),
    **extra: Any,
) -> None:
    """Write `source`, and say what was written. `lost` and `extra` are for --json."""
    arrays = writable_arrays(where, source)
    options = _write_options(args, where)
    written = write(where, contents_of(source).view(arrays), options, args.threads, args.progress)
    path = storage.without_credentials(where.path_as_typed(written.name))
    if not written.name:
        prefix = path.removesuffix(filenames.INDEX)
        note(f"its files are hidden (.index and .data-*), and TensorFlow takes it as '{prefix}'")
    if args.json:
        summary = {"path": path, "format": where.format.name, "tensors": len(arrays)}
        problems = [vars(problem) for problem in (*lost, *left_out(where, source, arrays))]
        say_json(summary | {"nbytes": total_bytes(arrays), "lost": problems} | extra)
    else:
        size = text.size(sum(file.size for file in written.files.values()))
        say(f"wrote {path} ({where.format.name}, {text.count(len(arrays), 'tensor')}, {size})")
