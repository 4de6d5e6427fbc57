import gc
import multiprocessing
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfckpt
from tests.helpers.faults import held_files, lists_open_files
from tfckpt.compat import errors, gfile, reader, train
from tfckpt.locate.location import Location
from tfckpt.storage.spool import Spool


@pytest.fixture
def parses(monkeypatch):
    """The name of each checkpoint whose index is parsed."""
    names, read = [], Location.read
    monkeypatch.setattr(Location, "read", lambda self: names.append(self.name) or read(self))
    return names


def save(path, value, **options):
    return tfckpt.save(path, {"w": np.int32(value)}, **options)


@pytest.mark.parametrize("format", ["v1", "v2", "npz", "safetensors"])
def test_the_index_is_parsed_once_per_version(tmp_path, parses, format):
    for value in 1, 2, 3:
        path = tfckpt.save(tmp_path / "m", {"w": value, f"new{value}": 0}, format=format)
        parses.clear()
        assert train.list_variables(path) == [(f"new{value}", []), ("w", [])]
        with pytest.raises(errors.NotFoundError):
            train.load_variable(path, "absent")
        assert [train.load_variable(path, "w") for _ in range(3)] == [value] * 3
        assert len(parses) == 1


def test_a_state_file_that_moved_on(tmp_path, parses):
    for step in 1, 2:
        save(tmp_path / f"m-{step}", step)
    parses.clear()
    for step in 1, 1, 2, 2:
        (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "m-{step}"')
        assert train.load_variable(tmp_path, "w") == step
    assert parses == ["m-1", "m-2"]


def test_v2_that_appears_beside_v1(tmp_path):
    path = save(tmp_path / "m", 1, format="v1")
    assert train.load_variable(path, "w") == 1
    save(tmp_path / "other" / "m", 2)
    shutil.copytree(tmp_path / "other", tmp_path, dirs_exist_ok=True)
    assert train.load_variable(path, "w") == 2


def test_a_data_file_that_is_fetched_again_or_deleted(tmp_path):
    path, data = save(tmp_path / "m", 1), tmp_path / "m.data-00000-of-00001"
    good = data.read_bytes()
    data.write_bytes(good[:2])
    with pytest.raises(errors.DataLossError):
        train.load_variable(path, "w")
    data.write_bytes(good)
    assert train.load_variable(path, "w") == 1
    data.unlink()
    with pytest.raises(errors.NotFoundError):
        train.load_variable(path, "w")


def test_one_relative_path_from_two_working_directories(tmp_path, monkeypatch):
    for value in 1, 2:
        monkeypatch.chdir(os.path.dirname(save(tmp_path / str(value) / "m", value)))
        assert train.load_variable("m", "w") == value


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_is_opened_once_per_version(tmp_path, parses, kind):
    for value in 1, 2:
        save(tmp_path / "run" / "m", value)
        made = shutil.make_archive(str(tmp_path / "new"), kind, tmp_path / "run")
        os.replace(made, archive := made.replace("new.", "run."))
        parses.clear()
        assert [train.load_variable(archive, "w") for _ in range(3)] == [value] * 3
        assert len(parses) == 1


def test_only_the_last_few_are_kept(tmp_path, parses):
    paths = [save(tmp_path / f"m{i}", i) for i in range(10)]
    for path in paths:
        train.list_variables(path)
    parses.clear()
    for path in paths[-2], paths[-1], paths[0]:
        train.list_variables(path)
    assert parses == ["m0"]


@lists_open_files
@pytest.mark.parametrize("kind", [None, "zip", "tar", "gztar"])
@pytest.mark.parametrize(
    "call",
    [
        lambda path: train.load_variable(path, "w"),
        lambda path: train.list_variables(path),
        lambda path: train.load_checkpoint(path).get_tensor("w"),
        lambda path: train.latest_checkpoint(path),
        lambda path: train.get_checkpoint_state(path),
        lambda path: train.checkpoint_exists(f"{path}/m"),
        lambda path: gfile.listdir(f"{path}/"),
        lambda path: gfile.GFile(f"{path}/checkpoint").read(),
    ],
)
def test_no_file_stays_open(tmp_path, kind, call):
    path = tmp_path / "run"
    save(path / "m", 1)
    (path / "checkpoint").write_text('model_checkpoint_path: "m"', encoding="utf-8")
    path = shutil.make_archive(str(path), kind, path) if kind else path
    gc.disable()
    try:
        assert call(path)
        assert held_files(tmp_path) == []
    finally:
        gc.enable()


def test_a_compressed_archive_is_unpacked_once(tmp_path, monkeypatch):
    save(tmp_path / "run" / "m", 1)
    archive = shutil.make_archive(str(tmp_path / "run"), "gztar", tmp_path / "run")
    train.load_variable(archive, "w")
    monkeypatch.setattr(Spool, "add", None)
    assert train.load_variable(archive, "w") == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_while_the_lock_is_held(tmp_path):
    path = save(tmp_path / "m", 1)
    child = multiprocessing.get_context("fork").Process(
        target=train.load_variable, args=(path, "w")
    )
    with reader._lock:
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_threads(tmp_path):
    paths = [save(tmp_path / f"m{i}", i) for i in range(6)]
    order = sorted(list(range(6)) * 20) + list(range(6)) * 10
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda i: train.load_variable(paths[i], "w"), order)) == order
