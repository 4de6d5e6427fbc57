"""The one table of formats. A new format takes a module and a row."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

from tfckpt.formats import sstable
from tfckpt.formats.sniff import Sample

if TYPE_CHECKING:
    from tfckpt.formats.base import Target, Written
    from tfckpt.lazy import LazyArrays
    from tfckpt.lazy.dtypes import DType
    from tfckpt.storage.folder import Folder


class Reader(Protocol):
    def read(self, folder: Folder, name: str) -> LazyArrays:
        """The tensors, in the order of their data. Reads none of it."""


class Writer(Protocol):
    def holds(self, dtype: DType) -> bool: ...
    def name_problem(self, name: str) -> str | None: ...
    def write(self, arrays: LazyArrays, target: Target) -> Written: ...


class Format(NamedTuple):
    name: str
    modules: tuple[str, str]  # reader and writer, imported on use for a quick start
    recognises: Callable[[Sample], bool]  # a file of this format, even a damaged one
    suffix: str | None = None
    options: tuple[str, ...] = ()  # those of `save` that apply
    lossy: bool = False  # leaves out the dtypes that it can't hold, where the others refuse

    @property
    def reader(self) -> Reader:
        return cast(Reader, importlib.import_module(f"{__name__}.{self.modules[0]}"))

    @property
    def writer(self) -> Writer:
        return cast(Writer, importlib.import_module(f"{__name__}.{self.modules[1]}"))


def _is_table(file: Sample) -> bool:
    """By either end, as one may be damaged. A table starts with its empty key and a message."""
    start = re.match(rb"\0\0[\x80-\xff]{0,4}[\x01-\x7f][\x08\x0a]", file.head)
    return start is not None or file.tail.endswith(sstable.MAGIC)


def _is_npz(file: Sample) -> bool:
    if not file.head.startswith((b"PK\3\4", b"PK\5\6")) or file.name.lower().endswith(".zip"):
        return False
    first_name = file.head[30 : 30 + int.from_bytes(file.head[26:28], "little")]
    return file.name.lower().endswith(".npz") or first_name.endswith(b".npy") or file.size == 22


def _is_safetensors(file: Sample) -> bool:
    return re.match(rb'(?s)....\x00{4}\s*\{\s*["}]', file.head) is not None


V2 = Format(
    "v2",
    ("bundle.reader", "bundle.writer"),
    recognises=lambda file: False,  # it goes by the names of its files
    options=("max_shard_size", "alignment"),
)
V1 = Format("v1", ("v1.reader", "v1.writer"), _is_table, options=("max_shard_size",))

TABLE = (
    V2,
    Format("npz", ("npz.reader", "npz.writer"), _is_npz, ".npz", ("compress",)),
    Format(
        "safetensors", ("safetensors", "safetensors"), _is_safetensors, ".safetensors", lossy=True
    ),
    V1,
)
BY_NAME = {format.name: format for format in TABLE}


def by_content(file: Sample) -> Format | None:
    return next((format for format in TABLE if format.recognises(file)), None)


def by_suffix(name: str) -> Format | None:
    return next((f for f in TABLE if f.suffix and name.lower().endswith(f.suffix)), None)
