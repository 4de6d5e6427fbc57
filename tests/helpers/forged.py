"""The valid files that tests forge. The oracle tests check that TensorFlow reads each of them."""

import ml_dtypes
import numpy as np

from tests.helpers import forge

_NOISE = np.random.default_rng(0).bytes(9 * 16)
_NUMERIC = "f2", "f4", "f8", "c8", "c16", "i1", "i2", "i4", "i8", "u1", "u2"


def _noise(dtype):
    return np.frombuffer(_NOISE, dtype, 9).reshape(3, 3)


V1_TENSORS = {
    **{np.dtype(dtype).name: _noise(dtype) for dtype in _NUMERIC},
    "bool": _noise("u1") > 127,
    "string": np.array([_NOISE[: n * 18] + b"\0" * (n % 2) for n in range(9)], object).reshape(
        3, 3
    ),
    "scalar": np.array(-3, "i4"),
    "empty": np.zeros((0, 2), "f4"),
    "signalling32": np.array([0x7F800001, 0xFFA00000], "u4").view("f4"),
    "signalling64": np.array([0x7FF0000000000001], "u8").view("f8"),
}
TENSORS = V1_TENSORS | {np.dtype(d).name: _noise(d) for d in (ml_dtypes.bfloat16, "u4", "u8")}

# Five boxes that no straight cut divides, for each tensor of three by three.
_PINWHEEL = [(0, 1), (0, 2)], [(0, 2), (2, 1)], [(2, 1), (1, 2)], [(1, 2), (0, 1)], [(1, 1), (1, 1)]
PINWHEELS = {name: _PINWHEEL for name, array in TENSORS.items() if array.shape == (3, 3)}

V2_LAYOUTS = {
    "snappy": {"compress": True},
    "many blocks and shards": {"per_block": 2, "shards": 3},
    "big-endian": {"order": ">"},
    "no version": {"edits": {b"": forge.field(1, 1)}},
    "newer producer": {"edits": {b"": forge.header(versions=b"\x08\x63\x10\x01\x18\x02")}},
}
V1_LAYOUTS = {
    "snappy": {"compress": True, "per_block": 3},
    "unpacked": {"fields": 0},
    "several fields": {"fields": 3},
    "no version": {"versions": None},
}
