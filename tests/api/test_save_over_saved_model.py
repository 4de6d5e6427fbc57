"""Saves that would leave a SavedModel unchanged, or unable to load."""

import shutil

import numpy as np
import pytest

import tfckpt
from tests.helpers.support import ROOT
from tfckpt import CheckpointWarning

BIAS = "layers/1/b/.ATTRIBUTES/VARIABLE_VALUE"


@pytest.fixture
def export(tmp_path):
    return shutil.copytree(ROOT / "examples" / "saved_model", tmp_path / "export")


@pytest.mark.parametrize("ending", ["", "/"])
def test_saving_to_its_folder_names_the_right_path(export, ending):
    for _ in range(2):
        with pytest.warns(
            CheckpointWarning, match="is a SavedModel.*save to .*variables.variables"
        ):
            tfckpt.save(f"{export}{ending}", {"w": 1})


def test_saving_to_any_other_folder_warns_once(tmp_path):
    (tmp_path / "run").mkdir()
    with pytest.warns(CheckpointWarning, match="run is a folder.*beside it, as run.index"):
        tfckpt.save(tmp_path / "run", {"w": 1})
    tfckpt.save(tmp_path / "run", {"w": 2})


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda old: old.select(exclude=BIAS), "drops 'layers/1/b/"),
        (lambda old: old.rename({BIAS: BIAS.replace("/b/", "/c/")}), "drops 'layers/1/b/"),
        (lambda old: old.cast("float16"), "float16, not float32"),
        (lambda old: old | {BIAS: np.zeros(3, "f4")}, r"\[3\], not \[2\]"),
    ],
)
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_change_that_the_graph_does_not_expect(export, edit, message, is_remote):
    prefix = export / "variables" / "variables"
    old = tfckpt.open(ROOT / "examples" / "saved_model")
    if is_remote:
        prefix = tfckpt.save(f"memory://{export.parent.name}/variables/variables", old)
    with pytest.warns(CheckpointWarning, match=f"belongs to a SavedModel.*{message}"):
        tfckpt.save(prefix, edit(old))


def test_new_values_and_new_tensors_need_no_warning(export):
    edited = tfckpt.open(export, mmap=False) | {BIAS: np.array([5, 7], "f4"), "extra": 1}
    tfckpt.save(export / "variables" / "variables", edited)
    assert tfckpt.open(export)[BIAS].tolist() == [5, 7]


def test_a_hash_table_may_grow(export):
    prefix = export / "variables" / "variables"
    table = {f"t/.ATTRIBUTES/table-{part}": np.arange(2) for part in ("keys", "values")}
    tfckpt.save(prefix, tfckpt.load(export) | table)
    tfckpt.save(prefix, tfckpt.load(export) | dict.fromkeys(table, np.arange(3)))


def test_a_damaged_index_is_replaced(export):
    (export / "variables" / "variables.index").write_bytes(b"damaged")
    tfckpt.save(export / "variables" / "variables", {"w": 1})
    assert list(tfckpt.load(export)) == ["w"]
