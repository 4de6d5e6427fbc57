"""The command speaks up where a result would not be what it seems."""

import os
import shutil

import numpy as np
import pytest

import tfckpt
from tests.helpers.support import ROOT
from tests.helpers.trees import objects

SAMPLE, SAVED_MODEL = ROOT / "examples" / "sample", ROOT / "examples" / "saved_model"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ((SAMPLE, "small/m", "--use-ema"), "tfckpt history small --repair"),
        ((SAVED_MODEL, "m.npz", "--variable-names", "--cast=bf16"), "stores bf16 as float32"),
        ((SAMPLE, "m.npz", "--use-ema", "--format=safetensors"), "its name says npz"),
        ((SAVED_MODEL, "m.npz"), "--variable-names gives"),
        ((SAVED_MODEL, "m", "--variable-names"), "name-based"),
        ((SAVED_MODEL, "out/", "--format=v2"), f"takes it as 'out{os.sep}'"),
        ((SAVED_MODEL, "m"), ""),
        ((SAVED_MODEL, "m.npz", "--variable-names", "--cast=float16"), ""),
    ],
)
def test_hint(cli, arguments, hint):
    result = cli("convert", *arguments)
    assert result.status == 0
    assert hint in result.err
    assert len(result.err.splitlines()) == bool(hint)


def test_dropping_variables_inside_a_saved_model(cli):
    shutil.copytree(SAVED_MODEL, "model")
    result = cli("convert", "model", "model/variables/variables", "-f", "--exclude=hidden/*")
    assert (result.status, "could no longer restore it" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("output", "advice"),
    [
        ("w.h5", "--format v2"),
        ("w.safetensor", "--format v2"),
        ("out", "folder"),
        ("w.pb", "freeze"),
    ],
)
def test_a_misleading_output_name_is_refused(cli, tmp_path, output, advice):
    (tmp_path / "out").mkdir()
    result = cli("convert", SAMPLE, output)
    assert result.status == 2
    assert advice in result.err
    assert [path.name for path in tmp_path.rglob("*")] == ["out"]


def test_any_suffix_is_a_prefix_on_request(cli):
    assert cli("convert", SAMPLE, "w.h5", "--format=v2").status == 0
    assert tfckpt.open("w.h5").format == "v2"


def test_rename_points_to_variable_names(cli):
    assert "--variable-names" in cli("convert", SAVED_MODEL, "m", "--rename", "hidden", "x").err


def test_a_mistyped_folder(cli, tmp_path):
    (tmp_path / "moved").mkdir()
    assert "Did you mean the folder moved/" in cli("ls", "movd").err


def test_verify_repeats_a_cause_that_has_scrolled_away(cli, tmp_path):
    tfckpt.save("m", {f"w{i}": np.ones(2) for i in range(30)})
    (tmp_path / "m.data-00000-of-00001").unlink()
    assert "data file is missing" in cli("verify", "m").out.splitlines()[-2]


@pytest.mark.parametrize(("output", "status"), [("w.csv", 2), ("w.bin", 2), ("w.pt", 2)])
def test_a_foreign_suffix_is_mentioned_once(cli, output, status):
    result = cli("convert", SAVED_MODEL, output)
    assert (result.status, result.err.count("\n"), output in result.err) == (status, 1, True)


@pytest.mark.parametrize("words", ["convert m out.npz", "ls m", "diff m m"])
@pytest.mark.parametrize(("slot", "hinted"), [("w/my_optimizer", True), ("w/Adam", False)])
def test_stripping_nothing(cli, words, slot, hinted):
    tfckpt.save("m", {"w": np.ones(2), slot: np.ones(2)})
    result = cli(*words.split(), "--strip-optimizer")
    assert (result.status, "dropped nothing" in result.err) == (0, hinted)


@pytest.mark.parametrize("words", ["convert m out.npz -f", "diff m m"])
def test_weights_that_are_stored_twice(cli, words):
    keys = ["variables/0", "variables/1", "_all_variables/0", "_all_variables/1"]
    own = dict(zip(keys, ["k", "b", "b", "k"], strict=True))
    tfckpt.save("m", objects(dict(zip(keys, [1, 2, 2, 1], strict=True)), names=own))
    err = cli(*words.split(), "--variable-names").err
    assert (err.count("\n"), "--exclude '_all_variables/*'" in err) == (1, True)
    cured = cli(*words.split(), "--variable-names", "--exclude", "_all_variables/*")
    assert (cured.status, cured.err) == (0, "")


def test_different_weights_with_one_name_are_not_called_copies(cli):
    own = {"online/w": "kernel", "target/w": "kernel"}
    tfckpt.save("m", objects({"online/w": 1, "target/w": 2}, names=own))
    err = cli("convert", "m", "out.npz", "--variable-names").err
    assert ("share variable names such as 'kernel'" in err, "--exclude" in err) == (True, False)


def test_a_rename_file_points_to_variable_names(cli, tmp_path):
    (tmp_path / "names.csv").write_text("hidden/kernel,w", encoding="utf-8")
    err = cli("convert", SAVED_MODEL, "m.npz", "--rename-file", "names.csv").err
    assert "Add --variable-names" in err


@pytest.mark.parametrize(
    ("output", "status"),
    [("out --format saved_model", 2), ("saved_model", 0)],
)
def test_asking_for_a_saved_model_names_freeze(cli, tmp_path, monkeypatch, output, status):
    monkeypatch.chdir(tmp_path)
    tfckpt.save("old/m", {"w": 1})
    result = cli("convert", "old/", *output.split())
    assert result.status == status
    assert "`tfckpt freeze old/ FOLDER --format saved_model`" in result.err
    assert "freeze" not in cli("convert", "old/", "b/saved_model", "--format", "v2").err


def test_asking_for_a_keras_file_names_load_model(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("convert", "old/", "model.keras")
    assert result.status == 2
    assert "tfckpt.keras.load_model(path).save(name)" in result.err
