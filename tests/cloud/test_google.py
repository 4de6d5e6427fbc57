"""gcsfs, against a fake of Google Cloud Storage's JSON API."""

import json
import zlib
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest

import tfckpt
from tests.helpers.packing import files_of
from tests.helpers.remote_checks import READING, Site
from tests.helpers.server import Handler, Server


class Bucket(Handler):
    def do_GET(self):
        url = urlsplit(self.path)
        name, query = unquote(url.path.partition("/o/")[2]), parse_qs(url.query)
        if self.server.gate(self) or "alt" in query:
            self.path = f"/{quote(name)}?{url.query}"
            return super().do_GET()
        objects = {
            name: {"name": name, "bucket": "b", "size": len(data), "generation": zlib.crc32(data)}
            for name, data in files_of(self.server.root).items()
        }
        if name:
            return self.answer(objects[name]) if name in objects else self.reply(404, b"{}")
        prefix = query.get("prefix", [""])[0]
        below = [name.removeprefix(prefix) for name in objects if name.startswith(prefix)]
        items = [objects[prefix + name] for name in below if "/" not in name]
        folders = {prefix + name.partition("/")[0] + "/" for name in below if "/" in name}
        return self.answer({"kind": "storage#objects", "items": items, "prefixes": sorted(folders)})

    def answer(self, value):
        return self.reply(200, json.dumps(value).encode(), {"Content-Type": "application/json"})


@pytest.fixture
def site(tmp_path):
    with Server(tmp_path, Bucket) as server:
        options = {"token": "anon", "project": "dummy", "endpoint_url": server.url}
        site = Site(tmp_path, "gs://b", options)
        site.server = server
        yield site


@pytest.mark.parametrize("check", READING)
def test_google(site, check):
    check(site)


@pytest.mark.parametrize("status", [401, 403])
def test_denials(site, status):
    site.save("run/m")
    ckpt = site.open("run/m")
    body = json.dumps({"error": {"code": status, "message": "caller does not have access"}})
    site.server.gate = lambda request: (status, body.encode())
    for attempt in (
        lambda: site.open("run/m"),
        lambda: site.open("run/"),
        lambda: tfckpt.history(f"{site.url}/run", **site.options),
        lambda: ckpt["t0"],
    ):
        with pytest.raises(PermissionError, match=f"HTTP {status}.*credentials"):
            attempt()
