"""Recognise the files that get mistaken for a checkpoint, or that a failed download leaves."""

import re
from collections.abc import Callable
from typing import NamedTuple

from tfckpt.messages import recognition
from tfckpt.storage.source import Source

UNKNOWN = (
    "this file is in none of the formats that tfckpt reads: TensorFlow checkpoints, frozen graphs, "
    ".npz and .safetensors, also inside zip and tar archives."
)
_SAMPLE = 4096
_VARINT = rb"[\x80-\xff]{0,4}[\x01-\x7f]"


class Sample(NamedTuple):
    """The name, the size and both ends of a file. Only a graph is recognised by more than these."""

    name: str
    size: int
    head: bytes
    tail: bytes
    source: Source


def sample(source: Source, name: str) -> Sample:
    head = source[:_SAMPLE]
    tail = source[-_SAMPLE:] if source.size > _SAMPLE else head
    return Sample(name, source.size, head, tail, source)


class LookAlike(NamedTuple):
    matches: Callable[[Sample], object]
    what: str
    advice: str


LookAlikes = tuple[LookAlike, ...]


def _starts(pattern: bytes) -> Callable[[Sample], object]:
    return lambda file: re.match(pattern, file.head, re.S)


def _keras(file: Sample) -> bool:
    return file.head.startswith(b"PK\3\4") and b"model.weights." in file.head + file.tail


def _link_text(file: Sample) -> bool:
    """Whether it holds only a path, as Git writes for a symlink where it can't make one."""
    path = file.head.decode(errors="replace")
    looks_like_one = re.fullmatch(r"(\.\.?[/\\]|/|[\w.-]+/)[^\ufffd]*[^\s/]", path)
    ends_alike = len(file.name) > 3 and path.endswith(file.name[-6:])
    return 3 < file.size < 1024 and path.isprintable() and bool(looks_like_one or ends_alike)


def _msgpack(file: Sample) -> bool:
    """A msgpack map whose first key is a plain name, followed by a plausible value."""
    start = re.match(rb"(?:[\x81-\x8f]|\xde..)(?:([\xa1-\xbf])|\xd9(.))", file.head, re.S)
    if not start:
        return False
    length = start[1][0] - 0xA0 if start[1] else start[2][0]
    # A short key could be chance, so it must lead to a map or an array.
    value = rb"." if length > 3 else rb"(?:[\x81-\x8f][\xa1-\xbf]\w|[\xc7-\xc9].{1,4}\x01\x93)"
    return re.match(rb"(?s)[\w./~ -]{%d}%b" % (length, value), file.head[start.end() :]) is not None


def _json_with(pattern: bytes) -> Callable[[Sample], object]:
    is_json = _starts(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
    return lambda file: is_json(file) and re.search(pattern, file.head + file.tail)


def holds_graph(*messages: str) -> Callable[[Sample], bool]:
    def matches(file: Sample) -> bool:
        kind = recognition.identify(file.source, file.head)
        return kind is not None and kind.message in messages

    return matches


_TORCH = "Load it with torch.load."
_TFJS = "Read the model's model.json with the tensorflowjs package."
_UNPACK = "tfckpt looks inside zip and tar archives only. Unpack it first, with `{}`."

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

JSON_MODELS = (
    LookAlike(
        _json_with(
            rb'"(modelTopology|weightsManifest)"\s*:|"(layers|graph)-model"|"group\d+-shard\d+of'
        ),
        "a TensorFlow.js model",
        _TFJS,
    ),
    LookAlike(
        _json_with(rb'"weight_map"\s*:\s*\{[^}]*\.safetensors"'),
        "the index of a sharded safetensors model",
        "Name it model.safetensors.index.json, put its shards beside it, and open that.",
    ),
    LookAlike(
        _json_with(rb'"weight_map"\s*:\s*\{[^}]*\.bin"'),
        "the index of a sharded PyTorch model",
        "Load each file that it lists with torch.load.",
    ),
)

# If a folder has several such files, its error names the one that matches the earliest row here. So
# the formats that hold weights come first.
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
    LookAlike(  # the IR version, and then the producer's name or the graph
        _starts(
            rb"\x08[\x02-\x1f](\x12([\x02-\x7f][ -~]{2}|\0[\x1a\x22\x28\x32\x3a])|\x3a"
            + _VARINT
            + rb"[\x0a\x12])"
        ),
        "an ONNX model",
        "Read it with onnx.load; its weights are the graph's initializers.",
    ),
    LookAlike(_starts(rb"GGUF.\0\0\0"), "a GGUF model", "Read it with the gguf package."),
    *JSON_MODELS,
    LookAlike(
        lambda file: re.fullmatch(r"group\d+-shard\d+of\d+(\.bin)?", file.name),
        "a shard of a TensorFlow.js model",
        _TFJS,
    ),
    LookAlike(_starts(rb"7z\xbc\xaf\x27\x1c"), "a 7z archive", _UNPACK.format("7z x")),
    LookAlike(_starts(rb"Rar!\x1a\x07"), "a RAR archive", _UNPACK.format("unrar x")),
    LookAlike(  # pzstd starts with a skippable frame
        _starts(rb"(\x50\x2a\x4d\x18\x04\0\0\0....)?\x28\xb5\x2f\xfd"),
        "a file compressed with zstd",
        _UNPACK.format("zstd -d"),
    ),
    LookAlike(
        holds_graph(recognition.SAVED_MODEL),
        "a SavedModel's graph",
        "Name it saved_model.pb, with the folder `variables` beside it, and open that.",
    ),
    LookAlike(
        lambda file: file.name.endswith(".meta") and file.head[:1] in (b"\x0a", b"\x12"),
        "a .meta file, which holds a graph and no weights",
        "Look for the .index and .data-* files that were saved with it.",
    ),
    LookAlike(
        holds_graph(recognition.GRAPH_DEF),
        "a graph (GraphDef)",
        "If it is frozen, give it a name that ends in .pb and open that, to read its constants.",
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


def identify(file: Sample, table: LookAlikes, expected: str) -> str | None:
    """A message that says what the file is and what to do, if the table knows it."""
    for row in table:
        if row.matches(file):
            advice = row.advice.replace("{text}", file.head[:200].decode(errors="replace"))
            return f"this is {row.what}, not {expected}. {advice}"
    return None
