import os
import sys
import warnings
import zipfile

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from tests.helpers.samples import BITS, EVERY_DTYPE, is_mapped, numpy_dtype, sample
from tests.helpers.support import FIXTURES, fingerprints
from tests.helpers.written import CASES, path_of
from tfckpt.formats.npz import zipper
from tfckpt.util import deflate

EXTENSIONS = [name for name in EVERY_DTYPE if hasattr(ml_dtypes, name)]
VARIANT = "iterator/.ATTRIBUTES/ITERATOR_STATE"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.npz"


def plain(path):
    with np.load(path) as file:
        return dict(file)


def strings(*items):
    return np.array(items, object)


@pytest.mark.parametrize(
    "names",
    [
        ["file", "allow_pickle", "args", "kwds", "arr_0", "files"],
        ["x", "x.npy"],
        ["x.npy", "x"],
        ["x.npy"],
        ["x", "x.npy.npy"],
        ["a", "a/", "a/b", "é"],
    ],
    ids=str,
)
@pytest.mark.parametrize("compress", [False, True])
def test_numpy_finds_each_tensor_under_its_name(path, names, compress):
    tensors = {name: np.int64(i) for i, name in enumerate(names)}
    tfckpt.save(path, tensors, compress=compress)
    assert plain(path) == tfckpt.load(path) == tensors
    assert list(plain(path)) == list(tfckpt.open(path)) == names


@pytest.mark.parametrize("names", [["x.npy", "x.npy.npy"], ["a\0", "a\\x00"], ["x" * 70_000]])
def test_names_that_numpy_would_confuse_are_refused(path, names):
    with pytest.raises(tfckpt.CheckpointError, match="name"):
        tfckpt.save(path, dict.fromkeys(names, 1))
    assert not list(path.parent.iterdir())


def test_names_that_zip_cannot_hold_are_spelled_out(path):
    tfckpt.save(path, {"a\0b": 1, "\udcff": 2})
    slash = "/" if os.name == "nt" else "\\"  # there, `zipfile` changes each backslash
    assert plain(path) == {f"a{slash}x00b": 1, f"{slash}xff": 2}
    assert tfckpt.load(path) == {"a\0b": 1, "\udcff": 2}


@pytest.mark.parametrize("name", EXTENSIONS)
def test_every_bit_pattern_is_widened_exactly(path, name):
    dtype = numpy_dtype(name)
    values = np.arange(1 << BITS.get(name, 8 * dtype.itemsize), dtype=f"u{dtype.itemsize}")
    tensors = {"all": values.view(dtype), "last": values.view(dtype)[-1]}
    tfckpt.save(path, tensors)
    wide = plain(path)["all"]
    assert wide.dtype == ("f4" if "float" in name else "u1" if name.startswith("u") else "i1")
    with np.errstate(invalid="ignore"):
        expected = tensors["all"].astype(np.float64)
        np.testing.assert_array_equal(wide.astype(np.float64), expected)
    assert (np.signbit(wide) == np.signbit(expected))[~np.isnan(expected)].all()
    assert fingerprints(tfckpt.load(path)) == fingerprints(tensors)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e3m4, [("a", ml_dtypes.bfloat16)]])
def test_a_dtype_that_would_come_back_as_void_is_refused(path, dtype):
    with pytest.raises(tfckpt.CheckpointError, match="npz can't hold"):
        tfckpt.save(path, {"w": np.ones(2, dtype)})


@pytest.mark.parametrize("longest", [3, 255, 256, 1 << 14, 1 << 16])
@pytest.mark.parametrize("compress", [False, True])
def test_strings_are_readable_and_keep_trailing_nuls(path, longest, compress):
    words = strings(b"a\0", b"", b"\0\0", b"\0b", b"x" * longest, b"end").reshape(2, 3)
    tfckpt.save(path, {"words": words}, compress=compress)
    found = plain(path)["words"]
    assert found.dtype == f"S{longest}"
    assert found.tolist() == [[b"a", b"", b""], [b"\0b", b"x" * longest, b"end"]]
    assert tfckpt.load(path)["words"].tolist() == words.tolist()


def test_one_huge_string_among_many_is_not_padded(path):
    words = strings(*[b"ab\0"] * 69_999, b"x" * 100_000).reshape(7, -1)
    tfckpt.save(path, {"words": words})
    assert path.stat().st_size < 1 << 20
    assert plain(path)["words"].tobytes() == b"".join(words.flat)
    assert tfckpt.load(path)["words"].tolist() == words.tolist()


def test_a_variant_is_opaque_bytes(path):
    source = path_of(CASES["2.21/v2-variant"])
    tfckpt.convert(source, path)
    opaque = plain(path)[VARIANT]
    with open(source + ".data-00000-of-00001", "rb") as data:
        assert opaque.dtype == np.uint8 and opaque.size and opaque.tobytes() in data.read()
    with pytest.raises(tfckpt.CheckpointError, match="variant"):
        tfckpt.open(path)[VARIANT]


def test_compress_deflates_across_slabs(path):
    tensors = {"w": np.arange(5 << 18, dtype=np.int32) % 7, "empty": np.zeros(0)}
    tfckpt.save(path, tensors, compress=True, threads=2)
    assert path.stat().st_size < tensors["w"].nbytes // 50
    assert fingerprints(plain(path)) == fingerprints(tfckpt.load(path)) == fingerprints(tensors)


@pytest.mark.parametrize("compress", [False, True])
def test_zip64(path, monkeypatch, compress):
    monkeypatch.setattr(zipper, "ZIP64_FROM", 1000)
    tensors = {"before": np.arange(3), "large": sample("float32", (500,)), "after": np.arange(3)}
    tfckpt.save(path, tensors | {"noted": "a"}, compress=compress)
    with zipfile.ZipFile(path) as file:
        assert [info.extra[:2] == b"\1\0" for info in file.infolist()] == [False, True, True, True]
    assert b"PK\6\6" in path.read_bytes()
    for found in plain(path), tfckpt.load(path):
        assert found.pop("noted") == b"a"
        assert fingerprints(found) == fingerprints(tensors)


def test_members_are_aligned(path):
    ckpt = tfckpt.open(
        tfckpt.save(path, {"x" * n: np.ones(n, "u1") for n in range(1, 70)}), mmap=True
    )
    assert {array.ctypes.data % 64 for array in ckpt.values()} == {0}


CUBE = np.arange(24).reshape(2, 3, 4)
RECORDS = np.array([(1, [2.5, 3], b"ab")] * 2, [("a", ">i2"), ("重", "<f4", 2), ("c", "S3")])
NUMPYS = {
    "fortran": np.asfortranarray(CUBE),
    "big": CUBE.astype(">f4"),
    "big complex fortran": np.asfortranarray(CUBE + 1j).astype(">c8"),
    "scalar": np.array(3, ">i2"),
    "empty": np.zeros((2, 0), ">f8"),
    "longdouble": CUBE.astype(np.longdouble),
    "datetime": CUBE.astype("M8[s]"),
    "big timedelta": CUBE.astype(">m8[ms]"),
    "records": RECORDS,
    "aligned records": np.ones(3, np.dtype([("a", "u1"), ("b", "f8")], align=True)),
    "void": np.frombuffer(b"abcdef", "V3"),
}


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("array", NUMPYS.values(), ids=NUMPYS)
def test_any_array_that_numpy_wrote(path, write, array):
    write(path, a=array)
    ckpt, expected = tfckpt.open(path), array.astype(array.dtype.newbyteorder("="))
    copy = tfckpt.convert(path, path.with_name("copy.npz"))
    for found in ckpt["a"], tfckpt.load(path)["a"], plain(copy)["a"]:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert (found == expected).all()
    if array.ndim:
        assert (ckpt.tensors["a"][1:, ..., None] == expected[1:, ..., None]).all()


@pytest.mark.parametrize("dtype", ["S", "<U", ">U"])
@pytest.mark.parametrize("order", "CF")
def test_strings_that_numpy_wrote(path, dtype, order):
    words = [["a", ""], ["b\0c", "d" if dtype == "S" else "é🙂"]]
    np.savez(path, a=np.array(words, dtype + "4", order=order))
    expected = [[word.encode() for word in row] for row in words]
    assert tfckpt.open(path).tensors["a"][1].tolist() == expected[1]
    assert tfckpt.load(tfckpt.convert(path, path.with_name("v2")))["a"].tolist() == expected


def test_stored_members_are_mapped(path):
    np.savez(path, c=CUBE, f=np.asfortranarray(CUBE))
    assert all(map(is_mapped, tfckpt.open(path, mmap=True).values()))


def test_a_pickled_member_is_refused_and_never_loaded(path):
    marker = path.with_name("unpickled")

    class Tell:
        def __reduce__(self):
            return open, (str(marker), "w")

    np.savez(path, pickled=np.array([Tell()]), fine=CUBE)
    ckpt = tfckpt.open(path)
    assert (ckpt["fine"] == CUBE).all()
    for read in lambda: ckpt["pickled"], lambda: tfckpt.convert(path, path.with_name("v2")):
        with pytest.raises(tfckpt.CheckpointError, match="pickled"):
            read()
    assert not marker.exists()


def test_layout_version_1_keeps_opening(tmp_path):
    """The file was written by release 1.0.0. Never write it again."""
    ckpt = tfckpt.open(FIXTURES / "layout-1.npz")
    expected = {
        "x": ("float32", [1.5, -2]),
        "x.npy": ("int64", 7),
        "nul\0": ("bool", [True]),
        "bfloat16": ("bfloat16", [1.5, -2]),
        "float8": ("float8_e4m3fn", [1.5, -2]),
        "int4": ("int4", [-8, 7]),
        "qint8": ("qint8", [-8, 7]),
        "padded": ("string", [[b"a\0", b""]]),
        "flat": ("string", [b"\0"] * 1000 + [b"x" * 2000]),
    }
    assert {n: (ckpt.tensors[n].tf_dtype, ckpt[n].tolist()) for n in expected} == expected
    assert ckpt.tensors["variant"].tf_dtype == "variant"
    assert tfckpt.verify(tfckpt.convert(ckpt, tmp_path / "v2")).ok


def test_zlib_stands_in_where_isal_has_no_wheel(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "isal", None)
    monkeypatch.setattr(deflate, "_library", deflate._library.__wrapped__)
    path = tfckpt.save(tmp_path / "m.npz", {"w": np.arange(9999)}, compress=True)
    with np.load(path) as loaded:
        assert loaded["w"].tolist() == tfckpt.load(path)["w"].tolist() == list(range(9999))


@pytest.mark.parametrize("mmap", [False, True])
def test_a_large_member_in_fortran_order(path, mmap):
    values = np.arange(1700 * 1500, dtype="f8").reshape(1700, 1500)
    np.savez(path, w=np.asfortranarray(values))
    checkpoint = tfckpt.open(path, mmap=mmap)
    assert np.array_equal(checkpoint.tensors["w"][5:900:7, 3], values[5:900:7, 3])
    assert np.array_equal(tfckpt.load(tfckpt.save(path.with_name("v2"), checkpoint))["w"], values)
    transposed = checkpoint.transpose({"w": (1, 0)})["w"]
    assert np.array_equal(transposed, values.T) and transposed.flags.c_contiguous


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("contents", ["", '{"layers": 12, "name": "model"}'])
def test_another_file_among_the_arrays_is_not_called_damaged(path, method, contents):
    np.savez(path, w=CUBE)
    with zipfile.ZipFile(path, "a", method) as archive:
        archive.writestr("notes/", "")
        archive.writestr("notes/config.json", contents)
    [problem] = tfckpt.verify(path).problems
    assert problem.tensor == "notes/config.json"
    assert "another file" in problem.message and "is damaged" not in problem.message
    rest = tfckpt.open(path).select(exclude="notes/*")
    assert fingerprints(tfckpt.load(rest)) == fingerprints({"w": CUBE})


def test_opening_leaves_the_warning_filters_alone(path):
    """Even for a moment, since other threads would see it, and could make it last."""
    np.savez(path, w=np.zeros((0, 20_251)))  # a header that no other test has put in the cache
    tfckpt.open(tfckpt.save(path.with_name("imports.npz"), {"w": 1})).close()
    filters, changed = warnings.filters, []
    before = list(filters)

    def watch(frame, event, argument):
        changed.append(warnings.filters is not filters or filters != before)

    sys.setprofile(watch)
    try:
        tfckpt.open(path).close()
    finally:
        sys.setprofile(None)
    assert changed and not any(changed)


def test_compressed_members_do_not_each_take_a_map(path):
    tensors = {f"w{n}": np.full(5000, n) for n in range(40)} | {"large": np.arange(300_000)}
    np.savez_compressed(path, **tensors)
    arrays = dict(tfckpt.open(path, mmap=True))
    assert fingerprints(arrays) == fingerprints(tensors)
    assert is_mapped(arrays["large"]) and sum(map(is_mapped, arrays.values())) <= 3
    assert not any(array.flags.writeable for array in arrays.values())


def test_compressed_numbers_load_with_no_temporary_space(tmp_path, monkeypatch):
    arrays = {"large": np.arange(3 << 20, dtype="f4"), "small": np.eye(3), "empty": np.ones(0)}
    np.savez_compressed(tmp_path / "m.npz", **arrays)
    monkeypatch.setenv("TFCKPT_SPOOL_LIMIT", "10")
    np.testing.assert_equal(tfckpt.load(tmp_path / "m.npz"), arrays)
