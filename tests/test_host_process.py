"""The library leaves the process that it runs in as it found it."""

import gc
import os
import platform
import subprocess
import sys

import pytest

import tfckpt

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")


def run(script, folder):
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("python_handler", ["signal.SIG_DFL", "lambda *_: print('Python')"])
def test_a_signal_handler_from_c_serves_during_and_after_a_save(tmp_path, name, python_handler):
    """faulthandler installs its handler from C, where `signal.getsignal` can't see it."""
    script = f"""
import faulthandler, os, signal, sys, tfckpt
signal.signal(signal.{name}, {python_handler})
faulthandler.register(signal.{name}, sys.stdout)
replace = os.replace
os.replace = lambda *paths: (signal.raise_signal(signal.{name}), replace(*paths))
tfckpt.save("m.npz", dict(w=1))
signal.raise_signal(signal.{name})
"""
    out = run(script, tmp_path)
    assert out.count("most recent call first") == 2 and "Python" not in out


def test_a_progress_bar_leaves_nothing_behind(tmp_path):
    script = """
import multiprocessing, threading, warnings, tfckpt
tfckpt.save("m", dict(w=1))
warnings.catch_warnings = None  # on threads, it can leave its filters in place for good
filters = list(warnings.filters)
tfckpt.load("m", progress=True)
assert threading.active_count() == 1 and warnings.filters == filters
multiprocessing.set_start_method("spawn")
"""
    run(script, tmp_path)


def test_the_garbage_collector_is_left_alone(tmp_path, monkeypatch):
    for name in "disable", "enable", "freeze", "set_threshold":
        monkeypatch.setattr(gc, name, None)
    path = tfckpt.save(tmp_path / "m", {f"w{n}": n for n in range(100)})
    assert len(tfckpt.load(path)) == len(tfckpt.open(path).records()) == 100


def test_a_refused_replacement_collects_garbage_only_on_windows(tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError(13, "Permission denied")

    collections = []
    monkeypatch.setattr(gc, "collect", lambda: collections.append(1))
    monkeypatch.setattr(os, "replace", refuse)
    with pytest.raises(PermissionError):
        tfckpt.save(tmp_path / "m.npz", {"w": 1})
    assert bool(collections) == (os.name == "nt")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's malloc")
def test_importing_leaves_the_allocator_alone(tmp_path):
    """After it has freed a large block, malloc keeps all smaller ones in a heap that stays."""
    script = """
import numpy as np, tfckpt
[getattr(tfckpt, name) for name in tfckpt.__all__]
resident_mb = lambda: int(open("/proc/self/statm").read().split()[1]) * 4 >> 10
before, kept, batches = resident_mb(), [], []
for _ in range(30):
    batches.append(np.ones(1 << 20))
    kept.append(np.ones(120_000, "u1"))
del batches
print(resident_mb() - before)
"""
    assert int(run(script, tmp_path)) < 40  # of the 240 MB that were freed
