"""Files under construction. They have temporary names until a commit installs them."""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Callable
from typing import Any

from tfckpt.errors import os_errors
from tfckpt.storage import descriptors
from tfckpt.storage.folder import Folder
from tfckpt.util.crc import Bytes

TEMPORARY = ".tfckpt-"
_RESERVE = 64 << 20


class Output:
    """One staged file, written front to back."""

    def __init__(self, path: str) -> None:
        self.path, self.size, self._reserved = path, 0, _RESERVE // 4
        self._file = open(path, "xb", buffering=1 << 18)  # noqa: SIM115

    def write(self, data: Bytes) -> None:
        self.size += len(data)
        if self.size > self._reserved and hasattr(os, "posix_fallocate"):
            # Writing into reserved blocks is a quarter faster on ext4.
            with contextlib.suppress(OSError):
                size = self.size + _RESERVE - self._reserved
                os.posix_fallocate(self._file.fileno(), self._reserved, size)
            self._reserved = self.size + _RESERVE
        self._file.write(data)

    def patch(self, offset: int, data: bytes) -> None:
        self._file.seek(offset)
        self._file.write(data)
        self._file.seek(self.size)

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self._file.truncate(self.size)  # gives back what was reserved

    def sync(self) -> None:
        descriptors.flush(self.path)


class Staging:
    """The staged files of one save. Leaving the block deletes those that were not installed.

    Their names derive from `owner`, so the next save by that owner finds what a killed one left.
    A writer tells `expect` how many files it will make, so that `check_count` can refuse in time.
    """

    def __init__(
        self,
        folder: Folder,
        name: str,
        owner: str,
        check_count: Callable[[int], None] = lambda count: None,
    ) -> None:
        self.label, self.expect = folder.label(name), check_count
        self._folder = folder
        self._tag = f"{TEMPORARY}{zlib.crc32(ascii(owner).encode()):08x}-"
        self._run = f"{self._tag}{os.urandom(4).hex()}-"
        self._outputs: list[Output] = []
        self._stack = contextlib.ExitStack()

    def create(self) -> Output:
        output = Output(os.path.join(self._directory, f"{self._run}{len(self._outputs)}"))
        self._outputs.append(output)
        return output

    def __enter__(self) -> Staging:
        self._directory = self._stack.enter_context(self._folder.workspace())
        self._stack.enter_context(os_errors(self.label, "write it"))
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
