"""A tensor that was intact at its first read, and whose bytes then change."""

import os

import numpy as np
import pytest

import tfckpt
from tests.helpers.support import flip

SECOND = 10**9  # nanoseconds


def change_after_a_read(folder, name, file, later_by):
    path = tfckpt.save(folder / name, {"w": np.ones(9)})
    file, saved_at = folder / file, 10**9 * SECOND
    os.utime(file, ns=(saved_at, saved_at))
    checkpoint = tfckpt.open(path, mmap=False)
    assert checkpoint["w"].tolist() == [1] * 9
    flip(file, -1)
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
