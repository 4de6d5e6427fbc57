"""What every format owes, as a source and as a target."""

import functools
import pickle
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from tests.helpers.samples import (
    EVERY_DTYPE,
    FORMATS,
    HOLDS,
    as_tensorflow_gives,
    is_mapped,
    reads,
    sample,
)
from tests.helpers.support import digest, fingerprints, flip
from tests.helpers.written import described
from tfckpt import formats

SHAPES = (), (0,), (3, 0, 2), (1,), (2, 3, 4), (1500,)
GUARDED = "v2", "v1", "npz"  # safetensors has no checksums
NAMES = ["a", "a/", "a/b", "a:0", "/abs", "../up", "é/重み/🙂", "a b\n\t\\", "[*?]", "x" * 5000]


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param


@pytest.fixture
def save(format, tmp_path):
    return functools.partial(tfckpt.save, tmp_path / "model", format=format)


def inputs(dtypes):
    """The tensors to save, and their description."""
    tensors, expected = {}, {}
    for dtype in dtypes:
        for shape in SHAPES:
            name, array = f"{dtype}{shape}", sample(dtype, shape)
            tensors[name] = as_tensorflow_gives(dtype, array)
            expected[name] = {"dtype": dtype, "shape": list(shape), "sha256": digest(array)}
    return tensors, expected


def test_every_format_is_under_contract():
    assert set(FORMATS) == {format.name for format in formats.writable()}


@pytest.mark.parametrize("target", FORMATS)
def test_every_bit_survives_a_conversion(format, target, save, tmp_path):
    tensors, expected = inputs(d for d in HOLDS[format] if d in HOLDS[target])
    source = save(tensors)
    result = tfckpt.convert(source, tmp_path / "result", format=target)
    for path, name in (source, format), (result, target):
        ckpt = tfckpt.open(path)
        assert (ckpt.format, described(ckpt)) == (name, expected)
        assert tfckpt.verify(path).problems == []


@pytest.mark.parametrize(
    "read",
    [
        lambda path: tfckpt.open(path),
        lambda path: tfckpt.open(path, mmap=False),
        lambda path: tfckpt.open(path, verify=False),
        lambda path: tfckpt.load(path),
        lambda path: tfckpt.load(path, copy=False, threads=1),
        lambda path: tfckpt.open(tfckpt.open(path).path).tensors,
        lambda path: pickle.loads(pickle.dumps(dict(tfckpt.open(path).tensors))),
    ],
    ids=["mapped", "unmapped", "unchecked", "copies", "views", "lazy", "pickled"],
)
def test_every_way_of_reading_agrees(format, save, read):
    arrays = {f"{d}{shape}": sample(d, shape) for d in HOLDS[format] for shape in SHAPES}
    assert fingerprints(read(save(arrays))) == fingerprints(arrays)


@pytest.mark.parametrize("index", [1, (..., slice(None, None, -2)), (1, 2, 3), slice(0)], ids=str)
def test_slices(format, save, index):
    arrays = {dtype: sample(dtype, (2, 3, 4)) for dtype in HOLDS[format]}
    for name, tensor in tfckpt.open(save(arrays)).tensors.items():
        found, expected = (np.array(x[index], tensor.dtype) for x in (tensor, arrays[name]))
        assert fingerprints({name: found}) == fingerprints({name: expected})


def test_what_it_cannot_hold_is_named_all_at_once(format, save, tmp_path):
    tensors = {d: as_tensorflow_gives(d, sample(d, (2,))) for d in EVERY_DTYPE}
    tensors["wide"] = np.zeros(2, "V3") if format != "npz" else np.zeros(2, [("a", object)])
    with pytest.raises(tfckpt.CheckpointError) as caught:
        save(tensors)
    message = str(caught.value)
    assert not list(tmp_path.iterdir())
    assert {name for name in tensors if f"'{name}'" not in message} == set(HOLDS[format])


def test_names_are_kept_exactly(save):
    tensors = {name: np.int32(i) for i, name in enumerate([*NAMES, "nul\0inside"])}
    assert tfckpt.load(save(tensors)) == tensors


def test_no_tensors(save):
    assert tfckpt.load(save({})) == {}


def test_many_tensors(save):
    tensors = {f"layer_{i}/{'w' * 120}": np.int16(i) for i in range(2100)}  # past one batch
    assert tfckpt.load(save(tensors)) == tensors


def test_equal_tensors_give_equal_files(format, tmp_path):
    tensors, _ = inputs(HOLDS[format])
    for threads in 1, 3:
        tfckpt.save(tmp_path / str(threads) / "model", tensors, format=format, threads=threads)
    one, three = ({f.name: f.read_bytes() for f in (tmp_path / n).iterdir()} for n in "13")
    assert one == three


def test_listing_reads_no_data(save):
    big = sample("float32", (1 << 18,))
    path = save({"a": big, "b": big})
    with reads() as log:
        ckpt = tfckpt.open(path)
        assert "a" in ckpt and "c" not in ckpt and "a" in ckpt.tensors and "a" in ckpt.keys()  # noqa: SIM118
        assert ckpt == ckpt != tfckpt.open(path) and ckpt != {"a": big, "b": big}
        assert (list(ckpt), len(ckpt)) == (["a", "b"], 2)
        assert "2 tensors" in repr(ckpt) and "float32 [262144]" in repr(ckpt.tensors["a"])
        assert [record["nbytes"] for record in ckpt.records()] == [big.nbytes] * 2
    assert 0 < sum(size for _, _, size in log) < big.nbytes // 2


def test_floats_are_mapped_not_copied(format, save):
    path = save({"w": sample("float32", (100, 300))})
    for default in tfckpt.open(path)["w"], tfckpt.load(path, copy=False)["w"]:
        assert is_mapped(default) == (format in ("v1", "v2"))
    ckpt = tfckpt.open(path, mmap=True)
    views = ckpt["w"], ckpt.tensors["w"][10:20], np.asarray(ckpt.tensors["w"])
    for view in *views, tfckpt.load(ckpt, copy=False)["w"]:
        assert is_mapped(view) and not view.flags.writeable
    assert np.shares_memory(ckpt["w"], ckpt["w"])
    for copy in tfckpt.load(path)["w"], np.array(ckpt.tensors["w"]):
        assert not is_mapped(copy) and copy.flags.writeable
    unmapped = tfckpt.open(path, mmap=False)["w"]
    assert not is_mapped(unmapped) and not unmapped.flags.writeable


@pytest.mark.parametrize("format", GUARDED)
@pytest.mark.parametrize(
    ("dtype", "target"), [(d, f) for d in ("float32", "string") for f in FORMATS if d in HOLDS[f]]
)
def test_damage_never_gets_a_fresh_checksum(save, dtype, target, tmp_path):
    marked = b"mark" * 150_000  # enough for its own block in V1
    path = save({"w": marked if dtype == "string" else np.frombuffer(marked, dtype)})
    file = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    flip(file, file.read_bytes().index(b"mark") + 300_000)
    before = set(tmp_path.iterdir())
    unchecked = tfckpt.open(path, verify=False)
    if dtype != "string":
        assert unchecked["w"].tobytes().count(b"lark") == 1
    for source in unchecked, {"w": unchecked.tensors["w"]}:
        with pytest.raises(tfckpt.CorruptCheckpointError) as caught:
            tfckpt.save(tmp_path / "copy", source, format=target)
        assert (caught.value.tensor, Path(caught.value.file)) == ("w", file)
    assert set(tmp_path.iterdir()) == before
