"""Recognise the files that get mistaken for a checkpoint, or that a failed download leaves."""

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


Table = tuple[LookAlike, ...]


def _starts(pattern: bytes) -> Callable[[Sample], object]:
    return lambda file: re.match(pattern, file.head, re.S)


def _keras(file: Sample) -> bool:
    return file.head.startswith(b"PK\3\4") and b"model.weights." in file.head + file.tail


def _link_text(file: Sample) -> bool:
    """One line that is a path, with no line end."""
    path = file.head.decode(errors="replace")
    looks_like_one = re.fullmatch(r"(\.\.?[/\\]|/|[\w.-]+/)[^\ufffd]*[^\s/]", path)
    ends_alike = len(file.name) > 3 and path.endswith(file.name[-6:])
    return 3 < file.size < 1024 and path.isprintable() and bool(looks_like_one or ends_alike)


def _msgpack(file: Sample) -> bool:
    """A map whose first key is a name of the stated length, and then a likely value."""
    start = re.match(rb"(?:[\x81-\x8f]|\xde..)(?:([\xa1-\xbf])|\xd9(.))", file.head, re.S)
    if not start:
        return False
    length = start[1][0] - 0xA0 if start[1] else start[2][0]
    # A short key could be chance, so it must lead to a map or an array.
    value = rb"." if length > 3 else rb"(?:[\x81-\x8f][\xa1-\xbf]\w|[\xc7-\xc9].{1,4}\x01\x93)"
    return re.match(rb"(?s)[\w./~ -]{%d}%b" % (length, value), file.head[start.end() :]) is not None


_VARINT = rb"[\x80-\xff]{0,4}[\x01-\x7f]"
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
        _starts(rb"(?i)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)*<(!doctype html|html|head>|body)"),
        "a saved web page (HTML)",
        "The download gave the page and not the file: use the raw or direct link.",
    ),
    LookAlike(
        _starts(rb"<\?xml[^>]*>\s*<Error>"),
        "a server's error page",
        "Read the reason in it, and download the file again.",
    ),
    LookAlike(
        _link_text,
        "a symlink checked out as text",
        "Open the path written in it ({text}), "
        "or check out again with `git config core.symlinks true`.",
    ),
)

# The likelier weights come first: a folder is explained by the first row that a file matches.
OTHER_FORMATS = (
    LookAlike(  # by its first member: the pickle, or any with PyTorch's padding
        _starts(rb"PK\x03\x04.{26}[^/\0]+/(data\.pkl|[\w./]+FB.\0Z)"),
        "a PyTorch file (zip)",
        _TORCH,
    ),
    LookAlike(
        _keras,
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
        _starts(rb"(.{512}|.{1024}|.{2048})?\x89HDF\r?\n"),  # after any user block
        "an HDF5 file",
        "Read it with h5py or Keras's load_weights.",
    ),
    LookAlike(_starts(rb"\x93NUMPY"), "one NumPy array (.npy)", "Read it with numpy.load."),
    LookAlike(
        _msgpack,
        "a Flax checkpoint (msgpack)",
        "Read it with flax.serialization.msgpack_restore.",
    ),
    LookAlike(_starts(rb"....TFL3"), "a TFLite model", "Read it with the LiteRT interpreter."),
    LookAlike(
        _starts(rb"\x08\x01\x12" + _VARINT + rb"[\x0a\x12]|saved_model_schema_version"),
        "a SavedModel's graph",
        "Its weights belong in the folder `variables` beside it; a frozen model has none there.",
    ),
    LookAlike(
        lambda file: file.name.endswith(".meta") and file.head[:1] in (b"\x0a", b"\x12"),
        "a .meta file, which holds a graph and no weights",
        "Look for the .index and .data-* files that were saved with it.",
    ),
    LookAlike(  # a node, its name and its operation
        _starts(rb"(\x0a" + _VARINT + rb"){2}[\w./>-]+\x12[\x01-\x7f][A-Z_]|node \{"),
        "a frozen graph (GraphDef)",
        "Any weights are constants inside it: read them with TensorFlow's GraphDef.",
    ),
    LookAlike(
        _starts(rb".{12}\x09.{10}brain\.Event:"),
        "a TensorBoard event file",
        "It holds logs and no weights: look for .index and .data-* files near it.",
    ),
    LookAlike(
        _starts(rb"\0\x05\x16\x07"),
        "a file in which macOS keeps attributes",
        "Use the file of the same name without `._`.",
    ),
)

TABLE = PLACEHOLDERS + OTHER_FORMATS


def identify(file: Sample, table: Table, expected: str) -> str | None:
    """A message that says what the file is and what to do, if the table knows it."""
    for row in table:
        if row.matches(file):
            advice = row.advice.replace("{text}", file.head[:200].decode(errors="replace"))
            return f"this is {row.what}, not {expected}. {advice}"
    return None
