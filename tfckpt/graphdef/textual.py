"""Parse a graph file in protobuf's text format.

We declare only some fields of the messages around a graph, so those are parsed leniently. A graph
itself is parsed strictly: skipping a field there would change what it computes.
"""

from __future__ import annotations

import re
from typing import TypeVar

from google.protobuf import text_format
from google.protobuf.message import Message

from tfckpt.errors import Malformed
from tfckpt.messages.graph import GraphDef, MetaGraphDef, SavedModel
from tfckpt.util import text

M = TypeVar("M", bound=Message)

_STRING = "|".join(rf"{quote}[^{quote}\\\n]*(?:\\.[^{quote}\\\n]*)*{quote}?" for quote in "\"'")
_TOKEN = re.compile(
    rf"{_STRING}|#.*|(?P<graph>\bgraph_def\s*(?::\s*)?[{{<])|(?P<open>[{{<])|(?P<close>[}}>])"
    r"|\[type\.googleapis\.com/(?P<any>[\w.]+)\]"
)


def parse(message: type[M], content: str) -> M:
    parsed = message()
    if isinstance(parsed, GraphDef):
        _parse_into(parsed, content, strict=True)
        return parsed
    around, graphs = _split(content)
    _parse_into(parsed, around, strict=False)
    assert isinstance(parsed, SavedModel | MetaGraphDef)
    metas = parsed.meta_graphs if isinstance(parsed, SavedModel) else [parsed]
    holders = [meta for meta in metas if meta.HasField("graph_def")]
    if len(holders) != len(graphs):
        raise Malformed("a graph_def is out of place")
    for meta, (line, graph) in zip(holders, graphs, strict=True):
        _parse_into(meta.graph_def, graph, strict=True, lines_before=line)
    return parsed


def _split(content: str) -> tuple[str, list[tuple[int, str]]]:
    """The text with each `graph_def` emptied, and for each its first line and its contents."""
    around, graphs, copied, depth, line = [], [], 0, 0, 0
    for token in _TOKEN.finditer(content):
        if depth:
            depth += {"open": 1, "graph": 1, "close": -1}.get(token.lastgroup or "", 0)
            if not depth:
                graph = content[copied : token.start()]
                graphs.append((line, graph))
                around.append("\n" * graph.count("\n"))  # so that line numbers stay the same
                copied, line = token.start(), line + graph.count("\n")
        elif token.lastgroup in ("graph", "any"):
            # Text spells an `Any` out under its type's name, which only a full schema could find.
            field = "asset" if token["any"] == "tensorflow.AssetFileDef" else "unread"
            around += content[copied : token.start()], token["graph"] or field
            line += content.count("\n", copied, token.end())
            copied, depth = token.end(), int(token.lastgroup == "graph")
    if depth:
        raise Malformed("the text ends in the middle of the graph, so it is truncated")
    return "".join([*around, content[copied:]]), graphs


def _parse_into(message: Message, content: str, strict: bool, lines_before: int = 0) -> None:
    try:
        text_format.Parse(content, message, allow_unknown_field=not strict)
    except RecursionError:
        raise Malformed("its messages are nested too deeply") from None
    # Protobuf raises SystemError for an enum's name that is not UTF-8.
    except (text_format.Error, ValueError, TypeError, OverflowError, SystemError) as error:
        problem = re.sub(r"^\d+(?=:\d)", lambda line: str(int(line[0]) + lines_before), str(error))
        raise Malformed(f"its text doesn't parse: {text.shorten(problem).rstrip('.')}") from None
