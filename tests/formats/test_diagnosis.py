"""A damaged checkpoint's error names the true cause, and no other."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from tests.helpers import forge
from tests.helpers.samples import reads
from tests.helpers.support import flip
from tfckpt import CorruptCheckpointError
from tfckpt.storage.local import LocalFolder

DATA = "m.data-00000-of-00001"
FILES = {"v2": DATA, "v1": "m", "npz": "m"}
CAUSES = "zero-filled", "LF to CRLF", "Most tensors fail", "data matches", "renamed"


def weights(seed=0, size=2000):
    rng = np.random.default_rng(seed)
    return {name: rng.standard_normal(size).astype("f4") for name in "abcd"}


def complaint(path):
    with pytest.raises(CorruptCheckpointError) as caught:
        tfckpt.load(path)
    assert caught.value.file
    return str(caught.value)


def causes(path):
    """Those that any tensor's error gives."""
    said = complaint(path) + "".join(p.message for p in tfckpt.verify(path).problems)
    return [cause for cause in CAUSES if cause in said.replace(str(Path(path).parent), "")]


def change(file, edit):
    file.write_bytes(edit(file.read_bytes()))


@pytest.mark.parametrize("format, stem", [("v2", "m.data"), ("v1", "m")])
def test_missing_shards_are_named(tmp_path, format, stem):
    path = tfckpt.save(tmp_path / "m", weights(), format=format, max_shard_size=9000)
    names = [f"{stem}-0000{number}-of-00004" for number in range(4)]
    for name in names[1::2]:
        (tmp_path / name).unlink()
    assert [name for name in names if name in complaint(path)] == names[1::2]
    with pytest.raises(FileNotFoundError):
        tfckpt.load(path)


@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda file: flip(file, 3, 1), lambda file: file.write_bytes(b"\7")]
)
def test_many_bad_shards_share_one_reading_of_each_index(tmp_path, monkeypatch, harm):
    tensors = {f"w{number}": np.full(9, number + 0.1) for number in range(30)}
    path, _ = (tfckpt.save(tmp_path / name, tensors, max_shard_size=80) for name in "mn")
    for file in tmp_path.glob("m.data*"):
        harm(file)
    listings, listing = [], LocalFolder.listing
    monkeypatch.setattr(LocalFolder, "listing", lambda self: listings.append(1) or listing(self))
    with reads() as log:
        assert len(tfckpt.verify(path, threads=1).problems) == 30
    assert len(listings) < 10
    assert 0 < len([file for file, _, _ in log if file.endswith(".index")]) < 30


@pytest.mark.parametrize(
    "name", ["m.data", "m", "old.data-00000-of-00001", "m.data-00000-of-00002", f"{DATA} (1)"]
)
def test_a_renamed_shard(tmp_path, name):
    path = forge.bundle(tmp_path / "m", weights())
    (tmp_path / DATA).rename(tmp_path / name)
    assert f"'{name}' lies beside the index" in complaint(path)
    assert f"rename it back to '{DATA}'" in complaint(path)


def test_the_shard_of_another_checkpoint_is_not_a_renamed_one(tmp_path):
    path, _ = forge.bundle(tmp_path / "m", weights()), forge.bundle(tmp_path / "n", weights(1))
    (tmp_path / DATA).unlink()
    assert causes(path) == []


@pytest.mark.parametrize("size, hit", [(31_999, 1), (16_000, 2), (15_999, 3), (1, 4)])
def test_truncated_data(tmp_path, size, hit):
    path = forge.bundle(tmp_path / "m", weights())
    change(tmp_path / DATA, lambda data: data[:size])
    assert re.search(f"has {size:,} bytes of the 32,000 .* {hit} of its 4 tensors", complaint(path))
    assert [problem.tensor for problem in tfckpt.verify(path).problems] == list("abcd")[-hit:]
    assert causes(path) == []


@pytest.mark.parametrize("values", [np.ones(1 << 19, "f4"), np.arange(1 << 19) % 13], ids=len)
def test_a_few_lost_bytes_are_no_line_ends(tmp_path, values):
    path = forge.bundle(tmp_path / "m", {"w": values})
    change(tmp_path / DATA, lambda data: data[:-3])
    assert causes(path) == []


@pytest.mark.parametrize("format, file", [("v2", "m.index"), ("v1", "m"), ("npz", "m")])
def test_a_truncated_table_or_zip(tmp_path, format, file):
    path = tfckpt.save(tmp_path / "m", weights(), format=format)
    change(tmp_path / file, lambda data: data[:123])
    assert re.search("truncated.* 123 bytes", complaint(path))


@pytest.mark.parametrize(
    "contents, said",
    [
        (b"", "an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\nsize 32000\n", "git lfs pull"),
        (b"<!DOCTYPE html>" + b" " * 50_000, "web page"),
        (b"../../blobs/0a1b2c", "symlink"),
    ],
    ids=len,
)
def test_a_placeholder_for_the_data(tmp_path, contents, said):
    path = forge.bundle(tmp_path / "m", weights())
    (tmp_path / DATA).write_bytes(contents)
    assert re.search(f"{DATA}: .*{said}", complaint(path))
    assert list(tfckpt.open(path)) == list("abcd")


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize("start, stop", [(9001, 9300), (4096, 20_480), (500, 31_000)])
def test_a_zero_filled_region(tmp_path, format, start, stop):
    path = tfckpt.save(tmp_path / "m", weights(), format=format)
    change(tmp_path / FILES[format], lambda data: data[:start] + bytes(stop - start) + data[stop:])
    assert causes(path) == ["zero-filled"]


@pytest.mark.parametrize(
    "file, start", [(DATA, 0), (DATA, 20_000), ("m.index", 0), ("m.index", 40)]
)
def test_zeros_to_the_end_of_a_file(tmp_path, file, start):
    path = forge.bundle(tmp_path / "m", weights())
    change(tmp_path / file, lambda data: data[:start].ljust(len(data), b"\0"))
    assert causes(path) == ["zero-filled"]
    assert f"starts at byte {start:,}" in complaint(path) or file != DATA


_DENSE, _ZEROS = weights(size=500)["a"], np.zeros(500, "f4")
WITH_ZEROS = {
    "all zero": _ZEROS,
    "sparse": np.where(np.arange(500) % 90, _ZEROS, _DENSE),
    "dense": _DENSE,
}


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize("values", WITH_ZEROS.values(), ids=WITH_ZEROS)
def test_one_flipped_bit_is_not_a_zero_filled_region(tmp_path, format, values):
    tensors = {"a": values, "b": np.append(values, values[0]), "c": values}
    path = tfckpt.save(tmp_path / "m", tensors, format=format)
    file = tmp_path / FILES[format]
    marked = tensors | {"b": np.full(501, 7, "f4")}
    (tmp_path / "twin").mkdir()
    tfckpt.save(tmp_path / "twin" / "m", marked, format=format)
    start = (tmp_path / "twin" / file.name).read_bytes().index(marked["b"].tobytes())
    for offset in 0, 3, 1000, 2003:
        flip(file, start + offset, 6)
        assert causes(path) == []
        flip(file, start + offset, 6)


def test_zeros_that_may_have_been_saved_are_not_blamed_for_certain(tmp_path):
    path = forge.bundle(tmp_path / "m", {"w": np.where(np.arange(500) < 100, _ZEROS, _DENSE)})
    flip(tmp_path / DATA, 1000)
    assert re.search("checksum is wrong.*Unless those zeros were saved", complaint(path))


def add_carriage_returns(data):
    return data.replace(b"\n", b"\r\n")


@pytest.mark.parametrize("format, file", [("v2", DATA), ("v2", "m.index"), ("v1", "m")])
def test_added_carriage_returns(tmp_path, format, file):
    tensors = {"\r\n": np.frombuffer(b"ab\r\n", "f4")} | weights()
    path = tfckpt.save(tmp_path / "m", tensors, format=format)
    change(tmp_path / file, add_carriage_returns)
    assert causes(path) == ["LF to CRLF"]
    assert "binary mode" in complaint(path)


@pytest.mark.parametrize("format, file", [("v2", DATA), ("v2", "m.index"), ("v1", "m")])
def test_lost_carriage_returns_are_refused(tmp_path, format, file):
    tensors = {"\r\n": np.frombuffer(b"ab\r\n", "f4")} | weights()
    path = tfckpt.save(tmp_path / "m", tensors, format=format)
    change(tmp_path / file, lambda data: data.replace(b"\r\n", b"\n"))
    assert re.search("Copy (both|or download it) again", complaint(path))


def test_added_carriage_returns_in_one_large_tensor(tmp_path):
    path = forge.bundle(tmp_path / "m", {"w": weights(size=1 << 20)["a"]})
    change(tmp_path / DATA, add_carriage_returns)
    assert causes(path) == ["LF to CRLF"]


@pytest.mark.parametrize("compress", [False, True])
def test_carriage_returns_added_to_an_npz(tmp_path, compress):
    path = tfckpt.save(tmp_path / "m.npz", weights(), compress=compress)
    change(tmp_path / "m.npz", add_carriage_returns)
    assert causes(path) == ["LF to CRLF"]


def test_text_with_windows_line_ends_is_not_taken_for_converted(tmp_path):
    path = forge.bundle(tmp_path / "m", {"s": np.array(b"line\r\n" * 9, object)})
    flip(tmp_path / DATA, 6)
    assert causes(path) == []


@pytest.mark.parametrize("size", [2000, 1500, 2500])
@pytest.mark.parametrize("sibling", ["m-2.index", "m.index.tempstate123"])
def test_the_index_that_fits_the_data_is_named(tmp_path, sibling, size):
    for seed in 1, 3:
        forge.bundle(tmp_path / f"m-{seed}", weights(seed))
    forge.bundle(tmp_path / "m", weights(2, size))
    (tmp_path / "m.index").rename(tmp_path / sibling)
    (tmp_path / "broken.index").write_bytes(b"nonsense")
    shutil.copy(tmp_path / "m-1.index", tmp_path / "m.index")
    assert f"different saves: the data matches '{sibling}'" in complaint(tmp_path / "m")


def test_different_saves_without_a_sibling(tmp_path):
    slots = {f"{name}/Adam": values for name, values in weights(2).items()}
    path = forge.bundle(tmp_path / "m", weights() | slots)
    untrained = weights(1) | {name: np.zeros_like(values) for name, values in slots.items()}
    (tmp_path / DATA).write_bytes(b"".join(values.tobytes() for values in untrained.values()))
    assert causes(path) == ["Most tensors fail"]


def test_a_sibling_that_fits_only_where_ours_does_is_not_named(tmp_path):
    path = forge.bundle(tmp_path / "m", weights())
    forge.bundle(tmp_path / "same", weights())
    forge.bundle(tmp_path / "halves", {"x": weights()["a"][:1000], "y": weights()["a"][1000:]})
    flip(tmp_path / DATA, 9000)
    assert "tensor 'b'" in complaint(path)
    assert causes(path) == []


def test_another_programs_table_is_not_called_damaged(tmp_path):
    (tmp_path / "000005.ldb").write_bytes(forge.table([(b"key\1\0\0\0\0\0\0\0", b"value")]))
    with pytest.raises(ValueError, match="intact table of another program"):
        tfckpt.open(tmp_path / "000005.ldb")
