"""The one table of files that get mistaken for a checkpoint, or put in the place of one."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from tfckpt.storage.source import Source

_SAMPLE = 4096


class Sample(NamedTuple):
    """The name and both ends of a file: all that recognising it may use."""

    name: str
    size: int
    head: bytes
    tail: bytes


def sample(source: Source, name: str) -> Sample:
    head = source[:_SAMPLE]
    return Sample(name, source.size, head, source[-_SAMPLE:] if source.size > _SAMPLE else head)


class LookAlike(NamedTuple):
    matches: Callable[[Sample], object]
    what: str
    advice: str


def _starts(pattern: bytes) -> Callable[[Sample], object]:
    return lambda file: re.match(pattern, file.head, re.S)


def _zip_with(pattern: bytes) -> Callable[[Sample], object]:
    return lambda file: file.head[:4] == b"PK\3\4" and re.search(pattern, file.head + file.tail)


def _link_text(file: Sample) -> bool:
    """One line that is a path, with no line end."""
    path = file.head.decode(errors="replace")
    looks_like_one = re.fullmatch(r"(\.\.?[/\\]|/|[\w.-]+/)[^\ufffd]*[^\s/]", path)
    ends_alike = len(file.name) > 3 and path.endswith(file.name[-6:])
    return 3 < file.size < 1024 and path.isprintable() and bool(looks_like_one or ends_alike)


_VARINT = rb"[\x80-\xff]{0,4}[\x01-\x7f]"
_FIND_WEIGHTS = "Look for the .index and .data-* files that were saved with it."
_TORCH = "Load it with torch.load."

# What a failed download or checkout leaves in place of any file.
PLACEHOLDERS = (
    LookAlike(lambda file: file.size == 0, "an empty file", "Copy or download it again."),
    LookAlike(
        _starts(rb"(\xef\xbb\xbf)?version https://git-lfs"),
        "a Git LFS pointer",
        "Run `git lfs pull` in the repository to fetch the real file.",
    ),
    LookAlike(
        _starts(rb"(?i)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)*<(!doctype html|html|head>|body|\?xml)"),
        "a saved web page (HTML)",
        "The download gave the page and not the file: use the raw or direct link.",
    ),
    LookAlike(
        _link_text,
        "a symlink checked out as text",
        "Open the path written in it, or check out again with `git config core.symlinks true`.",
    ),
)

OTHER_FORMATS = (
    LookAlike(_zip_with(rb"(?:^|[/\0])data\.pkl"), "a PyTorch file (zip)", _TORCH),
    LookAlike(
        _zip_with(rb"model\.weights\.(h5|npz)"),
        "a Keras model (.keras)",
        "Load it with keras.saving.load_model, or unzip it and read the weights with h5py.",
    ),
    LookAlike(
        _starts(rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46"),
        "a PyTorch file (pickle)",
        _TORCH,
    ),
    LookAlike(
        _starts(rb"\x80[\x02-\x05][\x95}\](c]"),
        "a Python pickle, perhaps PyTorch's",
        "tfckpt never unpickles; if you trust it, load it with the program that wrote it.",
    ),
    LookAlike(
        _starts(rb"\x89HDF\r?\n"), "an HDF5 file", "Read it with h5py or Keras's load_weights."
    ),
    LookAlike(_starts(rb"\x93NUMPY"), "one NumPy array (.npy)", "Read it with numpy.load."),
    LookAlike(
        _starts(rb"(?:[\x81-\x8f]|\xde..)[\xa1-\xbf][\w./-]{1,31}"),
        "a Flax checkpoint (msgpack)",
        "Read it with flax.serialization.msgpack_restore.",
    ),
    LookAlike(_starts(rb"....TFL3"), "a TFLite model", "Read it with the LiteRT interpreter."),
    LookAlike(
        _starts(rb".{12}\x09.{10}brain\.Event:"),
        "a TensorBoard event file",
        "It holds logs and no weights; open the folder that it is in.",
    ),
    LookAlike(
        _starts(rb"\x08\x01\x12|saved_model_schema_version"),
        "a SavedModel's graph",
        "The weights are in the folder `variables` that belongs beside it.",
    ),
    LookAlike(
        lambda file: file.name.endswith(".meta") and file.head[:1] in (b"\x0a", b"\x12"),
        "a .meta file, which holds a graph and no weights",
        _FIND_WEIGHTS,
    ),
    LookAlike(
        _starts(rb"\x0a" + _VARINT + rb"\x0a" + _VARINT + rb"[\w./-]|node \{"),
        "a frozen graph (GraphDef)",
        "Any weights are constants inside it: read them with TensorFlow's GraphDef.",
    ),
)


def identify(file: Sample, table: tuple[LookAlike, ...], expected: str) -> str | None:
    """A message that says what the file is and what to do, if the table knows it."""
    for row in table:
        if row.matches(file):
            return f"this is {row.what}, not {expected}. {row.advice}"
    return None
