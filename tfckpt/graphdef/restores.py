"""What a graph's Savers restore from a checkpoint, and into which variable or table.

A Saver can store a variable under any name, so only its restore ops say which key is whose:

    Const (keys), Const (slices) -> RestoreV2 -> Identity ... -> Assign <- the variable

In TF2 these are inside a function, which is inlined first.
"""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Container
from typing import NamedTuple

from tfckpt.graphdef import constants
from tfckpt.graphdef.families import VARIABLES
from tfckpt.graphdef.inline import Budget, inline
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import (
    Namer,
    Node,
    Origins,
    Ref,
    Subgraph,
    consumers,
    inconsistent,
    reachable,
    upstream,
)
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.dtypes import Shape
from tfckpt.util import text

RESTORES = frozenset({"Restore", "RestoreSlice", "RestoreV2"})
ASSIGNS = frozenset({"Assign", "AssignVariableOp"})
TABLE_IMPORTS = frozenset({"LookupTableImport", "LookupTableImportV2"})

# TF2 gives this shared name to every resource that no other node shares.
_ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"
_SLICE = re.compile(r"(?P<shape>(?:\d{1,18} )+)(?P<extents>[-\d,:]+)", re.A)
_EXTENT = re.compile(r"-|(\d{1,18}),(\d{1,18})", re.A)


class Stored(NamedTuple):
    """A tensor of the checkpoint, or one slice of it."""

    key: str
    full_shape: Shape | None = None
    box: Box | None = None
    reshaped: bool = False  # a Saver with reshape=True asks only for the right number of elements


class Restore(NamedTuple):
    node: Node  # the op whose inputs are the variable or table, and then the values
    values: tuple[Stored, ...] | None  # None if the graph computes them from what it reads


Saver = dict[str, Restore]  # by the node of the variable or table


def shared_name(node: Node) -> str:
    """The same for all nodes that stand for one variable or table."""
    name = node.attr("shared_name").s
    if name in (b"", _ANONYMOUS):
        return node.name if node.op in VARIABLES else f":{node.name}"
    container = node.attr("container").s
    return text.decode_name(container + b":" + name if container else name)


def savers(graph: GraphFile, keys: Container[str] | None) -> list[tuple[tuple[int, ...], Saver]]:
    """Each Saver with its score, best first.

    The one that the file names comes first. Then come those that restore the most of `keys`, and
    of those the ones that ask for the fewest other keys. Restore ops that read the same path are
    taken as one Saver.
    """
    library, nodes = graph.library, graph.nodes
    readers = library.callers_of(nodes, RESTORES)
    restoring = Subgraph(upstream(nodes, reachable(consumers(nodes), readers)), [], Namer(nodes))
    inline(graph, restoring, Budget(graph))
    nodes = restoring.nodes
    own = Ref.parse(graph.meta.saver_def.restore_op_name).node
    in_own = upstream(nodes, [own]) if own in nodes else {}

    tracer, users = _Tracer(graph, nodes), consumers(nodes, controls=False)
    by_path: dict[Ref | None, list[str]] = collections.defaultdict(list)
    for node in nodes.values():
        if node.op in RESTORES and (node.name in in_own or not _is_warm_start(node, nodes)):
            by_path[None if node.name in in_own else tracer.origin(node.input(0))].append(node.name)

    ranked, seen = [], set[str]()
    for path, restores in by_path.items():
        saver, todo = {}, list(restores)
        while todo:
            for name in users[todo.pop()]:
                if name not in seen:
                    seen.add(name)
                    if (target := tracer.target(nodes[name])) is None:
                        todo.append(name)
                    else:
                        saver[target] = tracer.restore(nodes[name])
        named = {stored.key for restore in saver.values() for stored in restore.values or ()}
        found = len(named) if keys is None else sum(key in keys for key in named)
        ranked.append(((path is None, found, found - len(named)), saver))
    return sorted(ranked, key=lambda pair: pair[0], reverse=True)


def _is_warm_start(restore: Node, nodes: dict[str, Node]) -> bool:
    """Whether a restore op initializes a variable from another checkpoint, by that one's keys.

    `init_from_checkpoint` passes each op a fixed path, which becomes a Const in the op's own scope.
    A Saver's ops share one path, which is fed.
    """
    path = nodes[restore.input(0).node]
    return path.op == "Const" and path.name.startswith(f"{restore.name}/")


class _Tracer:
    def __init__(self, graph: GraphFile, nodes: dict[str, Node]) -> None:
        self._graph, self._nodes = graph, nodes
        self.origin = Origins(nodes)
        self._past_reshapes = Origins(nodes, ("Identity", "Reshape"))
        self._strings = functools.cache(self._read_strings)

    def target(self, node: Node) -> str | None:
        """The variable or other resource that the node puts values into, if it does."""
        if len(node.inputs) < 2 or node.op in ("IdentityN", *RESTORES):
            return None
        holder = self.origin.node(node.inputs[0])
        if holder.op in VARIABLES:
            return holder.name if node.op in ASSIGNS else None
        is_resource = self._graph.ops.is_stateful(holder) and holder.op not in RESTORES
        return holder.name if is_resource and self._graph.ops.is_stateful(node) else None

    def restore(self, node: Node) -> Restore:
        values = [self._stored(ref) for ref in node.inputs[1:]]
        known = tuple(stored for stored in values if stored)
        return Restore(node, known if len(known) == len(values) else None)

    def _stored(self, value: Ref) -> Stored | None:
        name, port = ref = self._past_reshapes(value)
        reader = self._nodes[name]
        if reader.op not in RESTORES:
            return None
        key = self._string(reader.input(1), port)
        part = "" if reader.op == "Restore" else self._string(reader.input(2), port)
        if key is None or part is None:
            return None
        return _sliced(Stored(key, reshaped=ref != self.origin(value)), part, reader)

    def _string(self, ref: Ref, position: int) -> str | None:
        node = self.origin.node(ref)
        if node.op != "Const":
            return None
        strings, count = self._strings(node.name)
        if position >= count:
            raise inconsistent(f"{node} names fewer tensors than are restored")
        return strings[min(position, len(strings) - 1)] if strings else ""

    def _read_strings(self, name: str) -> tuple[list[str], int]:
        return constants.strings(self._nodes[name], self._graph.source)


def _sliced(stored: Stored, part: str, reader: Node) -> Stored:
    """A slice is the full shape, then `start,length` or `-` for each axis: "11 4 4,4:0,4"."""
    if not part:
        return stored
    if match := _SLICE.fullmatch(part):
        shape, box = tuple(map(int, match["shape"].split())), []
        for extent, size in zip(match["extents"].split(":"), shape, strict=False):
            if numbers := _EXTENT.fullmatch(extent):
                start = int(numbers[1] or 0)
                box.append((start, start + int(numbers[2] or size)))
        fits = all(stop <= size for (_, stop), size in zip(box, shape, strict=False))
        if fits and len(box) == len(shape) == part.count(":") + 1:
            return stored._replace(full_shape=shape, box=tuple(box))
    raise inconsistent(f"{reader} restores the impossible slice '{text.shorten(part)}'")
