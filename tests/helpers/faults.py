"""Watch, fail or kill a save at each of its file-system steps."""

import contextlib
import io
import itertools
import os
import shutil
import sys
import traceback
import warnings

import numpy as np
import pytest

import tfckpt
from tfckpt.storage import staging

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
needs_symlinks = pytest.mark.skipif(
    os.name == "nt", reason="needs symbolic links, which on Windows take a privilege"
)
# Windows can't replace a file that is mapped, or flush a folder.
REPLACES_MAPPED = FLUSHES_FOLDERS = os.name != "nt"
_HAS_PROC = sys.platform == "linux"
needs_proc = pytest.mark.skipif(not _HAS_PROC, reason="needs Linux's /proc")
lists_open_files = pytest.mark.skipif(
    not _HAS_PROC and os.name != "nt", reason="needs a way to tell which files are open"
)


def generation(number):
    """Equal names and sizes in every generation, so that only the values can give a mix away."""
    return {name: np.arange(4, dtype=np.float32) + 100 * number + ord(name) for name in "abc"}


OLD, NEW, NEXT = map(generation, range(3))

# The options of `save`, and the files that they give for the name `m`.
LAYOUTS = {
    "v2": ({}, {"m.index", "m.data-00000-of-00001"}),
    "v2x2": ({"max_shard_size": 32}, {"m.index", *(f"m.data-0000{n}-of-00002" for n in "01")}),
    "v2x3": ({"max_shard_size": 16}, {"m.index", *(f"m.data-0000{n}-of-00003" for n in "012")}),
    "v1": ({"format": "v1"}, {"m"}),
    "npz": ({"format": "npz"}, {"m"}),
    "safetensors": ({"format": "safetensors"}, {"m"}),
}
BRIDGES = ["v2 bridge", "v2x2 bridge"]


def save(folder, tensors, layout):
    return tfckpt.save(folder / "m", tensors, threads=1, **LAYOUTS[layout][0])


def prepare(folder, layout):
    """Put OLD in the folder. A bridge is what a kill leaves just after the commit."""
    if layout not in BRIDGES:
        return save(folder, OLD, layout)
    layout, done = layout.split()[0], []
    save(folder, generation(9), layout)

    def after_the_commit(*step):
        if ("replace", "m.index") in done:
            os._exit(9)
        done.append((step[0], step[-1]))

    assert in_child(lambda: save(folder, OLD, layout), after_the_commit) == 9
    return str(folder / "m")


@contextlib.contextmanager
def before_each_step(hook):
    """Call `hook(verb, *file names)` first. Flushes are skipped: no test cuts the power."""
    opened = {}

    def watch(verb, real):
        def call(*paths, **options):
            hook(verb, *(os.path.basename(path) for path in paths if not isinstance(path, int)))
            return real(*paths, **options)

        return call

    def remember(path, *arguments, real=os.open, **options):
        opened[number := real(path, *arguments, **options)] = path
        return number

    def fsync(number):
        hook("fsync", "." if os.path.isdir(opened[number]) else os.path.basename(opened[number]))

    class File(io.FileIO):
        def write(self, data):
            hook("write", os.path.basename(self.name))
            # Short at first, so that there is a step at which the file is half written.
            return super().write(data if self.tell() else data[: len(data) // 2 + 1])

    def create(path, mode, buffering):
        hook("create", os.path.basename(path))
        return io.BufferedWriter(File(path, mode), buffering)

    with pytest.MonkeyPatch.context() as patch:
        for verb in "replace", "rename", "remove", "link", "mkdir":
            patch.setattr(os, verb, watch(verb, getattr(os, verb)))
        patch.setattr(shutil, "copyfile", watch("copy", shutil.copyfile))
        patch.setattr(os, "open", remember)
        patch.setattr(os, "fsync", fsync)
        if sys.platform == "darwin":  # make it fall back to fsync
            patch.setattr("fcntl.F_FULLFSYNC", -1)
        patch.setattr(staging, "open", create, raising=False)
        yield


def steps_of(action):
    steps = []
    with before_each_step(lambda *step: steps.append(step)):
        action()
    return steps


def in_child(action, hook=lambda *step: None):
    """Run in a forked process, and return its exit status."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # other tests' threads
        pid = os.fork()
    if pid:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        with before_each_step(hook):
            action()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def kills(folder, action):
    """Kill `action` at its first step, its second and so on, each time from the same files.

    Yields after each kill, and last after the run that got through.
    """
    start = shutil.copytree(folder, folder.with_name(folder.name + "-start"))
    for fatal in itertools.count():

        def hook(*step, left=iter(range(fatal))):  # noqa: B008
            if next(left, None) is None:
                os._exit(9)

        status = in_child(action, hook)
        assert status in (0, 9)
        yield
        if status == 0:
            return
        shutil.rmtree(folder)
        shutil.copytree(start, folder)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def which(tensors):
    """The generation that it equals."""
    values = {name: np.asarray(value).tolist() for name, value in tensors.items()}
    candidates = {"old": OLD, "new": NEW, "next": NEXT}
    [name] = [n for n, c in candidates.items() if values == {k: v.tolist() for k, v in c.items()}]
    return name


def held_files(folder):
    """A path for each descriptor that this process has of a file in the folder."""
    if os.name == "nt":
        return [path for path in folder.rglob("*") if path.is_file() and not _can_move(path)]
    links = (f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd"))
    return [link for link in links if os.path.realpath(link).startswith(f"{folder}/")]


def _can_move(path):
    try:
        os.rename(path, f"{path}~")
    except PermissionError:
        return False
    os.rename(f"{path}~", path)
    return True
