"""The output side of `convert` and `average`."""

from __future__ import annotations

import argparse
from typing import Any

from tfckpt import commit, saving, storage, text
from tfckpt.checkpoint import Checkpoint
from tfckpt.cli.output import note, say, say_json
from tfckpt.errors import InvalidError
from tfckpt.pieces import Pieces


def destination(args: argparse.Namespace) -> saving.Destination:
    """Where the output goes, once its options are known to be right and its place to be free."""
    where = saving.destination(args.output, args.format, args.storage_options)
    _layout(args, where)
    if not args.force and not getattr(args, "dry_run", False):
        for name in commit.occupants(where.folder, where.name, where.format).names:
            raise InvalidError("it exists. Pass --force to replace it.", where.folder.label(name))
    return where


def _layout(args: argparse.Namespace, where: saving.Destination) -> saving.Layout:
    return saving.Layout.of(where.format, args.max_shard_size, args.alignment, args.compress)


def write(
    args: argparse.Namespace, where: saving.Destination, source: Checkpoint, extra: dict[str, Any]
) -> None:
    pieces: Pieces = saving.holdable(where, source)
    layout = _layout(args, where)
    name = saving.write(where, source._view(pieces), layout, args.threads, args.progress)
    path = storage.without_credentials(where.spelled(name))
    nbytes = sum(piece.nbytes for piece in pieces.values())
    if not name:
        note("the output has no prefix, so its files are hidden: .index and .data-*")
    if args.json:
        summary = {
            "path": path,
            "format": where.format.name,
            "tensors": len(pieces),
            "nbytes": nbytes,
        }
        say_json(summary | extra)
    else:
        totals = f"{text.count(len(pieces), 'tensor')}, {text.size(nbytes)}"
        say(f"wrote {path} ({where.format.name}, {totals})")
