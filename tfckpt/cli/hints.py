"""Hints for a result that may not be what the user expects. They never change the result."""

import argparse
import collections
import os
import shlex
from collections.abc import Hashable, Iterator

from tfckpt.api.destination import Destination
from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.edit import names, values
from tfckpt.formats import V1, V2, filenames
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.objectgraph import keys
from tfckpt.util import text


def shared_variable_names(checkpoint: Checkpoint) -> Iterator[str]:
    """Why --variable-names leaves some tensors of this checkpoint with their object paths."""
    contents = contents_of(checkpoint)
    if not (shared := names.twins(contents.arrays)):
        return
    count = text.count(sum(map(len, shared.values())), "tensor")
    problem = f"--variable-names kept the object paths of {count}"
    if scope := _scope_of_copies(contents.arrays, shared):
        yield (
            f"{problem}, as each weight is stored twice under one name. "
            f"Add --exclude {shlex.quote(scope + '*')} to leave out the copies"
        )
    else:
        yield f"{problem}, as they share variable names such as {text.quoted(shared, 1)}"


def _scope_of_copies(arrays: LazyArrays, shared: dict[str, list[str]]) -> str | None:
    """A top-level scope, such as Keras 3's `_all_variables/`, that has only copies of others."""
    copies: set[str] = set()
    for found in shared.values():
        by_content = collections.defaultdict(list)
        for key in found:
            by_content[_fingerprint(arrays[key])].append(key)
        for same in by_content.values():
            copies.update(same if len(set(map(_scope, same))) > 1 else ())
    has_originals = {_scope(key) for key in arrays if key not in copies}
    return min(set(map(_scope, copies)) - has_originals, default=None)


def _fingerprint(array: LazyArray) -> Hashable:
    return array.dtype, array.shape, tuple(range.crc for range in array.ranges())


def _scope(key: str) -> str:
    return key.partition("/")[0] + "/"


def about_output(
    args: argparse.Namespace, source: Checkpoint, result: Checkpoint, where: Destination
) -> Iterator[str]:
    """The hints of `convert` that depend on its input and output, not on a single edit."""
    if not args.use_ema and any(contents_of(source).roles().averages.values()):
        yield "it has moving averages, which often score better: --use-ema puts them in place"
    arrays = contents_of(result).arrays
    if args.cast:
        target = values.float_dtype(args.cast)
        floats = (array.dtype for array in arrays.values() if array.dtype.kind == "float")
        if count := sum(dtype is not target for dtype in floats):
            yield (
                f"--cast left {text.count(count, 'tensor')} of the optimizer's state and the step "
                f"counter as stored, as {target.name} would spoil them. --strip-optimizer drops "
                "the optimizer's"
            )
    constants = arrays.values() if source.format == "graphdef" else ()
    if count := sum(array.dtype.is_quantized for array in constants):
        yield (
            f"{text.count(count, 'quantized constant')} stayed as stored. The graph's Dequantize "
            "nodes make floats of them, and --cast does not"
        )
    if where.format in (V1, V2):
        yield from _for_tensorflow(source, result, where)
        return
    if keys.GRAPH in result and any(keys.ATTRIBUTES in name for name in result):
        yield "--variable-names gives readable names, such as dense/kernel"
    widened = (array.dtype.is_extension for array in arrays.values())
    if args.cast and where.format.name == "npz" and any(widened):
        yield f"a .npz stores {args.cast} as float32; a .safetensors would be smaller"


def _for_tensorflow(source: Checkpoint, result: Checkpoint, where: Destination) -> Iterator[str]:
    if keys.GRAPH in source and keys.GRAPH not in result:
        yield "the result is name-based: tf.train.Checkpoint may silently skip its variables"
    folder = where.folder
    was_unfinished = filenames.PART.fullmatch(os.path.basename(source.path))
    if was_unfinished and folder.has_file(filenames.STATE_FILE):
        yield (
            "the state file is unchanged. To make this the latest checkpoint, delete that file "
            f"and run `tfckpt history {folder.label()} --repair`"
        )
    had_state_file = contents_of(source).folders[0].has_file(filenames.STATE_FILE)
    if had_state_file and not folder.has_file(filenames.STATE_FILE):
        yield (
            "tf.train.latest_checkpoint needs a state file: "
            f"`tfckpt history {folder.label()} --repair` writes one"
        )
