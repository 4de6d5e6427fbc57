"""A cast hides a variable's partitions, so a run reads it. Its checksums are compared late."""

import numpy as np
import pytest

import tfckpt
from tests.helpers import forge
from tests.helpers.support import flip

HALVES = [[(0, 4)], [(4, 4)]]  # a start and a length


def test_a_run_hands_out_nothing_before_it_is_verified(tmp_path):
    values = np.arange(8, dtype="f4")
    tensors = {f"w{n:03}": values + n for n in range(100)}
    # The halves alternate between two files, so each is read by itself and straight into place.
    forge.bundle(tmp_path / "m", tensors, dict.fromkeys(tensors, HALVES), shards=2)
    assert tfckpt.load(tfckpt.open(tmp_path / "m").cast("float64"))["w099"][-1] == 106
    flip(tmp_path / "m.data-00001-of-00002", -1)
    with pytest.raises(tfckpt.CorruptCheckpointError, match=r"'w099'.*checksum"):
        tfckpt.load(tfckpt.open(tmp_path / "m").cast("float64"))
