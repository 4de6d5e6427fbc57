import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfckpt
from tests.helpers import forge
from tests.helpers.support import fingerprints
from tests.helpers.trees import opened

W = np.arange(24, dtype="f4").reshape(1, 4, 1, 6)


@given(st.lists(st.integers(0, 3), max_size=3), st.data(), st.sampled_from(["f4", object]))
def test_both_do_what_numpy_does(tmp_path_factory, shape, data, dtype):
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    values = values.astype("S").astype(object) if dtype is object else values.astype(dtype)
    axis = data.draw(st.integers(-len(shape) - 1, len(shape)))
    folder, expected = tmp_path_factory.mktemp("squeeze"), {"w": np.expand_dims(values, axis)}
    expanded = opened(folder, {"w": values}).expand_dims({"w": axis})
    for found in expanded, opened(folder, expanded):
        assert fingerprints(found) == fingerprints(expected)
        assert fingerprints(found.squeeze({"*": axis})) == fingerprints({"w": values})
    assert expanded.tensors["w"][..., ::2].tolist() == expected["w"][..., ::2].tolist()


def test_nothing_is_copied(tmp_path):
    checkpoint = opened(tmp_path, {"w": np.ones((1, 300, 300), "f4")})
    edited = checkpoint.squeeze({"w": 0}).expand_dims({"w": (1, -1)})
    assert edited["w"].shape == (300, 1, 300, 1)
    assert np.shares_memory(edited["w"], checkpoint["w"])


def test_a_large_partitioned_tensor(tmp_path):
    values = np.arange(3 << 20, dtype="f4").reshape(1, 1024, -1)
    boxes = [[(0, 1), (0, 1024), (start, 1536)] for start in (0, 1536)]
    squeezed = tfckpt.open(forge.bundle(tmp_path / "m", {"w": values}, {"w": boxes})).squeeze(
        {"w": 0}
    )
    for source in squeezed, tfckpt.save(tmp_path / "out", squeezed):
        assert np.array_equal(tfckpt.load(source)["w"], values[0])
    assert np.array_equal(
        squeezed.tensors["w"][[3, 900], 1500:1600], values[0, [3, 900], 1500:1600]
    )


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"w": 1}, "tensor 'w'.*axis 1 has the size 4, not 1"),
        ({"w": 4}, "no axis 4"),
        ({"w": (0, -4)}, "given twice"),
        ({"w": 0, "*": 2}, "both 'w' and '.' would squeeze it"),
        ({"v": 0}, "no tensor matches"),
        ({"w": None}, "a dict of globs and axes"),
        ({"w": "0"}, "a dict of globs and axes"),
        ([], "a dict of globs and axes"),
    ],
)
def test_errors(tmp_path, rules, message):
    with pytest.raises(tfckpt.CheckpointError, match=message):
        opened(tmp_path, {"w": W}).squeeze(rules)


def test_averages_are_not_lost_after_a_squeeze(tmp_path):
    checkpoint = opened(tmp_path, dict.fromkeys(["w", "w/ExponentialMovingAverage"], W))
    with pytest.raises(tfckpt.CheckpointError, match=r"with_ema\(\) first"):
        checkpoint.squeeze({"w": 0}).with_ema()


def test_the_command_squeezes_then_transposes_then_expands(tmp_path, cli):
    source, out = tfckpt.save(tmp_path / "m", {"w": W}), tmp_path / "out.npz"
    flags = "--expand-dims", "w", "-1", "--transpose", "w", "1,0", "--squeeze", "w", "-2,0"
    assert cli("convert", source, out, *flags).status == 0
    assert fingerprints(tfckpt.load(out)) == fingerprints({"w": W[0, :, 0].T[..., None]})
    plan = cli("convert", source, out, "--squeeze", "w", "0", "--dry-run").out
    assert plan.split(None, 2) == ["reshape", "w", "([1, 4, 1, 6] -> [4, 1, 6])\n"]
