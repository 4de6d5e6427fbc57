"""What FTP, SFTP and the Hugging Face Hub need beyond the plain `Client`."""

import calendar
import contextlib
import dataclasses
import time
from typing import Any
from urllib.parse import unquote

from tfckpt.errors import DeniedError
from tfckpt.storage.folder import Stat
from tfckpt.storage.remote.client import PATIENCE, Client, Entry, Version, from_info, is_link
from tfckpt.storage.remote.url import Url

_UNSUPPORTED = ("500", "501", "502", "504")  # FTP's replies to a command that the server lacks


class _LoginClient(Client):
    """Passes a URL's login as options, since fsspec would not decode a percent-encoded one."""

    def _connect(self, **options: Any) -> Any:
        if self._root.login:
            user, _, password = self._root.login.removesuffix("@").partition(":")
            options = {"username": unquote(user), "password": unquote(password)} | options
        return super()._connect(**options)

    def _address(self, url: Url) -> str:
        return dataclasses.replace(url, login="").full


class FtpClient(_LoginClient):
    """Uses the file system's `ftplib.FTP` directly wherever fsspec would hide an error."""

    def delete(self, url: Url) -> None:
        super().delete(url)
        if self.look(url):  # FTP may word a refusal like "no such file", so check
            raise DeniedError("the server refused to delete it. Check its permissions.", url.label)

    def _connect(self, **options: Any) -> Any:
        return super()._connect(**options | {"use_listings_cache": True})  # see `_list`

    @staticmethod
    def _disconnect(system: Any) -> None:
        system.ftp.close()

    def _forget_listings(self, system: Any, path: str) -> None:
        system.invalidate_cache()

    def _look(self, system: Any, path: str) -> Entry:
        """Ask by SIZE and MDTM. fsspec's `info` lists the parent, whose times may lack seconds."""
        from ftplib import error_perm

        system.ftp.voidcmd("TYPE I")
        try:
            size = system.ftp.size(path)
            stamp = system.ftp.voidcmd(f"MDTM {path}")[4:].strip()
        except error_perm as error:
            # It is a folder, an absent or forbidden file, or the server lacks these commands.
            self._list(system, path.rpartition("/")[0] or "/")  # raises what `info` would hide
            info = system.info(path)
            if is_link(info) and _can_enter(system.ftp, path):
                return from_info(info | {"type": "directory"})
            if is_link(info) and not str(error).startswith(_UNSUPPORTED):
                raise  # the link leads nowhere, or to a forbidden file
            return from_info(info)
        modified = 0
        with contextlib.suppress(ValueError):
            modified = calendar.timegm(time.strptime(stamp[:14], "%Y%m%d%H%M%S"))
        return Entry(Stat(False, size, modified), Version(size, stamp))

    def _list(self, system: Any, path: str) -> Any:
        """fsspec's `ls` turns any error into an empty or absent folder.

        It caches only a listing that succeeded, so its cache shows whether there was an error.
        """
        with contextlib.suppress(FileNotFoundError):
            infos = super()._list(system, path)
            if {path, path.rstrip("/")} & set(system.dircache):  # older versions call the root ""
                return infos
        system.ftp.dir(path, lambda line: None)  # raises the server's own error
        raise OSError("the server failed to list the folder")

    def _read(self, system: Any, path: str, start: int, stop: int) -> tuple[bytes | None, None]:
        """Ends the transfer by closing its socket.

        fsspec sends ABOR and waits for two replies, but gets one if the transfer had finished.
        """
        from ftplib import error_perm, error_temp

        system.ftp.voidcmd("TYPE I")
        try:
            transfer = system.ftp.transfercmd(f"RETR {path}", rest=start or None)
        except error_perm as error:
            if start and str(error).startswith(_UNSUPPORTED):
                return None, None
            raise
        with transfer, transfer.makefile("rb") as stream:
            data = stream.read(stop - start)
        with contextlib.suppress(error_temp, error_perm):  # "transfer aborted"
            system.ftp.voidresp()
        return data, None

    def _read_all(self, system: Any, path: str) -> bytes:
        blocks: list[bytes] = []
        system.ftp.retrbinary(f"RETR {path}", blocks.append, system.blocksize)
        return b"".join(blocks)


def _can_enter(ftp: Any, path: str) -> bool:
    """Whether the path leads to a folder. Only changing to it tells that on every FTP server."""
    from ftplib import error_perm

    before = ftp.pwd()
    try:
        ftp.cwd(path)
    except error_perm:
        return False
    ftp.cwd(before)
    return True


class SftpClient(_LoginClient):
    """The back end is fsspec's own, on paramiko, or the asynchronous sshfs if that is installed."""

    def _connect(self, **options: Any) -> Any:
        system = super()._connect(**options)
        if not system.async_impl:  # paramiko would wait for ever
            system.ftp.get_channel().settimeout(PATIENCE)
        return system

    @staticmethod
    def _disconnect(system: Any) -> None:
        system.client.close()

    def _read(self, system: Any, path: str, start: int, stop: int) -> tuple[bytes, None]:
        with system.open(path, "rb") as file:  # sshfs's `cat_file` ignores the range
            file.seek(start)
            return file.read(stop - start), None


class HubClient(Client):
    """The Hugging Face Hub, through huggingface_hub's file system."""

    connect_action = "open this repository and revision"

    def _connect(self, **options: Any) -> Any:
        system = super()._connect(**options)
        # Fail now if the repository is absent. In later requests it would only look empty.
        system.resolve_path(self._root.host)
        return system

    def _forget_listings(self, system: Any, path: str) -> None:
        system.invalidate_cache(path)  # this clears the parents' listings too

    def _read(
        self, system: Any, path: str, start: int, stop: int
    ) -> tuple[bytes | None, Version | None]:
        """Make the request ourselves, to get the ETag of the answer.

        Without the ETag, each read would need a listing to check the version, and the Hub allows
        far fewer of those than downloads.
        """
        from huggingface_hub import utils  # type: ignore[import-not-found, unused-ignore]

        url = system.url(path)
        headers = utils.build_hf_headers(token=system.token)
        headers |= {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        response = utils.get_session().get(url, headers=headers, timeout=PATIENCE)
        utils.hf_raise_for_status(response)
        if response.status_code != 206 and start:
            return None, None
        return response.content, Version(None, response.headers.get("ETag", ""))
