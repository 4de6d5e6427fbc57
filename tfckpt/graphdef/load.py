"""Load a graph file: a SavedModel's, a .meta or a bare GraphDef, binary or text."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

from tfckpt.errors import CheckpointError, CorruptCheckpointError, InvalidError, Malformed
from tfckpt.graphdef import binary
from tfckpt.graphdef.functions import Library
from tfckpt.graphdef.nodes import Nodes, by_name, from_proto, in_order, require_sources
from tfckpt.graphdef.op_defs import Ops
from tfckpt.messages import recognition
from tfckpt.messages.graph import GraphDef, MetaGraphDef, SavedModel
from tfckpt.storage import damage
from tfckpt.storage.source import Source
from tfckpt.util import text

FileKind = type[SavedModel] | type[MetaGraphDef] | type[GraphDef]

IN_PLACE_FROM = 1 << 12

_KINDS: dict[str, FileKind] = {kind.__name__: kind for kind in (SavedModel, MetaGraphDef, GraphDef)}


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


def load(source: Source, in_place_from: int = IN_PLACE_FROM) -> GraphFile:
    """Parse a graph file. Raw constants of `in_place_from` bytes or more are not read."""
    found = recognition.identify(source)
    if found is None:
        raise InvalidError(
            f"it is {'not a TensorFlow graph' if source.size else 'empty'}. A graph is in a .meta "
            "file, a saved_model.pb, a graph.pbtxt or a frozen .pb.",
            source.label,
        )
    source.verify_container()
    kind, is_text = _KINDS[found.message], found.is_text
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
