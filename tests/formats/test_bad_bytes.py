"""After any bit flip or truncation, by any way of reading: the same values or a CheckpointError.

With TFCKPT_EXHAUSTIVE=1 it tries every bit and every length, in place of a seeded sample.
"""

import contextlib
import os
import random

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from tests.helpers import forge
from tests.helpers.support import fingerprints

TRIALS = 60
TENSORS = {
    "w": np.arange(6, dtype="f4").reshape(3, 2),
    "s": np.array([b"a\0", b"", b"bc"], object),
    "i": np.array([-1, 300]),
    "e": np.zeros((0, 2), "f2"),
}
NARROW = {"h": np.array([1, 2], ml_dtypes.bfloat16)}
HALVES = {"w": [[(0, 1), None], [(1, 2), None]]}


def by_numpy(path):
    np.savez(path, w=np.asfortranarray(TENSORS["w"]), i=TENSORS["i"].astype(">i8"))
    return f"{path}.npz"


def only(names):
    return {name: TENSORS[name] for name in names}


def saved(**options):
    return lambda path, tensors: tfckpt.save(path, tensors, **options)


KINDS = {
    "v2": (lambda path, t: forge.bundle(path, t, HALVES, shards=2, per_block=3), TENSORS),
    "v2 snappy": (lambda path, t: forge.bundle(path, t, order=">", compress=True), TENSORS),
    "v1": (lambda path, t: forge.v1(path, t, per_block=2, boxes=HALVES), TENSORS),
    "v1 sharded": (saved(format="v1", max_shard_size=30), TENSORS),
    "npz": (saved(format="npz"), TENSORS | NARROW),
    "npz compressed": (saved(format="npz", compress=True), only("ws") | NARROW),
    "npz by numpy": (lambda path, _: by_numpy(path), only("wi")),
    "safetensors": (saved(format="safetensors"), only("wie")),
}


def mutations(files, exhaustive):
    """(file, bit, size): flip that bit, or for None cut the file to that size."""
    flips = [(file, bit, None) for file, data in files.items() for bit in range(8 * len(data))]
    cuts = [(file, None, size) for file, data in files.items() for size in range(len(data))]
    rng = random.Random(0)
    return flips + cuts if exhaustive else rng.sample(flips, TRIALS) + rng.sample(cuts, TRIALS // 4)


def readings(path, out, tensors):
    """Pairs of what was read and what was saved, for each way that raises no CheckpointError."""
    refusal = contextlib.suppress(tfckpt.CheckpointError)
    for mmap in True, False:
        with refusal, tfckpt.open(path, mmap=mmap) as checkpoint:
            yield dict.fromkeys(checkpoint, 0), dict.fromkeys(tensors, 0)
            for name, array in tensors.items():
                for index in slice(1, None), ...:
                    with refusal:
                        yield {name: checkpoint.tensors[name][index]}, {name: array[index]}
    for copy in True, False:
        with refusal:
            yield tfckpt.load(path, copy=copy), tensors
    intact = False
    with refusal:
        intact = tfckpt.verify(path).ok
    with contextlib.nullcontext() if intact else refusal:
        yield tfckpt.load(tfckpt.convert(path, out)), tensors
        out.unlink()


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_values_or_a_checkpoint_error(tmp_path, kind):
    write, tensors = KINDS[kind]
    path, out = write(tmp_path / "m", tensors), tmp_path / "out" / "copy.npz"
    files = {file: file.read_bytes() for file in sorted(tmp_path.iterdir())}
    assert len(list(readings(path, out, tensors))) == 5 + 4 * len(tensors)
    for file, bit, size in mutations(files, os.environ.get("TFCKPT_EXHAUSTIVE")):
        data = bytearray(files[file][:size])
        if bit is not None:
            data[bit // 8] ^= 1 << bit % 8
        file.write_bytes(data)
        # No array outlives this line, as Windows can't rewrite a file that is mapped.
        agree = [fingerprints(a) == fingerprints(b) for a, b in readings(path, out, tensors)]
        if kind != "safetensors" or bit is None:  # it has no checksums
            assert all(agree), (file.name, bit, size)
        file.write_bytes(files[file])
