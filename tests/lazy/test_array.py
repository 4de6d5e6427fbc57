"""Wrappers pass on what an array says of itself, and every format names its stored bytes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfckpt
from tests.helpers import forge
from tests.helpers.samples import FORMATS
from tfckpt.checkpoint import contents_of
from tfckpt.lazy.stream import threads_for


def test_an_impossible_shape_is_damage_behind_a_cast(tmp_path):
    path = tfckpt.save(tmp_path / "m", {"w": np.ones(3, "f4")})
    good = tfckpt.save(tmp_path / "good", {"w": np.ones(3, "f2")})
    items = [(b"", forge.header()), (b"w", forge.entry(1, (-3,), size=12))]
    (tmp_path / "m.index").write_bytes(forge.table(items))
    view = tfckpt.open(path).cast("float16")
    with pytest.raises(tfckpt.CorruptCheckpointError, match="impossible"):
        tfckpt.Saver({"w": np.zeros(3, "f2")}).restore(view, strict=False)
    with pytest.raises(tfckpt.CorruptCheckpointError, match="impossible"):
        tfckpt.diff(view, good)


@pytest.mark.parametrize("format", FORMATS)
def test_a_remote_checkpoint_gets_eight_threads(tmp_path, format):
    path = tfckpt.save(f"memory://{tmp_path.name}/m", {"w": np.ones(3)}, format=format)
    assert threads_for(contents_of(tfckpt.open(path).cast("float32")).arrays.values(), None) == 8


@pytest.mark.parametrize("format", ["v1", "v2"])
def test_an_executor_gets_a_task_per_shard(tmp_path, format):
    tasks = []

    class Counting(ThreadPoolExecutor):
        def submit(self, *arguments):
            tasks.append(arguments)
            return super().submit(*arguments)

    tensors = {name: np.ones(9) for name in "abcd"}
    path = tfckpt.save(tmp_path / "m", tensors, format=format, max_shard_size=72)
    with Counting() as executor:
        assert tfckpt.verify(path, executor=executor).ok
    assert len(tasks) == 4
