"""Each checksum is compared in its own right, even where another covers the same bytes."""

import struct
import zipfile

import numpy as np
import pytest

import tfckpt
from tests.helpers import forge

MESSAGE = b"any message"
STRING, VARIANT = forge.DTYPES["object"], forge.DTYPES["variant"]


def spoiled(crc, spoil):
    return bytes([crc[0] ^ spoil]) + crc[1:]


def bundle(path, dtype, data, crc):
    entry = forge.entry(dtype, [1], size=len(data), crc=crc)
    return forge.write_bundle(path, forge.table([(b"", forge.header()), (b"t", entry)]), [data])


def string_lengths(path, spoil):
    length = struct.pack("<I", len(MESSAGE))
    rest = spoiled(forge.checksum(length), spoil) + MESSAGE
    return bundle(path, STRING, forge.varint(len(MESSAGE)) + rest, forge.checksum(length + rest))


def variant_element(path, spoil):
    size = struct.pack("<Q", len(MESSAGE))
    rest = MESSAGE + spoiled(forge.checksum(size + MESSAGE), spoil)
    return bundle(path, VARIANT, forge.varint(len(MESSAGE)) + rest, forge.checksum(size + rest))


def variant_entry(path, spoil):
    data, crc = forge.stored_variant([MESSAGE])
    return bundle(path, VARIANT, data, spoiled(crc, spoil))


def deflated_member(path, spoil):
    """At level 0 the values are there to be changed, and the stream still inflates."""
    values = np.arange(1000, dtype="f4")
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive,
        archive.open("t.npy", "w") as member,
    ):
        np.save(member, values)
    data = bytearray(path.read_bytes())
    data[data.index(values[500:504].tobytes())] ^= spoil
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("write", [string_lengths, variant_element, variant_entry, deflated_member])
def test_one_wrong_checksum_is_enough_to_refuse(tmp_path, write):
    intact, damaged = write(tmp_path / "intact", 0), write(tmp_path / "damaged", 1)
    assert tfckpt.verify(intact).ok
    with pytest.raises(tfckpt.CorruptCheckpointError, match="checksum"):
        tfckpt.convert(damaged, tmp_path / "copy.npz")
    assert not tfckpt.verify(damaged).ok
