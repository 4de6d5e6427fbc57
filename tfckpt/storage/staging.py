"""Files under construction. They have temporary names until a commit installs them."""

from __future__ import annotations

import contextlib
import os
import zlib
from typing import Any

from tfckpt.errors import from_os_error, os_errors
from tfckpt.storage import descriptors
from tfckpt.storage.folder import Folder
from tfckpt.util.crc import Bytes

TEMPORARY = ".tfckpt-"
_RESERVE = 64 << 20


class Output:
    """One staged file, written front to back."""

    def __init__(self, path: str, label: str) -> None:
        self.path, self.size, self._reserved, self._label = path, 0, _RESERVE // 4, label
        with os_errors(label, "write it"):
            self._file = open(path, "xb", buffering=1 << 18)  # noqa: SIM115

    def write(self, data: Bytes) -> None:
        self.size += len(data)
        if self.size > self._reserved and hasattr(os, "posix_fallocate"):
            # Writing into reserved blocks is a quarter faster on ext4.
            with contextlib.suppress(OSError):
                size = self.size + _RESERVE - self._reserved
                os.posix_fallocate(self._file.fileno(), self._reserved, size)
            self._reserved = self.size + _RESERVE
        try:  # `os_errors` would cost more than a tiny tensor's write
            self._file.write(data)
        except OSError as error:
            raise from_os_error(error, self._label, "write it") from error

    def patch(self, offset: int, data: bytes) -> None:
        with os_errors(self._label, "write it"):
            self._file.seek(offset)
            self._file.write(data)
            self._file.seek(self.size)

    def close(self) -> None:
        if not self._file.closed:
            with os_errors(self._label, "write it"), self._file:
                self._file.truncate(self.size)  # gives back what was reserved

    def sync(self) -> None:
        with os_errors(self._label, "write it"):
            descriptors.flush(self.path)


class Staging:
    """The staged files of one save. Leaving the block deletes those that were not installed.

    Their names derive from `owner`, so that its next save can delete what a killed one left.
    """

    def __init__(self, folder: Folder, name: str, owner: str) -> None:
        self.label, self._folder = folder.label(name), folder
        self._tag = f"{TEMPORARY}{zlib.crc32(ascii(owner).encode()):08x}-"
        self._run = f"{self._tag}{os.urandom(4).hex()}-"
        self._outputs: list[Output] = []
        self._stack = contextlib.ExitStack()

    def create(self) -> Output:
        path = os.path.join(self._directory, f"{self._run}{len(self._outputs)}")
        self._outputs.append(Output(path, self.label))
        return self._outputs[-1]

    def __enter__(self) -> Staging:
        self._directory = self._stack.enter_context(self._folder.workspace())
        self._stack.callback(self._discard)
        self._delete(self._tag)
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def _discard(self) -> None:
        for output in self._outputs:
            with contextlib.suppress(OSError):
                output.close()
        self._delete(self._run)

    def _delete(self, start: str) -> None:
        with contextlib.suppress(OSError):
            for name in os.listdir(self._directory):
                if name.startswith(start):
                    with contextlib.suppress(OSError):
                        os.remove(os.path.join(self._directory, name))
