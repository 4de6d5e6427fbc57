"""Time one side of one row, in a process of its own. Linux only."""

import contextlib
import gc
import glob
import importlib
import multiprocessing
import os
import shutil
import time
from pathlib import Path

import crc32c
import numpy as np

import tfckpt
from benchmarks import limits
from benchmarks.inputs import Inputs
from benchmarks.rows import ROWS


def peak_rss() -> int:
    """This process's highest resident memory in bytes, mapped pages included."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def files_of(prefixes: list[str]) -> list[str]:
    every = (path for p in prefixes for path in [p, *glob.glob(glob.escape(p) + ".[id]*")])
    return [path for path in every if os.path.isfile(path)]


def evict(paths: list[str]) -> None:
    for path in paths:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def fingerprint(result) -> int | None:
    """A checksum of all names and values, to show that two sides did the same job."""
    if result is None:
        return None
    tensors = tfckpt.load(result, copy=False) if isinstance(result, str) else result
    crc = 0
    for name in sorted(tensors):
        array = np.asarray(tensors[name])
        data = (
            repr(array.tolist()).encode() if array.dtype == object else array.reshape(-1).view("u1")
        )
        crc = crc32c.crc32c(data, crc32c.crc32c(f"{name}{array.dtype}{array.shape}".encode(), crc))
    return crc


def describe(inputs: Inputs, name: str) -> dict:
    """Make a row's inputs, and bring them into the page cache."""
    row = ROWS[name](inputs, "")
    os.sync()
    for path in files_of(row.files):
        limits.read(path)
    return {"title": row.title, "target": row.target, "limit": row.limit, "sides": list(row.sides)}


def measure(inputs: Inputs, name: str, side: str, turn: int, seconds: float) -> dict:
    """Each way runs twice, or up to ten times while it has used less than `seconds`."""
    scratch = inputs.folder / "out"
    row = ROWS[name](inputs, str(scratch / "result"))
    held = [row.prepare(side)] if row.prepare else []
    ways = list(enumerate(row.sides[side]))
    ways = ways[turn % len(ways) :] + ways[: turn % len(ways)]  # each gets to be the first call
    times: dict[int, list[float]] = {}
    prints, rss, result = set(), 0, None
    for number, way in ways:
        taken = times[number] = []
        if row.replaces:
            scratch.mkdir(exist_ok=True)
            way(*held)
        while len(taken) < 2 or (len(taken) < 10 and sum(taken) < seconds):
            result = None
            gc.collect()
            if not row.replaces:
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir()
            if row.cold:
                evict(files_of(row.files))
            start = time.perf_counter()
            result = way(*held)
            taken.append(time.perf_counter() - start)
        rss = rss or peak_rss()
        if turn == 0:
            prints.add(fingerprint(result))
    size = sum(file.stat().st_size for file in scratch.iterdir() if file.is_file())
    shutil.rmtree(scratch)
    return {
        "times": times,
        "first_way": ways[0][0],
        "rss": rss,
        "size": size,
        "prints": prints - {None},
    }


class Launcher:
    """Imports a library once, then forks a new process for each call. Imports are not timed."""

    def __init__(self, modules: list[str]) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("spawn")
        self._process = context.Process(target=_serve, args=(theirs, modules))
        self._process.start()
        theirs.close()

    def __call__(self, function, *arguments):
        self._pipe.send((function, arguments))
        result = self._pipe.recv()  # a dict, followed by the exit status; or just the status
        if not isinstance(result, dict) or self._pipe.recv():
            raise RuntimeError(f"{function.__name__}{arguments} failed")
        return result

    def close(self) -> None:
        self._pipe.close()
        self._process.join()


def _serve(pipe, modules: list[str]) -> None:
    for module in modules:
        importlib.import_module(module)
    with contextlib.suppress(EOFError):
        while True:
            function, arguments = pipe.recv()
            child = multiprocessing.get_context("fork").Process(
                target=lambda f=function, a=arguments: pipe.send(f(*a))
            )
            child.start()
            child.join()
            pipe.send(child.exitcode)
