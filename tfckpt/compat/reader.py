"""TensorFlow's `CheckpointReader`, and a cache of the readers that were used last."""

import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tfckpt import storage
from tfckpt.compat import errors, stand_in, translate
from tfckpt.compat.dtype import DType
from tfckpt.edit import names
from tfckpt.errors import CheckpointError, InvalidError, NotFoundError
from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.context import ReadOptions
from tfckpt.lazy.dtypes import VARIANT
from tfckpt.lazy.load import load_array
from tfckpt.lazy.stream import threads_for
from tfckpt.locate.location import Location
from tfckpt.locate.resolve import resolve
from tfckpt.storage.source import Source
from tfckpt.util import text
from tfckpt.util.locks import ForkSafeLock

T = TypeVar("T")

_ENUM_NAMES = {"float16": "half", "float32": "float", "float64": "double"}
_CACHE_SIZE = 4


def _locate(path: storage.Path) -> Location:
    """What `tfckpt.open` would open, with TensorFlow's errors."""
    try:
        return resolve(path)
    except CheckpointError as error:
        is_empty = isinstance(error, NotFoundError) and os.path.isdir(path)
        raise translate.convert(error, translate.EmptyFolderError if is_empty else None) from None


class CheckpointReader:
    """One open checkpoint. It closes its files when it is no longer referred to."""

    def __init__(self, path: storage.Path | Location) -> None:
        location = path if isinstance(path, Location) else _locate(path)
        close = weakref.finalize(self, location.folder.close)
        try:
            self._label, self._arrays = location.label, location.read()
        except CheckpointError as error:
            close()
            raise translate.convert(error) from None

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """Each tensor's shape, by name."""
        return {name: list(array.shape) for name, array in self._arrays.items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        """Each tensor's dtype, by name."""
        return {name: DType(array.dtype.number) for name, array in self._arrays.items()}

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        """Whether a tensor has exactly this name."""
        return _text(tensor_str) in self._arrays

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        """A writable copy whose checksum is verified. A scalar comes as a NumPy scalar or bytes."""
        name = _text(tensor_str)
        if (array := self._arrays.get(name)) is None:
            raise translate.convert(names.missing(name, self._arrays, self._label))
        options = ReadOptions(threads=threads_for([array], None))
        try:
            values = load_array(name, array, None, options, copy=True)
        except CheckpointError as error:
            raise translate.convert(error, _special_kind(array, error)) from None
        return values if values.ndim else values[()]

    def debug_string(self) -> bytes:
        """A line for each tensor, such as `w (DT_FLOAT) [2,3]`, sorted by name."""
        lines = []
        for name in sorted(self._arrays, key=text.encode_name):
            array = self._arrays[name]
            dtype = _ENUM_NAMES.get(array.dtype.name, array.dtype.name).upper()
            lines.append(f"{name} (DT_{dtype}) [{','.join(map(str, array.shape))}]\n")
        return text.encode_name("".join(lines))

    def __repr__(self) -> str:
        return f"<CheckpointReader '{text.printable(self._label)}'>"

    if not TYPE_CHECKING:
        __getattr__ = staticmethod(stand_in.refuser("CheckpointReader"))


def _text(name: str | bytes) -> str:
    return text.decode_name(name) if isinstance(name, bytes) else name


def _special_kind(array: LazyArray, error: CheckpointError) -> type[errors.OpError] | None:
    """TensorFlow's error class, for the causes that it tells apart and our classes don't."""
    if array.dtype is VARIANT and isinstance(error, InvalidError):
        return errors.InternalError
    try:
        if any(range.offset + range.size > range.source.size for range in array.ranges()):
            return translate.TruncatedError
    except CheckpointError:
        return None  # a data file can't be opened
    try:
        array.validate()
    except CheckpointError:
        return translate.UnreadableError  # such as a gap between slices
    return None


class _Cached(NamedTuple):
    location: Location
    indexes: list[Source]
    reader: CheckpointReader


_cache: dict[tuple[str, str], _Cached] = {}  # by working directory and path; newest last
_lock = ForkSafeLock()


@storage.closes_files
def with_cached_reader(path: storage.Path, question: Callable[[CheckpointReader], T]) -> T:
    """Call `question` with a reader of the checkpoint that is at `path` now.

    The reader is cached, because loaders call `load_variable` once per tensor.
    """
    path = os.fsdecode(path)
    key = "" if os.path.isabs(path) else os.getcwd(), path
    with _lock:
        cached = _cache.get(key)
    if not (cached and _is_unchanged(cached)):
        return _ask(key, _open(_locate(path)), question)
    # Resolve the path each time, as its state file may now name a later step. That can't happen
    # inside an unchanged archive, which is slow to open.
    old = cached.location
    location = old if old.folder.container() else _locate(path)
    if (old.path, old.format) == (location.path, location.format):
        try:
            return _ask(key, cached, question)
        except errors.OpError as error:
            if error.file == old.label and isinstance(error, errors.NotFoundError):
                raise  # the tensor's name is wrong
            # Any other error may come from a data file that was replaced, so open it afresh.
    return _ask(key, _open(location), question)


def _open(location: Location) -> _Cached:
    folder = location.folder
    # Note the indexes' versions before reading them, so that a change in between shows next time.
    with translate.converting():
        indexes = [folder.file(name) for name in location.index_files if folder.has_file(name)]
    return _Cached(location, indexes, CheckpointReader(location))


def _is_unchanged(cached: _Cached) -> bool:
    try:
        for index in cached.indexes:
            index.ensure_not_replaced()
    except CheckpointError:
        return False
    return True


def _ask(key: tuple[str, str], cached: _Cached, question: Callable[[CheckpointReader], T]) -> T:
    with _lock:
        _cache.pop(key, None)
        _cache[key] = cached
        if len(_cache) > _CACHE_SIZE:
            del _cache[next(iter(_cache))]
    try:
        return question(cached.reader)
    finally:
        # An open file can't be deleted on Windows, and elsewhere it would keep its disk space.
        cached.location.folder.release_descriptors()
