import gc
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfckpt
from tests.helpers.faults import (
    LAYOUTS,
    NEW,
    OLD,
    held_files,
    in_child,
    lists_open_files,
    needs_fork,
    needs_proc,
    prepare,
    save,
    which,
)
from tfckpt.storage import descriptors, local

MANY = {f"w{n}": np.full(4, n) for n in range(300)}
WAYS_TO_READ = pytest.mark.parametrize("absent", [(), ("preadv",), ("preadv", "pread")], ids=str)


def total(tensors):
    return sum(int(value[0]) for value in tensors.values())


@needs_fork
@needs_proc
@pytest.mark.parametrize("format", ["v2", "v1"])
def test_more_shards_than_the_process_may_open(tmp_path, format):
    import resource

    def work():
        gc.collect()  # closes what earlier tests left
        limit = len(os.listdir("/proc/self/fd")) * 4 + 40
        assert limit < len(MANY)
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        path = tfckpt.save(tmp_path / "m", MANY, format=format, max_shard_size=1)
        held = dict(checkpoint := tfckpt.open(path))
        copy = tfckpt.save(tmp_path / "copy", checkpoint, max_shard_size=1)
        assert total(held) == total(tfckpt.load(copy, copy=False)) == total(MANY)

    assert in_child(work) == 0


@lists_open_files
@pytest.mark.parametrize("layout", LAYOUTS)
def test_close_lets_go_of_all_but_what_arrays_view(tmp_path, layout):
    with tfckpt.open(prepare(tmp_path, layout)) as checkpoint:
        assert which(checkpoint) == "old"
        held = checkpoint["a"]
    assert len(held_files(tmp_path)) <= 1
    assert held.tolist() == OLD["a"].tolist()
    del held
    assert held_files(tmp_path) == []


@lists_open_files
@pytest.mark.parametrize("layout", LAYOUTS)
def test_bulk_calls_leave_nothing_open(tmp_path, layout):
    prepare(tmp_path, layout)
    path = save(tmp_path, NEW, layout)
    held = tfckpt.load(path)
    tfckpt.Saver(held).restore(path)
    assert held_files(tmp_path) == []


def test_a_file_that_lost_its_descriptor_reopens_only_the_same_version(tmp_path, monkeypatch):
    monkeypatch.setattr(descriptors, "limit", lambda: 8)  # room for one
    for name in "ab":
        (tmp_path / name).write_bytes(name.encode())
    a, b = map(local.LocalFolder(str(tmp_path)).file, "ab")
    assert [a[:], b[:], a[:]] == [b"a", b"b", b"a"]
    (tmp_path / "c").write_bytes(b"c")
    os.replace(tmp_path / "c", tmp_path / "b")
    with pytest.raises(tfckpt.CheckpointError, match="replaced since it was opened"):
        b[:]


@pytest.mark.skipif(sys.platform == "win32", reason="needs truncating a mapped file")
@pytest.mark.parametrize("format", ["v2", "v1", "npz", "safetensors"])
@pytest.mark.parametrize("mmap", [True, False])
def test_a_file_truncated_after_it_was_opened_is_an_error(tmp_path, format, mmap):
    tensors = {name: np.ones(1 << 18, "f4") for name in "ab"}
    checkpoint = tfckpt.open(tfckpt.save(tmp_path / "m", tensors, format=format), mmap=mmap)
    assert checkpoint["a"].all()
    os.truncate(max(tmp_path.iterdir(), key=os.path.getsize), 4096)
    for name in "ab":  # one that was checked, and one that was not
        with pytest.raises(tfckpt.CorruptCheckpointError, match="truncated"):
            checkpoint[name]


@WAYS_TO_READ
def test_threads_share_files_while_descriptors_come_and_go(tmp_path, monkeypatch, absent):
    for name in absent:
        monkeypatch.delattr(os, name, raising=False)
    monkeypatch.setattr(descriptors, "limit", lambda: 16)
    path = tfckpt.save(tmp_path / "m", MANY, max_shard_size=2400)
    checkpoint = tfckpt.open(path, mmap=False, verify=False)
    order = np.random.default_rng(0).integers(len(MANY), size=1500).tolist()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: checkpoint[f"w{n}"][0], order)) == order


@needs_fork
@needs_proc
@pytest.mark.parametrize("absent", [(), ("preadv",)], ids=str)
def test_a_forked_child_reads_without_moving_the_shared_position(tmp_path, monkeypatch, absent):
    for name in absent:
        monkeypatch.delattr(os, name, raising=False)
    checkpoint = tfckpt.open(prepare(tmp_path, "v2"), mmap=False)
    checkpoint["a"]

    def work():
        assert which(checkpoint) == "old"
        checkpoint.close()

    assert in_child(work) == 0
    numbers = [int(os.path.basename(link)) for link in held_files(tmp_path)]
    assert {os.lseek(number, 0, os.SEEK_CUR) for number in numbers} == {0}
    assert which(checkpoint) == "old"


@needs_fork
def test_a_fork_while_another_thread_opens_a_file(tmp_path):
    path, inside = prepare(tmp_path, "v2"), threading.Event()

    def busy():
        with local._lock:
            inside.set()
            threading.Event().wait(0.1)

    def work():
        signal.alarm(20)  # ends a deadlock
        assert which(tfckpt.load(path)) == "old"

    thread = threading.Thread(target=busy)
    thread.start()
    inside.wait()
    assert in_child(work) == 0
    thread.join()
