"""A tensor that was intact at its first read, and whose bytes then change."""

import os
import shutil
import time

import numpy as np
import pytest

import tfckpt
from tests.helpers.support import flip
from tfckpt.storage.local import LocalFile

SECOND = 10**9  # nanoseconds


def change_after_a_read(folder, name, file, later_by):
    path = tfckpt.save(folder / name, {"w": np.ones(9000)})
    file, saved_at = folder / file, 10**9 * SECOND
    os.utime(file, ns=(saved_at, saved_at))
    checkpoint = tfckpt.open(path, mmap=False)
    assert checkpoint["w"].tolist() == [1] * 9000
    flip(file, 30_000)
    os.utime(file, ns=(saved_at, saved_at + later_by))
    return checkpoint


def test_each_copy_from_the_file_is_verified(tmp_path):
    checkpoint = change_after_a_read(tmp_path, "m", "m.data-00000-of-00001", later_by=0)
    with pytest.raises(tfckpt.CorruptCheckpointError, match="checksum"):
        checkpoint["w"]


def test_a_change_within_the_same_second_is_noticed(tmp_path):
    name = "m.safetensors"  # it has no checksums to fall back on
    checkpoint = change_after_a_read(tmp_path, name, name, later_by=SECOND // 10)
    with pytest.raises(tfckpt.CheckpointError, match="replaced"):
        checkpoint["w"]


@pytest.mark.skipif(os.name == "nt", reason="needs a file's change time")
def test_a_copy_that_keeps_size_and_time_is_noticed(tmp_path):
    old = tfckpt.save(tmp_path / "old.safetensors", {"a": np.ones(4), "b": np.zeros(4)})
    new = tfckpt.save(tmp_path / "new.safetensors", {"b": np.ones(4), "a": np.zeros(4)})
    for path in old, new:
        os.utime(path, (1, 1))
    checkpoint = tfckpt.open(old)
    time.sleep(0.02)  # the clock of files has coarse ticks
    os.chmod(old, 0o600)
    assert checkpoint["a"].tolist() == [1] * 4
    time.sleep(0.02)
    shutil.copy2(new, old)
    with pytest.raises(tfckpt.CheckpointError, match="replaced"):
        checkpoint["b"]


def test_a_v1_shard_that_is_being_copied_over_is_not_given_up(tmp_path, monkeypatch):
    tensors = {"a": np.ones(99), "b": np.ones(99)}
    path = tfckpt.save(tmp_path / "m", tensors, format="v1", max_shard_size=900)
    read_into = LocalFile.read_into

    def during_a_copy(file, offset, out):
        if "00001-of" in file.label:
            os.truncate(file.label, 10)
        read_into(file, offset, out)

    monkeypatch.setattr(LocalFile, "read_into", during_a_copy)
    with pytest.raises(tfckpt.CheckpointError, match="replaced"):
        tfckpt.convert(path, tmp_path / "out.npz", skip_damaged=True)
