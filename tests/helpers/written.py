"""Checkpoints that TensorFlow wrote (see fixtures/make.py), and how to compare with them."""

import json

import pytest

from tests.helpers.support import FIXTURES, digest

CASES = {  # each version of TensorFlow has a folder
    f"{file.parent.name}/{case['open'].partition('-?')[0]}": case | {"files": file.parent}
    for file in sorted(FIXTURES.glob("[0-9]*/expected.json"))
    for case in json.loads(file.read_text(encoding="utf-8"))
}


def written(*words):
    """Parametrize a test over `case`: the fixtures with any of the words in their name."""
    names = [name for name in CASES if any(word in name for word in words or [""])]
    assert names
    return pytest.mark.parametrize("case", [CASES[name] for name in names], ids=names)


def path_of(case):
    """For the corpus too."""
    return f"{case['files']}/{case['open']}"


def described(ckpt, read=True):
    """A checkpoint in the terms of a case's `tensors`."""
    return {
        name: {
            "dtype": tensor.tf_dtype,
            "shape": list(tensor.shape),
            "sha256": digest(ckpt[name]) if read and tensor.tf_dtype != "variant" else None,
        }
        for name, tensor in ckpt.tensors.items()
    }
