"""Average checkpoints."""

import os
from collections.abc import Iterable

from tfckpt import storage
from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.edit.mean import mean
from tfckpt.errors import InvalidError


@storage.closes_files_on_error
def average(
    checkpoints: Iterable[storage.Path | Checkpoint], /, *, storage_options: storage.Options = None
) -> Checkpoint:
    """A lazy view of the mean of several checkpoints of one model, given as paths or opened.

    Floats are summed in float64 and keep their dtype. Hash tables and all other tensors come from
    the last input.
    """
    if isinstance(checkpoints, str | bytes | os.PathLike | Checkpoint):
        raise InvalidError("pass a list of checkpoints; `history` lists those of a folder.")
    inputs = [contents_of(each, storage_options) for each in checkpoints]
    if not inputs:
        raise InvalidError("there is nothing to average. Pass at least one checkpoint.")
    arrays = mean([c.arrays for c in inputs], [c.label for c in inputs])
    return inputs[-1].view(arrays, *inputs[:-1])
