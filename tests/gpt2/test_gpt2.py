"""GPT-2's real weights go from OpenAI's layout to transformers and back, by the docs' commands."""

import re
import shlex
import shutil

import torch
from transformers import AutoTokenizer, GPT2LMHeadModel

import tfckpt
from tests.helpers.support import ROOT

MODEL = "openai-community/gpt2"
# From the names in transformers to those of the checkpoint that OpenAI published.
RENAMES = [
    (r"^transformer\.", "model/"),
    (r"h\.(\d+)", r"h\1"),
    (r"(w[tp]e)\.weight", r"\1"),
    (r"(ln_.)\.weight", r"\1/g"),
    (r"\.weight", "/w"),
    (r"\.bias", "/b"),
    (r"\.", "/"),
]


def original_tensors(model):
    for name, parameter in model.named_parameters():
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)
        values = parameter.detach().numpy()
        yield name, values[None] if name.endswith("/w") else values


def logits(model):
    for parameter in model.parameters():  # alignment in memory changes the order of sums
        parameter.data = parameter.data.clone()
    inputs = AutoTokenizer.from_pretrained(MODEL)("The capital of France is", return_tensors="pt")
    with torch.no_grad():
        return model.eval()(**inputs).logits


def test_there_and_back(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    hub = GPT2LMHeadModel.from_pretrained(MODEL)
    tfckpt.Saver(dict(original_tensors(hub))).save("124M/model.ckpt")
    assert tfckpt.open("124M").tensors["model/h11/attn/c_attn/w"].shape == (1, 768, 2304)
    shutil.make_archive("124M", "gztar", ".", "124M")
    shutil.rmtree("124M")

    page = (ROOT / "docs" / "porting.md").read_text(encoding="utf-8").replace("\\\n", "")
    there, back, check = re.findall(r"^tfckpt (.*(?:124M|back/).*)$", page, re.M)
    assert cli(*shlex.split(there)).status == 0
    assert len(list(tmp_path.glob("gpt2/model-*-of-00003.safetensors"))) == 3
    hub.config.save_pretrained("gpt2")
    model, loading = GPT2LMHeadModel.from_pretrained("gpt2", output_loading_info=True)
    assert not any(loading.values())
    assert torch.equal(logits(model), logits(hub))

    assert cli(*shlex.split(back)).status == 0
    assert cli(*shlex.split(check))[:2] == (0, "same\n")


def test_the_shards_that_transformers_writes_open_whole(tmp_path):
    hub = GPT2LMHeadModel.from_pretrained(MODEL)
    hub.save_pretrained(tmp_path, max_shard_size="200MB")
    [last] = tmp_path.glob("model-00003-*")
    for name, values in tfckpt.torch.load(last).items():
        assert torch.equal(values, hub.get_parameter(name))
    assert len(tfckpt.open(last)) == len(list(hub.parameters()))


def test_the_lines_for_flax(tmp_path, monkeypatch):
    from flax import linen

    monkeypatch.chdir(tmp_path)
    kernel, bias = torch.arange(6.0).reshape(2, 3), torch.ones(3)
    tfckpt.save("model.ckpt", {"dense/kernel": kernel, "dense/bias": bias})
    page = (ROOT / "docs" / "porting.md").read_text(encoding="utf-8")
    [code] = re.findall(r"^```py\n(from flax.*?)^```$", page, re.M | re.S)
    exec(code, names := {"tfckpt": tfckpt})
    outputs = linen.Dense(3).apply({"params": names["params"]["dense"]}, bias[:2].numpy())
    assert outputs.tolist() == [4, 6, 8]
