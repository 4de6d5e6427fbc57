"""What every real back end must get right. tests/cloud runs these on each."""

import itertools
import os
import pickle

import numpy as np
import pytest

import tfckpt
from tests.helpers.support import fingerprints
from tfckpt.errors import ReplacedError

TENSORS = {f"t{i}": np.arange(100_000, dtype=np.float32) + i for i in range(6)}
OTHERS = {name: -value for name, value in TENSORS.items()}


class Site:
    """A local folder, and the URL at which a server offers it."""

    def __init__(self, folder, url, options, upload=lambda: None):
        self.folder, self.url, self.options = folder, url, {"storage_options": options}
        self._upload, self._clock = upload, itertools.count(1_600_000_000)

    def publish(self):
        """As another machine would: not through this process's fsspec."""
        now = next(self._clock)  # FTP and SFTP give times in whole seconds
        for path in self.folder.rglob("*"):
            os.utime(path, (now, now))
        self._upload()

    def save(self, name, tensors=TENSORS, **options):
        tfckpt.save(self.folder / name, tensors, **options)
        self.publish()

    def open(self, name, **options):
        return tfckpt.open(f"{self.url}/{name}", **options, **self.options)

    def load(self, name):
        return tfckpt.load(f"{self.url}/{name}", **self.options)


def same(arrays, tensors=TENSORS):
    return fingerprints(arrays) == fingerprints(tensors)


def reads_on_threads(site):
    site.save("run/m", max_shard_size=400_000)
    site.save("m.safetensors")
    site.save("m.npz")
    for name in "run/m", "run", "m.safetensors", "m.npz":
        assert same(site.load(name)), name
    tensor = pickle.loads(pickle.dumps(site.open("m.safetensors").tensors["t1"]))
    assert np.array_equal(tensor[5:9], TENSORS["t1"][5:9])


def sees_new_steps(site):
    site.save("other.npz")
    kept_open = site.open("other.npz")  # and with it the connection and its cached listings
    for step in 900, 1000:
        tfckpt.Saver({"step": np.array(step)}).save(site.folder / "run/m", step)
        site.publish()
        for name in f"run/m-{step}", "run", "run/":
            assert site.load(name)["step"] == step
        assert tfckpt.history(f"{site.url}/run", **site.options)[-1].step == step
    assert len(kept_open) == len(TENSORS)


def notices_a_replacement(site):
    for new in OTHERS, {"small": np.zeros(1)}:
        site.save("run/m.safetensors")
        ckpt = site.open("run/")
        ckpt["t0"]
        site.save("run/m.safetensors", new)
        with pytest.raises(ReplacedError, match="replaced"):
            ckpt["t1"]
        assert same(site.load("run/"), new)


def knows_what_is_absent(site):
    site.save("run/m")
    for name in "run/n", "nowhere/m", "nowhere/deeper/":
        with pytest.raises(FileNotFoundError, match="no checkpoint"):
            site.open(name)
    (site.folder / "run/m.data-00000-of-00001").unlink()
    site.publish()
    with pytest.raises(tfckpt.CorruptCheckpointError, match="missing"):
        site.load("run/m")


def writes_and_replaces(site):
    for tensors, shard_size in (OTHERS, 1_300_000), (TENSORS, None):
        tfckpt.save(f"{site.url}/new/er/m", tensors, max_shard_size=shard_size, **site.options)
        assert same(site.load("new"), tensors)


def follows_links(site):
    site.save("run/m")
    site.save("run/other.npz", OTHERS)
    for link, target in ("latest", "run"), ("best.npz", "run/other.npz"), ("gone", "nowhere"):
        (site.folder / link).symlink_to(target)
    assert all(same(site.load(name)) for name in ("latest", "latest/", "latest/m"))
    assert same(site.load("best.npz"), OTHERS)
    with pytest.raises(FileNotFoundError):
        site.load("gone")


READING = [reads_on_threads, sees_new_steps, notices_a_replacement, knows_what_is_absent]
EVERYTHING = [*READING, writes_and_replaces]
