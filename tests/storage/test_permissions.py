"""A replaced file lets in those whom it let in before, and nobody else."""

import os
import struct
import sys

import pytest

import tfckpt

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's ACLs")

ACCESS, DEFAULT, ANY = "system.posix_acl_access", "system.posix_acl_default", 2**32 - 1
# As after `chmod 600; setfacl -m u:1234:r`: the owner, that user, the group, the mask and others.
ENTRIES = (1, 6, ANY), (2, 4, 1234), (4, 0, ANY), (16, 4, ANY), (32, 0, ANY)
ACL = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in ENTRIES)


def set_acl(path, kind=ACCESS):
    try:
        os.setxattr(path, kind, ACL)
    except OSError:
        pytest.skip("this file system has no ACLs")


@pytest.mark.parametrize("name", ["m", "m.npz"])
def test_the_acl_is_kept(tmp_path, name):
    tfckpt.save(tmp_path / name, {"w": 1})
    for file in tmp_path.iterdir():
        set_acl(file)
    tfckpt.save(tmp_path / name, {"w": 2})
    assert {os.getxattr(file, ACCESS) for file in tmp_path.iterdir()} == {ACL}


def test_where_the_old_files_differ_the_group_gets_nothing(tmp_path):
    tfckpt.save(tmp_path / "m", {"w": 1})
    set_acl(tmp_path / "m.data-00000-of-00001")
    tfckpt.save(tmp_path / "m", {"w": 2})
    assert {file.stat().st_mode & 0o077 for file in tmp_path.iterdir()} == {0}


def test_a_file_without_an_acl_does_not_get_its_folders(tmp_path):
    path = tfckpt.save(tmp_path / "m.npz", {"w": 1})
    set_acl(tmp_path, DEFAULT)
    assert ACCESS not in os.listxattr(tfckpt.save(path, {"w": 2}))
