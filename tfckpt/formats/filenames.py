"""How the files of a checkpoint are named after its prefix P.

P.index  P.data-00000-of-00002 ...    V2
P                                     V1, .npz or .safetensors
P-00000-of-00002 ...                  sharded V1, known as P-?????-of-00002
P.meta                                a graph, with no weights
"""

import re
from collections.abc import Iterable

INDEX = ".index"
META = ".meta"
STATE_FILE = "checkpoint"
SAVED_MODEL = ("saved_model.pb", "saved_model.pbtxt", "tfhub_module.pb")
VARIABLES = "variables"  # a SavedModel's folder of weights, and the prefix in it
MAX_SHARDS = 99_999

DATA_SHARD = re.compile(r"(?P<prefix>.*)\.data-(?P<id>\d{5})-of-(?P<count>\d{5})", re.S | re.A)
V1_SHARD = re.compile(r"(?P<prefix>.*)(?<!\.data)-(?P<id>\d{5})-of-(?P<count>\d{5})", re.S | re.A)
V1_PATTERN = re.compile(r"(?P<prefix>.*)-\?{5}-of-(?P<count>\d{5})", re.S | re.A)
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
    """The files that a V1 file name or pattern stands for."""
    if not (match := V1_PATTERN.fullmatch(name)):
        return [name]
    count = int(match["count"])
    return [v1_shard(match["prefix"], shard, count) for shard in range(count)]


def v1_sets(names: Iterable[str]) -> dict[str, list[str]]:
    """The V1 shards among `names`, by pattern. Beside a complete set, a partial one is stale."""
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
    """The prefix that a member file or a V1 pattern belongs to. Any other name is its own."""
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
