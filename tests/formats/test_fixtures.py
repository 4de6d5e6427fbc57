"""Read what TensorFlow 0.12, 1.15 and 2.21 wrote, and write it again."""

import numpy as np
import pytest

import tfckpt
from tests.helpers.samples import HOLDS
from tests.helpers.support import digest
from tests.helpers.written import CASES, described, path_of, written


@pytest.mark.parametrize("layout", ["whole", "partitioned"])
def test_the_fixtures_have_every_dtype(layout):
    def found(format):
        return {t["dtype"] for t in CASES[f"2.21/{format}-{layout}"]["tensors"].values()}

    assert found("v1") == set(HOLDS["v1"])
    assert found("v2") == set(HOLDS["v2"])


@written()
@pytest.mark.parametrize("mmap", [True, False])
def test_open(case, mmap):
    with tfckpt.open(path_of(case), mmap=mmap) as ckpt:
        assert ckpt.format == case["format"]
        assert described(ckpt) == case["tensors"]
        assert tfckpt.verify(ckpt).problems == []


@written()
@pytest.mark.parametrize("copy", [True, False])
def test_load(case, copy):
    expected = {name: t for name, t in case["tensors"].items() if t["sha256"]}
    arrays = tfckpt.load(path_of(case), expected, copy=copy)
    for name, tensor in expected.items():
        array, dtype = arrays[name], tensor["dtype"].removeprefix("q").replace("string", "object")
        assert type(array) is np.ndarray
        assert (array.dtype.name, list(array.shape)) == (dtype, tensor["shape"])
        assert (digest(array), array.flags.writeable) == (tensor["sha256"], copy), name


# In V1, only 0.12 doesn't sort its list of tensors.
@written("v2-whole", "v2-partitioned", "interleaved", "variant", "1.15/v1-whole", "2.21/v1-whole")
def test_a_copy_is_identical(case, tmp_path):
    tfckpt.convert(path_of(case), tmp_path / case["open"], format=case["format"])
    for file in tmp_path.iterdir():
        assert file.read_bytes() == (case["files"] / file.name).read_bytes(), file.name


@written("2.21")
@pytest.mark.parametrize("name", ["copy", "copy.npz"])
def test_a_conversion_loses_nothing(case, name, tmp_path):
    there = tfckpt.convert(path_of(case), tmp_path / name)
    back = tfckpt.convert(there, tmp_path / "back", format=case["format"])
    assert described(tfckpt.open(there)) == described(tfckpt.open(back)) == case["tensors"]


def test_a_variant_is_refused_and_spoils_nothing():
    path, name = path_of(CASES["2.21/v2-variant"]), "iterator/.ATTRIBUTES/ITERATOR_STATE"
    ckpt = tfckpt.open(path)
    for read in ckpt.__getitem__, lambda n: ckpt.tensors[n][0], lambda n: tfckpt.load(path, n):
        with pytest.raises(tfckpt.CheckpointError, match=r"ITERATOR_STATE.*only TensorFlow"):
            read(name)
    with pytest.warns(tfckpt.CheckpointWarning, match="ITERATOR_STATE"):
        arrays = tfckpt.load(path)
    assert arrays.keys() == ckpt.keys() - {name}
    assert arrays["w/.ATTRIBUTES/VARIABLE_VALUE"].tolist() == [1.5, 2.5]


@written("variant")
@pytest.mark.parametrize("compress", [False, True])
def test_an_object_based_checkpoint_comes_back_from_npz_identical(case, compress, tmp_path):
    there = tfckpt.convert(path_of(case), tmp_path / "a.npz", compress=compress)
    tfckpt.convert(there, tmp_path / "back" / case["open"])
    for file in (tmp_path / "back").iterdir():
        assert file.read_bytes() == (case["files"] / file.name).read_bytes(), file.name
