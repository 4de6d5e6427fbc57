"""Give a new file the permissions of the files that it replaces, and never wider ones."""

import contextlib
import functools
import operator
import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

_ACL = "system.posix_acl_access"  # the extended attribute in which Linux keeps it
_GROUP_BITS = 0o070


class Permissions(NamedTuple):
    status: os.stat_result
    acl: bytes | None


def read(path: str) -> Permissions:
    return Permissions(os.stat(path), _acl_of(path))


def inherit(path: str, old: Sequence[Permissions]) -> None:
    """Give a file the owner and the ACL of the old files, and the mode bits that all of them had.

    In a file with an ACL, the group's bits are the most that any user named in the ACL may do.
    Without that ACL, or for another group, those bits would let others in, so they are cleared.
    """
    mode = functools.reduce(operator.and_, (each.status.st_mode for each in old), 0o777)
    status, acl = old[0]
    with contextlib.suppress(OSError, AttributeError):  # Windows and FAT have no owners
        os.chown(path, -1, status.st_gid)
    with contextlib.suppress(OSError):
        _set_acl(path, acl)
    with contextlib.suppress(OSError, AttributeError):
        new = read(path)
        if new.status.st_gid != status.st_gid or any(each.acl != new.acl for each in old):
            mode &= ~_GROUP_BITS
        os.chmod(path, mode)
        os.chown(path, status.st_uid, -1)


def _acl_of(path: str) -> bytes | None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # the file has none, or its file system knows none
            return os.getxattr(path, _ACL)
    return None


def _set_acl(path: str, acl: bytes | None) -> None:
    if sys.platform == "linux":
        if acl is None:
            os.removexattr(path, _ACL)  # a new file gets its folder's default ACL
        else:
            os.setxattr(path, _ACL, acl)
