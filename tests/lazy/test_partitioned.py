import os

import numpy as np
import pytest

import tfckpt
from tests.helpers import forge


def test_a_partitioned_variant_is_verified_and_copied_but_never_joined(tmp_path):
    data, crc = forge.stored_variant([b"one", b"two"])
    boxes = [(forge.WHOLE, (column, 1)) for column in range(2)]
    items = {b"": forge.header(), b"v": forge.entry(21, (2, 2), slices=boxes)}
    for i, box in enumerate(boxes):
        items[forge.slice_key("v", box)] = forge.entry(21, (2, 1), 0, i * len(data), len(data), crc)
    path = forge.write_bundle(tmp_path / "a", forge.table(sorted(items.items())), [data * 2])
    assert tfckpt.verify(path).problems == []
    tfckpt.convert(path, tmp_path / "b")
    assert (tmp_path / "b.data-00000-of-00001").read_bytes() == data * 2
    with pytest.raises(tfckpt.CheckpointError, match="'v': only V2"):
        tfckpt.convert(path, tmp_path / "b.npz")


def test_an_empty_tensor_of_no_slices_is_copied(tmp_path):
    path = forge.v1(tmp_path / "a", {}, listed=forge.v1_listing("w", 1, (0, 3), []))
    for format in "v1", "v2":
        assert tfckpt.open(tfckpt.convert(path, tmp_path / format, format=format))["w"].shape == (
            0,
            3,
        )


def test_truncation_counts_tensors_and_not_their_slices(tmp_path):
    tensors = {"a": np.ones(4, "f4"), "b": np.ones(4, "f4")}
    path = forge.bundle(tmp_path / "m", tensors, {"b": [((i, 1),) for i in range(4)]})
    os.truncate(f"{path}.data-00000-of-00001", 17)
    with pytest.raises(tfckpt.CorruptCheckpointError, match="hits 1 of its 2 tensors"):
        tfckpt.load(path)


@pytest.mark.parametrize("columns", [[(0, 2), (4, 2)], [(0, 4), (2, 4)]], ids=["gap", "overlap"])
def test_rows_are_not_gathered_from_slices_that_do_not_tile(tmp_path, columns):
    boxes = [(forge.WHOLE, span) for span in columns]
    path = forge.bundle(tmp_path / "m", {"w": np.ones((5, 6), "f4")}, {"w": boxes})
    table = tfckpt.open(path).tensors["w"]
    with pytest.raises(tfckpt.CorruptCheckpointError, match="save was faulty"):
        table[[0, 3]]
