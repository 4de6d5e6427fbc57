"""The files that `tf.io.gfile.GFile` opens."""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any

from tfckpt import storage
from tfckpt.compat import errors, translate
from tfckpt.errors import os_errors
from tfckpt.storage.folder import Folder
from tfckpt.storage.local import LocalFolder

_MODES = ("r", "w", "a", "r+", "w+", "a+")


@contextlib.contextmanager
def at(path: storage.Path, action: str = "look at it") -> Iterator[tuple[Folder, str]]:
    """A path's folder and name. The block raises TensorFlow's errors and closes its files."""
    with translate.converting():
        folder, name = storage.split(path)
        with contextlib.closing(folder), _errors(folder.label(name), action):
            yield folder, name


@contextlib.contextmanager
def _errors(label: str, action: str) -> Iterator[None]:
    with translate.converting(), os_errors(label, action):
        try:
            yield
        except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            problem = f"{label}: cannot {action}: {error.strerror}. Check the path."
            raise errors.FailedPreconditionError(None, None, problem) from None


def local_path(folder: Folder, name: str) -> str:
    if not isinstance(folder, LocalFolder):
        problem = "tfckpt.compat writes only local files. Use fsspec for this one."
        raise errors.UnimplementedError(None, None, f"{folder.label(name)}: {problem}")
    return folder.path(name)


class File(io.IOBase):
    """A file that behaves as TensorFlow's does, which is not quite as Python's.

    It takes `str` and `bytes` in any mode, as UTF-8. Sizes count bytes, and `readline` drops every
    carriage return. Reading and writing have separate positions, and the first write empties the
    file unless the mode has an `a`.
    """

    _reader: io.BufferedIOBase | None = None
    _writer: io.BufferedIOBase | None = None

    def __init__(self, name: storage.Path, mode: str = "r") -> None:
        self.name, self.mode, self._access = name, mode, mode.replace("b", "")
        if self._access not in _MODES:
            raise _invalid(f"the mode {mode!r} is none of {', '.join(_MODES)}, with or without b.")
        with at(name, "open it") as (folder, last):
            self._label = folder.label(last)
            is_local = isinstance(folder, LocalFolder) or self.writable()
            self._path = local_path(folder, last) if is_local else None
            self._fetched = b"" if is_local else folder.file(last)[:]
        if not self.writable():
            self.tell()  # so that a missing file is reported at once

    def readable(self) -> bool:
        return self._access not in ("w", "a")

    def writable(self) -> bool:
        return self._access != "r"

    def seekable(self) -> bool:
        return True

    def size(self) -> int:
        """The size of the file in bytes, without what is not flushed yet."""
        with _errors(self._label, "get its size"):
            return os.path.getsize(self._path) if self._path else len(self._fetched)

    def read(self, n: int | None = -1) -> Any:
        """Up to `n` bytes, or all the rest."""
        if n is not None and n < -1:
            raise _invalid(f"can't read {n} bytes.")
        with self._reading() as file:
            return self._decoded(file.read(-1 if n is None else n))

    def readinto(self, buffer: Any) -> int:
        """TensorFlow's file lacks this, but libraries that take a Python file may call it."""
        with self._reading() as file:
            return file.readinto(buffer)

    def readline(self, size: int | None = -1) -> Any:
        with self._reading() as file:
            return self._decoded(file.readline(-1 if size is None else size).replace(b"\r", b""))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> Any:
        """Move the position for reading."""
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise _invalid(f"whence must be 0, 1 or 2, not {whence}.")
        with self._reading() as file:
            size = self.size()
            position = offset + (0, file.tell(), size)[whence]
            if position < 0:
                raise _invalid(f"can't seek to {position}, before the start of the file.")
            file.seek(min(position, size))
        if position > size:
            raise errors.OutOfRangeError(None, None, f"{self._label}: it ends before {position}.")

    def tell(self) -> int:
        with self._reading() if self.readable() else self._writing() as file:
            return file.tell()

    def write(self, file_content: str | bytes) -> None:
        data = file_content.encode() if isinstance(file_content, str) else file_content
        with self._writing() as file:
            file.write(data)

    def flush(self) -> None:
        if self._writer:
            with self._writing() as file:
                file.flush()

    def close(self) -> None:
        """Let go of the file. As in TensorFlow, further use opens it again."""
        files, self._reader, self._writer = (self._reader, self._writer), None, None
        for file in filter(None, files):
            with _errors(self._label, "write it"):
                file.close()

    def _decoded(self, data: bytes) -> str | bytes:
        return data if "b" in self.mode else data.decode()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[io.BufferedIOBase]:
        if not self.readable():
            raise errors.PermissionDeniedError(
                None, None, f"{self._label}: it is open for writing."
            )
        with _errors(self._label, "read it"):
            if self._reader is None:
                self._reader = open(self._path, "rb") if self._path else io.BytesIO(self._fetched)  # noqa: SIM115
            yield self._reader

    @contextlib.contextmanager
    def _writing(self) -> Iterator[io.BufferedIOBase]:
        if not (self.writable() and self._path):
            raise errors.PermissionDeniedError(
                None, None, f"{self._label}: it is open for reading."
            )
        with _errors(self._label, "write it"):
            if self._writer is None:
                self._writer = open(self._path, "ab" if "a" in self.mode else "wb")  # noqa: SIM115
            yield self._writer


def _invalid(problem: str) -> errors.OpError:
    return errors.InvalidArgumentError(None, None, problem)
