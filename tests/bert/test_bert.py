"""Real weights and a real client: transformers loads BERT from our checkpoint, with no TF."""

import importlib.util
import re

import torch
from transformers import AutoTokenizer, BertForPreTraining, load_tf_weights_in_bert

import tfckpt
import tfckpt.compat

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


def test_transformers_loads_bert_from_our_checkpoint(tmp_path):
    assert importlib.util.find_spec("tensorflow") is None
    hub = BertForPreTraining.from_pretrained(MODEL).eval()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    inputs = tokenizer("The capital of France is [MASK].", return_tensors="pt")

    path = tfckpt.save(tmp_path / "bert_model.ckpt", dict(original_tensors(hub), global_step=0))
    shapes = dict(tfckpt.compat.train.list_variables(path))
    assert len(shapes) == 207
    assert shapes["bert/encoder/layer_11/intermediate/dense/kernel"] == [768, 3072]

    fresh = BertForPreTraining(hub.config).eval()
    with torch.no_grad():
        expected = hub(**inputs)
        assert not torch.equal(fresh(**inputs).prediction_logits, expected.prediction_logits)
        with tfckpt.compat.as_tensorflow():
            load_tf_weights_in_bert(fresh, hub.config, path)
        for name, parameter in fresh.named_parameters():
            assert torch.equal(parameter, hub.get_parameter(name)), name
            # The loader leaves kernels transposed in memory, which changes the order of sums.
            parameter.data = parameter.data.contiguous()
        outputs = fresh(**inputs)

    assert torch.equal(outputs.prediction_logits, expected.prediction_logits)
    assert torch.equal(outputs.seq_relationship_logits, expected.seq_relationship_logits)
    masked = outputs.prediction_logits[inputs.input_ids == tokenizer.mask_token_id]
    assert tokenizer.decode(masked.argmax()) == "paris"
