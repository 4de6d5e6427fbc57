"""What several commands do alike."""

import argparse
import contextlib
from collections.abc import Collection, Iterable
from typing import Any

import tfckpt
from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.edit import names
from tfckpt.errors import CheckpointError, MissingTensorError
from tfckpt.objectgraph.keys import GRAPH


def open_input(args: argparse.Namespace) -> Checkpoint:
    return tfckpt.open(args.path, step=args.step, storage_options=args.storage_options)


def bulk_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("threads", "progress", "storage_options")}


def variable_names(checkpoint: Checkpoint) -> dict[str, str]:
    """Each stored name's readable one, where there is an object graph to give it."""
    if GRAPH in checkpoint:
        with contextlib.suppress(CheckpointError):  # only the index may be there
            return names.variable_names(contents_of(checkpoint).arrays)
    return {}


def matching(
    stored: Collection[str], readable: dict[str, str], globs: Iterable[str], file: str
) -> set[str]:
    """The stored names that each glob matches or, failing that, whose readable names it does."""
    found: set[str] = set()
    for glob in globs:
        try:
            found |= names.matching(stored, [glob], file)
        except MissingTensorError:
            hits = names.matching({*stored, *readable.values()}, [glob], file)
            found |= {name for name, other in readable.items() if other in hits}
    return found
