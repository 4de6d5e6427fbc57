"""Inconsistent graphs for the fuzzer.

Changed bytes rarely get past protobuf's parser. So an input here is a list of edits to a sound
graph: two bytes that choose the graph, and then seven for each edit. The sound graphs are the
project's fixtures, and the small ones in the folder that TFCKPT_GRAPHS names.
"""

import functools
import os
import struct
import zlib
from pathlib import Path

from tfckpt.messages.graph import MetaGraphDef, SavedModel

ROOT = Path(__file__).parents[2]
EDIT = struct.Struct("<BHHH")
NUMBERS = 0, 1, -1, 2, 7, 20, 101, 255, 2**20, 2**31 - 1, -(2**31)
ENDINGS = "", ":0", ":1", ":9", ":-1", ":output:0", ":x:1", ":", "/x"


@functools.cache
def sound_graphs():
    """By a hash of their names, so that a find replays whichever other graphs are there."""
    roots = [ROOT / "tests/fixtures", ROOT / "examples", os.environ.get("TFCKPT_GRAPHS")]
    return {
        zlib.crc32(file.relative_to(root).as_posix().encode()) & 0xFFFF: file
        for root in filter(None, roots)
        for pattern in ("*.meta", "saved_model.pb")
        for file in sorted(Path(root).rglob(pattern))
        if file.stat().st_size < 40_000
    }


def seeds(folder):
    for key in sound_graphs():
        yield key.to_bytes(2, "little") + EDIT.pack(0, 0, 0, 0)


def chosen(data):
    wanted = int.from_bytes(data[:2], "little")
    return sound_graphs()[min(sound_graphs(), key=lambda key: abs(key - wanted))]


def edited(data):
    """The path of the sound graph, and its bytes after the edits."""
    file = chosen(data)
    message = (MetaGraphDef if file.suffix == ".meta" else SavedModel).FromString(file.read_bytes())
    meta = message if file.suffix == ".meta" else message.meta_graphs[0]
    edits = data[2:][: 8 * EDIT.size]
    for kind, *numbers in EDIT.iter_unpack(edits[: len(edits) - len(edits) % EDIT.size]):
        edit(meta, kind % 10, *numbers)
    return file, message.SerializeToString()


def pick(items, number):
    return items[number % len(items)]


def edit(meta, kind, a, b, c):
    scopes = [meta.graph_def.node, *(f.node_def for f in meta.graph_def.library.function)]
    places = [(scope, at) for scope in scopes for at in range(len(scope))]
    if not places:
        return
    scope, at = pick(places, a)
    node, other = scope[at], pick(scope, b)
    source = "^" * (c % 7 == 6) + other.name + pick(ENDINGS, c // 7)
    if kind == 0:
        node.op = pick([n.op for s in scopes for n in s], b)
    elif kind == 1 and node.input:
        node.input[c % len(node.input)] = source
    elif kind == 2:
        node.input.append(source)
    elif kind == 3 and node.input:
        del node.input[b % len(node.input)]
    elif kind == 4 and node.attr:
        del node.attr[pick(sorted(node.attr), b)]
    elif kind == 5 and node.attr and other.attr:
        value = other.attr[pick(sorted(other.attr), c >> 8)].SerializeToString()
        node.attr[pick(sorted(node.attr), c)].ParseFromString(value)
    elif kind == 6:
        del scope[at]
    elif kind == 7:
        change_a_field(node, b, c, source)
    else:
        functions = [f.signature for f in meta.graph_def.library.function]
        around = [meta.saver_def, *meta.graph_def.library.function, *functions, meta.meta_info_def]
        for mapping in meta.signature_def, meta.collection_def:
            around += (mapping[key] for key in sorted(mapping))
        change_a_field(pick(around, a), b, c, source)


def fields(message):
    """Each value that is set, at any depth, with a function that replaces it."""
    for field, value in message.ListFields():
        if hasattr(value, "ListFields"):
            yield from fields(value)
        elif isinstance(value, str | bytes | int | float):
            yield value, functools.partial(setattr, message, field.name)
        else:
            for key in sorted(value) if hasattr(value, "keys") else range(len(value)):
                if hasattr(value[key], "ListFields"):
                    yield from fields(value[key])
                else:
                    yield value[key], functools.partial(value.__setitem__, key)


def change_a_field(message, which, how, name):
    if not (found := list(fields(message))):
        return
    value, replace = pick(found, which)
    alike = [other for other, _ in found if type(other) is type(value)]
    if isinstance(value, str):
        choices = ["", name, pick(alike, how >> 4)]
    elif isinstance(value, bytes):
        choices = [b"", value[:-1], value * 2, b"\xff", b"4 0,9", pick(alike, how >> 4)]
    else:
        choices = [type(value)(number) for number in NUMBERS]
    try:
        replace(pick(choices, how))
    except ValueError:  # negative, in an unsigned field
        replace(0)
