"""Both SFTP back ends, fsspec's on paramiko and sshfs, against asyncssh's server."""

import asyncio
import gc
import threading

import asyncssh
import fsspec
import pytest
import sshfs
from fsspec.implementations.sftp import SFTPFileSystem

from tests.helpers.remote_checks import EVERYTHING, TENSORS, Site, follows_links, same

# Neither may use this machine's keys or agent.
BACKENDS = {
    "paramiko": (SFTPFileSystem, {"allow_agent": False, "look_for_keys": False}),
    "sshfs": (sshfs.SSHFileSystem, {"agent_path": None, "client_keys": None, "config": None}),
}
only_paramiko = pytest.mark.parametrize("site", ["paramiko"], indirect=True)


@pytest.fixture(params=BACKENDS)
def site(request, tmp_path):
    class Logins(asyncssh.SSHServer):
        def connection_made(self, connection):
            site.connections.append(connection)

        def password_auth_supported(self):
            return True

        def validate_password(self, user, password):
            return (user, password) == ("dummy", "p@ss")

    class Files(asyncssh.SFTPServer):
        def __init__(self, channel):
            super().__init__(channel, chroot=bytes(tmp_path))

        def open(self, path, *arguments):
            if site.forbidden in path:
                raise asyncssh.SFTPPermissionDenied("Permission denied")
            return super().open(path, *arguments)

        def read(self, file, offset, size):
            site.sent += len(data := super().read(file, offset, size))
            return data

    async def listen():
        key = asyncssh.generate_private_key("ssh-ed25519")
        return await asyncssh.listen(
            "127.0.0.1", 0, server_factory=Logins, server_host_keys=[key], sftp_factory=Files
        )

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result(30)

    server, (backend, options) = run(listen()), BACKENDS[request.param]
    fsspec.register_implementation("sftp", backend, clobber=True)
    site = Site(tmp_path, f"sftp://dummy:p%40ss@127.0.0.1:{server.get_port()}", options)
    site.connections, site.forbidden, site.sent, site.run = [], b"\0", 0, run
    yield site
    loop.call_soon_threadsafe(server.close)


@pytest.mark.parametrize("check", [*EVERYTHING, follows_links])
def test_sftp(site, check):
    check(site)


def test_a_tensor_fetches_its_range(site):
    site.save("m")
    ckpt = site.open("m")
    site.sent = 0
    assert ckpt["t2"].nbytes <= site.sent < 1.1 * TENSORS["t2"].nbytes


def test_denials(site):
    site.save("m")
    site.forbidden = b".data"
    with pytest.raises(PermissionError, match=r"m\.data.*denied"):
        site.load("m")
    site.url = site.url.replace("p%40ss", "wrong")
    with pytest.raises(PermissionError, match="cannot connect"):
        site.open("m")


@only_paramiko
def test_a_dropped_connection_is_made_again(site):
    async def hang_up():
        for connection in site.connections:
            connection.abort()

    site.save("m")
    ckpt = site.open("m")
    site.run(hang_up())
    assert same(ckpt)


@only_paramiko
def test_connections_end_with_their_use(site):
    site.save("m", max_shard_size=400_000)
    assert same(site.load("m"))
    gc.collect()
    for connection in site.connections:
        site.run(connection.wait_closed())
