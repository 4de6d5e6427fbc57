"""fsspec's FTP file system, against pyftpdlib."""

import socket
import threading

import pytest
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

import tfckpt
from tests.helpers.remote_checks import EVERYTHING, Site, follows_links, reads_on_threads, same


class Handler(FTPHandler):
    auth_failed_timeout = 0

    def pre_process_command(self, line, command, argument):
        if refusal := self.server.gate(command):
            self.respond(refusal)
        else:
            super().pre_process_command(line, command, argument)


@pytest.fixture
def site(tmp_path):
    users = DummyAuthorizer()
    users.add_user("dummy", "p@ss/word", str(tmp_path), perm="elradfmw")
    server = FTPServer(("127.0.0.1", 0), type("Own", (Handler,), {"authorizer": users}), IOLoop())
    server.gate = lambda command: None  # or a reply with which to refuse it
    stopped = threading.Event()

    def serve():
        while not stopped.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    (thread := threading.Thread(target=serve, daemon=True)).start()
    site = Site(tmp_path, f"ftp://dummy:p%40ss%2Fword@127.0.0.1:{server.address[1]}", {})
    site.server = server
    yield site
    stopped.set()
    thread.join()


@pytest.mark.parametrize("check", EVERYTHING)
def test_ftp(site, check):
    check(site)


@pytest.mark.parametrize("lacking", ["MLSD", "SIZE MDTM", "REST"])
def test_a_server_that_lacks_a_command(site, lacking):
    site.server.gate = lambda command: command in lacking.split() and "502 Not implemented."
    reads_on_threads(site)


@pytest.mark.parametrize("lacking", ["", "MLSD"])
def test_links(site, lacking):
    site.server.gate = lambda command: command == lacking and "502 Not implemented."
    follows_links(site)
    if lacking:  # this server's MLSD calls the link a folder, which makes two candidates
        assert same(site.load(""))


@pytest.mark.parametrize("limit", ["max_cons_per_ip", "max_cons"])
def test_a_server_that_limits_connections(site, limit):
    site.save("m", max_shard_size=400_000)
    setattr(site.server, limit, {"max_cons_per_ip": 1, "max_cons": 5}[limit])
    assert same(site.load("m"))


@pytest.mark.parametrize("commands", ["PASS", "MLSD LIST SIZE", "RETR"])
@pytest.mark.parametrize("reply", ["451 Local error.", "550 /run: Permission denied."])
@pytest.mark.parametrize("name", ["run/m", "run/"])
def test_a_refusal_is_not_absence(site, commands, reply, name):
    site.save("run/m")
    site.server.gate = lambda command: command in commands.split() and reply
    with pytest.raises(OSError, match=reply[:-1]) as caught:
        site.load(name)
    assert isinstance(caught.value, PermissionError) == ("denied" in reply)
    assert not isinstance(caught.value, FileNotFoundError)


def test_a_refused_deletion_is_reported(site):
    site.save("m", max_shard_size=1_300_000)
    site.server.gate = lambda command: command == "DELE" and "550 Delete operation failed."
    with pytest.warns(tfckpt.CheckpointWarning, match="refused to delete"):
        tfckpt.save(f"{site.url}/m", {"a": 1})


def test_a_wrong_password_is_tried_once(site):
    commands = []
    site.server.gate, site.url = commands.append, site.url.replace("word", "wrong")
    with pytest.raises(PermissionError, match="530"):
        site.open("m")
    assert commands.count("PASS") == 1


def test_a_server_that_is_down(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(OSError, match="Check the connection"):
            Site(tmp_path, f"ftp://127.0.0.1:{closed.getsockname()[1]}", {}).open("m")
