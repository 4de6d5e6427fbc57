"""Hugging Face's layout of shards: writing it, opening it by any path, and replacing it safely."""

import errno
import itertools
import json
import os
import shutil

import numpy as np
import pytest
import safetensors.numpy

import tfckpt
from tests.helpers.faults import (
    NEW,
    NEXT,
    OLD,
    before_each_step,
    kills,
    needs_fork,
    steps_of,
    which,
)
from tests.helpers.support import fingerprints
from tfckpt.formats.safetensors import reader

INDEX = "model.safetensors.index.json"
SIZES = {1: None, 2: 32, 3: 16}  # the max_shard_size that gives so many files


def names(count):
    shards = [f"model-{n:05}-of-{count:05}.safetensors" for n in range(1, count + 1)]
    return [*shards, INDEX] if count > 1 else ["model.safetensors"]


def save(folder, tensors, count):
    path = folder / "model.safetensors"
    return tfckpt.save(path, tensors, max_shard_size=SIZES[count], threads=1)


@pytest.fixture
def hub(tmp_path):
    """A folder that the safetensors package wrote."""
    (folder := tmp_path / "hub").mkdir()
    weight_map = dict(zip(OLD, names(3), strict=False))
    for name, file in weight_map.items():
        safetensors.numpy.save_file({name: OLD[name]}, folder / file, {"format": "pt"})
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    (folder / "config.json").write_text("{}")
    return folder


def test_the_layout(tmp_path):
    tensors = {"a": np.ones(3, "f2"), "b": np.ones(2), "large": np.ones(9), "c": np.ones(1, "u1")}
    path = tfckpt.save(
        tmp_path / "model.safetensors", tensors, max_shard_size=24, metadata={"k": "v"}
    )
    assert path == str(tmp_path / INDEX) and sorted(os.listdir(tmp_path)) == names(3)
    first, second, third, _ = names(3)
    assert json.loads((tmp_path / INDEX).read_text()) == {
        "metadata": {"total_size": 95},
        "weight_map": {"a": first, "b": first, "large": second, "c": third},
    }
    found = {}
    for file in first, second, third:
        found |= safetensors.numpy.load_file(tmp_path / file)
        with safetensors.safe_open(tmp_path / file, "np") as opened:
            assert opened.metadata() == {"k": "v"}
    assert fingerprints(found) == fingerprints(tensors)


def test_one_shard_is_the_plain_file(tmp_path):
    tfckpt.save(tmp_path / "model.safetensors", OLD, max_shard_size="1GB")
    assert os.listdir(tmp_path) == ["model.safetensors"]


@pytest.mark.parametrize("place", ["disk", "zip", "gztar", "url", "no index"])
def test_every_path_opens_the_whole_model(hub, place):
    top, files = str(hub), ["", *names(3), "model.safetensors"]
    if place == "url":
        top = f"memory://{hub.parent.name}"
        pytest.importorskip("fsspec").filesystem("memory").put(str(hub), top, recursive=True)
    elif place == "no index":
        (hub / INDEX).unlink()
        del files[-2:]
    elif place != "disk":
        top = shutil.make_archive(hub.parent / "packed", place, hub.parent, "hub") + "/hub"
        assert which(tfckpt.load(top.removesuffix("/hub"))) == "old"
    for file in files:
        checkpoint = tfckpt.open(f"{top}/{file}")
        assert checkpoint.format == "safetensors"
        assert which(checkpoint) == which(tfckpt.load(checkpoint.path)) == "old"


@pytest.mark.parametrize(
    ("shard", "index"),
    [
        ("layers-{}.safetensors", INDEX),
        ("model-0000{}-of-000003.safetensors", INDEX),
        ("model.safetensors-0000{}-of-00003.safetensors", INDEX),
        ("unet.fp16-0000{}-of-00003.safetensors", "unet.safetensors.index.fp16.json"),
        ("unet-0000{}-of-00003.fp16.safetensors", "unet.safetensors.index.fp16.json"),
    ],
)
def test_other_names_that_publishers_use(tmp_path, shard, index):
    weight_map = {name: shard.format(number) for number, name in enumerate(OLD, 1)}
    for name, file in weight_map.items():
        safetensors.numpy.save_file({name: OLD[name]}, tmp_path / file)
    (tmp_path / index).write_text(json.dumps({"weight_map": weight_map}))
    for file in "", index, weight_map["b"]:
        assert which(tfckpt.load(tmp_path / file)) == "old"


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (os.remove, "this shard of the model is missing"),
        (lambda file: file.write_text("version https://git-lfs.github.com/spec/v1"), "LFS pointer"),
        (lambda file: safetensors.numpy.save_file({"z": np.ones(1)}, file), "different saves"),
    ],
)
def test_a_bad_shard_is_damage(hub, cli, harm, message):
    harm(hub / names(3)[1])
    for path in hub, hub / INDEX, hub / names(3)[0]:
        with pytest.raises(tfckpt.CorruptCheckpointError, match=f"00002-of-00003.*{message}"):
            tfckpt.open(path)
        assert cli("verify", path).status == 1
    assert cli("convert", hub, hub.parent / "rest.npz", "--skip-damaged").status == 1
    assert list(tfckpt.load(hub.parent / "rest.npz")) == ["a", "c"]


@pytest.mark.parametrize(
    "content",
    ["{", "[]", '{"weight_map": {"a": 1}}', '{"weight_map": {"a": "../other.safetensors"}}'],
)
def test_a_damaged_index(hub, content):
    (hub / INDEX).write_text(content)
    other = tfckpt.save(hub.parent / "other.safetensors", {"a": 1})
    for path in hub, hub / INDEX, hub / names(3)[0]:
        with pytest.raises(tfckpt.CorruptCheckpointError, match="weight_map is damaged"):
            tfckpt.open(path)
    assert which(tfckpt.load(save(hub, NEW, 3))) == "new" and os.path.exists(other)


def test_one_shard_is_not_saved_over_and_a_stale_one_does_not_open(hub):
    with pytest.raises(tfckpt.CheckpointError, match="one shard of"):
        tfckpt.save(hub / names(3)[0], NEW)
    shutil.copy(hub / names(3)[0], hub / names(2)[0])
    with pytest.raises(tfckpt.CheckpointError, match="left from another save"):
        tfckpt.open(hub / names(2)[0])
    assert which(tfckpt.load(hub)) == "old"


def test_a_model_is_edited_in_place_by_its_own_path(hub):
    checkpoint = tfckpt.open(hub)
    tfckpt.save(checkpoint.path, checkpoint | {"a": NEW["a"]}, max_shard_size=16)
    assert fingerprints(tfckpt.load(hub)) == fingerprints(OLD | {"a": NEW["a"]})
    assert sorted(os.listdir(hub)) == ["config.json", *names(3)]


def test_the_command_needs_force_to_replace_shards(hub, cli):
    source = tfckpt.save(hub.parent / "new", NEW)
    assert "it exists" in cli("convert", source, hub / "model.safetensors").err


@needs_fork
@pytest.mark.parametrize(("old", "new"), list(itertools.product(SIZES, repeat=2)))
def test_a_kill_at_any_step_leaves_the_old_or_the_new(tmp_path, old, new):
    folder, seen = tmp_path / "run", []
    with before_each_step(lambda *step: None):  # for speed: it skips the flushes
        save(folder, OLD, old)
        for _ in kills(folder, lambda: save(folder, NEW, new)):
            seen.append(which(tfckpt.load(folder)))
            assert which(tfckpt.load(folder / "model.safetensors")) == seen[-1]
            save(folder, NEXT, new)
            assert (which(tfckpt.load(folder)), sorted(os.listdir(folder))) == ("next", names(new))
    assert [name for name, _ in itertools.groupby(seen)] == ["old", "new"]


@pytest.mark.parametrize(("old", "new"), list(itertools.product(SIZES, repeat=2)))
def test_each_file_is_flushed_before_it_is_put_in_place(tmp_path, old, new):
    save(tmp_path, OLD, old)
    flushed = set()
    for verb, *files in steps_of(lambda: save(tmp_path, NEW, new)):
        if verb == "fsync" or (verb == "link" and files[0] in flushed):
            flushed.add(files[-1])
        elif verb == "replace":
            assert files[0] in flushed, files[-1]
    assert flushed


def test_a_save_fails_if_the_plain_file_would_go_on_hiding_its_shards(tmp_path, monkeypatch):
    plain = save(tmp_path, OLD, 1)

    def remove(path, real=os.remove):
        if os.path.basename(path) == "model.safetensors":
            raise PermissionError(errno.EACCES, "Permission denied")
        real(path)

    monkeypatch.setattr(os, "remove", remove)
    with pytest.raises(tfckpt.CheckpointError, match="cannot delete"):
        save(tmp_path, NEW, 3)
    assert which(tfckpt.load(plain)) == "old"


def test_a_save_between_opening_two_shards_gives_no_mix(hub, monkeypatch):
    def read(*arguments):
        monkeypatch.undo()
        first = reader.read(*arguments)
        save(hub, NEW, 3)
        return first

    monkeypatch.setattr(reader, "read", read)
    with pytest.raises(tfckpt.CheckpointError, match="replaced"):
        tfckpt.open(hub / INDEX)


@pytest.mark.parametrize("has_index", [True, False])
def test_a_tensor_in_two_shards_is_damage(hub, has_index):
    safetensors.numpy.save_file({"a": NEW["a"], "b": NEW["b"]}, hub / names(3)[1])
    if not has_index:
        (hub / INDEX).unlink()
    with pytest.raises(tfckpt.CorruptCheckpointError, match="repeats 'a'"):
        tfckpt.open(hub)


@pytest.mark.parametrize(
    ("index", "options"),
    [("best.safetensors.index.json", {"max_shard_size": 16}), (INDEX, {"format": "v2"})],
)
def test_a_save_breaks_no_index_that_it_leaves(tmp_path, index, options):
    save(tmp_path, OLD, 3)
    (tmp_path / INDEX).rename(tmp_path / index)
    with pytest.raises(tfckpt.CheckpointError, match="would break"):
        tfckpt.save(tmp_path / "model.safetensors", NEW, **options)
    assert fingerprints(tfckpt.load(tmp_path / index)) == fingerprints(OLD)
