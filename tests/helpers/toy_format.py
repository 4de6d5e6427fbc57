"""A read-only format: the file's bytes are one tensor."""

from tfckpt.lazy.array import StoredArray
from tfckpt.lazy.context import ByteRange
from tfckpt.lazy.dtypes import UINT8


def read(folder, name, opened):
    file = folder.file(name)
    return {"bytes": StoredArray(UINT8, (file.size,), ByteRange(file, 0, file.size, None, opened))}
