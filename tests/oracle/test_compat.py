"""The same calls on tfckpt.compat and on TensorFlow, with files that TensorFlow wrote."""

import os

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.tools import inspect_checkpoint

import tfckpt.compat as ours
from tests.helpers import gfile_calls
from tests.helpers.support import ROOT, flip

DATA = ".data-00000-of-00001"
NUMERIC = [
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "bool",
    "complex64",
    "complex128",
]
QUANTIZED = ["qint8", "quint8", "qint16", "quint16", "qint32"]


def save(path, tensors, slices=None):
    tf.raw_ops.SaveV2(
        prefix=str(path),
        tensor_names=list(tensors),
        shape_and_slices=slices or [""] * len(tensors),
        tensors=list(tensors.values()),
    )
    return str(path)


def described(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.flags.writeable, value.tolist()
    return type(value), value


@pytest.fixture(params=["v2", "v1", "objects", "sample"])
def path(request, tmp_path):
    tensors = {"words": tf.constant([b"", b"\xff\0"]), "caf\xe9": tf.constant(b"a\0")}
    for name in NUMERIC if request.param == "v2" else ["float32", "int64", "bool"]:
        for shape in (), (2, 3), (0, 2):
            values = np.arange(np.prod(shape, dtype=int)).reshape(shape) + 1
            tensors[f"{name}/{len(shape)}{values.size}"] = tf.cast(values, name)
    if request.param == "v2":
        for name in QUANTIZED:
            tensors[name] = tf.constant(np.ones(2, getattr(tf, name).as_numpy_dtype))
        return save(tmp_path / "m", tensors)
    if request.param == "v1":
        names, data = list(tensors), list(tensors.values())
        tf.raw_ops.Save(filename=str(tmp_path / "m"), tensor_names=names, data=data)
        return str(tmp_path / "m")
    if request.param == "objects":
        return tf.train.Checkpoint(w=tf.Variable([1.0, 2.0])).save(str(tmp_path / "m"))
    return ROOT / "examples" / "sample"


def test_reading(path):
    listed = tf.train.list_variables(path)
    assert ours.train.list_variables(path) == listed
    mine, theirs = ours.train.load_checkpoint(path), tf.train.load_checkpoint(path)
    assert mine.get_variable_to_shape_map() == theirs.get_variable_to_shape_map()
    assert sorted(mine.debug_string().split(b"\n")) == sorted(theirs.debug_string().split(b"\n"))
    my_dtypes, their_dtypes = mine.get_variable_to_dtype_map(), theirs.get_variable_to_dtype_map()
    for name, _ in listed:
        assert my_dtypes[name].name == their_dtypes[name].name
        expected = described(theirs.get_tensor(name))
        assert described(mine.get_tensor(name)) == expected
        assert described(ours.train.load_variable(path, name + ":0")) == expected
        for asked in name, name + ":0", name.encode():
            assert mine.has_tensor(asked) is theirs.has_tensor(asked)


@pytest.mark.parametrize("name", [*NUMERIC, *QUANTIZED, "string"])
def test_dtypes(name):
    def facts(dtype):
        fields = ["name", "as_numpy_dtype", "as_datatype_enum", "is_floating", "is_integer"]
        equalities = [dtype == other for other in ("int8", np.int8, np.dtype("f4"), 1, None)]
        return [repr(dtype), str(dtype), *(getattr(dtype, field) for field in fields), *equalities]

    assert facts(getattr(ours, name)) == facts(getattr(tf, name))


def plain(path):
    return save(path, {"w": tf.ones(9)})


FAILURES = {
    "no checkpoint": lambda p: None,
    "empty folder": os.mkdir,
    "no table": lambda p: tf.io.write_file(p, "x" * 100),
    "no such name": lambda p: save(p, {"v": tf.ones(9)}),
    "damaged index": lambda p: flip(plain(p) + ".index", 12),
    "damaged data": lambda p: flip(plain(p) + DATA, 0),
    "missing data": lambda p: os.remove(plain(p) + DATA),
    "truncated data": lambda p: os.truncate(plain(p) + DATA, 5),
    "gap": lambda p: save(p, {"w": tf.ones(2)}, ["4 0,2"]),
    "variant": lambda p: save(p, {"w": tf.raw_ops.OptionalFromValue(components=[tf.ones(1)])}),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_what_catches_tensorflows_error_catches_ours(tmp_path, failure):
    path = str(tmp_path / "m")
    FAILURES[failure](path)
    with pytest.raises((tf.errors.OpError, ValueError, IndexError)) as caught:
        tf.train.load_variable(path, "w")
    is_op_error = isinstance(caught.value, tf.errors.OpError)
    with pytest.raises(getattr(ours.errors, caught.typename) if is_op_error else caught.type):
        ours.train.load_variable(path, "w")


def test_error_codes():
    for name in dir(ours.errors):
        if name.endswith("Error") and name[0] != "_" and name != "OpError":
            mine, theirs = (getattr(each.errors, name)(None, None, "why") for each in (ours, tf))
            assert (mine.error_code, mine.message) == (theirs.error_code, theirs.message)


@pytest.mark.parametrize("folder", ["run", "run/", "./run", "{}/run", "absent", "."])
@pytest.mark.parametrize("writer", ["manager", "absolute"])
def test_state(tmp_path, monkeypatch, folder, writer):
    monkeypatch.chdir(tmp_path)
    checkpoint = tf.train.Checkpoint(w=tf.Variable(1))
    manager = tf.train.CheckpointManager(checkpoint, "run", 2)
    for _ in range(3):
        manager.save() if writer == "manager" else checkpoint.save(str(tmp_path / "run" / "m"))

    def facts(train, folder=folder.format(tmp_path)):  # noqa: B008
        state = train.get_checkpoint_state(folder)
        return train.latest_checkpoint(folder), state and (
            state.model_checkpoint_path,
            list(state.all_model_checkpoint_paths),
            list(state.all_model_checkpoint_timestamps),
            state.last_preserved_timestamp,
        )

    assert facts(ours.train) == facts(tf.train)


def test_gfile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d").mkdir()
    for name in "d/a.txt", "d/.b.txt":
        (tmp_path / name).write_bytes("caf\xe9\n\nend".encode())

    def facts(gfile):
        for path in "d", "d/", "d/a.txt", "absent", ".":
            yield gfile.exists(path), gfile.isdir(path)
        yield sorted(gfile.listdir("d")), sorted(gfile.glob("d/*.txt")), gfile.glob("d/a.txt")
        for mode in "r", "rb":
            with gfile.GFile("d/a.txt", mode) as file:
                yield file.readline(), file.read()

    assert list(facts(ours.io.gfile)) == list(facts(tf.io.gfile))


@pytest.mark.parametrize("call", gfile_calls.CALLS)
def test_the_recorded_gfile_results_are_tensorflows(tmp_path, monkeypatch, call):
    monkeypatch.chdir(tmp_path)
    assert gfile_calls.outcome(tf, call) == gfile_calls.CALLS[call]


@pytest.mark.parametrize(
    "arguments",
    [("", True), ("", False), ("", False, True, "^a"), ("a", False), ("absent", False)],
)
def test_inspect_checkpoint(tmp_path, capsys, arguments):
    path, values = str(tmp_path / "m"), [tf.eye(2), tf.constant("s"), tf.constant(3)]
    tf.raw_ops.SaveV2(
        prefix=path, tensor_names=list("abc"), shape_and_slices=[""] * 3, tensors=values
    )
    printed = []
    for module in inspect_checkpoint, ours.python.tools.inspect_checkpoint:
        module.print_tensors_in_checkpoint_file(path, *arguments)
        printed.append(sorted(capsys.readouterr().out.split("\n")))  # TF's listing has no order
    assert printed[0] == printed[1]
    for name in "m", "m.index", "?", "", "absent":
        prefix = str(tmp_path / name)
        assert ours.train.checkpoint_exists(prefix) == tf.compat.v1.train.checkpoint_exists(prefix)


def test_tensorflow_works_after_being_stood_in_for():
    with ours.as_tensorflow():
        import tensorflow.compat.v1 as inside
    import tensorflow.compat.v1 as after

    assert inside is ours.v1
    assert after.add(1, 2).numpy() == 3
