"""Training folders whose checkpoints each hold their own name, so a test sees which one opened."""

import errno
import functools
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest

import tfckpt

OPTIONS = {
    "v2": {"max_shard_size": 40},
    "v1": {"format": "v1"},
    "v1-sharded": {"format": "v1", "max_shard_size": 40},
}
every_kind = pytest.mark.parametrize("kind", OPTIONS)


@functools.cache
def _files(mark, kind):
    tensors = {"mark": mark.encode(), "w": np.arange(10, dtype=np.float32)}
    with tempfile.TemporaryDirectory() as folder:
        tfckpt.save(Path(folder, "P"), tensors, **OPTIONS[kind])
        return {file.name[1:]: file.read_bytes() for file in Path(folder).iterdir()}


def put(folder, name, content):
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def make(folder, *prefixes, kind="v2", mark=None):
    """Write a checkpoint at each prefix, and return all their files."""
    return [
        put(folder, prefix + suffix, data)
        for prefix in prefixes
        for suffix, data in sorted(_files(mark or prefix, kind).items())
    ]


def state(folder, latest):
    return put(folder, "checkpoint", f'model_checkpoint_path: "{latest}"\n')


def opens(path, **options):
    """The mark of what the path opens, and the number of warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", tfckpt.CheckpointWarning)
        with tfckpt.open(path, **options) as ckpt:
            mark = ckpt["mark"].item()
            assert ckpt["w"].tolist() == list(range(10))
    assert tfckpt.open(ckpt.path)["mark"].item() == mark
    return mark.decode(), sum(each.category is tfckpt.CheckpointWarning for each in caught)


def fails(path, match, kind=tfckpt.CheckpointError, **options):
    with pytest.raises(kind, match=match) as caught:
        dict(tfckpt.open(path, **options))
    assert isinstance(caught.value, tfckpt.CheckpointError)
    return caught.value


def fail_to_open(monkeypatch, name, error):
    """Make opening any file of this name fail with "not now": as a denial, or else as an outage."""
    real, number = os.open, errno.EACCES if issubclass(error, PermissionError) else errno.EIO

    def failing(path, *arguments, **options):
        if os.path.basename(path) == name:
            raise OSError(number, "not now")
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, "open", failing)
