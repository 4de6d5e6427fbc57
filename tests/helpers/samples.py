"""Arrays of every dtype, and a record of which bytes get read."""

import contextlib
from unittest import mock

import ml_dtypes
import numpy as np

from tfckpt.storage.local import LocalFile

FORMATS = "v2", "v1", "npz", "safetensors"

_EVERYWHERE = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16"]
_EVERYWHERE += ["float16", "float32", "float64", "complex64", "qint8", "quint8", "qint32"]
_NOT_V1 = ["uint32", "uint64", "qint16", "quint16", "bfloat16", "float8_e5m2", "float8_e4m3fn"]
_NOT_V1 += ["float8_e4m3fnuz", "float8_e5m2fnuz"]
_RARE = ["float8_e4m3b11fnuz", "int4", "uint4", "int2", "uint2", "float4_e2m1fn"]
EVERY_DTYPE = [*_EVERYWHERE, *_NOT_V1, *_RARE, "complex128", "string"]
HOLDS = {
    "v2": EVERY_DTYPE,
    "npz": EVERY_DTYPE,
    "v1": [*_EVERYWHERE, "complex128", "string"],
    "safetensors": [*_EVERYWHERE, *_NOT_V1],
}
BITS = {"bool": 1, "int4": 4, "uint4": 4, "int2": 2, "uint2": 2, "float4_e2m1fn": 4}


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name.removeprefix("q").replace("string", "object")))


def sample(name, shape, seed=0):
    """Random bit patterns, so NaNs of all kinds among them; strings that end in NULs."""
    random, count, dtype = np.random.default_rng(seed), int(np.prod(shape)), numpy_dtype(name)
    if name == "string":
        strings = (random.bytes(n) + bytes(n % 3) for n in random.choice([0, 1, 5, 130], count))
        return np.fromiter(strings, object, count).reshape(shape)
    octets = random.integers(1 << BITS.get(name, 8), size=count * dtype.itemsize, dtype=np.uint8)
    return octets.view(dtype).reshape(shape)


def as_tensorflow_gives(name, array):
    """A quantized array has a record dtype there."""
    return array.view([(name, array.dtype)]) if name.startswith("q") else array


@contextlib.contextmanager
def reads():
    """A list of the (file, offset, size) of each read or view of a local file."""
    log, view, read_into = [], LocalFile.view, LocalFile.read_into

    def logged_view(file, offset, size, owner):
        if owner:  # or else it is a read
            log.append((file.label, offset, size))
        return view(file, offset, size, owner)

    def logged_read(file, offset, out):
        log.append((file.label, offset, len(out)))
        return read_into(file, offset, out)

    with mock.patch.multiple(LocalFile, view=logged_view, read_into=logged_read):
        yield log


def is_mapped(array):
    while (base := getattr(array, "base", getattr(array, "obj", None))) is not None:
        array = base
    return "mmap" in type(array).__name__.lower()
