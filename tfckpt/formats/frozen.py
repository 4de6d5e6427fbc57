"""A frozen graph, or a SavedModel with no variables, as its constants. It can only be read.

A constant has its node's name, or `function/node` inside a function. There are no checksums.
"""

import re
from collections.abc import Iterable

from tfckpt.errors import CorruptCheckpointError, NotFoundError
from tfckpt.graphdef import constants
from tfckpt.graphdef.load import HEAD_SIZE, GraphFile, identify, load
from tfckpt.graphdef.nodes import VARIABLES
from tfckpt.graphdef.weights import weights
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.ranges import OpenOptions
from tfckpt.lazy.stored import StoredArray
from tfckpt.messages.graph import NodeDef
from tfckpt.storage.folder import Folder
from tfckpt.storage.source import Source
from tfckpt.util import text

_IN_PLACE_FROM = 256  # bytes; copying a smaller constant is quicker than finding its place
_VARIABLE_IN_TEXT = re.compile(rf"""#.*|op\s*:\s*["'](?P<op>{"|".join(VARIABLES)})["']""")


class _StoredNonWeight(StoredArray):
    __slots__ = ()
    is_weight = False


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
    return arrays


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
    found = identify(source[:HEAD_SIZE])
    return found is not None and found[1]


def _text_has_variables(source: Source) -> bool:
    """Search the text, because parsing a large training graph takes many seconds."""
    return any(match["op"] for match in _VARIABLE_IN_TEXT.finditer(text.decode_file(source[:])))


def _scopes(graph: GraphFile) -> list[tuple[str, Iterable[NodeDef]]]:
    """The nodes of the graph and of each function, with the start of their constants' names."""
    main = graph.meta.graph_def
    return [("", main.node), *((f"{f.signature.name}/", f.node_def) for f in main.library.function)]


def _as_non_weight(array: LazyArray) -> LazyArray:
    if isinstance(array, StoredArray):  # it has slots, so the flag can't be set on it
        return _StoredNonWeight(array.dtype, array.shape, array.range)
    array.is_weight = False  # type: ignore[misc]
    return array
