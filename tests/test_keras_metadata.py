"""What `load_model` refuses before it imports Keras. tests/keras has the models that it builds."""

import json
import shutil
import sys

import pytest

import tfckpt
from tests.helpers.support import ROOT
from tfckpt.keras import load_model
from tfckpt.messages.graph import KerasMetadata, SavedModel

EARLY = ROOT / "tests" / "fixtures" / "keras" / "2.3" / "model"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(EARLY, tmp_path / "model")


def describe(folder, text):
    metadata = KerasMetadata(nodes=[KerasMetadata.Node(metadata=text.encode())])
    (folder / "keras_metadata.pb").write_bytes(metadata.SerializeToString())


def test_weights_alone():
    with pytest.raises(tfckpt.CheckpointError, match=r"not in a SavedModel.*load_weights"):
        load_model(ROOT / "examples" / "sample")


def test_a_saved_model_without_a_config():
    with pytest.raises(tfckpt.CheckpointError, match=r"no Keras config.*load_weights.*freeze"):
        load_model(ROOT / "examples" / "saved_model")


@pytest.mark.parametrize("packed", [False, True])
def test_a_subclass(folder, packed):
    describe(folder, json.dumps({"class_name": "Net", "config": {"layers": []}}))
    path = shutil.make_archive(str(folder), "zip", folder) if packed else tfckpt.open(folder)
    with pytest.raises(tfckpt.CheckpointError, match=r"keras_metadata\.pb: .*subclass 'Net'"):
        load_model(path)


def test_a_subclass_in_the_object_graph(folder):
    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    root = saved.meta_graphs[0].object_graph_def.nodes[0].user_object
    root.metadata = root.metadata.replace(b'"Functional"', b'"Net"')
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    with pytest.raises(tfckpt.CheckpointError, match=r"saved_model\.pb: .*subclass 'Net'"):
        load_model(folder)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"class_name": "Sequ', "doesn't parse"),
        ('{"class_name": "__tuple__"}', "doesn't parse"),
        ("[1]", "not an object"),
        ("[" * 100_000 + "]" * 100_000, "nested too deeply"),
    ],
    ids=["cut", "tuple", "list", "deep"],
)
def test_damaged_json(folder, text, problem):
    describe(folder, text)
    with pytest.raises(tfckpt.CorruptCheckpointError, match=rf"keras_metadata\.pb: .*{problem}"):
        load_model(folder)


def test_a_truncated_file(folder):
    describe(folder, "{}" + " " * 50)
    file = folder / "keras_metadata.pb"
    file.write_bytes(file.read_bytes()[:20])
    with pytest.raises(tfckpt.CorruptCheckpointError, match="config is damaged"):
        load_model(folder)


def test_without_keras_the_error_says_what_to_install(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras", None)
    with pytest.raises(ModuleNotFoundError, match="KERAS_BACKEND=jax"):
        load_model(folder)
