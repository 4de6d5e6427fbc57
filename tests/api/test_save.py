import collections
import os
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from tests.helpers.samples import FORMATS, sample
from tests.helpers.support import fingerprints, flip
from tests.helpers.written import CASES, described, path_of
from tfckpt.formats.v1 import writer as v1_writer

GRID = np.arange(4096, dtype=np.float32).reshape(64, 64)  # large enough to be written uncopied


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


class ArrayLike:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


class Lazy(ArrayLike):
    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype


class Chunked(Lazy):
    chunks = None

    def __init__(self, values):
        super().__init__(values)
        self.asked = []

    def __getitem__(self, index):
        self.asked.append(self.values[index].size)
        return self.values[index]


class Unwilling:
    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("detach it first")


def strings(items):
    return np.array(items, object)


INPUTS = {
    "int": (7, np.array(7)),
    "float": (0.1, np.float64(0.1)),
    "bool": (True, np.bool_(True)),
    "complex": (1j, np.complex128(1j)),
    "numpy scalar": (np.float16(2), np.float16(2)),
    "list": ([[1.5], [2]], np.array([[1.5], [2]])),
    "str": ("é\0", strings(b"\xc3\xa9\0")),
    "bytes": (b"\xff\0", strings(b"\xff\0")),
    "bytearray": (bytearray(b"a\0"), strings(b"a\0")),
    "numpy str": (np.str_("a"), strings(b"a")),
    "list of both": ([("é\0", b"\xff\0")], strings([[b"\xc3\xa9\0", b"\xff\0"]])),
    "S": (np.array([b"a", b"bc"]), strings([b"a", b"bc"])),
    "U": (np.array([["é", ""]], ">U2").T, strings([[b"\xc3\xa9"], [b""]])),
    "objects": (strings([["a", b"b"], ["c", b"d"]]).T, strings([[b"a", b"c"], [b"b", b"d"]])),
    "fortran": (np.asfortranarray(GRID), GRID),
    "strided": (GRID[::-1, ::2], GRID[::-1, ::2].copy()),
    "broadcast": (np.broadcast_to(GRID[0], (64, 64)), np.tile(GRID[0], (64, 1))),
    "big-endian": (GRID.astype(">f4"), GRID),
    "big-endian int": (np.array(-2, ">i2"), np.int16(-2)),
    "big-endian complex": ((GRID + 1j).astype(">c8"), (GRID + 1j).astype("c8")),
    "unaligned": (np.frombuffer(b"\0" + GRID.tobytes(), "f4", offset=1), GRID.ravel()),
    "subclass": (GRID.view(np.recarray), GRID),
    "buffer": (memoryview(b"ab"), np.uint8([97, 98])),
    "__array__": (ArrayLike(GRID.T), GRID.T.copy()),
    "lazy": (Lazy(GRID.astype(">f4")), GRID),
    "lazy strings": (Lazy(np.array(["a"])), strings([b"a"])),
    "chunked": (Chunked(GRID), GRID),
}


@pytest.mark.parametrize("format", ["v2", "v1", "npz"])
def test_inputs_of_every_kind(path, format):
    tfckpt.save(path, {name: given for name, (given, _) in INPUTS.items()}, format=format)
    expected = {name: array for name, (_, array) in INPUTS.items()}
    assert fingerprints(tfckpt.load(path)) == fingerprints(expected)


def test_any_mapping(path, tmp_path):
    np.savez(tmp_path / "a.npz", w=GRID)
    ckpt = tfckpt.open(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as npz:
        for mapping in npz, ckpt, ckpt.tensors, collections.ChainMap({"w": GRID}):
            assert (tfckpt.load(tfckpt.save(path, mapping))["w"] == GRID).all()
    with pytest.raises(ValueError, match="mapping of names to arrays, not list"):
        tfckpt.save(path, [GRID])


def test_a_chunked_array_is_computed_in_blocks(path):
    lazy = Chunked(np.arange(5 << 20, dtype=np.int32).reshape(1, 5, -1))
    assert (tfckpt.open(tfckpt.save(path, {"w": lazy}))["w"] == lazy.values).all()
    assert sum(lazy.asked) == lazy.values.size > max(lazy.asked)


def test_a_lazy_array_that_breaks_its_promise(path):
    lazy = Lazy(GRID)
    lazy.values = GRID[:1]
    with pytest.raises(tfckpt.CheckpointError, match=r"'w'.*promised float32 \[64, 64\]"):
        tfckpt.save(path, {"w": lazy})


def test_strings_in_memory_are_neither_padded_nor_joined(path):
    images = [bytes(1 << 20)] * 40 + [b""] * 200
    tracemalloc.start()
    try:
        tfckpt.save(path, {"images": images})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 << 20
    assert tfckpt.load(path)["images"].tolist() == images


@pytest.mark.filterwarnings("ignore:Creating an ndarray from ragged")
def test_all_problems_are_reported_together_before_anything_is_made(tmp_path):
    deep = Lazy(GRID)
    deep.shape = (1,) * 33
    bad = {
        "": 1,
        "\udcff": 1,
        "lone \ud800": 1,
        3: 1,
        "none": None,
        "nested": {"w": GRID},
        "ragged": [[1], [1, 2]],
        "mixed": [1, "a"],
        "huge": 2**70,
        "not text": "\ud800",
        "unwilling": Unwilling(),
        "deep": deep,
        "date": np.datetime64("2020"),
        "bfloat16": ml_dtypes.bfloat16(1),
    }
    with pytest.raises(tfckpt.CheckpointError, match=f"{len(bad)} tensors can't") as caught:
        tfckpt.save(tmp_path / "new" / "model", bad | {"fine": 1}, format="v1")
    assert [name for name in [*bad, "fine"] if ascii(str(name)) not in str(caught.value)] == [
        "fine"
    ]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["", "\0w"])
def test_names_that_v2_keeps_for_itself(path, name):
    with pytest.raises(ValueError, match="its name is empty or starts with a NUL"):
        tfckpt.save(path, {name: 1})


@pytest.mark.parametrize(
    ("typed", "format", "returned", "found"),
    [
        ("a/b/model.ckpt", None, "a/b/model.ckpt", "v2"),
        ("model.index", None, "model", "v2"),
        ("folder/", None, "folder/.index", "v2"),
        ("model.NPZ", None, "model.NPZ", "npz"),
        ("model.safetensors", None, "model.safetensors", "safetensors"),
        ("model.npz", "v1", "model.npz", "v1"),
    ],
)
def test_the_path_and_the_format(tmp_path, monkeypatch, typed, format, returned, found):
    monkeypatch.chdir(tmp_path)
    assert tfckpt.save(typed, {"w": 1}, format=format).replace(os.sep, "/") == returned
    assert tfckpt.open(returned).format == found


@pytest.mark.parametrize("name", ["model.index", "model.data-00000-of-00001"])
def test_another_format_cannot_take_the_place_of_a_v2_file(path, name):
    tfckpt.save(path, {"w": 1})
    with pytest.raises(ValueError, match="only V2"):
        tfckpt.save(path.with_name(name), {"w": 2}, format="v1")
    assert tfckpt.load(path) == {"w": 1}


@pytest.mark.parametrize("format", FORMATS)
def test_saving_to_a_pattern_is_not_silently_lost(path, format):
    pattern = tfckpt.save(path, {"a": 1, "b": 2}, format="v1", max_shard_size=1)
    with pytest.raises(ValueError, match="sharded V1"):
        tfckpt.save(pattern, {"a": 3}, format=format)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "h5"}, "npz, safetensors, v1, v2"),
        ({"compress": True}, "compress is for npz"),
        ({"format": "v1", "alignment": 64}, "alignment is for v2"),
        ({"format": "npz", "max_shard_size": 9}, "max_shard_size is for v2 and v1"),
        *(({"alignment": value}, "alignment must") for value in (0, -1, 1.5, "64", 2**40)),
        *(({"max_shard_size": v}, "like '2GB'") for v in (0, -1, "", "GB", "2 lb", "0.1", True)),
        ({"threads": 0}, "threads must"),
    ],
    ids=str,
)
def test_wrong_options(path, options, message):
    with pytest.raises(ValueError, match=message):
        tfckpt.save(path, {"w": 1}, **options)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    ("limit", "sizes"),
    [
        (1, [400, 600, 24, 3000, 8]),
        (1000, [1000, 24, 3000, 8]),
        (1e3, [1000, 24, 3000, 8]),
        ("1kB", [1000, 24, 3000, 8]),
        (" 1 KiB", [1024, 3000, 8]),
        ("4.02k", [1024, 3008]),
        ("2GB", [4032]),
    ],
)
def test_max_shard_size(tmp_path, limit, sizes):
    tensors = {f"{n}": sample("float32", (n // 4,)) for n in (400, 600, 24, 3000, 0, 8)}
    v2, v1 = (
        tfckpt.save(tmp_path / f, tensors, format=f, max_shard_size=limit) for f in FORMATS[:2]
    )
    assert [file.stat().st_size for file in sorted(tmp_path.glob("v2.data-*"))] == sizes
    assert len(list(tmp_path.glob("v1*"))) == len(sizes)
    assert os.path.basename(v1) == (f"v1-?????-of-{len(sizes):05}" if sizes[1:] else "v1")
    assert fingerprints(tfckpt.load(v2)) == fingerprints(tfckpt.load(v1)) == fingerprints(tensors)


@pytest.mark.parametrize("format", ["v1", "v2"])
def test_shards_can_split_a_partitioned_tensor(path, format):
    case = CASES["2.21/v1-partitioned"]
    result = tfckpt.convert(path_of(case), path, format=format, max_shard_size=300)
    assert described(tfckpt.open(result)) == case["tensors"]


def test_damage_found_while_planning_shards_names_the_tensor(path):
    tfckpt.save(path, {"words": ["a", "b"]})
    flip(f"{path}.data-00000-of-00001", 0)
    with pytest.raises(tfckpt.CorruptCheckpointError, match="tensor 'words'"):
        tfckpt.convert(path, path.with_name("copy"), max_shard_size=100)


@pytest.mark.parametrize("limit", [None, 200])
def test_alignment(path, limit):
    tensors = {"words": strings([b"abc"])} | {f"{n}": sample("int8", (n,)) for n in (1, 64, 65, 3)}
    ckpt = tfckpt.open(tfckpt.save(path, tensors, alignment=np.int64(64), max_shard_size=limit))
    assert fingerprints(ckpt) == fingerprints(tensors)
    assert {ckpt[name].ctypes.data % 64 for name in tensors if name != "words"} == {0}
    assert all(file.stat().st_size <= (limit or 400) for file in path.parent.glob("*.data-*"))


@pytest.mark.parametrize("dtype", ["float32", "int8", "string"])
@pytest.mark.parametrize("shape", [(900,), (2, 3, 150), (90, 10)])
def test_v1_slices_what_is_past_its_limit(path, monkeypatch, dtype, shape):
    monkeypatch.setattr(v1_writer, "MESSAGE_LIMIT", 4096)
    tensors = {"w": sample(dtype, shape)}
    ckpt = tfckpt.open(tfckpt.save(path, tensors, format="v1"))
    assert fingerprints(ckpt) == fingerprints(tensors)
    assert len(ckpt.tensors["w"]._array.partitions) > 1
    monkeypatch.setattr(v1_writer, "MESSAGE_LIMIT", 3000)  # slices of slices
    again = tfckpt.convert(ckpt, path.with_name("again"), format="v1")
    assert fingerprints(tfckpt.load(again)) == fingerprints(tensors)


def test_v1_cannot_slice_one_string(path, monkeypatch):
    monkeypatch.setattr(v1_writer, "MESSAGE_LIMIT", 4096)
    with pytest.raises(ValueError, match=r"'w'.*Save as V2"):
        tfckpt.save(path, {"w": bytes(5000)}, format="v1")


def test_masked_values_are_refused_and_not_saved_as_numbers(tmp_path):
    with pytest.raises(tfckpt.CheckpointError, match="masked"):
        tfckpt.save(tmp_path / "m", {"w": np.ma.array([1, 2], mask=[True, False])})


@pytest.mark.parametrize("format", ["v1", "v2", "npz", "safetensors"])
def test_an_error_of_the_input_is_not_blamed_on_the_output(tmp_path, format):
    class Lazy:
        shape, dtype = (3,), np.dtype("f4")

        def __array__(self, dtype=None, copy=None):
            (tmp_path / "gone.h5").read_bytes()

    with pytest.raises(FileNotFoundError, match=r"gone\.h5: tensor 'w': cannot read its values"):
        tfckpt.save(tmp_path / "out", {"w": Lazy()}, format=format)
    assert not list(tmp_path.iterdir())


MASKED = np.ma.array([1.0, 2.0], mask=[False, True])


@pytest.mark.parametrize("value", [[MASKED], ([[3, 4], MASKED],), [1.0, np.ma.masked]], ids=str)
def test_masked_values_inside_lists_are_refused(tmp_path, value):
    with pytest.raises(ValueError, match="masked"):
        tfckpt.save(tmp_path / "m", {"w": value})
    path = tfckpt.save(tmp_path / "m", {"w": [np.ma.array([1, 2], mask=False)]})
    assert tfckpt.load(path)["w"].tolist() == [[1, 2]]
