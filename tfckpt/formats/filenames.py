"""How the files of a checkpoint are named after its prefix P.

P.index  P.data-00000-of-00002 ...    V2
P                                     V1, .npz or .safetensors
P-00000-of-00002 ...                  sharded V1, known as P-?????-of-00002
P-00001-of-00002.safetensors ...      sharded safetensors, known as P.safetensors.index.json
P.meta                                a graph, with no weights

TensorFlow first writes V2 as one bundle per part, and then merges those. A failed save leaves:

P_temp/part-00000-of-00002.index ...        TensorFlow 2
P_temp_<32 hex digits>/part-00000-of-...    TensorFlow 1 and early 2
P.part-00000-of-00002.index ...             TensorFlow 2 on S3
"""

import re
from collections.abc import Iterable

INDEX = ".index"
META = ".meta"
STATE_FILE = "checkpoint"
SAVED_MODEL = ("saved_model.pb", "saved_model.pbtxt", "tfhub_module.pb")
SAVED_MODEL_EXTRAS = ("keras_metadata.pb", "fingerprint.pb")  # these lie beside saved_model.pb
VARIABLES = "variables"  # a SavedModel's folder of weights, and the prefix in it
MAX_SHARDS = 99_999
SAFETENSORS, INDEX_JSON = ".safetensors", ".index.json"

# The suffixes of files that `save` does not write. Any name is a valid V2 prefix, so without a
# check `convert m out.onnx` would seem to succeed.
FOREIGN_SUFFIXES = (
    *(".h5", ".hdf", ".hdf5", ".keras", ".onnx", ".tflite", ".pb", ".pbtxt", ".meta"),
    *(".pt", ".pth", ".bin", ".gguf", ".msgpack", ".safetensor"),
    *(".npy", ".pkl", ".pickle", ".joblib", ".mat", ".zarr", ".parquet"),
    *(".json", ".yml", ".yaml", ".csv", ".tsv", ".txt", ".xls", ".xlsx"),
    *(".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"),
)

DATA_SHARD = re.compile(r"(?P<prefix>.*)\.data-(?P<id>\d{5})-of-(?P<count>\d{5})", re.S | re.A)
V1_SHARD = re.compile(r"(?P<prefix>.*)(?<!\.data)-(?P<id>\d{5})-of-(?P<count>\d{5})", re.S | re.A)
V1_PATTERN = re.compile(r"(?P<prefix>.*)-\?{5}-of-(?P<count>\d{5})", re.S | re.A)
TEMP_FOLDER = re.compile(r"(?P<prefix>.*)_temp(_[0-9a-f]{32})?", re.S)
PART = re.compile(r"((?P<prefix>.*)\.)?part-(?P<id>\d{5}|\?{5})-of-(?P<count>\d{5})", re.S | re.A)
PART_FILE = re.compile(
    r"(?P<part>(.*\.)?part-\d{5}-of-\d{5})\.(index|data-\d{5}-of-\d{5})(\.tempstate\d+)?",
    re.S | re.A,
)
# A variant, as in `model-00001-of-00002.fp16.safetensors`, has an index of its own.
SAFETENSORS_INDEX = re.compile(r"(?!\._).*\.safetensors\.index(\.\w+)?\.json", re.S)
SAFETENSORS_SHARD = re.compile(
    r"(?!\._)(?P<stem>.*)-(?P<id>\d{5})-of-0?(?P<count>(?!00000)\d{5})(?P<variant>(\.\w+)?)"
    r"\.safetensors",
    re.S | re.A,
)
_V1_GLOB = re.compile(r"(?P<prefix>.*?)-(\?{5}|\*)(-of-(\?{5}|\*|\d{5}))?", re.S | re.A)
_INDEX_OR_META = re.compile(r"(?P<prefix>.*)\.(index|meta)", re.S)
_STEP = re.compile(r"(.*)-(\d{1,30})", re.S | re.A)


def data_shard(prefix: str, shard: int, count: int) -> str:
    return f"{prefix}.data-{shard:05}-of-{count:05}"


def v1_shard(prefix: str, shard: int, count: int) -> str:
    return f"{prefix}-{shard:05}-of-{count:05}"


def v1_pattern(prefix: str, count: int) -> str:
    return f"{prefix}-?????-of-{count:05}"


def v1_files(name: str) -> list[str]:
    """The names that a pattern such as `P-?????-of-00002` stands for, or else the name itself."""
    if not (match := V1_PATTERN.fullmatch(name)):
        return [name]
    count = int(match["count"])
    return [v1_shard(match["prefix"], shard, count) for shard in range(count)]


def all_parts(part: str) -> str:
    """The name of the set that a part belongs to: a pattern like V1's, or the only part itself."""
    count = int(part[-5:])
    return v1_shard(prefix_of(part), 0, 1) if count == 1 else v1_pattern(prefix_of(part), count)


def where_a_merge_moves(part: str) -> str:
    """Advice for a part whose index is there and whose data is not."""
    return (
        "If TensorFlow had begun to merge the parts, it has renamed the data to "
        f"'PREFIX.data{part[-15:]}': move that back to '{data_shard(part, 0, 1)}', "
        "and likewise for any other part."
    )


def v1_sets(names: Iterable[str]) -> dict[str, list[str]]:
    """The V1 shards among `names`, by pattern. A complete set hides partial ones of its prefix."""
    sets: dict[tuple[str, int], list[str]] = {}
    for name in sorted(names):
        if (match := V1_SHARD.fullmatch(name)) and match["id"] < match["count"]:
            sets.setdefault((match["prefix"], int(match["count"])), []).append(name)
    complete = {prefix for (prefix, count), shards in sets.items() if len(shards) == count}
    return {
        v1_pattern(prefix, count): shards
        for (prefix, count), shards in sets.items()
        if len(shards) == count or prefix not in complete
    }


def prefix_of(name: str) -> str:
    """The prefix of a checkpoint's file or of a V1 pattern. Any other name comes back as it is."""
    for pattern in DATA_SHARD, V1_SHARD, _V1_GLOB, _INDEX_OR_META:
        if match := pattern.fullmatch(name):
            return match["prefix"]
    return name


def stem_of(name: str) -> str:
    return split_step(prefix_of(name))[0]


def split_step(prefix: str) -> tuple[str, int | None]:
    """`model-100` is step 100 of the series `model`."""
    match = _STEP.fullmatch(prefix)
    return (match[1], int(match[2])) if match else (prefix, None)
