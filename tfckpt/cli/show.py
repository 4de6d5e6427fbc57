"""`tfckpt show`. A huge tensor is read chunk by chunk, and never held as a whole."""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfckpt.checkpoint import Contents, contents_of
from tfckpt.cli import common
from tfckpt.cli.output import EXIT_OK, as_json, say, say_all
from tfckpt.display import excerpt, sampling, terminal
from tfckpt.edit import names
from tfckpt.errors import InvalidError, tensor_errors
from tfckpt.lazy import boxes
from tfckpt.lazy.array import LazyArray, require_readable
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ReadOptions, Verify
from tfckpt.lazy.dtypes import Array
from tfckpt.lazy.load import load_array
from tfckpt.lazy.memory import MemoryArray
from tfckpt.lazy.stream import threads_for
from tfckpt.measure import stats
from tfckpt.util import text

Read = Callable[[LazyArray, Box | None], Array]

_BINS = 12
_AT_ONCE = 1 << 18  # values that are turned into text together
_SUMMARISE_ABOVE = 1000  # values; the same as NumPy's default
_MAX_STRING = 200


def run(args: argparse.Namespace) -> int:
    contents = contents_of(common.open_input(args))
    name = _key(contents, args.name)
    whole = contents.arrays[name]
    require_readable(name, whole)
    try:
        array = excerpt.indexed(whole, args.slice) if args.slice else whole
    except IndexError as error:
        raise InvalidError(f"{error}. Its shape is {list(whole.shape)}.", tensor=name) from None
    options = ReadOptions(Verify.ONCE, threads=threads_for([whole], args.threads))

    def read(array: LazyArray, box: Box | None) -> Array:
        return _as_numpy(array, load_array(name, array, box, options))

    count, figures = math.prod(array.shape), None
    # Strings can't be read chunk by chunk, so they are loaded if all of them are to be printed.
    if count <= _AT_ONCE or (not array.dtype.itemsize and (args.json or args.full)):
        array = MemoryArray(load_array(name, array, None, options))
    if stats.has_stats(array):
        progress = args.progress and count > _AT_ONCE
        figures = stats.measure({name: array}, args.threads, progress)[name]
    summary = None
    if count > _SUMMARISE_ABOVE and not (args.json or args.full):
        whole_excerpt = array if isinstance(array, excerpt.Excerpt) else excerpt.indexed(array, ())
        summary = read(whole_excerpt.edges(), None)  # now, so that damage is found before printing

    if args.json:
        head = {"name": name, "dtype": whole.dtype.name, "shape": array.shape, "stats": figures}
        sys.stdout.write(as_json(head).removesuffix("}") + ', "values": ')
        sys.stdout.writelines(_json_values(array, (), read))
        print("}")
        return EXIT_OK

    part = f", slice {list(array.shape)}" if args.slice else ""
    say(f"{name}: {whole.dtype.name} {list(whole.shape)}, {text.size(whole.nbytes)}{part}")
    if figures and count > 1:
        say("  ".join(f"{what} {terminal.number(value)}" for what, value in figures.items()))
        with tensor_errors(name):
            sample = sampling.sample(array, options)
        if count > _BINS and (histogram := sample.histogram(_BINS)):
            say("", *terminal.histogram(*histogram))
            say_all([] if sample.is_all else [f"(sampled: {len(sample.values):,} values)"])
    say("")
    say_all(_text_values(array, summary, args.full, read))
    return EXIT_OK


def _key(contents: Contents, typed: str) -> str:
    """The key of the tensor that the user typed, by key or variable name, with or without `:0`."""
    if typed in contents.arrays:
        return typed
    keys = {name: key for key, name in contents.variable_names().items()}
    for name in typed, typed.removesuffix(":0"), f"{typed}:0":
        if name in contents.arrays:
            return name
        if name in keys:
            return keys[name]
    if keys and typed.removesuffix(":0") in names.twins(contents.arrays):
        raise names.missing_in(contents.arrays, typed, contents.label)
    raise names.missing(typed, [*keys, *contents.arrays], contents.label)


def _as_numpy(array: LazyArray, values: Array) -> Array:
    """The values in one of NumPy's own dtypes, as it prints only those well."""
    if not array.dtype.is_extension:
        return values
    return values.astype(np.float32 if array.dtype.kind == "float" else np.int8)


def _json_values(array: LazyArray, outer: Box, read: Read) -> Iterator[str]:
    """The nested lists for one position on the outer axes, as pieces of JSON."""
    shape = array.shape[len(outer) :]
    if math.prod(shape) <= _AT_ONCE:
        yield as_json(
            read(array, outer + boxes.whole(shape) if outer else None).reshape(shape).tolist()
        )
        return
    rows = _AT_ONCE // math.prod(shape[1:])  # 0 if a single row is too large
    for start in range(0, shape[0], rows or 1):
        yield ", " if start else "["
        if rows:
            box = (*outer, (start, min(start + rows, shape[0])), *boxes.whole(shape[1:]))
            yield as_json(read(array, box).reshape(-1, *shape[1:]).tolist())[1:-1]
        else:
            yield from _json_values(array, (*outer, (start, start + 1)), read)
    yield "]"


def _text_values(array: LazyArray, summary: Array | None, full: bool, read: Read) -> Iterator[str]:
    def string(value: Any) -> str:
        return repr(value) if full or len(value) <= _MAX_STRING else f"{value[:_MAX_STRING]!r}..."

    def lines(values: Array, threshold: int) -> list[str]:
        return np.array2string(
            values, 100, threshold=threshold, edgeitems=excerpt.EDGE, formatter={"object": string}
        ).splitlines()

    if summary is not None:
        yield from lines(summary, 0)
    elif math.prod(array.shape) <= _AT_ONCE:
        yield from lines(read(array, None), sys.maxsize)
    else:
        for box in boxes.chunks(array.shape, _AT_ONCE):
            yield f"slice {','.join(f'{start}:{stop}' for start, stop in box)}"
            yield from lines(read(array, box), sys.maxsize)
