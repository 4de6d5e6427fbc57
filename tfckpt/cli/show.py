"""`tfckpt show`."""

import argparse
import sys
from typing import Any

import numpy as np

from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.cli import common
from tfckpt.cli.output import FINE, say, say_all, say_json
from tfckpt.display import sampling, terminal
from tfckpt.edit import names
from tfckpt.errors import InvalidError
from tfckpt.lazy import stats
from tfckpt.lazy.context import ReadOptions
from tfckpt.lazy.dtypes import Array
from tfckpt.lazy.memory import MemoryArray
from tfckpt.lazy.stream import job
from tfckpt.util import text

_BINS = 12


def run(args: argparse.Namespace) -> int:
    checkpoint = common.open_input(args)
    name = _stored_name(checkpoint, args.name)
    tensor = checkpoint.tensors[name]
    try:
        values = tensor[
            (*args.slice, ...) if args.slice and ... not in args.slice else args.slice or ...
        ]
    except IndexError as error:
        raise InvalidError(f"{error}. Its shape is {list(tensor.shape)}.", tensor=name) from None

    array, figures = MemoryArray(values), None
    if stats.has_stats(array):
        with job("measuring", {name: array}, args.threads, False) as measuring:
            figures = stats.measure({name: array}, measuring)[name].record()
    if args.json:
        layout = {"name": name, "dtype": tensor.tf_dtype, "shape": values.shape}
        say_json(layout | {"stats": figures, "values": _as_numpy(values).tolist()})
        return FINE

    part = f", slice {list(values.shape)}" if args.slice else ""
    say(f"{name}: {tensor.tf_dtype} {list(tensor.shape)}, {text.size(tensor.nbytes)}{part}")
    if figures and values.size > 1:
        say("  ".join(f"{what} {terminal.number(value)}" for what, value in figures.items()))
        sample = sampling.sample(array, ReadOptions())
        if values.size > _BINS and (histogram := sample.histogram(_BINS)):
            say("", *terminal.histogram(*histogram))
            say_all([] if sample.is_all else [f"(sampled: {len(sample.values):,} values)"])
    say("", *_format(values, args.full).splitlines())
    return FINE


def _stored_name(checkpoint: Checkpoint, name: str) -> str:
    if name in checkpoint:
        return name
    known = {readable: stored for stored, readable in common.variable_names(checkpoint).items()}
    if name not in known:
        raise names.missing(name, [*known, *checkpoint], contents_of(checkpoint).label)
    return known[name]


def _as_numpy(values: Array) -> Array:
    """NumPy prints only its own dtypes well."""
    dtype = MemoryArray(values).dtype
    if not dtype.is_extension:
        return values
    return values.astype(np.float32 if dtype.kind == "float" else np.int8)


def _format(values: Array, full: bool) -> str:
    def string(value: Any) -> str:
        return repr(value) if full or len(value) <= 200 else f"{value[:200]!r}..."

    limit = sys.maxsize if full else 1000
    return np.array2string(_as_numpy(values), 100, threshold=limit, formatter={"object": string})
