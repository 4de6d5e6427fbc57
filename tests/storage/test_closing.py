"""No call that takes a path leaves a file open, so that Windows can delete it at once."""

import errno
import gc
import os
import shutil
import sys
import types

import numpy as np
import pytest

import tfckpt
from tests.helpers.faults import NEW, contents, held_files, lists_open_files, prepare, save
from tests.helpers.packing import files_of, pack
from tests.helpers.support import FIXTURES, flip
from tfckpt.compat import gfile, train
from tfckpt.storage import closing
from tfckpt.storage.descriptors import Descriptor

pytestmark = [lists_open_files, pytest.mark.filterwarnings("ignore::tfckpt.CheckpointWarning")]

TENSORS = {"a": np.arange(4000.0), "b": np.arange(4000.0)}
CALLS = {
    "load": tfckpt.load,
    "load views": lambda path: len(tfckpt.load(path, copy=False)),
    "load a wrong name": lambda path: tfckpt.load(path, "z"),
    "open": lambda path: tfckpt.open(path).close(),
    "verify": tfckpt.verify,
    "convert": lambda path: tfckpt.convert(path, "out.npz"),
    "rescue": lambda path: tfckpt.convert(path, "out", skip_damaged=True),
    "diff": lambda path: tfckpt.diff(path, path),
    "average": lambda path: tfckpt.average([path, "absent"]),
    "history": tfckpt.history,
    "repair": lambda path: tfckpt.history(path, repair=True),
    "save": lambda path: tfckpt.save(path, {"a": None}),
    "restore": lambda path: tfckpt.Saver({n: np.zeros(4000) for n in "ab"}).restore(path),
    "restore a wrong shape": lambda path: tfckpt.Saver({"a": np.zeros(3)}).restore(path),
    "freeze": lambda path: tfckpt.freeze(path, "out.pb"),
    "read_graph": tfckpt.read_graph,
    "torch.load": lambda path: tfckpt.torch.load(path, "z"),
    "keras.load_weights": lambda path: tfckpt.keras.load_weights(None, path),
    "load_variable": lambda path: [train.load_variable(path, name) for name in "ab"],
    "load_variable, a wrong name": lambda path: train.load_variable(path, "z"),
    "list_variables": train.list_variables,
    "latest_checkpoint": train.latest_checkpoint,
    "get_checkpoint_state": train.get_checkpoint_state,
    "load_checkpoint": lambda path: bool(train.load_checkpoint(path)),
    "gfile": lambda path: gfile.GFile(f"{path}/absent"),
}


@pytest.fixture(autouse=True)
def setting(tmp_path, monkeypatch):
    """A collection may never come. The frameworks are stand-ins, as these calls fail early."""

    def fill(model, contents, *_):
        contents.array("z")

    monkeypatch.setattr(closing, "sys", types.SimpleNamespace(platform="win32"))
    for framework in "torch", "keras":
        monkeypatch.setitem(sys.modules, framework, types.ModuleType(framework))
    sys.modules["keras"].__version__ = "3.16"
    monkeypatch.setitem(sys.modules, "tfckpt.keras.fill", types.SimpleNamespace(fill=fill))
    monkeypatch.chdir(tmp_path)
    gc.disable()
    yield
    gc.enable()


def make(folder, kind):
    if kind == "saved model":
        return shutil.copytree(FIXTURES / "graphs" / "saved_model_v1", folder)
    if kind in ("v1", "npz", "safetensors"):
        return tfckpt.save(folder / "m", TENSORS, format=kind)
    tfckpt.Saver(TENSORS).save(folder / "m")
    if kind == "v2":
        return folder
    files = files_of(folder)
    shutil.rmtree(folder)
    folder.mkdir()
    return pack(folder / "packed", kind, files)


@pytest.mark.parametrize("damage", ["none", "a bit", "cut"])
@pytest.mark.parametrize("kind", ["v2", "v1", "npz", "safetensors", "zip", "tar.gz", "saved model"])
def test_no_file_stays_open(tmp_path, kind, damage):
    path = make(folder := tmp_path / "in", kind)
    largest = max((file for file in folder.rglob("*") if file.is_file()), key=os.path.getsize)
    if damage == "a bit":
        flip(largest, largest.stat().st_size * 3 // 4)
    elif damage == "cut":
        os.truncate(largest, largest.stat().st_size * 3 // 4)
    for name, call in CALLS.items():
        try:
            outcome = call(path)
        except tfckpt.CheckpointError as error:
            outcome = error
        assert held_files(folder) == [], (name, outcome)


def test_no_file_stays_open_after_an_interrupt(tmp_path, monkeypatch):
    def interrupt(*arguments):
        del arguments
        raise KeyboardInterrupt

    path = make(tmp_path / "in", "v2")
    monkeypatch.setattr(Descriptor, "read_into", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        tfckpt.load(path)
    assert held_files(tmp_path) == [], caught


def test_a_checkpoint_that_the_caller_opened_stays_open(tmp_path):
    checkpoint = tfckpt.open(make(tmp_path / "in", "v1"))
    tfckpt.load(checkpoint)
    assert held_files(tmp_path)


def test_a_flush_that_fails_leaves_nothing_open_or_staged(tmp_path, monkeypatch):
    def full(number):
        raise OSError(errno.ENOSPC, "No space left on device")

    prepare(tmp_path, "v2")
    before = contents(tmp_path)
    monkeypatch.setattr("tfckpt.storage.descriptors._flush", full)
    with pytest.raises(tfckpt.CheckpointError, match="No space") as caught:
        save(tmp_path, NEW, "v2")
    assert (held_files(tmp_path), contents(tmp_path)) == ([], before), caught


def test_a_debugger_finds_local_variables_except_on_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(closing, "sys", types.SimpleNamespace(platform="linux"))
    with pytest.raises(KeyError) as caught:
        tfckpt.load(make(tmp_path / "in", "v2"), "z")
    assert caught.traceback[-1].frame.f_locals["name"] == "z"
