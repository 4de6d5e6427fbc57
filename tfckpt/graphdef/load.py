"""Load a graph file: a SavedModel's, a .meta or a bare GraphDef, binary or text."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator

from tfckpt.errors import CheckpointError, CorruptCheckpointError, InvalidError, Malformed
from tfckpt.graphdef import binary
from tfckpt.graphdef.functions import Library
from tfckpt.graphdef.nodes import Nodes, by_name, from_proto, in_order, require_sources
from tfckpt.graphdef.ops import Ops
from tfckpt.messages.graph import GraphDef, MetaGraphDef, SavedModel
from tfckpt.storage import damage
from tfckpt.storage.source import Source
from tfckpt.util import text

FileKind = type[SavedModel] | type[MetaGraphDef] | type[GraphDef]

HEAD_SIZE = 1 << 14  # enough to see past a licence at the top of a text file
IN_PLACE_FROM = 1 << 12

_SIZE = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_FIRST, _SECOND = rb"\x0a" + _SIZE, rb"\x12" + _SIZE  # the starts of fields 1 and 2
_NAME = _FIRST + rb"[^\x00-\x1f]+"
_NODE = _FIRST + _NAME + _SECOND + rb"[A-Za-z_]"  # its name, and its op
# A .meta and a GraphDef both start with field 1, so what is inside that must tell them apart.
_BINARY_STARTS: dict[bytes, FileKind] = {
    rb"\x08\x01" + _SECOND + rb"[\x0a\x12]": SavedModel,
    _NODE: GraphDef,
    _FIRST + rb"(" + _NAME + rb")?" + _SECOND + rb"\x0a": MetaGraphDef,  # with a list of ops
    rb"(\x0a[\x00-\x7f].{0,127}?)?" + _SECOND + _NODE: MetaGraphDef,  # with none
    _SECOND + _FIRST + _FIRST + _NAME: GraphDef,  # its library comes first
    rb"\x22[\x00-\x0f].{0,15}?" + _NODE: GraphDef,  # its versions come first
}
_TEXT_START = re.compile(r"(?:\s|#[^\n]*\n)*(\w+)\s*[:{<]")
_FIRST_FIELDS: dict[str, FileKind] = {
    field.name: kind
    for kind in (SavedModel, MetaGraphDef, GraphDef)
    for field in kind.DESCRIPTOR.fields
    if field.name != "version"  # too many other files start with that word
}


class GraphFile:
    """One graph, with what its file says about it. A bare GraphDef is wrapped in a `meta`."""

    def __init__(self, source: Source, kind: FileKind, metas: list[MetaGraphDef]) -> None:
        self.source, self.label, self.kind = source, source.label, kind
        self.meta, self._metas = metas[0], metas

    def with_signature(self, name: str | None) -> GraphFile:
        """The first of a SavedModel's graphs that has this signature, or else this one."""
        metas = sorted(self._metas, key=lambda meta: not name or name not in meta.signature_def)
        return self if metas[0] is self.meta else GraphFile(self.source, self.kind, metas)

    @functools.cached_property
    def nodes(self) -> Nodes:
        with self.errors():
            nodes = by_name(map(from_proto, self.meta.graph_def.node))
            require_sources(nodes)
        return nodes

    @functools.cached_property
    def sorted_nodes(self) -> Nodes:
        """Each node after its sources. Raises if they form a cycle."""
        return in_order(self.nodes)

    @functools.cached_property
    def ops(self) -> Ops:
        return Ops(self.meta)

    @functools.cached_property
    def library(self) -> Library:
        return Library(self.meta.graph_def.library, self.ops)

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        """Put this file's name on the errors that have none."""
        try:
            yield
        except CheckpointError as error:
            error.file = error.file or self.label
            raise


def identify(head: bytes) -> tuple[FileKind, bool] | None:
    """From a file's first HEAD_SIZE bytes, the message that it holds and whether it is text."""
    for pattern, kind in _BINARY_STARTS.items():
        if re.match(pattern, head, re.S):
            return kind, False
    start = _TEXT_START.match(text.decode_file(head))
    return (_FIRST_FIELDS[start[1]], True) if start and start[1] in _FIRST_FIELDS else None


def load(source: Source, in_place_from: int = IN_PLACE_FROM) -> GraphFile:
    """Parse a graph file. Raw constants of `in_place_from` bytes or more are not read."""
    found = identify(source[:HEAD_SIZE])
    if found is None:
        raise InvalidError(
            f"it is {'not a TensorFlow graph' if source.size else 'empty'}. A graph is in a .meta "
            "file, a saved_model.pb, a graph.pbtxt or a frozen .pb.",
            source.label,
        )
    source.verify_container()
    kind, is_text = found
    parsed: SavedModel | MetaGraphDef | GraphDef
    try:
        if is_text:
            from tfckpt.graphdef import textual

            parsed = textual.parse(kind, text.decode_file(source[:]))
        else:
            parsed = binary.parse(kind, source, in_place_from)
        return GraphFile(source, kind, _meta_graphs(parsed))
    except Malformed as error:
        cause = None if is_text else damage.added_carriage_returns(source)
        raise CorruptCheckpointError(
            f"the graph is damaged: {error.args[0]}. {cause or damage.FETCH_AGAIN}", source.label
        ) from None


def _meta_graphs(parsed: SavedModel | MetaGraphDef | GraphDef) -> list[MetaGraphDef]:
    """The file's graphs, with the one for serving on a CPU first."""
    if isinstance(parsed, GraphDef):
        return [MetaGraphDef(graph_def=parsed)]
    metas = list(parsed.meta_graphs) if isinstance(parsed, SavedModel) else [parsed]
    if not metas or not all(meta.HasField("graph_def") for meta in metas):
        raise Malformed("it ends before its nodes begin")

    def rank(meta: MetaGraphDef) -> tuple[bool, int]:
        return "serve" not in meta.meta_info_def.tags, len(meta.meta_info_def.tags)

    return sorted(metas, key=rank)
