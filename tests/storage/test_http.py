"""Redirects, Retry-After and downloads that break off."""

import numpy as np
import pytest

import tfckpt
from tests.helpers.server import Server, skip_waits

VALUES = np.arange(100_000)


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    return skip_waits(monkeypatch)


@pytest.fixture
def server(tmp_path):
    tfckpt.save(tmp_path / "m", {"a": VALUES})
    with Server(tmp_path) as server:
        yield server


def loads(server, **options):
    return np.array_equal(tfckpt.load(f"{server.url}/m", **options)["a"], VALUES)


@pytest.mark.parametrize("absolute", [True, False])
@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("?name=a%3B+b*%3DUTF-8%27%27m&type=a%2Fb&Signature=x%2b~%7E", None),
        ("?a=[1]|{2}&b=%", None),
        ("?name=a b%2F", "?name=a%20b%2F"),
        ("?name=\xc3\xa9", "?name=%C3%A9"),  # the header's bytes are UTF-8
    ],
)
def test_a_redirect_is_followed_byte_for_byte(server, absolute, location, expected):
    def redirect(request):
        path, _, query = request.path.partition("?")
        if not query:
            return 302, b"", {"Location": server.url * absolute + path + location}
        return None if f"?{query}" == (expected or location) else 403

    server.gate = redirect
    assert loads(server)
    assert loads(server, storage_options={"client_kwargs": {"headers": {"X-Mine": "1"}}})


def test_a_redirect_to_another_server_gets_no_credentials(server):
    server.gate = lambda request: 400 if "Authorization" in request.headers else None
    with Server(server.root) as front:
        front.gate = lambda request: (307, b"", {"Location": server.url + request.path})
        assert loads(front, storage_options={"headers": {"Authorization": "Bearer dummy"}})


@pytest.mark.parametrize("method", ["HEAD", "GET"])
@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": "7"},
        {"Retry-After": "Mon, 01 Jan 2001 00:00:07 GMT", "Date": "Mon, 01 Jan 2001 00:00:00 GMT"},
    ],
    ids=["seconds", "date"],
)
def test_retry_after_is_honoured(server, waits, method, status, headers):
    refusals = iter([(status, b"", headers)] * 4)
    server.gate = lambda request: next(refusals, None) if request.command == method else None
    assert loads(server)
    assert waits == [7] * 4


@pytest.mark.parametrize(
    ("wait", "requests"), [("61", 1), ("Fri, 01 Jan 9999 00:00:00 GMT", 1), ("25", 3), ("0", 11)]
)
def test_retry_after_has_a_limit(server, waits, wait, requests):
    ckpt = tfckpt.open(f"{server.url}/m")
    ckpt["a"]
    server.gate = lambda request: (429, b"", {"Retry-After": wait})
    server.take()
    with pytest.raises(OSError, match=r"HTTP 429.*asks to wait.*limit is 60 s"):
        tfckpt.load(ckpt)
    assert len(server.take()) == requests and sum(waits) <= 60


@pytest.mark.parametrize("wait", ["soon", "-5", "nan", "Mon, 01 Jan 99999999999 00:00:00 GMT"])
def test_an_unreadable_retry_after_is_ignored(server, waits, wait):
    server.gate = lambda request: (503, b"", {"Retry-After": wait})
    with pytest.raises(OSError, match=r"HTTP 503\. Check the connection"):
        loads(server)
    assert waits == [0.1, 0.2]


@pytest.mark.parametrize(
    "habits", ["", "ignores Range", "ignores Range, no Content-Length for GET", "compresses"]
)
@pytest.mark.parametrize("name", ["m.safetensors", "m.npz"])
def test_a_cut_download_is_retried(server, habits, name):
    tfckpt.save(server.root / name, {"a": VALUES})
    server.habits, cuts = set(habits.split(", ")), iter([1, 1])

    def cut_twice(request):
        if request.command == "GET" and ("Range" in request.headers) == (not habits):
            server.drops = next(cuts, 0)

    server.gate = cut_twice
    assert np.array_equal(tfckpt.load(f"{server.url}/{name}")["a"], VALUES)
    assert not list(cuts)


def test_a_range_that_is_cut_again_and_again_is_resumed(server):
    values = np.arange(1_000_000)
    tfckpt.save(server.root / "m", {"a": values})
    server.cut_after = 1_900_000
    assert np.array_equal(tfckpt.open(f"{server.url}/m")["a"], values)
    assert sum(request.sent for request in server.take()) < 1.5 * values.nbytes


def test_a_file_that_is_there_and_is_not_sent_is_not_absent(server):
    ckpt = tfckpt.open(f"{server.url}/m")
    server.gate = lambda request: 404 if request.command == "GET" else None
    with pytest.raises(OSError, match="failed to send it") as caught:
        ckpt["a"]
    assert not isinstance(caught.value, FileNotFoundError)
