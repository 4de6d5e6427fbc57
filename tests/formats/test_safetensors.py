import json
import pickle

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tfckpt
from tests.helpers.samples import HOLDS, as_tensorflow_gives, sample
from tests.helpers.support import fingerprints
from tests.helpers.written import CASES, path_of

RELEASE = tuple(map(int, safetensors.__version__.split(".")[:2]))
NEWER = {"complex64": (0, 7), "float8_e4m3fnuz": (0, 8), "float8_e5m2fnuz": (0, 8)}
DTYPES = [name for name in HOLDS["safetensors"] if NEWER.get(name, (0,)) <= RELEASE]
SHAPES = (), (0, 2), (3, 5)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.safetensors"


def test_we_read_what_the_library_writes_and_it_reads_ours(path):
    arrays = {f"{d}{shape}": sample(d, shape) for d in DTYPES for shape in SHAPES}
    safetensors.numpy.save_file(arrays, path, metadata={"format": "np"})
    assert fingerprints(tfckpt.load(path)) == fingerprints(arrays)
    theirs = dict(safetensors.deserialize(path.read_bytes()))
    tfckpt.save(path, arrays)
    assert dict(safetensors.deserialize(path.read_bytes())) == theirs


def test_the_library_gives_arrays_of_ours(path):
    arrays = {dtype: sample(dtype, (3,)) for dtype in ("bool", "bfloat16", "qint8", "float64")}
    tfckpt.save(path, {name: as_tensorflow_gives(name, array) for name, array in arrays.items()})
    assert fingerprints(safetensors.numpy.load_file(path)) == fingerprints(arrays)
    assert all(array.flags.aligned for array in tfckpt.open(path).values())
    with safetensors.safe_open(path, "numpy") as file:
        assert json.loads(file.metadata()["tfckpt.dtypes.v1"]) == {"qint8": "qint8"}


def test_a_variant_is_left_out_with_a_warning_and_the_object_graph_without(path):
    with pytest.warns(tfckpt.CheckpointWarning, match="ITERATOR_STATE") as caught:
        tfckpt.convert(path_of(CASES["2.21/v2-variant"]), path)
    assert len(caught) == 1 and "OBJECT_GRAPH" not in str(caught[0].message)
    assert caught[0].filename == __file__
    tfckpt.convert(path_of(CASES["2.21/v2-max-shard-size"]), path)
    assert {a.shape for a in safetensors.numpy.load_file(path).values()} == {(30,), (3, 5, 7)}


@pytest.mark.parametrize("name", ["__metadata__", "\udcff"], ids=ascii)
def test_names_that_it_cannot_hold(path, name):
    with pytest.raises(tfckpt.CheckpointError, match="its name must be"):
        tfckpt.save(path, {name: 1})


def metadata(path):
    with safetensors.safe_open(path, "np") as file:
        return file.metadata()


def test_metadata_survives_edits_and_can_be_added_to(tmp_path):
    safetensors.numpy.save_file({"w": np.ones(2)}, tmp_path / "a", {"format": "np", "by": "é"})
    view = tfckpt.open(tmp_path / "a").cast("float16").rename({"w": "v"}) | {"x": 1}
    assert metadata(tfckpt.save(tmp_path / "b.safetensors", view)) == {"format": "np", "by": "é"}
    path = tfckpt.convert(tmp_path / "a", tmp_path / "c.safetensors", metadata={"format": "pt"})
    assert metadata(path) == {"format": "pt", "by": "é"}
    assert tfckpt.load(tfckpt.save(tmp_path / "d.npz", view)).keys() == {"v", "x"}


@pytest.mark.parametrize(
    ("name", "value"), [("m.npz", {"a": "b"}), ("m.safetensors", {"a": 1}), ("m.safetensors", "a")]
)
def test_metadata_that_cannot_be_stored(tmp_path, name, value):
    with pytest.raises(ValueError, match="metadata"):
        tfckpt.save(tmp_path / name, {"w": 1}, metadata=value)


def test_a_header_over_the_limit_replaces_nothing(tmp_path, monkeypatch):
    path = tfckpt.save(tmp_path / "m.safetensors", {"old": 1})
    monkeypatch.setattr("tfckpt.formats.safetensors.writer.MAX_HEADER", 1000)
    with pytest.raises(ValueError, match="header would take"):
        tfckpt.save(path, {"x" * 1000: 1})
    assert tfckpt.load(path) == {"old": 1}


def test_a_dtypes_name_stays_text(tmp_path):
    header = json.dumps({"w": {"dtype": "\x1b[2J", "shape": [], "data_offsets": [0, 0]}}).encode()
    (tmp_path / "m").write_bytes(len(header).to_bytes(8, "little") + header)
    assert repr(tfckpt.open(tmp_path / "m").tensors["w"]) == "<Tensor 'w': \\x1b[2J [], 0 B>"


@pytest.mark.parametrize(("code", "size"), [("F4", 4), ("F6_E2M3", 6), ("F8_E8M0", 8)])
def test_packed_dtypes_are_listed_and_verified_but_not_read(path, tmp_path, code, size):
    header = json.dumps({"w": {"dtype": code, "shape": [8], "data_offsets": [0, size]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(size))
    tensor = pickle.loads(pickle.dumps(tfckpt.open(path).tensors["w"]))
    assert (tensor.tf_dtype, tensor.shape, tensor.nbytes) == (code, (8,), size)
    assert tfckpt.verify(path).ok and tfckpt.diff(path, path).same
    for call in tfckpt.load, lambda path: tfckpt.convert(path, tmp_path / "m.npz"):
        with pytest.raises(tfckpt.CheckpointError, match=code):
            call(path)
    path.write_bytes(path.read_bytes()[:-1])
    assert not tfckpt.verify(path).ok
