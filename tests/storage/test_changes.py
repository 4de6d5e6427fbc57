"""Files that change under an open checkpoint, and processes that fork."""

import os
import pickle
import shutil
import signal
import threading
import zipfile

import numpy as np
import pytest

import tfckpt
from tests.helpers.faults import in_child, needs_fork
from tests.helpers.samples import FORMATS
from tfckpt.storage.local import LocalFile
from tfckpt.storage.spool import Spool

READS = {
    "whole": lambda checkpoint: checkpoint["a"],
    "slice": lambda checkpoint: checkpoint.tensors["a"][:2],
    "load": tfckpt.load,
    "verify": tfckpt.verify,
    "rescue": lambda c: tfckpt.convert(c, c.path + "-out.npz", skip_damaged=True),
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("options", [{}, {"mmap": False}, {"verify": False}], ids=str)
def test_a_file_copied_over_is_noticed(tmp_path, format, read, options):
    path = tfckpt.save(tmp_path / "old/m", {"a": np.full(9, 1), "b": np.full(9, 1)}, format=format)
    tfckpt.save(tmp_path / "new/m", {"b": np.full(9, 2), "a": np.full(9, 3)}, format=format)
    for file in (tmp_path / "old").iterdir():
        os.utime(file, (1e9, 1e9))  # the clock may not tick before the copy
    checkpoint = tfckpt.open(path, **options)
    assert checkpoint["a"][0] == 1
    for file in (tmp_path / "new").iterdir():
        with open(tmp_path / "old" / file.name, "r+b") as target:
            target.write(file.read_bytes())
    with pytest.raises(tfckpt.CheckpointError, match="replaced") as caught:
        READS[read](checkpoint)
    assert not isinstance(caught.value, tfckpt.CorruptCheckpointError)


@pytest.mark.parametrize("fault", ["truncated", "denied"])
def test_trouble_during_a_rescue_is_no_damage(tmp_path, monkeypatch, cli, fault):
    path = tfckpt.save(tmp_path / "m", {"a": np.ones(9), "b": np.ones(9)}, max_shard_size=72)
    real = LocalFile.read_into

    def read_into(file, offset, out):
        if "00001-of" in file.label and fault == "denied":
            raise tfckpt.errors.DeniedError("cannot read it.", file.label)
        if "00001-of" in file.label:
            os.truncate(file.label, 0)
        real(file, offset, out)

    monkeypatch.setattr(LocalFile, "read_into", read_into)
    assert cli("convert", path, tmp_path / "out.npz", "--skip-damaged").status == 2
    assert not [name for name in os.listdir(tmp_path) if not name.startswith("m.")]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs mkfifo")
def test_a_pipe_for_a_shard(tmp_path):
    path = tfckpt.save(tmp_path / "m", {"w": 1})
    os.remove(shard := f"{path}.data-00000-of-00001")
    os.mkfifo(shard)
    with pytest.raises(FileNotFoundError, match="data file is missing"):
        tfckpt.load(path)


def test_a_zips_checksum_guards_a_format_that_has_none(tmp_path):
    ones = np.ones(4, "f4")
    with zipfile.ZipFile(path := tmp_path / "m.zip", "w") as archive:
        archive.write(tfckpt.save(tmp_path / "m.safetensors", {"w": ones}), "m.safetensors")
    assert tfckpt.verify(path).ok
    (path := tmp_path / "bad.zip").write_bytes(
        (tmp_path / "m.zip").read_bytes().replace(ones.tobytes(), (2 * ones).tobytes())
    )
    assert not tfckpt.verify(path).ok
    with pytest.raises(tfckpt.CorruptCheckpointError, match="checksum"):
        tfckpt.open(path).tensors["w"][:1]
    assert tfckpt.open(path, verify=False)["w"][0] == 2


@needs_fork
def test_a_fork_inherits_no_held_lock(tmp_path, monkeypatch):
    checkpoint = tfckpt.open(tfckpt.save(tmp_path / "m.npz", {"w": np.ones(9)}, compress=True))
    holding, done, parent, real = threading.Event(), threading.Event(), os.getpid(), Spool.add

    def add(*arguments):
        if os.getpid() == parent:
            holding.set()
            done.wait()
        return real(*arguments)

    def child():
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)  # a deadlock fails the test instead of hanging it
        assert checkpoint.tensors["w"][1:].all()

    monkeypatch.setattr(Spool, "add", add)
    (thread := threading.Thread(target=lambda: checkpoint.tensors["w"][1:])).start()
    assert holding.wait(20)
    status = in_child(child)
    done.set()
    thread.join()
    assert status == 0


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("is_same", [True, False])
def test_a_pickle_is_read_where_the_inodes_differ(tmp_path, format, is_same):
    """As on a worker with a mount or a copy of its own. Other contents are still refused."""
    folder, first = tmp_path / "mount", tmp_path / "first"
    values = np.arange(5000.0)
    with tfckpt.open(tfckpt.save(folder / "m", {"w": values}, format=format)) as checkpoint:
        checkpoint["w"].sum()
        sent = pickle.dumps(checkpoint.tensors["w"])
    folder.rename(first)
    tfckpt.save(folder / "m", {"w": values if is_same else -values}, format=format)
    for file in first.iterdir():
        shutil.copystat(file, folder / file.name)
    if is_same:
        assert np.array_equal(pickle.loads(sent), values)
    else:
        tensor = pickle.loads(sent)
        for _ in range(2):
            with pytest.raises(tfckpt.CheckpointError, match="replaced"):
                np.asarray(tensor)
