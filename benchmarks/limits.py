"""What the machine can do with the same bytes and no format: nothing can be much faster."""

import mmap
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import crc32c
import numpy as np
from isal import igzip

_STEP = 16 << 20


def on_threads(work, size, step=_STEP):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(work, range(0, size, step)))


def _mapped(path):
    with open(path, "rb") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def bare_crc(path):
    data = _mapped(path)
    on_threads(lambda at: crc32c.crc32c(data[at : at + _STEP]), len(data))


def memory_copy(path):
    data = _mapped(path)
    out = np.empty_like(data)
    on_threads(lambda at: np.copyto(out[at : at + _STEP], data[at : at + _STEP]), len(data))


def cp(path, out):
    subprocess.run(["cp", "--reflink=never", path, out], check=True)


def inflate(path):
    with igzip.open(path) as file:
        while file.read(1 << 20):
            pass


def read(path):
    buffer = bytearray(4 << 20)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
