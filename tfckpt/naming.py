"""How the files of a checkpoint are named after its prefix P.

P.index  P.data-00000-of-00002 ...    V2
P                                     V1, .npz or .safetensors
P-00000-of-00002 ...                  sharded V1, known as P-?????-of-00002
P.meta                                a graph, with no weights
"""

import re

INDEX = ".index"
META = ".meta"
STATE_FILE = "checkpoint"
MAX_SHARDS = 99_999

DATA_SHARD = re.compile(r"(?P<prefix>.*)\.data-(?P<id>\d{5})-of-(?P<count>\d{5})", re.S | re.A)
V1_SHARD = re.compile(r"(?P<prefix>.*)(?<!\.data)-(?P<id>\d{5})-of-(?P<count>\d{5})", re.S | re.A)
V1_PATTERN = re.compile(r"(?P<prefix>.*)-\?{5}-of-(?P<count>\d{5})", re.S | re.A)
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


def split_step(prefix: str) -> tuple[str, int | None]:
    """`model-100` is step 100 of the series `model`."""
    match = _STEP.fullmatch(prefix)
    return (match[1], int(match[2])) if match else (prefix, None)
