"""Tell from a back end's exception whether a file is absent, access is denied or a server failed.

Each back end has exceptions of its own, and none is imported here. They are recognised by the HTTP
status that they carry, or else by their names.
"""

import email.utils
import errno
import re
import time
from typing import NamedTuple

from tfckpt.errors import CheckpointError, DeniedError, InvalidError, NotFoundError, StorageError

WAIT_LIMIT = 60  # seconds that one request may spend in all on a server's Retry-After

_CHECK_CREDENTIALS = "Check the credentials in storage_options"
_NO_CREDENTIALS = {"NoCredentialsError", "DefaultCredentialsError"}  # S3's and Google's
_DENIALS = {
    "PermissionError",
    "ClientAuthenticationError",  # Azure
    "RefreshError",  # Google, for an expired or revoked login
    "AuthenticationException",  # paramiko
    "PermissionDenied",  # asyncssh, under sshfs
    "SFTPPermissionDenied",
}
# While connecting, these mean an unknown scheme, a missing package or a wrong option.
_WRONG_SETUP = (ImportError, ValueError, TypeError, LookupError, RuntimeError, FileNotFoundError)
# FTP's reply 550 stands for both "absent" and "forbidden", so only its text can tell.
_FTP_DENIAL = re.compile(r"53[02]|55[03].*( denied| privilege|not permitted)", re.I | re.S)


class BusyError(StorageError):
    """The server asked us to wait longer than we will. It should get no further request now."""


class CutShortError(StorageError):
    """A download of a whole file broke off. Starting it again may help."""


class Failure(NamedTuple):
    kind: type[CheckpointError]
    reason: str  # may quote credentials
    advice: str
    retry_after: float | None = None  # the seconds that the server asked us to wait

    def error(self, action: str, label: str) -> CheckpointError:
        error = self.kind(f"cannot {action}: {self.reason}. {self.advice}", label)
        if isinstance(error, OSError):
            error.errno = {NotFoundError: errno.ENOENT, DeniedError: errno.EACCES}.get(self.kind)
        return error

    def too_busy(self) -> "Failure":
        asked = f"{self.reason}, and the server asks to wait {self.retry_after:,.0f} s"
        return Failure(BusyError, asked, f"The limit is {WAIT_LIMIT} s in all, so try again later.")


def classify(error: BaseException, connecting: bool = False) -> Failure:
    # Some back ends report any failure as FileNotFoundError, with the real one as its cause.
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
    if cause and (_status(cause) or isinstance(cause, ConnectionError | TimeoutError)):
        error = cause
    status, text = _status(error), str(error)
    classes = {each.__name__ for each in type(error).__mro__}
    ftp_reply = text if "error_perm" in classes else ""

    if status in (401, 403) or classes & _DENIALS or _FTP_DENIAL.match(ftp_reply):
        reason = f"access was denied ({f'HTTP {status}' if status else text})"
        advice = f"{_CHECK_CREDENTIALS}, and the URL: some servers deny what is absent."
        return Failure(DeniedError, reason, advice)
    if classes & _NO_CREDENTIALS:
        advice = f"{_CHECK_CREDENTIALS}. For a public bucket pass anon=True, or token='anon' (gs)."
        return Failure(DeniedError, "no credentials were found", advice)
    if connecting and not status and isinstance(error, _WRONG_SETUP):
        return Failure(InvalidError, text, "Check the URL and storage_options.")
    is_absent = isinstance(error, FileNotFoundError | NotADirectoryError)
    if is_absent or status in (404, 410) or ftp_reply.startswith("550"):
        return Failure(NotFoundError, "the server has no such file or bucket", "Check the URL.")
    reason = f"HTTP {status}" if status else f"{type(error).__name__}: {text}".rstrip(": ")
    wait = _retry_after(error) if status in (429, 503) else None
    return Failure(StorageError, reason, "Check the connection and try again.", wait)


def _status(error: BaseException) -> int | None:
    if type(error) is OSError and str(error).startswith("Forbidden"):  # how gcsfs reports a 403
        return 403
    # aiohttp has `status`, Azure `status_code`, gcsfs `code`, and requests and httpx a response.
    for holder in error, getattr(error, "response", None):
        for name in "status", "status_code", "code":
            if isinstance(status := getattr(holder, name, None), int):
                return status if 400 <= status < 600 else None
    return None


def _retry_after(error: BaseException) -> float | None:
    """The header Retry-After, which is a number of seconds or a date, as seconds from now."""
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    value = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", value):
        return float(value)
    if until := unix_time(value):
        # By the server's clock if it tells the time, as ours may differ.
        return max(until - (unix_time(headers.get("Date", "")) or time.time()), 0)
    return None


def unix_time(http_date: str) -> float:
    """0 if the text is not a date."""
    try:
        parts = email.utils.parsedate_tz(http_date)
        return email.utils.mktime_tz(parts) if parts else 0.0
    except (ValueError, OverflowError):
        return 0.0
