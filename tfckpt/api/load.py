"""Read a checkpoint into a dict."""

from collections.abc import Iterable

from tfckpt import storage
from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.errors import warn
from tfckpt.lazy.array import specs
from tfckpt.lazy.dtypes import VARIANT, Array
from tfckpt.lazy.load import load_arrays
from tfckpt.lazy.stream import job
from tfckpt.util import text


@storage.closes_files
def load(
    path: storage.Path | Checkpoint,
    names: str | Iterable[str] | None = None,
    *,
    step: int | None = None,
    copy: bool = True,
    threads: int | None = None,
    progress: bool | None = None,
    storage_options: storage.Options = None,
) -> dict[str, Array]:
    """Read all tensors, or those in `names`, into a dict of checked, writable arrays.

    With `copy=False` they are read-only, and views of a memory map where the format allows.
    Without `names`, variants are left out with a warning.
    """
    contents = contents_of(path, storage_options, step)
    arrays = contents.arrays
    if names is not None:
        wanted = [names] if isinstance(names, str) else names
        arrays = {name: contents.array(name) for name in wanted}
    elif variants := [
        n for n, each in zip(arrays, specs(arrays), strict=True) if each.dtype is VARIANT
    ]:
        warn(f"left out what only TensorFlow can decode (variants): {text.quoted(variants)}")
        arrays = {name: array for name, array in arrays.items() if array.dtype is not VARIANT}
    with job("loading", arrays, threads, progress, mmap=not copy) as loading:
        return load_arrays(arrays, loading, copy)
