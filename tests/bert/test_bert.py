"""Real weights and a real client: transformers loads BERT from our checkpoint, with no TF."""

import importlib.util
import re
import shlex
from pathlib import Path

import pytest
import torch
from transformers import AutoTokenizer, BertConfig, BertForPreTraining, load_tf_weights_in_bert

import tfckpt
import tfckpt.compat
from tests.helpers.support import ROOT

MODEL = "google-bert/bert-base-uncased"

# From PyTorch's names to those of the checkpoint that Google published.
RENAMES = [
    (r"layer\.(\d+)", r"layer_\1"),
    (r"LayerNorm\.weight", "LayerNorm.gamma"),
    (r"LayerNorm\.bias", "LayerNorm.beta"),
    (r"_embeddings\.weight", "_embeddings"),
    (r"predictions\.bias", "predictions.output_bias"),
    (r"seq_relationship\.weight", "seq_relationship.output_weights"),
    (r"seq_relationship\.bias", "seq_relationship.output_bias"),
    (r"\.weight", ".kernel"),
    (r"\.", "/"),
]


def original_tensors(model):
    for name, parameter in model.named_parameters():
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)
        values = parameter.detach().numpy()
        yield name, values.T if name.endswith("/kernel") else values


@pytest.fixture(scope="module")
def hub():
    assert importlib.util.find_spec("tensorflow") is None
    return in_fresh_memory(BertForPreTraining.from_pretrained(MODEL))


@pytest.fixture(scope="module")
def path(hub, tmp_path_factory):
    """The weights, with the names and layouts of the checkpoint that Google published."""
    folder = tmp_path_factory.mktemp("bert")
    return tfckpt.save(folder / "bert_model.ckpt", dict(original_tensors(hub), global_step=0))


def in_fresh_memory(model):
    """The layout and alignment of the weights in memory change the order of sums."""
    for parameter in model.parameters():
        parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
    return model.eval()


def assert_same_outputs(model, hub):
    for name, parameter in in_fresh_memory(model).named_parameters():
        assert torch.equal(parameter, hub.get_parameter(name)), name
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    inputs = tokenizer("The capital of France is [MASK].", return_tensors="pt")
    with torch.no_grad():
        outputs, expected = model(**inputs), hub(**inputs)
    assert torch.equal(outputs.prediction_logits, expected.prediction_logits)
    assert torch.equal(outputs.seq_relationship_logits, expected.seq_relationship_logits)
    masked = outputs.prediction_logits[inputs.input_ids == tokenizer.mask_token_id]
    assert tokenizer.decode(masked.argmax()) == "paris"


def test_the_loader_of_transformers_reads_our_checkpoint(hub, path):
    shapes = dict(tfckpt.compat.train.list_variables(path))
    assert len(shapes) == 207
    assert shapes["bert/encoder/layer_11/intermediate/dense/kernel"] == [768, 3072]

    fresh = BertForPreTraining(hub.config)
    assert not torch.equal(fresh.bert.pooler.dense.weight, hub.bert.pooler.dense.weight)
    with torch.no_grad(), tfckpt.compat.as_tensorflow():
        load_tf_weights_in_bert(fresh, hub.config, path)
    assert_same_outputs(fresh, hub)


def test_one_command_makes_the_file_for_from_pretrained(hub, path, cli, monkeypatch):
    page = (ROOT / "docs" / "porting.md").read_text(encoding="utf-8")
    [command] = re.findall(r"^```sh\ntfckpt (convert bert_.*?)^```$", page, re.M | re.S)
    monkeypatch.chdir(Path(path).parent)
    result = cli(*shlex.split(command.replace("\\\n", "")))
    assert result.status == 0, result.err

    BertConfig.from_pretrained(MODEL).save_pretrained("bert")
    model, loading = BertForPreTraining.from_pretrained("bert", output_loading_info=True)
    assert loading["missing_keys"] == loading["unexpected_keys"] == loading["mismatched_keys"] == []
    assert_same_outputs(model, hub)
