"""A frozen graph, or a SavedModel with no variables, as its constants. It can only be read.

A constant has its node's name, or `function/node` inside a function. There are no checksums.
"""

import itertools
import math
import operator
import re
from collections.abc import Iterable

from tfckpt.errors import CorruptCheckpointError, InvalidError, NotFoundError
from tfckpt.graphdef import constants
from tfckpt.graphdef.constants import weights
from tfckpt.graphdef.families import VARIABLES
from tfckpt.graphdef.load import GraphFile, load
from tfckpt.lazy import boxes
from tfckpt.lazy.array import LazyArray, LazyArrays, StoredArray
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import OpenOptions, ReadContext
from tfckpt.lazy.dtypes import Array, Shape
from tfckpt.messages.graph import NodeDef
from tfckpt.messages.recognition import identify
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Source
from tfckpt.util import text

_IN_PLACE_FROM = 256  # bytes; copying a smaller constant is quicker than finding its place
_MAX_FILLED = 4_000_000_000  # bytes
_STRING_COST = 200  # a string counts as this many bytes more than its length
_VARIABLE_IN_TEXT = re.compile(rf"""#.*|op\s*:\s*["'](?P<op>{"|".join(VARIABLES)})["']""")


class _StoredNonWeight(StoredArray):
    __slots__ = ()
    is_weight = False


class _OversizedArray(constants.FilledArray):
    """A constant past the limit on filling. Slices of it can be read, but not all of it."""

    def __init__(self, array: constants.FilledArray, label: str) -> None:
        super().__init__(array.dtype, array.shape, array.values)
        self.is_weight, self._label = array.is_weight, label

    def validate(self) -> None:
        raise InvalidError(
            f"it repeats a value to fill the shape {list(self.shape)}, and the limit for such "
            f"constants is {text.size(_MAX_FILLED)} in one graph. Leave it out, or read slices.",
            self._label,
        )

    def read(self, box: Box | None, context: ReadContext) -> Array:
        if box is None or _cost(self, boxes.shape_of(box)) > _MAX_FILLED:
            self.validate()
        return super().read(box, context)


def read(folder: Folder, name: str, opened: OpenOptions) -> LazyArrays:
    source = folder.file(name)
    if (graph := _load_if_frozen(source)) is None:
        raise not_frozen(source.label)
    arrays: dict[str, LazyArray] = {}
    for scope, nodes in _scopes(graph):
        are_weights = weights(nodes)
        for node in nodes:
            if node.op != "Const":
                continue
            if (key := scope + node.name) in arrays:
                problem = "two constants have this name. Export the graph again."
                raise CorruptCheckpointError(problem, source.label, key)
            array = constants.array(node.attr["value"].tensor, source, opened)
            arrays[key] = array if node.name in are_weights else _as_non_weight(array)
    return arrays | _oversized(arrays, source.label)


def has_variables(source: Source) -> bool:
    return _text_has_variables(source) if _is_text(source) else _load_if_frozen(source) is None


def not_frozen(label: str) -> NotFoundError:
    return NotFoundError(
        "this graph is not frozen: it has variables, and their values are in a checkpoint that was "
        "not found beside it. Get the .index and .data-* files (a SavedModel has them in the "
        "folder `variables`), or open them by name. `tfckpt graph` describes the graph itself.",
        label,
    )


def _load_if_frozen(source: Source) -> GraphFile | None:
    if _is_text(source) and _text_has_variables(source):
        return None
    graph = load(source, _IN_PLACE_FROM)
    ops = {node.op for _, nodes in _scopes(graph) for node in nodes}
    return graph if ops.isdisjoint(VARIABLES) else None


def _is_text(source: Source) -> bool:
    found = identify(source)
    return found is not None and found.is_text


def _text_has_variables(source: Source) -> bool:
    """Whether a text graph has variables. A search, as parsing a large one takes many seconds."""
    return any(match["op"] for match in _VARIABLE_IN_TEXT.finditer(text.decode_file(source[:])))


def _scopes(graph: GraphFile) -> list[tuple[str, Iterable[NodeDef]]]:
    """The nodes of the graph and of each function, with the start of their constants' names."""
    main = graph.meta.graph_def
    return [("", main.node), *((f"{f.signature.name}/", f.node_def) for f in main.library.function)]


def _oversized(arrays: LazyArrays, label: str) -> dict[str, LazyArray]:
    """Stand-ins for the largest constants, if filling all in would exceed `_MAX_FILLED`.

    A constant's last value is repeated to fill its shape. So a few bytes can claim petabytes, which
    `convert` or `verify` would never finish.
    """
    filled = [
        (_cost(array, array.shape), name, array)
        for name, array in arrays.items()
        if isinstance(array, constants.FilledArray) and len(array.values) < math.prod(array.shape)
    ]
    filled.sort(key=operator.itemgetter(0))
    totals = itertools.accumulate(cost for cost, _, _ in filled)
    return {
        name: _OversizedArray(array, label)
        for (_, name, array), total in zip(filled, totals, strict=True)
        if total > _MAX_FILLED
    }


def _cost(array: constants.FilledArray, shape: Shape) -> int:
    return math.prod(shape) * (array.dtype.itemsize or _STRING_COST + len(array.values[-1]))


def _as_non_weight(array: LazyArray) -> LazyArray:
    if isinstance(array, StoredArray):  # its `__slots__` leave no room to set `is_weight`
        return _StoredNonWeight(array.dtype, array.shape, array.range)
    array.is_weight = False  # type: ignore[misc]
    return array
