"""`save` and `|` take torch tensors as they come, and PyTorch's own readers get them back."""

import pytest
import safetensors
import safetensors.torch
import torch

import tfckpt
import tfckpt.torch


def matrix(dtype=torch.float32):
    return torch.arange(-6, 6).reshape(3, 4).to(dtype)


TENSORS = {
    "parameter": torch.nn.Parameter(matrix()),
    "bfloat16 parameter": torch.nn.Parameter(matrix(torch.bfloat16)),
    "result that needs gradients": torch.nn.Parameter(matrix()) * 2,
    "transposed": matrix().T,
    "transposed bfloat16": matrix(torch.bfloat16).T,
    "strided float8": matrix(torch.float8_e4m3fn)[1:, ::2],
    "float8_e5m2": matrix(torch.float8_e5m2),
    "expanded": matrix(torch.float16)[0].expand(5, 4),
    "channels last": torch.arange(24.0).reshape(1, 2, 3, 4).to(memory_format=torch.channels_last),
    "bfloat16 scalar": torch.tensor(1.5, dtype=torch.bfloat16),
    "empty bfloat16": torch.zeros(0, 3, dtype=torch.bfloat16),
    "count": torch.tensor(7),
    "mask": matrix() > 0,
    "conjugate": (matrix() * 1j).conj(),
    "negated view": (matrix() * 1j).conj().imag,
}


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tolist() == expected.resolve_conj().resolve_neg().tolist()


@pytest.mark.parametrize("file", ["ckpt", "w.npz"])
@pytest.mark.parametrize("name", TENSORS)
def test_save(name, file, tmp_path):
    path = tfckpt.save(tmp_path / file, {"x": TENSORS[name]})
    assert_same(tfckpt.torch.load(path)["x"], TENSORS[name])


@pytest.mark.parametrize("name", TENSORS)
def test_merge_and_read_with_safetensors(name, tmp_path):
    stored = tfckpt.open(tfckpt.save(tmp_path / "ckpt", {"x": 0, "y": 1}))
    path = tfckpt.save(tmp_path / "w.safetensors", stored | {"x": TENSORS[name]})
    assert_same(safetensors.torch.load_file(path)["x"], TENSORS[name])


def test_a_modules_state_returns(tmp_path):
    def module():
        return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4)).bfloat16()

    first, second = module(), module()
    path = tfckpt.save(tmp_path / "ckpt", first.state_dict(keep_vars=True))
    second.load_state_dict(tfckpt.torch.load(path))
    torch.testing.assert_close(second.state_dict(), first.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "tensor", [torch.empty(2, device="meta"), matrix().to_sparse()], ids=["meta", "sparse"]
)
def test_a_tensor_without_dense_values_is_refused(tensor, tmp_path):
    with pytest.raises(tfckpt.CheckpointError, match="'x'"):
        tfckpt.save(tmp_path / "ckpt", {"x": tensor})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn])
def test_the_command_transposes_as_torch_does(dtype, tmp_path, cli):
    kernel = torch.arange(120).reshape(2, 3, 4, 5).to(dtype)
    source, target = tfckpt.save(tmp_path / "ckpt", {"conv/kernel": kernel}), "w.safetensors"
    flags = "--transpose", "*/kernel", "3,2,0,1", "--metadata", "format=pt"
    assert cli("convert", source, tmp_path / target, *flags).status == 0
    with safetensors.safe_open(tmp_path / target, "pt") as file:
        assert file.metadata()["format"] == "pt"
        assert_same(file.get_tensor("conv/kernel"), kernel.permute(3, 2, 0, 1))
    transposed = tfckpt.torch.load(tfckpt.open(source).transpose({"*": (3, 2, 0, 1)}))
    assert transposed["conv/kernel"].is_contiguous()
    assert_same(transposed["conv/kernel"], kernel.permute(3, 2, 0, 1))
