"""Connections, cached listings, versions and errors, on a fake back end."""

import ftplib
import gc
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import tfckpt
from tests.helpers.fake_backend import fake_store
from tests.helpers.server import skip_waits
from tfckpt.errors import ReplacedError
from tfckpt.storage.remote import client

TENSORS = {name: np.full(100_000, ord(name)) for name in "abcd"}


@pytest.fixture
def store(tmp_path, monkeypatch):
    skip_waits(monkeypatch)
    tfckpt.save(tmp_path / "run/m.safetensors", TENSORS)
    with fake_store() as store:
        store.upload(tmp_path)
        store.path = f"{store.url}/run/m.safetensors"
        yield store


def read_all_at_once(checkpoints):
    with ThreadPoolExecutor(4) as threads:
        arrays = threads.map(lambda ckpt, name: ckpt[name], checkpoints, TENSORS)
        assert [array[0] for array in arrays] == [*b"abcd"]


def test_threads_never_share_a_connection(store):
    checkpoints = [tfckpt.open(store.path), tfckpt.open(store.path)] * 2
    everyone, used = threading.Barrier(4), set()

    def meet(system, kind):
        if kind == "read":
            used.add(id(system))
            everyone.wait(30)

    store.on_request = meet
    read_all_at_once(checkpoints)
    assert len(used) == len(store.connections) == 4


def test_a_server_that_allows_one_connection_gets_the_requests_in_turn(store):
    ckpt, refused = tfckpt.open(store.path), threading.Event()

    def refuse():
        refused.set()
        raise ftplib.error_temp("421 Too many connections")

    store.on_connect, store.on_request = refuse, lambda system, kind: refused.wait(30)
    read_all_at_once([ckpt] * 4)
    assert refused.is_set() and len(store.connections) == 1


def test_a_broken_connection_is_not_used_again(store):
    ckpt = tfckpt.open(store.path)

    def hang_up(system, kind):
        if system is store.connections[0]:
            raise EOFError

    store.on_request = hang_up
    assert ckpt["a"][0] == ord("a") and len(store.connections) == 2


def test_connections_close_with_their_pool():
    closed = []
    with client.pool_for("server", closed.append).borrow(lambda: "connection"):
        pass
    gc.collect()
    assert closed == ["connection"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_takes_neither_a_connection_nor_a_lock(store):
    ckpt = tfckpt.open(store.path)

    def read():
        assert ckpt["a"][0] == ord("a") and len(store.connections) == 2

    [ours] = [each for key, each in client._pools.items() if store.url in key[0][1].label]
    child = multiprocessing.get_context("fork").Process(target=read, daemon=True)
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(ours._changed.acquire).result()
        child.start()
        other_thread.submit(ours._changed.release).result()
    child.join(30)
    assert child.exitcode == 0


def test_a_read_fetches_no_more_than_its_range(store):
    ckpt = tfckpt.open(store.path)
    store.sent = 0
    assert ckpt["a"].nbytes == store.sent


def test_a_new_step_is_seen(store, tmp_path):
    kept_open = tfckpt.open(store.path)  # and with it the connection and its cached listings
    for step in 900, 1000:
        tfckpt.Saver({"step": np.array(step)}).save(tmp_path / "series/m", step)
        store.upload(tmp_path)
        for name in f"series/m-{step}", "series", "series/":
            assert tfckpt.load(f"{store.url}/{name}")["step"] == step
        assert tfckpt.history(f"{store.url}/series")[-1].step == step
    assert kept_open["a"][0] == ord("a")


VERSION_KEYS = "ETag etag generation blob_id xet_hash sha hex mtime modify modificationTime"


@pytest.mark.parametrize("key", VERSION_KEYS.split())
def test_each_back_ends_version_shows_a_replacement(store, tmp_path, key):
    store.version_key = key
    ckpt = tfckpt.open(f"{store.url}/run/")
    ckpt["a"]
    tfckpt.save(tmp_path / "run/m.safetensors", {name: -value for name, value in TENSORS.items()})
    store.upload(tmp_path)
    with pytest.raises(ReplacedError, match="replaced"):
        ckpt["b"]


def foreign(name, **attributes):
    return type(name, (Exception,), attributes)()


def not_found_from(cause):
    error = FileNotFoundError()
    error.__cause__ = cause
    return error


DENIALS = {
    "Google 403": OSError("Forbidden: b/bucket/o\ncaller does not have access"),
    "Google 401": foreign("HttpError", code=401),
    "Google login": foreign("RefreshError"),
    "Azure 403": foreign("HttpResponseError", status_code=403),
    "Azure login": foreign("ClientAuthenticationError"),
    "Hub": not_found_from(foreign("Gated", response=SimpleNamespace(status_code=401))),
    "FTP login": ftplib.error_perm("530 Login incorrect."),
    "FTP file": ftplib.error_perm("550 Permission denied."),
    "SSH": foreign("AuthenticationException"),
}
OUTAGES = {
    "Google": foreign("HttpError", code=503),
    "Azure": foreign("HttpResponseError", status_code=500),
    "FTP": ftplib.error_temp("421 Service not available"),
    "refused": ConnectionRefusedError(),
    "disguised": not_found_from(TimeoutError()),
}


@pytest.mark.parametrize("when", ["on_connect", "on_request"])
@pytest.mark.parametrize(
    ("error", "is_denial"),
    [pytest.param(error, True, id=name) for name, error in DENIALS.items()]
    + [pytest.param(error, False, id=name) for name, error in OUTAGES.items()],
)
def test_denials_are_told_from_outages(store, when, error, is_denial):
    calls = []

    def fail(*_):
        calls.append(when)
        raise error

    setattr(store, when, fail)
    advice = "Check the credentials" if is_denial else "Check the connection"
    with pytest.raises(OSError, match=advice) as caught:
        tfckpt.open(store.path)
    assert isinstance(caught.value, PermissionError) == is_denial
    if when == "on_connect":  # a server may lock the account after a few wrong passwords
        assert len(calls) == (1 if is_denial else 3)
