"""The file formats: a reader and a writer for each, and the table that lists them.

base.py says what a reader and a writer must do. To add a format, write a module that does it
(safetensors/ is a short example) and add a row to `TABLE` below. `open`, `save` and the command
all go by the table. No format knows another.
"""

import re

from tfckpt.formats import sstable
from tfckpt.formats.base import Format
from tfckpt.formats.sniff import Sample, holds_graph
from tfckpt.messages.recognition import GRAPH_DEF, SAVED_MODEL


def _is_table(file: Sample) -> bool:
    """A table starts with an empty key and a message, and ends with a magic number.

    One of the two is enough, because the other end may be damaged.
    """
    start = re.match(rb"\0\0[\x80-\xff]{0,4}[\x01-\x7f][\x08\x0a]", file.head)
    wraps_a_table = _is_npz(file) or _is_safetensors(file)
    return start is not None or (file.tail.endswith(sstable.MAGIC) and not wraps_a_table)


def _is_npz(file: Sample) -> bool:
    if not file.head.startswith((b"PK\3\4", b"PK\5\6")) or file.name.lower().endswith(".zip"):
        return False
    first_name = file.head[30 : 30 + int.from_bytes(file.head[26:28], "little")]
    is_empty = file.size == 22  # only the end record
    return file.name.lower().endswith(".npz") or first_name.endswith(b".npy") or is_empty


def _is_safetensors(file: Sample) -> bool:
    return re.match(rb'(?s)....\x00{4}\s*\{\s*["}]', file.head) is not None


_is_graph = holds_graph(GRAPH_DEF, SAVED_MODEL)

_SHARDED = ("max_shard_size",)

# V2 is found by the names of its files, not by their contents.
V2 = Format("v2", ".bundle.reader", ".bundle.writer", lambda _: False, (*_SHARDED, "alignment"))
V1 = Format("v1", ".v1.reader", ".v1.writer", _is_table, _SHARDED)
NPZ = Format("npz", ".npz.reader", ".npz.writer", _is_npz, ("compress",), (".npz",))
SAFETENSORS = Format(
    "safetensors",
    ".safetensors.reader",
    ".safetensors.writer",
    _is_safetensors,
    (*_SHARDED, "metadata"),
    (".safetensors",),
)
GRAPHDEF = Format("graphdef", ".frozen", None, _is_graph)
TABLE = [V2, V1, NPZ, SAFETENSORS, GRAPHDEF]  # the first that recognises a file reads it

# The parts of a save that TensorFlow did not finish. Users know them as V2, so they have no row.
V2_PARTS = V2._replace(reader_module=".bundle.parts", writer_module=None)
# The shards of a safetensors model have no row either, as they are found by their names.
SHARDED_SAFETENSORS = SAFETENSORS._replace(reader_module=".safetensors.shards", writer_module=None)


def by_content(file: Sample) -> Format | None:
    return next((format for format in TABLE if format.recognises(file)), None)


def by_suffix(name: str) -> Format | None:
    return next((format for format in TABLE if name.lower().endswith(format.suffixes)), None)


def writable() -> list[Format]:
    return [format for format in TABLE if format.writer_module]
