"""Saves that would hide a checkpoint, be hidden by one, or leave a graph unable to load."""

import os
import shutil

import numpy as np
import pytest

import tfckpt
from tests.helpers.faults import needs_symlinks
from tests.helpers.support import FIXTURES, ROOT
from tests.helpers.trees import objects

BIAS = "layers/1/b/.ATTRIBUTES/VARIABLE_VALUE"
NEW = {"w": 1.0}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples" / "saved_model", "export")
    shutil.copytree(ROOT / "examples" / "sample", "run")


@pytest.fixture
def refused(tmp_path, cli):
    """Check that the library and the command both refuse a save, and that no file changes."""

    def files():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    def check(path, message, tensors=NEW, format=None):
        source, before = tfckpt.save("source", tensors), files()
        with pytest.raises(tfckpt.CheckpointError, match=message) as caught:
            tfckpt.save(path, tensors, format=format)
        for flag in "--force", "--dry-run":
            result = cli("convert", source, path, flag, *(["--format", format] if format else []))
            assert (result.status, result.err) == (2, f"tfckpt: {caught.value}\n")
        assert files() == before

    return check


@pytest.mark.parametrize("format", [None, "v2", "v1", "npz"])
@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("run", "this is a folder. Add a name"),
        ("run/", "this is a folder. Add a name"),
        (".", "this is a folder"),
        ("export", "SavedModel, save to .*variables.variables"),
        ("export/", "SavedModel, save to .*variables.variables"),
        ("run/checkpoint", "a state file"),
        ("run/model.ckpt-300.meta", "its prefix"),
        ("run/model.ckpt-300.data-00000-of-00001", "its prefix|only V2"),
    ],
)
def test_another_path_to_a_checkpoint(refused, path, message, format):
    refused(path, message, format=format)


def test_a_prefix_that_would_hide_a_file(refused):
    tfckpt.save("w.npz", NEW)
    for path in "w.npz", "export/saved_model.pb", shutil.make_archive("packed", "zip", "run"):
        refused(path, "would hide", format="v2")


@pytest.mark.parametrize("name", ["model.pt", "out.CSV", "w.h5", "w.gguf", "pytorch_model.bin"])
def test_another_formats_suffix_needs_a_format(refused, name):
    refused(name, "can't write a .* file")
    with pytest.raises(tfckpt.CheckpointError, match="another kind of file"):
        tfckpt.freeze("run", name, outputs="probabilities")
    assert tfckpt.open(tfckpt.save(name, NEW, format="v2")).format == "v2"


def test_the_empty_prefix_where_it_hides_nothing():
    os.mkdir("logs")
    for value in 1, 2:
        tfckpt.save("logs/", {"w": value})
        assert tfckpt.load("logs")["w"] == value


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda old: old.select(exclude=BIAS), "drops 'layers/1/b/"),
        (lambda old: old.rename({BIAS: BIAS.replace("/b/", "/c/")}), "drops 'layers/1/b/"),
        (lambda old: old.cast("float16"), "float16, not float32"),
        (lambda old: old | {BIAS: np.zeros(3, "f4")}, r"\[3\], not \[2\]"),
    ],
)
def test_a_change_that_a_saved_model_does_not_expect(refused, tmp_path, edit, message):
    old = tfckpt.open(ROOT / "examples" / "saved_model")
    refused("export/variables/variables", f"saved_model.pb.*{message}", edit(old))
    remote = f"memory://{tmp_path.name}"
    pytest.importorskip("fsspec").filesystem("memory").put("export", remote, recursive=True)
    with pytest.raises(tfckpt.CheckpointError, match=message):
        tfckpt.save(f"{remote}/variables/variables", edit(old))


@needs_symlinks
def test_a_saved_model_behind_a_link(refused):
    os.symlink("export/variables", "link")
    refused("link/variables", "saved_model.pb could no longer")


@pytest.mark.parametrize("step", [100, 300])  # only the last has a .meta file of its own
def test_a_change_that_a_meta_file_does_not_expect(refused, step):
    path, old = f"run/model.ckpt-{step}", tfckpt.open(ROOT / "examples" / "sample")
    refused(path, "300.meta could no longer .* drops 'beta1_power'", old.without_optimizer())
    refused(path, "makes it a npz file", old, "npz")
    assert tfckpt.open(tfckpt.save(path, old, format="v1")).format == "v1"


def test_new_values_and_new_tensors_are_fine():
    edited = tfckpt.open("export", mmap=False) | {BIAS: np.array([5, 7], "f4"), "extra": 1}
    tfckpt.save("export/variables/variables", edited)
    assert tfckpt.open("export")[BIAS].tolist() == [5, 7]


def test_a_hash_table_may_grow():
    table = {f"t/.ATTRIBUTES/table-{part}": np.arange(2) for part in ("keys", "values")}
    for each in table, dict.fromkeys(table, np.arange(3)):
        tfckpt.save("export/variables/variables", tfckpt.load("export") | each)
    assert len(tfckpt.load("export")["t/.ATTRIBUTES/table-keys"]) == 3


def test_a_damaged_index_is_replaced(tmp_path):
    (tmp_path / "export/variables/variables.index").write_bytes(b"damaged")
    tfckpt.save("export/variables/variables", NEW)
    assert list(tfckpt.load("export")) == ["w"]


@pytest.mark.parametrize("replaces", [False, True])
def test_the_only_copy_of_an_unfinished_save(refused, replaces):
    if replaces:
        os.utime(tfckpt.save("m", NEW) + ".index", (1, 1))
    shutil.copytree(FIXTURES / "unfinished", "m_temp", copy_function=shutil.copyfile)
    refused("m_temp/part-?????-of-00002", "only copy")
    refused("m_temp/part-00001-of-00002", "only copy")
    os.rename("m_temp/part-00000-of-00002.data-00000-of-00001", "m.data-00000-of-00002")
    refused("m", "only copy of a part.*Move it back")


def test_strings_are_not_dropped_until_they_are_excluded(refused, cli):
    config = {"layer/.ATTRIBUTES/OBJECT_CONFIG_JSON": b"{}"}
    tensors = objects({"w": 1}) | config | {"vocabulary": ["cat", "dog"]}
    refused("m.safetensors", "1 tensor can't .* 'vocabulary'.*--exclude", tensors)
    result = cli("convert", "source", "m.safetensors", "--exclude", "vocabulary", "--json")
    assert (result.status, result.json["tensors"], result.json["lost"]) == (0, 1, [])


def test_json_lists_a_variant_that_is_left_out(cli):
    result = cli("convert", FIXTURES / "2.21" / "v2-variant", "m.safetensors", "--json")
    [lost] = result.json["lost"]
    assert result.status == 0 and lost["tensor"].endswith("ITERATOR_STATE")


def test_the_command_gives_the_size_on_disk(cli):
    tfckpt.save("m", {"w": np.ones(1_000_000, "f4")})
    assert cli("convert", "m", "m.npz", "--cast", "bf16").out.endswith("1 tensor, 4 MB)\n")


@pytest.mark.parametrize("command", ["convert m-7 out.npz", "verify m-7"])
def test_tables_of_recommenders_addons_are_mentioned(cli, command):
    tfckpt.save("m-7", NEW)
    os.mkdir("TFRADynamicEmbedding-7")
    result = cli(*command.split())
    assert result.status == 0 and "TFRADynamicEmbedding-7 holds" in result.err
