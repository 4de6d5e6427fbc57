import ml_dtypes
import numpy as np
import pytest

import tfckpt
from tests.helpers import forge
from tests.helpers.support import flip

DATA = "m.data-00000-of-00001"


@pytest.mark.parametrize("threads", [1, 3])
def test_goes_on_past_bad_tensors_of_every_size(tmp_path, threads):
    sizes = {"a": 8, "b": 8, "c": 9 << 20, "d": 5 << 20, "e": 8, "f": 8}
    path = forge.bundle(tmp_path / "m", {name: np.ones(n, "u1") for name, n in sizes.items()})
    for offset in 9, 5 << 20, -1:
        flip(tmp_path / DATA, offset)
    report = tfckpt.verify(path, threads=threads)
    assert (report.ok, report.tensors, report.nbytes) == (False, 6, sum(sizes.values()))
    assert [problem.tensor for problem in report.problems] == ["b", "c", "f"]
    assert all(f"'{p.tensor}': its checksum is wrong" in p.message for p in report.problems)


def test_a_damaged_index_is_reported_and_an_absent_one_raised(tmp_path):
    path = forge.bundle(tmp_path / "m", {"w": np.ones(3)})
    flip(tmp_path / "m.index", 12)
    [problem] = tfckpt.verify(path).problems
    assert problem.tensor is None and "m.index" in problem.message
    with pytest.raises(FileNotFoundError):
        tfckpt.verify(tmp_path / "absent" / "m")


def test_every_byte_of_a_variant_is_checked(tmp_path):
    data, crc = forge.stored_variant([b"state", b""])
    items = [(b"", forge.header()), (b"v", forge.entry(21, [2], size=len(data), crc=crc))]
    path = forge.write_bundle(tmp_path / "m", forge.table(items), [data])
    assert tfckpt.verify(path).ok
    for offset in range(len(data)):
        flip(tmp_path / DATA, offset, 7)
        assert [problem.tensor for problem in tfckpt.verify(path).problems] == ["v"]
        flip(tmp_path / DATA, offset, 7)


@pytest.mark.parametrize("dtype", ["f2", "f4", "c8", ml_dtypes.bfloat16])
def test_finite_says_where_the_first_nan_is(tmp_path, dtype):
    values = np.ones((3, 900_000), dtype)
    values[2, 899_999] = values[2, 700_000] = np.nan
    values[0, 5] = -np.inf
    others = {"fine": values[1, :9], "text": np.array(b"nan", object), "loss": np.array(np.nan)}
    path = forge.bundle(tmp_path / "m", {"w": values} | others)
    assert tfckpt.verify(path).ok
    w, loss = tfckpt.verify(path, finite=True).problems
    assert (w.tensor, loss.tensor) == ("w", "loss")
    assert "NaN is at [2, 700000], of 2 in all; the first infinity is at [0, 5]" in w.message


def test_a_nan_that_damage_made_is_reported_as_damage(tmp_path):
    path = forge.bundle(tmp_path / "m", {"w": np.full(2 << 20, 1.5, "f4")})
    flip(tmp_path / DATA, 3, 6)
    [problem] = tfckpt.verify(path, finite=True).problems
    assert "checksum" in problem.message and "NaN" not in problem.message
