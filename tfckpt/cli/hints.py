"""What `convert` says when its result may not be what the user expects."""

import argparse
import contextlib
import os
from collections.abc import Iterator

from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.edit import roles
from tfckpt.errors import CheckpointError
from tfckpt.formats import V1, V2, filenames
from tfckpt.objectgraph import keys
from tfckpt.ops.save import Destination


def hints(
    args: argparse.Namespace, source: Checkpoint, result: Checkpoint, where: Destination
) -> Iterator[str]:
    if not args.use_ema and _has_averages(source):
        yield "it has moving averages, which often score better: --use-ema puts them in place"
    if where.format in (V1, V2):
        yield from _for_tensorflow(source, result, where)
        return
    if keys.GRAPH in result and any(keys.ATTRIBUTES in name for name in result):
        yield "--variable-names gives readable names, such as dense/kernel"
    widened = (array.dtype.is_extension for array in contents_of(result).arrays.values())
    if args.cast and where.format.name == "npz" and any(widened):
        yield f"a .npz stores {args.cast} as float32; a .safetensors would be smaller"


def _has_averages(checkpoint: Checkpoint) -> bool:
    with contextlib.suppress(CheckpointError):
        return any(roles.classify(contents_of(checkpoint).arrays).averages.values())
    return False


def _for_tensorflow(source: Checkpoint, result: Checkpoint, where: Destination) -> Iterator[str]:
    if keys.GRAPH in source and keys.GRAPH not in result:
        yield "the result is name-based: tf.train.Checkpoint may silently skip its variables"
    folder = where.folder
    if not folder.has_real_folders:
        return
    in_saved_model = where.name == filenames.VARIABLES and folder.child(os.pardir).has_file(
        "saved_model.pb"
    )
    if in_saved_model and source.keys() - result.keys():
        yield "saved_model.pb still expects every variable, so the SavedModel may no longer load"
    had_state_file = contents_of(source).folders[0].has_file(filenames.STATE_FILE)
    if had_state_file and not folder.has_file(filenames.STATE_FILE):
        yield (
            "tf.train.latest_checkpoint needs a state file: "
            f"`tfckpt history {folder.label()} --repair` writes one"
        )
