import os
import pickle

import numpy as np
import pytest

import tfckpt.compat as tf
from tests.helpers import gfile_calls

gfile = tf.io.gfile
TEXT = "caf\xe9\r\nend\n"


@pytest.fixture(params=["disk", "url"])
def top(request, tmp_path):
    files = {"a/config.json": TEXT.encode(), "a/m.index": b"", "b/m.index": b""}
    if request.param == "disk":
        for name, data in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(data)
        yield tmp_path.as_posix()
    else:
        memory = pytest.importorskip("fsspec").filesystem("memory")
        memory.pipe({f"/gfile/{name}": data for name, data in files.items()})
        yield "memory://gfile"
        memory.rm("/gfile", recursive=True)


def test_looking(top):
    names = ["a", "a/", "a/m.index", "a/m", "c/"]
    assert [gfile.exists(f"{top}/{name}") for name in names] == [True, True, True, False, False]
    assert [gfile.isdir(f"{top}/{name}") for name in names] == [True, True, False, False, False]
    assert not tf.gfile.Exists("")
    assert gfile.listdir(f"{top}/a") == ["config.json", "m.index"]


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*/m.ind?x", ["a/m.index", "b/m.index"]),
        ("a/*.json", ["a/config.json"]),
        ("a/m.index", ["a/m.index"]),
        ("*.index", []),
        ("c/*", []),
    ],
)
def test_glob(top, pattern, found):
    paths = [path.replace(os.sep, "/") for path in gfile.glob(f"{top}/{pattern}")]
    assert paths == [f"{top}/{name}" for name in found]


def test_reading(top):
    for mode, expected in ("r", TEXT), ("rb", TEXT.encode()):
        with gfile.GFile(f"{top}/a/config.json", mode) as file:
            assert file.read() == expected


@pytest.mark.parametrize("call", [gfile.GFile, gfile.listdir])
def test_absent(top, call):
    with pytest.raises(tf.errors.NotFoundError, match="absent"):
        call(f"{top}/absent")


def test_writing(tmp_path):
    gfile.makedirs(tmp_path / "a" / "b")
    with tf.gfile.Open(tmp_path / "a" / "b" / "c", "w") as file:
        file.write(TEXT)
    assert (tmp_path / "a" / "b" / "c").read_bytes() == TEXT.encode()


def test_only_local_files_are_written():
    pytest.importorskip("fsspec")
    with pytest.raises(tf.errors.UnimplementedError, match="only local files"):
        gfile.GFile("memory://gfile/new", "w")


@pytest.mark.parametrize("call", gfile_calls.CALLS)
def test_the_same_as_tensorflow(tmp_path, monkeypatch, call):
    monkeypatch.chdir(tmp_path)
    assert gfile_calls.outcome(tf, call) == gfile_calls.CALLS[call]


@pytest.mark.parametrize(
    ("dump", "load"),
    [
        (np.save, np.load),
        (np.savez, lambda file: np.load(file)["arr_0"]),
        (lambda file, values: pickle.dump(values, file), pickle.load),
    ],
)
def test_other_libraries_take_it_as_a_file(tmp_path, dump, load):
    with open(tmp_path / "f", "wb") as plain:
        dump(plain, np.arange(20))
    with gfile.GFile(tmp_path / "f", "rb") as file:
        assert load(file).tolist() == list(range(20))


def test_reading_into_a_buffer(top):
    with gfile.GFile(f"{top}/a/config.json", "rb") as file:
        assert file.readinto(buffer := bytearray(3)) == 3
    assert buffer == b"caf"
