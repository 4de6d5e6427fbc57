"""Helpers that tests of every layer share."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent.parent
FIXTURES = ROOT / "tests" / "fixtures"


def digest(array):
    """SHA-256 of the C-order bytes; of an 8-byte length and the bytes, for each string."""
    array = np.asarray(array)
    if array.dtype == object:
        data = b"".join(len(item).to_bytes(8, "little") + item for item in array.flat)
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha256(array.tobytes()).hexdigest()


def fingerprints(tensors):
    """Equal for two mappings only if names, dtypes, shapes and every bit are."""
    arrays = {name: np.asarray(value) for name, value in tensors.items()}
    return {name: (array.dtype, array.shape, digest(array)) for name, array in arrays.items()}


def flip(path, offset, bit=0):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 1 << bit
    Path(path).write_bytes(data)


def corpus(*statuses):
    """Parametrize a test over `case`: a corpus case.json, with `files` for its folder."""
    root = os.environ.get("TFCKPT_CORPUS")
    cases = []
    for path in sorted(Path(root).glob("*/case.json")) if root else ():
        case = json.loads(path.read_text(encoding="utf-8"))
        if case["status"] in statuses:
            case |= {"name": path.parent.name, "files": path.parent / "files"}
            cases.append(pytest.param(case, id=path.parent.name))
    assert cases or not root, f"TFCKPT_CORPUS={root} holds no {statuses} cases"
    absent = pytest.param(None, marks=pytest.mark.skip(reason="TFCKPT_CORPUS is not set"))
    return pytest.mark.parametrize("case", cases or [absent])
