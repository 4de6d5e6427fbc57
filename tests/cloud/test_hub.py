"""huggingface_hub's file system, against a fake of the few calls that it makes."""

import json
import re
import zlib
from urllib.parse import unquote, urlsplit

import pytest

import tfckpt
from tests.helpers.remote_checks import READING, TENSORS, Site, same
from tests.helpers.server import Handler, Server

API = re.compile(
    r"/api/(?P<repo>\w+/[^/]+/[^/]+)(/(?P<call>tree|revision)/(?P<rev>[^/]+)/?(?P<path>.*))?"
)
FILE = re.compile(r"/(?P<repo>.+?)/resolve/(?P<rev>[^/]+)/(?P<path>.*)")


class Hub(Handler):
    """Serves the folder as `server.repo` at `server.revision`. Files come through a redirect."""

    def do_GET(self):
        server, path = self.server, urlsplit(self.path).path
        if not (match := API.fullmatch(path) or FILE.fullmatch(path)) or server.gate(self):
            return super().do_GET()
        if match["repo"].removeprefix("models/") != server.repo:
            return self.absent("Repo")
        if match["rev"] and unquote(match["rev"]) != server.revision:
            return self.absent("Revision")
        if match.re is FILE:
            return self.reply(302, headers={"Location": "/" + match["path"]})
        if match["call"] != "tree":
            return self.reply(200, b'{"id": "org/repo"}')
        if not (folder := server.root / unquote(match["path"])).is_dir():
            return self.absent("Entry")
        return self.reply(200, json.dumps([*map(self.describe, folder.iterdir())]).encode())

    def describe(self, path):
        data = path.read_bytes() if path.is_file() else b""
        return {
            "type": "file" if path.is_file() else "directory",
            "path": path.relative_to(self.server.root).as_posix(),
            "size": len(data),
            "oid": f"{zlib.crc32(data):040x}",
        }

    def absent(self, what):
        return self.reply(404, b"{}", {"X-Error-Code": f"{what}NotFound"})


@pytest.fixture
def site(tmp_path):
    with Server(tmp_path, Hub) as server:
        server.repo, server.revision = "org/repo", "main"
        site = Site(tmp_path, "hf://org/repo", {"endpoint": server.url, "token": "hf_dummy"})
        site.server = server
        yield site


@pytest.mark.parametrize("check", READING)
@pytest.mark.parametrize("habit", ["", "no ETag"])
def test_hub(site, check, habit):
    site.server.habits = {habit}
    check(site)


@pytest.mark.parametrize("repo", ["org/repo", "datasets/org/repo", "spaces/org/v1.0.zip"])
@pytest.mark.parametrize("revision", ["", "v1.0", "refs/pr/1", "refs%2Fpr%2F1", "a%2Fb"])
def test_a_repository_is_a_folder(site, repo, revision):
    site.save("model.ckpt", tensors := {"a": TENSORS["t0"][:3]})
    site.server.repo, site.server.revision = repo, unquote(revision) or "main"
    for end in "", "/", "/model.ckpt":
        ckpt = tfckpt.open(f"hf://{repo}{revision and '@'}{revision}{end}", **site.options)
        assert same(ckpt, tensors) and same(tfckpt.load(ckpt.path, **site.options), tensors)


def test_tensor_by_tensor_fetches_each_once_and_lists_hardly_at_all(site):
    site.save("m", tensors := {f"t{i}": TENSORS["t0"][:10_000] for i in range(50)})
    ckpt = site.open("m")
    site.server.take()
    assert same(ckpt, tensors)
    api = [request for request in site.server.log if request.target.startswith("/api/")]
    assert len(api) <= 4
    assert sum(request.sent for request in site.server.log if request not in api) == 2_000_000


@pytest.mark.parametrize("url", ["hf://org/other", "hf://org/other/m", "hf://org/repo@other/m"])
def test_an_absent_repository_or_revision(site, url):
    with pytest.raises(FileNotFoundError, match="cannot open this repository and revision"):
        tfckpt.open(url, **site.options)


def test_an_organisation_is_no_repository(site):
    with pytest.raises(ValueError, match=r"namespace/name.*Check the URL"):
        tfckpt.open("hf://org/", **site.options)


@pytest.mark.parametrize("refused", ["/api/", "/resolve/"])
@pytest.mark.parametrize(("status", "code"), [(401, "RepoNotFound"), (403, "GatedRepo")])
def test_a_private_or_gated_repository(site, refused, status, code):
    site.save("m")
    site.server.gate = lambda r: refused in r.path and (status, b"{}", {"X-Error-Code": code})
    with pytest.raises(PermissionError, match=f"HTTP {status}.*credentials"):
        site.load("m")


def test_a_rate_limit_is_waited_out(site, waits):
    site.save("m")
    limit = 429, b"", {"Retry-After": "9"}
    site.server.gate = lambda request: "/resolve/" in request.path and not waits and limit
    assert same(site.load("m")) and waits == [9]
