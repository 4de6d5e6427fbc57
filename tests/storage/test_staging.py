"""Saves that overlap, keep permissions or get a signal."""

import ctypes
import errno
import os
import signal
import sys
import threading
import time
from unittest import mock

import numpy as np
import pytest

import tfckpt
from tests.helpers.faults import LAYOUTS, NEW, OLD, before_each_step, prepare, save, which

needs_flock = pytest.mark.skipif(os.name == "nt", reason="needs flock")


class During:
    """A value that runs something in the middle of being saved."""

    shape, dtype = (2,), np.dtype("f8")

    def __init__(self, action):
        self.action = action

    def __array__(self, dtype=None, copy=None):
        self.action()
        return np.ones(2)


@pytest.mark.parametrize("second", [1, 2])
@pytest.mark.parametrize("has_locks", [True, pytest.param(False, marks=needs_flock)])
def test_a_save_leaves_a_running_ones_files(tmp_path, monkeypatch, second, has_locks):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    if not has_locks:
        monkeypatch.setattr("fcntl.flock", unsupported)
    slow = During(lambda: tfckpt.Saver({"w": np.zeros(2)}).save(tmp_path / "m", second))
    path = tfckpt.Saver({"w": slow}).save(tmp_path / "m", 1)
    assert tfckpt.load(path)["w"].all()
    assert len(os.listdir(tmp_path)) == 1 + 2 * second


def test_saves_to_one_name_commit_in_turn(tmp_path):
    failures = []

    def keep_saving(tensors):
        try:
            for _ in range(15):
                save(tmp_path, tensors, "v2x2")
        except tfckpt.CheckpointError as error:
            failures.append(error)

    with before_each_step(lambda *step: time.sleep(0)):
        threads = [threading.Thread(target=keep_saving, args=(t,)) for t in (OLD, NEW, OLD)]
        for step in threading.Thread.start, threading.Thread.join:
            list(map(step, threads))
    assert not failures and which(tfckpt.load(tmp_path / "m")) in ("old", "new")
    assert set(os.listdir(tmp_path)) == LAYOUTS["v2x2"][1]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
@pytest.mark.parametrize("new", LAYOUTS)
@pytest.mark.parametrize(("old", "mode"), [("v2", 0o600), ("v1", 0o444), ("v2x2", 0o664)])
def test_a_replacement_keeps_the_permissions(tmp_path, old, new, mode):
    def check():
        staged = [file for file in tmp_path.iterdir() if not file.name.endswith("lock")]
        assert {file.stat().st_mode & 0o777 for file in staged} == {mode}

    prepare(tmp_path, old)
    for file in tmp_path.iterdir():
        file.chmod(mode)
    save(tmp_path, NEW | {"z": During(check)}, new)
    check()


@pytest.mark.parametrize("name", [n for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)])
def test_a_signal_during_the_commit_waits_for_its_end(tmp_path, name):
    def stop(*_):
        raise KeyboardInterrupt

    def send(verb, *names):
        if verb == "link":
            signal.raise_signal(number)

    prepare(tmp_path, "v2")
    previous = signal.signal(number := getattr(signal, name), stop)
    try:
        with before_each_step(send), pytest.raises(KeyboardInterrupt):
            save(tmp_path, NEW, "v2")
        assert signal.getsignal(number) is stop
    finally:
        signal.signal(number, previous)
    assert which(tfckpt.load(tmp_path / "m")) == "new"
    assert set(os.listdir(tmp_path)) == LAYOUTS["v2"][1]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has fallocate")
@pytest.mark.parametrize("result", [0, -1])
def test_space_is_reserved_by_a_call_that_is_never_emulated(tmp_path, monkeypatch, result):
    """Where a file system can't reserve, posix_fallocate would write to every block."""
    libc, values = ctypes.CDLL(None), np.ones(20 << 20, np.uint8)
    libc.fallocate64 = mock.Mock(return_value=result)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: libc)
    monkeypatch.setattr(os, "posix_fallocate", None)
    tfckpt.save(tmp_path / "m", {"w": values})
    assert libc.fallocate64.called
    assert (tmp_path / "m.data-00000-of-00001").read_bytes() == values.tobytes()


def test_a_ctrl_c_that_arrives_in_a_finalizer_is_not_dropped(tmp_path):
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    class Values:
        def __array__(self, dtype=None, copy=None):
            Interrupted()
            return np.ones(3)

    hook = sys.unraisablehook
    with pytest.raises(KeyboardInterrupt):
        tfckpt.save(tmp_path / "m", {"w": Values()})
    assert sys.unraisablehook is hook
