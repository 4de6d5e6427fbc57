import io
import pickle
import zipfile

import numpy as np
import pytest

import tfckpt
from tests.helpers.runs import fails, make, put, state
from tests.helpers.support import FIXTURES
from tfckpt.formats import sniff
from tfckpt.storage.source import Memory


def zipped(*names):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name in names:
            content = b"\x89HDF\r\n" if name.endswith(".h5") else b"\x80\2}"
            archive.writestr(name, content.ljust(5000))
    return out.getvalue()


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
META = b"\x0a\x9b\x0e\x12\xeb\x0d\x0a\x5e\x0a\x10AssignVariableOp"
TFJS = b'{"format": "layers-model", "modelTopology": {}, "weightsManifest": []}'
SHARDED = b'{\n  "metadata": {"total_size": 8},\n  "weight_map": {"w": "m-00001-of-00002.%b"}}'
FILES = [
    ("empty file", b""),
    ("Git LFS pointer.*git lfs pull", LFS),
    ("Git LFS pointer", LFS.replace(b"\n", b"\r\n")),
    ("web page", b"\n\n\n\n<!DOCTYPE html>\n<html lang='en'>"),
    ("web page", b"<!-- saved from url=(0014) -->\r\n<HTML>"),
    ("error page", b"<?xml version='1.0'?><Error><Code>AccessDenied</Code></Error>"),
    ("symlink", b"../runs/3/model-301.index"),
    ("symlink", b"/data/blobs/5f3a"),
    (r"PyTorch file \(zip", zipped("archive/data.pkl", "archive/data/0", "archive/version")),
    (r"PyTorch file \(zip", zipped("archive/data.pkl", "archive/data/0")[:6000]),
    (r"PyTorch file \(zip", b"PK\3\4" + bytes(22) + b"\n\0\x18\0jit/data/0FB\x14\0" + b"Z" * 20),
    *(("PyTorch file", pickle.dumps(0x1950A86A20F9469CFC6C, protocol)) for protocol in (2, 4)),
    *(("pickle", pickle.dumps({"w": [1.0]}, protocol)) for protocol in (2, 3, 5)),
    (r"\.keras", zipped("metadata.json", "config.json", "model.weights.h5")),
    ("HDF5", b"\x89HDF\r\n\x1a\n" + bytes(50)),
    ("HDF5", bytes(512) + b"\x89HDF\r\n\x1a\n"),
    ("NumPy", b"\x93NUMPY\1\0v\0{'descr': '<f8'"),
    ("Flax", b"\x82\xa6params\x80\xa4step\1"),
    ("Flax", b"\x81\xa10\x81\xa6kernel\xc0"),
    ("Flax", b"\xde\0\x14\xd9\x28" + b"x" * 40 + b"\x80"),
    ("TFLite", b"\x1c\0\0\0TFL3\x14\0 \0"),
    ("ONNX", b"\x08\x08\x12\x07tf2onnx\x1a\x061.16.1:\x90\x03\x0a"),
    ("ONNX", b"\x08\x0a:\x90\x03\x0a\x12"),
    ("GGUF", b"GGUF\3\0\0\0"),
    ("TensorFlow.js", TFJS),
    ("TensorFlow.js", b'[{"paths": ["group1-shard1of1"], "weights": []}]'),
    ("sharded safetensors", SHARDED % b"safetensors"),
    ("sharded PyTorch", SHARDED % b"bin"),
    ("7z", b"7z\xbc\xaf\x27\x1c\0\4"),
    ("RAR", b"Rar!\x1a\x07\x01\0"),
    ("zstd", b"\x28\xb5\x2f\xfd\x04\x58"),
    ("event file", b">\0\0\0\0\0\0\0\xd9\xd2@\xe7\t\0\0@ \x97\xcb\xdaA\x1a\rbrain.Event:2"),
    ("macOS", b"\0\5\x16\7\0\2\0\0Mac OS X"),
]
# These open when they are named, so they are mistakes only in the place of another file.
GRAPHS = [
    ("SavedModel's graph", b"\x08\x01\x12\xd2\x83\x01" + META),
    ("GraphDef", b"\x0a\x36\x0a\x01x\x12\x0bPlaceholder"),
    ("GraphDef", b'node {\n  name: "x"\n  op: "NoOp"'),
]


def each_of(files):
    return pytest.mark.parametrize(("cause", "content"), files, ids=[cause for cause, _ in files])


# Each sample is tried once, by name or in place of an index. Every other place gets two of them:
# one that a failed download leaves, and one of another format.
TWO = [next(file for file in FILES if word in file[0]) for word in ("LFS", "HDF5")]
two_files = each_of(TWO)


def sample(content, name="model.ckpt"):
    return sniff.sample(Memory(content, name), name)


def test_every_row_has_an_example():
    samples = [sample(content) for _, content in FILES + GRAPHS] + [sample(META, "m.meta")]
    samples.append(sample(b"\1", "group1-shard1of1.bin"))
    assert [row.what for row in sniff.TABLE if not any(map(row.matches, samples))] == []


@each_of(FILES)
def test_each_is_named(tmp_path, cause, content):
    fails(put(tmp_path, "model.ckpt", content), f"this is .*{cause}", ValueError)


@two_files
@pytest.mark.parametrize("name", ["model.ckpt", "checkpoint", "m-00000-of-00001"])
def test_by_file_and_by_folder(tmp_path, cause, content, name):
    file = put(tmp_path / "run", name, content)
    put(tmp_path / "run", "LICENSE", "Do as you please.\n")
    for path in file, file.parent, tmp_path:
        assert fails(path, f"this is .*{cause}", ValueError).file == str(file)


@two_files
def test_named_by_a_state_file(tmp_path, cause, content):
    make(tmp_path, "m-1", kind="v1")
    put(tmp_path, "m-2", content)
    fails(state(tmp_path, "m-2"), f"m-2: this is .*{cause}")


@each_of(TWO + GRAPHS)
def test_in_place_of_the_index(tmp_path, cause, content):
    members = make(tmp_path, "m")
    members[-1].write_bytes(content)
    for path in tmp_path, tmp_path / "m", *members:
        assert fails(path, f"this is .*{cause}").file == str(members[-1])


@two_files
@pytest.mark.parametrize("kind", ["v2", "v1-sharded"])
def test_in_place_of_the_data(tmp_path, kind, cause, content):
    members = make(tmp_path, "m", kind=kind)
    members[1].write_bytes(content)
    for path in tmp_path, tmp_path / "m", *members:
        assert fails(path, f"this is .*{cause}").file == str(members[1])


def test_a_meta_file_with_no_weights(tmp_path):
    meta = put(tmp_path, "m.ckpt.meta", META)
    for path in meta, tmp_path / "m.ckpt", tmp_path:
        fails(path, "a graph and no weights.*m.ckpt.index")


def test_a_folder_is_explained_by_its_weights_and_not_its_logs(tmp_path):
    examples = dict(FILES)
    put(tmp_path, "events.out.tfevents.1", examples["event file"] + bytes(9999))
    put(tmp_path, "labels.xml", "<?xml version='1.0'?><annotation/>")
    put(tmp_path, ".gitkeep", "")
    fails(tmp_path, "event file")
    put(tmp_path, "weights.h5", examples["HDF5"])
    fails(tmp_path, "weights.h5: this is an HDF5 file")


def test_a_tensorflow_js_folder(tmp_path):
    shard = put(tmp_path, "web/group1-shard1of1.bin", np.ones(4, "f4").tobytes())
    fails(shard, "a shard of a TensorFlow.js model")
    model = put(tmp_path, "web/model.json", TFJS)
    put(tmp_path, "web/config.json", '{"size": 3}')
    for path in model, model.parent, tmp_path:
        assert fails(path, "this is a TensorFlow.js model").file == str(model)


@pytest.mark.parametrize("format", ["v1", "v2"])
def test_a_checkpoint_may_hold_any_of_them(tmp_path, format):
    for number, (_, content) in enumerate(FILES):
        tensors = {"t": np.frombuffer(content, np.uint8)}
        path = tfckpt.save(tmp_path / f"m{number}", tensors, format=format)
        assert tfckpt.open(path)["t"].tobytes() == content


def test_real_files_match_no_row():
    files = [
        file for file in FIXTURES.glob("[0-9]*/*") if file.is_file() and file.suffix != ".meta"
    ]
    samples = [sample(file.read_bytes(), file.name) for file in files if file.stat().st_size]
    assert len(samples) > 20
    assert [s.name for s in samples if sniff.identify(s, sniff.TABLE, "")] == []


def test_weights_match_no_row():
    """Or a truncated data file would be blamed on another framework."""
    weights = np.random.default_rng(0).normal(0, 0.1, (5000, 16)).astype(np.float32)
    samples = (sample(row.tobytes()) for row in weights)
    assert not any(sniff.identify(each, sniff.TABLE, "") for each in samples)
