"""`tfckpt.torch.load`, checked against PyTorch's own values."""

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

import tfckpt
import tfckpt.torch
from tests.helpers.support import ROOT

SHARED = [
    *("float16", "float32", "float64", "bfloat16", "complex64", "complex128", "bool"),
    *("float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2fnuz"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
]
VALUES = [[0, 1, 2], [3, 4, 6]]


@pytest.mark.parametrize("dtype", SHARED)
@pytest.mark.parametrize("values", [VALUES, 3, []], ids=["matrix", "scalar", "empty"])
def test_dtype(dtype, values, tmp_path):
    array = np.array(values).astype(getattr(ml_dtypes, dtype, dtype))
    [tensor] = tfckpt.torch.load(tfckpt.save(tmp_path / "ckpt", {"x": array})).values()
    expected = torch.tensor(values).to(getattr(torch, dtype))
    assert (tensor.dtype, tensor.shape) == (expected.dtype, expected.shape)
    assert tensor.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("dtype", "wider", "values"),
    [
        ("int4", torch.int8, [-8, 7]),
        ("uint4", torch.uint8, [0, 15]),
        ("int2", torch.int8, [-2, 1]),
        ("float4_e2m1fn", torch.float32, [-6, 0.5]),
        ("float8_e4m3b11fnuz", torch.float32, [-30, 0.5]),
    ],
)
def test_a_dtype_that_torch_lacks_is_widened(dtype, wider, values, tmp_path):
    path = tfckpt.save(tmp_path / "ckpt", {"x": np.array(values, getattr(ml_dtypes, dtype))})
    tensor = tfckpt.torch.load(path)["x"]
    assert (tensor.dtype, tensor.tolist()) == (wider, values)


def test_unsigned_tensors_in_a_pytorch_that_lacks_them(tmp_path, monkeypatch):
    monkeypatch.delattr(torch, "uint32")
    path = tfckpt.save(tmp_path / "ckpt", {"x": np.ones(2, "uint32"), "y": np.ones(2, "uint8")})
    with pytest.raises(tfckpt.CheckpointError, match=r"'x': .* no uint32. Install PyTorch 2\.3"):
        tfckpt.torch.load(path)
    assert tfckpt.torch.load(path, "y")["y"].tolist() == [1, 1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["ckpt", "w.safetensors", "w.npz"])
def test_tensors_are_writable_and_the_file_stays(name, tmp_path):
    arrays = {"x": np.ones((300, 200), "float32"), "y": np.ones(3, ml_dtypes.bfloat16)}
    stored = tfckpt.open(tfckpt.save(tmp_path / name, arrays))
    for tensor in tfckpt.torch.load(stored).values():
        tensor.zero_()
    assert all((tensor == 1).all() for tensor in tfckpt.torch.load(stored).values())


def test_tensors_are_contiguous_and_native(tmp_path):
    np.savez(tmp_path / "w.npz", x=np.asfortranarray(VALUES), y=np.array(VALUES, ">f4"))
    for tensor in tfckpt.torch.load(tmp_path / "w.npz").values():
        assert tensor.is_contiguous()
        assert tensor.tolist() == VALUES


def test_a_file_that_safetensors_wrote(tmp_path):
    every_bit_pattern = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn)
    tensors = {"a": torch.linspace(-3, 3, 9).bfloat16(), "b": every_bit_pattern}
    safetensors.torch.save_file(tensors, tmp_path / "w.safetensors")
    loaded = tfckpt.torch.load(tmp_path / "w.safetensors")
    torch.testing.assert_close(
        {name: tensor.float() for name, tensor in loaded.items()},
        {name: tensor.float() for name, tensor in tensors.items()},
        rtol=0,
        atol=0,
        equal_nan=True,
    )


def test_names(tmp_path):
    path = tfckpt.save(tmp_path / "ckpt", {"ab": 1, "b": 2, "words": ["x"]})
    assert list(tfckpt.torch.load(path, "ab")) == ["ab"]
    assert list(tfckpt.torch.load(path, iter(["b", "ab"]))) == ["b", "ab"]
    with pytest.raises(KeyError, match="'c'"):
        tfckpt.torch.load(path, ["c"])
    with pytest.raises(tfckpt.CheckpointError, match="'words': PyTorch has no string tensors"):
        tfckpt.torch.load(path, ["b", "words"])
    with pytest.warns(tfckpt.CheckpointWarning, match="hold no numbers: 'words'"):
        assert sorted(tfckpt.torch.load(path)) == ["ab", "b"]


def test_the_object_graph_is_left_out_silently():
    stored = tfckpt.open(ROOT / "examples" / "saved_model")
    assert set(stored) - set(tfckpt.torch.load(stored)) == {"_CHECKPOINTABLE_OBJECT_GRAPH"}


def test_damage_is_an_error(tmp_path):
    tfckpt.save(tmp_path / "ckpt", {"x": np.ones(4)})
    [shard] = tmp_path.glob("*.data-*")
    shard.write_bytes(bytes(32))
    with pytest.raises(tfckpt.CorruptCheckpointError, match="checksum"):
        tfckpt.torch.load(tmp_path / "ckpt")
