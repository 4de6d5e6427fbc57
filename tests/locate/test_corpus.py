"""Folders that other people published."""

import os
import re
import warnings

import tfckpt
from tests.helpers.runs import fails
from tests.helpers.support import corpus

CAUSES = {
    "broken-data-lfs-gpt2": "data-00000-of-00001: .*Git LFS pointer.*git lfs pull",
    "broken-data-missing": "model.tflearn.data-00000-of-00001: .*missing",
    "broken-flax-checkpoint-file": "Flax",
    "broken-hdf5-named-tflearn": "HDF5",
    "broken-index-data-mismatch": "different saves.*tempstate7984636291682258762",
    "broken-index-lfs": "Git LFS pointer.*git lfs pull",
    "broken-index-missing": "model.ckpt.index: this index is missing",
    "broken-pytorch-zip": "PyTorch",
    "broken-state-to-nothing": "model.ckpt.meta: .*a graph and no weights",
    "broken-symlinks-as-text": "symlink",
}


def prefix(case, key):
    return os.path.join(case["files"], case[key] or ".index")


def members(case):
    folder, name = os.path.split(os.path.join(case["files"], case["open"]))
    stem = re.escape(name.partition("-?????")[0])
    pattern = re.compile(rf"{stem}(\.index|\.meta|(\.data)?-\d{{5}}-of-\d{{5}})?")
    found = [os.path.join(folder, each) for each in os.listdir(folder) if pattern.fullmatch(each)]
    assert found
    return found


@corpus("valid")
def test_opens_from_its_folder(case):
    folder = os.path.dirname(prefix(case, "open"))
    for path in case["files"], folder:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert tfckpt.open(path).path == prefix(case, "directory_opens")
        assert len(caught) <= (not case["tf_opens_directory"])


@corpus("valid", "index-only")
def test_opens_from_each_member(case):
    for path in members(case):
        assert tfckpt.open(path).path == prefix(case, "open")


@corpus("broken")
def test_names_the_cause(case):
    entrances = [*case["files"].glob("checkpoint"), *case["files"].glob("saved_model.pb")]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about stale state files
        for path in prefix(case, "open"), case["files"], *members(case), *entrances:
            fails(path, CAUSES[case["name"]])
