"""What Windows, macOS and other file systems lack, taken away here one piece at a time."""

import errno
import mmap
import os
import stat
import sys
import time
import types
from unittest import mock

import numpy as np
import pytest

import tfckpt
from tests.helpers.faults import (
    LAYOUTS,
    NEW,
    NEXT,
    OLD,
    contents,
    held_files,
    lists_open_files,
    prepare,
    save,
    which,
)
from tfckpt import CheckpointError, CheckpointWarning


def raising(number):
    def call(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return call


def open_no_folder(path, *arguments, real=os.open, **options):
    return (raising(errno.EACCES) if os.path.isdir(path) else real)(path, *arguments, **options)


def fsync_no_folder(number, real=os.fsync):
    (raising(errno.EINVAL) if stat.S_ISDIR(os.fstat(number).st_mode) else real)(number)


POSIX = "preadv pread pwrite sched_getaffinity sysconf madvise posix_fadvise"
SYSTEMS = {  # None takes a function away
    **{f"no {name}": {name: None} for name in ("preadv", "link", "sysconf")},
    "no sched_getaffinity": {"sched_getaffinity": None, "cpu_count": lambda: None},
    "Windows": dict.fromkeys(POSIX.split()) | {"open": open_no_folder},
    "FAT": {"link": raising(errno.EPERM)},
    "no flush of a folder": {"fsync": fsync_no_folder},
    "no flush at all": {"fsync": raising(errno.ENOTSUP)},
    "no limit": {"sysconf": lambda name: -1},
}


@pytest.mark.parametrize("system", SYSTEMS)
def test_saves_replaces_and_reads(tmp_path, monkeypatch, system):
    monkeypatch.setattr("tfckpt.storage.staging._RESERVE", 1 << 20)
    for name, stand_in in SYSTEMS[system].items():
        monkeypatch.setattr(os, name, stand_in, raising=False)
        if stand_in is None:
            monkeypatch.delattr(os, name)
    values = np.arange(5 << 18, dtype=np.int32)
    tfckpt.Saver(OLD).save(tmp_path / "m")
    path = tfckpt.save(tmp_path / "m", {"w": values})
    assert set(os.listdir(tmp_path)) == LAYOUTS["v2"][1] | {"checkpoint"}
    assert (tmp_path / "m.data-00000-of-00001").read_bytes() == values.tobytes()
    for read in tfckpt.load(path), tfckpt.open(path), tfckpt.open(path, mmap=False):
        assert np.array_equal(read["w"], values)
    assert tfckpt.verify(path, threads=2).ok


def test_a_flush_that_fails_is_not_taken_for_one_that_is_unsupported(tmp_path, monkeypatch):
    prepare(tmp_path, "v2")
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", raising(errno.EIO))
    monkeypatch.setattr("tfckpt.storage.descriptors.sys", types.SimpleNamespace(platform="linux"))
    with pytest.raises(CheckpointError, match=os.strerror(errno.EIO)):
        save(tmp_path, NEW, "v2")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("supported", [True, False])
def test_macos_flushes_the_drive_too(tmp_path, monkeypatch, supported):
    calls = []
    full = (lambda number, command: calls.append(command)) if supported else raising(errno.ENOTSUP)
    prepare(tmp_path, "v1")
    fcntl = mock.Mock(fcntl=full, F_FULLFSYNC="full", LOCK_EX=1, LOCK_NB=2, LOCK_UN=4)
    monkeypatch.setitem(sys.modules, "fcntl", fcntl)
    monkeypatch.setattr("tfckpt.storage.descriptors.sys", types.SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(os, "fsync", lambda number: calls.append("plain"))
    save(tmp_path, NEW, "v1")
    count = 1 if os.name == "nt" else 2  # the file and, where it can be opened, the folder
    assert calls == ["full" if supported else "plain"] * count


@pytest.mark.parametrize("layout", LAYOUTS)
def test_reads_where_mapping_fails(tmp_path, monkeypatch, layout):
    path = prepare(tmp_path, layout)
    monkeypatch.setattr(mmap, "mmap", raising(errno.ENODEV))
    for read in tfckpt.open(path), tfckpt.load(path, copy=False):
        assert which(read) == "old"
        assert not read["a"].flags.writeable


@lists_open_files
class TestWhereOpenFilesAreLocked:
    """Windows won't rename, replace or delete a file that is open, and a map keeps it open."""

    @pytest.fixture(autouse=True)
    def windows(self, tmp_path, monkeypatch):
        def guarded(real):
            def call(*paths):
                locked = {os.stat(path).st_ino for path in held_files(tmp_path)}
                if any(os.path.exists(path) and os.stat(path).st_ino in locked for path in paths):
                    raise PermissionError(errno.EACCES, "Access is denied")
                return real(*paths)

            return call

        self.pauses = []
        for name in () if os.name == "nt" else ("replace", "remove"):
            monkeypatch.setattr(os, name, guarded(getattr(os, name)))
        monkeypatch.setattr(time, "sleep", self.pause)

    def pause(self, seconds):
        for action in self.pauses if seconds else ():
            action()

    @pytest.mark.parametrize("old", ["v2", "v2x2", "v1"])
    @pytest.mark.parametrize("new", LAYOUTS)
    def test_saves_over_the_checkpoint_that_it_reads(self, tmp_path, old, new):
        checkpoint = tfckpt.open(prepare(tmp_path, old))
        assert which(checkpoint) == "old"
        assert which(tfckpt.load(save(tmp_path, checkpoint, new))) == "old"
        assert set(os.listdir(tmp_path)) == LAYOUTS[new][1]

    @pytest.mark.parametrize("layout", LAYOUTS)
    def test_arrays_that_are_not_mapped_are_no_obstacle(self, tmp_path, layout):
        path = prepare(tmp_path, layout)
        held = [tfckpt.load(path), dict(tfckpt.open(path, mmap=False))]
        held.append(tfckpt.load(save(tmp_path, NEW, layout)))
        assert list(map(which, held)) == ["old", "old", "new"]

    @pytest.mark.parametrize("layout", ["v1", "npz", "safetensors"])
    def test_a_mapped_file_stays_and_the_error_says_why(self, tmp_path, layout):
        values = np.arange(1 << 17, dtype=np.float32)
        held = tfckpt.open(save(tmp_path, {"w": values}, layout), mmap=True)["w"]
        before = contents(tmp_path)
        with pytest.raises(PermissionError, match=r"m: cannot replace it.*Windows.*mmap=False"):
            save(tmp_path, NEW, layout)
        assert contents(tmp_path) == before
        del held
        assert which(tfckpt.load(save(tmp_path, NEW, layout))) == "new"

    @pytest.mark.parametrize(
        ("old", "new"), [("v2", "v2"), ("v2x2", "v2x2"), ("v2", "v2x2"), ("v2", "v1")]
    )
    def test_a_bundle_is_replaced_around_its_mapped_shards(self, tmp_path, old, new):
        held = dict(tfckpt.open(prepare(tmp_path, old)))
        with pytest.warns(CheckpointWarning, match=r"^saved.*until the next save.*mmap=False"):
            path = save(tmp_path, NEW, new)
        assert (which(held), which(tfckpt.load(path))) == ("old", "new")
        with pytest.raises(PermissionError, match="mmap=False"):
            save(tmp_path, NEXT, old)
        assert which(tfckpt.load(path)) == "new"
        del held
        assert which(tfckpt.load(save(tmp_path, NEXT, new))) == "next"
        assert set(os.listdir(tmp_path)) == LAYOUTS[new][1]

    @pytest.mark.parametrize("new", ["v2", "v2x2"])
    def test_an_index_that_another_program_holds(self, tmp_path, new):
        prepare(tmp_path, "v2")
        before = contents(tmp_path)
        with open(tmp_path / "m.index", "rb") as other:
            with pytest.raises(PermissionError, match=r"m\.index.*no program may have it open"):
                save(tmp_path, NEW, new)
            assert contents(tmp_path) == before
            self.pauses.append(other.close)  # as a virus scanner soon does
            assert which(tfckpt.load(save(tmp_path, NEW, new))) == "new"

    def test_a_saver_deletes_what_it_has_recovered_and_restored(self, tmp_path):
        tfckpt.Saver(OLD).save(tmp_path / "m", 1)
        saver = tfckpt.Saver({"a": np.zeros(4, "f4")}, max_to_keep=1)
        saver.recover_last_checkpoints(tmp_path / "m")
        saver.restore(tmp_path)
        saver.save(tmp_path / "m", 2)
        assert not list(tmp_path.glob("m-1*"))
