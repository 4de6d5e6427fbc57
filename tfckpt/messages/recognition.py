"""Tell which kind of graph a file holds, if any, without loading the messages of graphs.

Fields may come in any order, and any may be absent. So a binary file is known by where its nodes
are, or its definitions of ops and functions. A text file is known by the name of its first field.
"""

import contextlib
import itertools
import re
from typing import NamedTuple

from tfckpt.errors import Malformed
from tfckpt.messages import wire
from tfckpt.messages.varint import Sliceable
from tfckpt.util import text

SAVED_MODEL, META_GRAPH, GRAPH_DEF = "SavedModel", "MetaGraphDef", "GraphDef"

# The field numbers that lead from each kind of file to its GraphDef.
_TO_GRAPH = {GRAPH_DEF: (), META_GRAPH: (2,), SAVED_MODEL: (2, 2)}
# Those that lead to an OpDef: of a function, or in the list of ops that comes before the nodes.
_TO_OP = {GRAPH_DEF: (2, 1, 1), META_GRAPH: (1, 2, 1), SAVED_MODEL: (2, 1, 2, 1)}
_NODE_NAME, _OP_NAME = re.compile(rb"[^\x00-\x1f]+"), re.compile(rb"[A-Za-z_][\w>./-]*")
_MOST_FIELDS = 2000  # to pass over in one message, as each can cost a request
_LAST_FIELD = 20  # no message on the way has a higher number

_FIRST_FIELDS = {
    SAVED_MODEL: r"saved_model_schema_version\s*:|meta_graphs\s*[:{<]",
    META_GRAPH: r"(meta_info|graph|saver|collection|signature|asset_file|object_graph)_def\s*[:{<]",
    # Other programs have nodes too, but theirs have no op.
    GRAPH_DEF: r"(node|library|versions|debug_info)\s*[:{<].*\b(op\s*:|function\b|producer\s*:)",
}
_TEXT_START, _TEXT_HEAD = 64, 1 << 16  # the head is long enough to see past a licence


class GraphKind(NamedTuple):
    message: str
    is_text: bool


def identify(file: Sliceable, head: bytes = b"") -> GraphKind | None:
    """`head` is the start of the file, if the caller has read it. It nearly always decides."""
    head, size = head or file[:4096], len(file)

    def read(start: int, stop: int) -> bytes:
        return head[start:stop] if min(stop, size) <= len(head) else file[start:stop]

    def holds(pattern: re.Pattern[bytes], *path: int) -> bool:
        return pattern.fullmatch(_follow(read, size, path)) is not None

    for message, path in _TO_GRAPH.items():
        if holds(_NODE_NAME, *path, 1, 1) and holds(_OP_NAME, *path, 1, 2):
            return GraphKind(message, False)
    for message, path in _TO_OP.items():
        if holds(_OP_NAME, *path, 1):
            return GraphKind(message, False)

    start = text.decode_file(read(0, _TEXT_START))
    if re.match(r"\s*(#|\w+\s*[:{<]|\w*\Z)", start):
        content = re.sub("#.*", "", text.decode_file(read(0, _TEXT_HEAD))).lstrip()
        for message, first_field in _FIRST_FIELDS.items():
            if re.match(first_field, content, re.S):
                return GraphKind(message, True)
    return None


def _follow(read: wire.Read, stop: int, path: tuple[int, ...]) -> bytes:
    """The start of the string that these field numbers lead to. Empty if there is none."""
    start = 0
    with contextlib.suppress(Malformed):
        for number in path:
            for field in itertools.islice(wire.fields(read, start, stop), _MOST_FIELDS):
                if field.number > _LAST_FIELD:
                    return b""
                if field.number == number and field.is_delimited:
                    start, stop = field.start, min(field.stop, stop)  # it may be cut off
                    break
            else:
                return b""
        return read(start, min(stop, start + 256))
    return b""
