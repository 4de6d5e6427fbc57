import os
import pickle
import shutil

import ml_dtypes
import numpy as np
import pytest

import tfckpt
import tfckpt.compat as tf
from tests.helpers.support import ROOT, corpus, digest, flip

SAMPLE = ROOT / "examples" / "sample"
DATA = ".data-00000-of-00001"
TENSORS = {
    "z": np.arange(6, dtype=np.float32).reshape(2, 3),
    "large": np.arange(50_000, dtype=np.float64),
    "empty": np.zeros((0, 2), np.float16),
    "step": np.int64(7),
    "word": b"a\0",
    "words": np.array([b"", b"\xff"], object),
}


@pytest.fixture
def path(tmp_path):
    return tfckpt.save(tmp_path / "model", TENSORS)


@pytest.mark.parametrize("format", ["v1", "v2", "npz"])
@pytest.mark.parametrize("name", TENSORS)
def test_values_are_the_callers_own_or_scalars(tmp_path, format, name):
    path, given = tfckpt.save(tmp_path / "model", TENSORS, format=format), TENSORS[name]
    reader = tf.train.load_checkpoint(path)
    for read in [lambda: reader.get_tensor(name), lambda: tf.train.load_variable(path, name)] * 2:
        value = read()
        assert type(value) is type(given)
        if isinstance(given, np.ndarray):
            np.testing.assert_array_equal(value, given)
            assert value.dtype == given.dtype and value.flags.aligned
            value[...] = 1  # the next read must not see it
        else:
            assert value == given


def test_listings(path):
    shapes = {name: list(np.shape(value)) for name, value in TENSORS.items()}
    tf.train.list_variables(path)[0][1].append("must not stick")
    assert tf.train.list_variables(path) == sorted(shapes.items())
    reader = tf.compat.v1.train.NewCheckpointReader(os.fsencode(path))
    assert reader.get_variable_to_shape_map() == shapes
    assert reader.get_variable_to_dtype_map()["z"] == tf.float32
    assert [reader.has_tensor(name) for name in ("z", b"z", "z:0", "y")] == [1, 1, 0, 0]
    assert reader.debug_string() == (
        b"empty (DT_HALF) [0,2]\nlarge (DT_DOUBLE) [50000]\nstep (DT_INT64) []\n"
        b"word (DT_STRING) []\nwords (DT_STRING) [2]\nz (DT_FLOAT) [2,3]\n"
    )


def test_load_variable_strips_the_output_number_unless_only_the_whole_name_exists(tmp_path):
    path = tfckpt.save(tmp_path / "m", {"a": 1, "a:0": 2, "b:0": 3, "c": 4})
    assert [tf.train.load_variable(path, name) for name in ("a:0", "b:0", "c:0")] == [1, 3, 4]


@pytest.mark.parametrize(
    ("name", "numpy", "is_floating", "is_integer"),
    [
        ("float32", np.float32, True, False),
        ("bfloat16", ml_dtypes.bfloat16, True, False),
        ("int64", np.int64, False, True),
        ("bool", np.bool_, False, False),
        ("string", object, False, False),
        ("qint8", np.dtype([("qint8", np.int8)]), False, False),
    ],
)
def test_dtypes(tmp_path, name, numpy, is_floating, is_integer):
    values = np.array([b"a"], object) if name == "string" else np.zeros(1, numpy)
    reader = tf.train.load_checkpoint(tfckpt.save(tmp_path / "m", {"x": values}))
    dtype = reader.get_variable_to_dtype_map()["x"]
    assert (dtype.name, dtype.as_numpy_dtype) == (name, numpy)
    assert (dtype.is_floating, dtype.is_integer) == (is_floating, is_integer)
    assert dtype in {getattr(tf, name)} and dtype == name and dtype == numpy
    assert all(dtype != other for other in (tf.float64, "float64", np.float64, None))
    assert pickle.loads(pickle.dumps(dtype)) == dtype


@pytest.mark.parametrize(
    ("harm", "name", "kinds"),
    [
        (lambda p: None, "y", [tf.errors.NotFoundError]),
        (lambda p: os.remove(p + DATA), "z", [tf.errors.NotFoundError]),
        (
            lambda p: flip(p + DATA, 0),
            "z",
            [tf.errors.DataLossError, tfckpt.CorruptCheckpointError],
        ),
        (lambda p: flip(p + ".index", 9), "z", [tf.errors.DataLossError]),
        (lambda p: os.truncate(p + DATA, 5), "z", [tf.errors.OutOfRangeError, IndexError]),
    ],
)
def test_errors_are_tensorflows_and_ours(path, harm, name, kinds):
    harm(path)
    with pytest.raises(tf.errors.OpError) as caught:
        tf.train.load_variable(path, name)
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert all(isinstance(error, kind) for kind in [*kinds, tfckpt.CheckpointError])
        assert error.file.startswith(path) and error.file in error.message


def test_a_lack_of_room_is_no_data_loss(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "m.npz", w=np.array(["text"] * 999))
    monkeypatch.setenv("TFCKPT_SPOOL_LIMIT", "10")
    with pytest.raises(tf.errors.UnknownError, match="temporary space"):
        tf.train.load_variable(tmp_path / "m.npz", "w")


@pytest.mark.parametrize("call", [tf.train.load_checkpoint, tf.train.list_variables])
def test_paths_that_are_no_checkpoint(tmp_path, call):
    with pytest.raises(ValueError):
        call(tmp_path)
    with pytest.raises(tf.errors.NotFoundError):
        call(tmp_path / "absent")
    (tmp_path / "model.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(100))
    with pytest.raises(tf.errors.DataLossError, match="HDF5"):
        call(tmp_path / "model.h5")


def test_loaders_can_raise_the_errors_themselves():
    error = tf.errors.NotFoundError(None, None, "no weights")
    assert (error.message, error.error_code, error.op) == ("no weights", 5, None)


@pytest.mark.parametrize("folder", ["sample", "sample/", "./sample", SAMPLE])
def test_state_paths_are_joined_to_the_folder_as_it_was_spelled(monkeypatch, folder):
    monkeypatch.chdir(SAMPLE.parent)
    paths = [os.path.join(folder, f"model.ckpt-{step}") for step in (100, 200, 300)]
    state = tf.train.get_checkpoint_state(folder)
    assert state.all_model_checkpoint_paths == paths
    assert state.model_checkpoint_path == paths[-1]
    # On Windows it may have the other kind of slash.
    assert tf.train.latest_checkpoint(folder).replace(os.sep, "/") == paths[-1].replace(os.sep, "/")
    assert tf.train.load_variable(folder, "global_step") == 300


def test_no_latest_checkpoint_is_none(path, tmp_path):
    for folder in tmp_path, tmp_path / "absent", path + ".index":
        assert tf.train.latest_checkpoint(folder) is None
        assert tf.train.get_checkpoint_state(folder) is None
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "gone"')
    (tmp_path / "best").write_text('model_checkpoint_path: "model"')
    assert tf.train.latest_checkpoint(tmp_path) is None
    assert tf.train.get_checkpoint_state(tmp_path).model_checkpoint_path == str(tmp_path / "gone")
    assert tf.train.latest_checkpoint(tmp_path, "best") == path


def test_latest_checkpoint_of_a_moved_folder(path, tmp_path):
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/long/gone/model"')
    with pytest.warns(tfckpt.CheckpointWarning, match="/long/gone/model"):
        assert tf.train.latest_checkpoint(tmp_path) == path


def test_latest_checkpoint_in_an_archive(tmp_path):
    archive = shutil.make_archive(str(tmp_path / "run"), "zip", SAMPLE)
    assert tf.train.load_variable(tf.train.latest_checkpoint(archive), "global_step") == 300


@corpus("valid")
def test_published_checkpoints(case):
    path = os.path.join(case["files"], case["open"] or ".index")
    listed = dict(tf.train.list_variables(path))
    for name, tensor in case["tensors"].items():
        assert listed[name] == tensor["shape"]
        if tensor["sha256"]:
            value = tf.train.load_variable(path, name)
            value = np.array(value, object) if isinstance(value, bytes) else value
            assert digest(value) == tensor["sha256"], name


@pytest.mark.parametrize(
    ("other", "equal_to"),  # as in TensorFlow 2.21
    [
        *[(other, "float32") for other in (float, "float", 1, 1.0, np.zeros(2, "f4"))],
        *[(other, "string") for other in (object, np.str_, np.bytes_, np.dtype("S3"))],
        *[(other, None) for other in (int, complex, str, bytes, list, "int", "f4", np.floating)],
        ("double", "float64"),
        ("half", "float16"),
        (bool, "bool"),
        (np.longlong, "int64"),
    ],
)
def test_what_a_dtype_equals(other, equal_to):
    dtypes = [value for value in vars(tf).values() if isinstance(value, tf.DType)]
    assert [dtype.name for dtype in dtypes if dtype == other] == ([equal_to] if equal_to else [])
