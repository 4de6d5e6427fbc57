"""An outage, a denial or a replacement is never called damage or absence, whenever it happens."""

import itertools
import warnings

import numpy as np
import pytest

import tfckpt
from tests.helpers.fake_backend import fake_store
from tests.helpers.packing import files_of, pack
from tests.helpers.server import Server, skip_waits
from tfckpt.errors import ReplacedError, StorageError

NAMES = """run/ run/m-2 saved old.ckpt v1-?????-of-00002 m.npz packed.npz m.safetensors all.zip
all.tar all.tar.gz"""
LISTED_NAMES = "series series/m only-v1 only-npz"
SIZE = 10_000


def publish(root, value):
    tensors = {name: np.full(SIZE, value + number) for number, name in enumerate("ab")}
    tfckpt.save(root / "run/m-2", tensors, max_shard_size=8 * SIZE)
    (root / "run/checkpoint").write_bytes(b'model_checkpoint_path: "m-2"')
    for name in "saved/variables/variables", "m.npz", "m.safetensors", "only-npz/m.npz":
        tfckpt.save(root / name, tensors)
    (root / "saved/saved_model.pb").write_bytes(b"\x08\x01")
    np.savez_compressed(root / "packed.npz", **tensors)
    for name in "old.ckpt", "only-v1/m.ckpt", "series/m-2":
        tfckpt.save(root / name, tensors, format="v1")
    tfckpt.save(root / "series/m-1", {"older": np.zeros(1)}, format="v1")
    wide = {name: values + 0.0 for name, values in tensors.items()}  # V1 packs small integers
    tfckpt.save(root / "v1", wide, format="v1", max_shard_size=12 * SIZE)
    for kind in "zip", "tar", "tar.gz":
        pack(root / f"all.{kind}", kind, files_of(root / "run"))
    return root


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return publish(tmp_path_factory.mktemp("old"), 0)


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return publish(tmp_path_factory.mktemp("new"), 10)


@pytest.fixture(autouse=True)
def quick_and_quiet(monkeypatch):
    skip_waits(monkeypatch)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tfckpt.CheckpointWarning)
        yield


def outcome(url):
    try:
        return {name: set(a.tolist()) for name, a in tfckpt.load(url, threads=1).items()}
    except tfckpt.CheckpointError as error:
        return error


def outcomes(url, install):
    """Load with trouble from the first request on, then from the second, and so on to the last.

    `install` is given a function to call at each request, which returns how many requests have
    passed since the trouble began. That is negative before it begins.
    """
    for start in itertools.count():
        clock = itertools.count(-start)
        install(clock.__next__)
        yield outcome(url)
        if next(clock) <= 0:
            return


def assert_right_or(results, is_fair):
    results = list(results)
    assert results[-1] == {"a": {0}, "b": {1}}
    assert [each for each in results if each != results[-1] and not is_fair(each)] == []


@pytest.mark.parametrize("name", NAMES.split())
@pytest.mark.parametrize(("status", "requests"), [(503, 6), (403, 1000)])
def test_over_http(old, name, status, requests):
    with Server(old) as server:

        def install(since):
            server.gate = lambda request: status if 0 <= since() < requests else None

        results = outcomes(f"{server.url}/{name}", install)
        assert_right_or(results, lambda result: isinstance(result, StorageError))


def test_a_denial_in_a_folder_below_is_reported(old):
    with Server(old) as server:
        server.gate = lambda request: 403 if "/variables/" in request.path else None
        with pytest.raises(PermissionError, match=r"variables\.index"):
            tfckpt.open(f"{server.url}/saved")


@pytest.mark.parametrize("name", [*NAMES.split(), *LISTED_NAMES.split()])
@pytest.mark.parametrize(("error", "requests"), [(TimeoutError, 3), (PermissionError, 1000)])
def test_with_listings(old, name, error, requests):
    with fake_store() as store:
        store.upload(old)

        def install(since):
            def fail(system, kind):
                if 0 <= since() < requests:
                    raise error

            store.on_request = fail

        results = outcomes(f"{store.url}/{name}", install)
        assert_right_or(results, lambda result: isinstance(result, StorageError))


@pytest.mark.parametrize("name", [*NAMES.split(), *LISTED_NAMES.split()])
def test_a_replacement(old, new, name):
    with fake_store() as store:
        store.upload(new)
        newer = store.files

        def install(since):
            def replace(system, kind):
                if since() == 0:
                    store.files = newer

            store.upload(old)
            store.on_request = replace

        def is_fair(result):
            return result == {"a": {10}, "b": {11}} or isinstance(result, ReplacedError)

        assert_right_or(outcomes(f"{store.url}/{name}", install), is_fair)
