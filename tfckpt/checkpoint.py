"""The mapping from names to arrays, and the two ways to get one: `open` and `load`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tfckpt import storage
from tfckpt.errors import InvalidError, warn
from tfckpt.lazy import LazyArrays, collector_paused
from tfckpt.lazy.dtypes import VARIANT, Array
from tfckpt.lazy.load import load_arrays
from tfckpt.lazy.memory import as_lazy_array
from tfckpt.lazy.stream import job
from tfckpt.locate.location import Location
from tfckpt.locate.resolve import resolve
from tfckpt.storage.folder import Folder
from tfckpt.tensor import Tensor
from tfckpt.util import text


class Origin(NamedTuple):
    """Where a checkpoint and its views come from, and how they read."""

    path: str
    label: str
    format: str
    folders: tuple[Folder, ...]
    check: bool
    mapped: bool

    @classmethod
    def of(cls, location: Location, check: bool = True, mmap: bool = True) -> Origin:
        folder, mapped = location.folder, mmap and not location.folder.remote
        return cls(location.path, location.label, location.format.name, (folder,), check, mapped)


class Checkpoint(Mapping[str, Array]):
    """The tensors of a checkpoint, by name and in the order of their data. Made by `open`.

    `ckpt[name]` is a read-only array, mapped where the format allows and checked at first access.
    The editing methods read no weights: each returns a lazy view, to read from or to `save`.
    """

    def __init__(self, arrays: LazyArrays, origin: Origin) -> None:
        self._arrays, self._origin, self._closed = arrays, origin, False

    @property
    def path(self) -> str:
        """A path that opens this same checkpoint again; for a view, the one it was made from."""
        return self._origin.path

    @property
    def format(self) -> str:
        """One of "v1", "v2", "npz" and "safetensors"."""
        return self._origin.format

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        """The same names with lazy tensors: shapes, dtypes and slices without reading it all."""
        return _Tensors(self)

    def records(self) -> list[dict[str, Any]]:
        """The listing: a dict of name, dtype, shape and nbytes per tensor, as pandas takes it."""
        with collector_paused():
            return [
                {"name": name, "dtype": p.dtype.name, "shape": p.shape, "nbytes": p.nbytes}
                for name, p in self._arrays.items()
            ]

    def close(self) -> None:
        """Let go of the files. Arrays stay valid, and a `Tensor` reopens its files on use."""
        self._closed = True
        for folder in self._origin.folders:
            folder.close()

    def select(self, *globs: str, exclude: str | Iterable[str] = ()) -> Checkpoint:
        """The tensors that match any glob (all, if none is given) and none in `exclude`.

        `*` crosses `/`. A glob that matches nothing is an error.
        """
        from tfckpt.edit import names

        every, file = names.editable(self._arrays), self._origin.label
        if not all(isinstance(glob, str) for glob in globs):
            raise InvalidError("each glob is an argument of its own: write select(*globs).")
        wanted = names.matching(every, globs, file) if globs else set(every)
        wanted -= names.matching(every, [exclude] if isinstance(exclude, str) else exclude, file)
        if every and not wanted:
            raise InvalidError("no tensor is left. Exclude less.", file)
        return self._edited(names.keep(self._arrays, wanted.__contains__))

    def rename(self, new_names: Mapping[str, str] | Callable[[str], str], /) -> Checkpoint:
        """Rename by a mapping from old names to new ones, or by a function of the old name."""
        from tfckpt.edit import names

        every = names.editable(self._arrays)
        if not isinstance(new_names, Mapping):
            new_names = {name: new_names(name) for name in every}
        for old, new in new_names.items():
            if old not in every:
                raise names.missing(old, every, self._origin.label)
            if not isinstance(new, str) or not new:
                raise InvalidError(f"its new name must be a string, not {new!r}.", tensor=old)
        return self._edited({name: new_names.get(name, name) for name in every})

    def cast(self, dtype: Any) -> Checkpoint:
        """Floats in another float dtype. Reading a value that overflows it is an error."""
        from tfckpt.edit import values

        target = values.float_dtype(dtype)
        return self._view({name: values.cast(p, target) for name, p in self._arrays.items()})

    def without_optimizer(self) -> Checkpoint:
        """Without the optimizer's slots, counters and settings. What is in doubt stays."""
        from tfckpt.edit import names, roles

        state = roles.classify(self._arrays).optimizer
        return self._edited(names.keep(self._arrays, lambda name: name not in state))

    def with_ema(self) -> Checkpoint:
        """Each moving average in its variable's place. Having none is an error."""
        from tfckpt.edit import values

        arrays, name_map = values.use_averages(self._arrays, self._origin.label)
        return self._view(arrays)._edited(name_map)

    def with_variable_names(self) -> Checkpoint:
        """Name-based: `dense/kernel` for `layer_with_weights-0/kernel/.ATTRIBUTES/...`."""
        from tfckpt.edit import names

        chosen = names.variable_names(self._arrays)
        return self._view({new: self._arrays[old] for old, new in chosen.items()})

    def __or__(self, other: Mapping[str, Any]) -> Checkpoint:
        """With the other's tensors added, or put in place of those with the same name."""
        from tfckpt.edit import names

        if not isinstance(other, Mapping):
            return NotImplemented
        arrays, problems = as_lazy_arrays(other)
        refuse(problems, "be added", self._origin.label)
        others = [other] if isinstance(other, Checkpoint) else []
        return self._view(names.merge(self._arrays, arrays), *others)

    def __getitem__(self, name: str) -> Array:
        self._require_open()
        return self._tensor(name)._read(None)

    def get(self, name: str, default: Any = None) -> Any:
        """The array, or `default` if there is no such name."""
        return self[name] if name in self._arrays else default

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    # Mapping's own `in` and `==` would read tensor data.
    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __enter__(self) -> Checkpoint:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        size = text.size(sum(array.nbytes for array in self._arrays.values()))
        where = text.printable(self._origin.label)
        return f"<Checkpoint '{where}': {self.format}, {text.count(len(self), 'tensor')}, {size}>"

    def _repr_html_(self) -> str:
        from tfckpt.display import html

        return html.checkpoint(self._arrays, self._origin.label, self.format)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self._arrays)

    def _require_open(self) -> None:
        if self._closed:
            raise InvalidError("the checkpoint is closed. Open it again.", self._origin.label)

    def _tensor(self, name: str) -> Tensor:
        if (array := self._arrays.get(name)) is None:
            from tfckpt.edit import names

            raise names.missing(name, self._arrays, self._origin.label)
        return Tensor(name, array, self._origin.check, self._origin.mapped)

    def _view(self, arrays: LazyArrays, *also_from: Checkpoint) -> Checkpoint:
        self._require_open()
        origins = [each._origin for each in (self, *also_from)]
        folders = tuple(folder for origin in origins for folder in origin.folders)
        mapped = all(origin.mapped for origin in origins)
        return Checkpoint(arrays, self._origin._replace(folders=folders, mapped=mapped))

    def _edited(self, name_map: dict[str, str | None]) -> Checkpoint:
        from tfckpt.edit import names

        return self._view(names.apply(self._arrays, name_map))


class _Tensors(Mapping[str, Tensor]):
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def __getitem__(self, name: str) -> Tensor:
        return self._checkpoint._tensor(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._checkpoint._arrays else default

    def __contains__(self, name: object) -> bool:
        return name in self._checkpoint

    def __iter__(self) -> Iterator[str]:
        return iter(self._checkpoint)

    def __len__(self) -> int:
        return len(self._checkpoint)

    def __repr__(self) -> str:
        return f"<tensors of {repr(self._checkpoint)[1:]}"

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)


def open(
    path: storage.Path,
    *,
    step: int | None = None,
    verify: bool = True,
    mmap: bool = True,
    storage_options: storage.Options = None,
) -> Checkpoint:
    """Open a checkpoint, reading only its index.

    `path` is a prefix, any file of a checkpoint, a training folder, a SavedModel, an archive, a
    .npz or a .safetensors, on disk or at a URL. `step` picks one of a series. `verify=False`
    skips the checksums of what you read. `mmap=False` reads into memory instead of mapping.
    `storage_options` go to fsspec.
    """
    location = resolve(path, step, storage_options)
    return Checkpoint(location.read(), Origin.of(location, verify, mmap))


def load(
    path: storage.Path | Checkpoint,
    names: str | Iterable[str] | None = None,
    *,
    copy: bool = True,
    threads: int | None = None,
    progress: bool | None = None,
    storage_options: storage.Options = None,
) -> dict[str, Array]:
    """Read all tensors, or those in `names`, into a dict of checked, writable arrays.

    With `copy=False` they are read-only, and views of a memory map where the format allows.
    Without `names`, variants are left out with a warning.
    """
    checkpoint = opened(path, storage_options)
    arrays = checkpoint._arrays
    if names is not None:
        wanted = [names] if isinstance(names, str) else names
        arrays = {name: checkpoint._tensor(name)._array for name in wanted}
    elif variants := [name for name, array in arrays.items() if array.dtype is VARIANT]:
        warn(f"left out what only TensorFlow can decode (variants): {text.quoted(variants)}")
        arrays = {name: array for name, array in arrays.items() if array.dtype is not VARIANT}
    mapped = not copy and checkpoint._origin.mapped
    with job("loading", arrays, threads, progress, mapped=mapped) as loading:
        return load_arrays(arrays, loading, copy)


def opened(
    path: storage.Path | Checkpoint, options: storage.Options, step: int | None = None
) -> Checkpoint:
    if isinstance(path, Checkpoint):
        path._require_open()
        if step is not None:
            raise InvalidError("step= needs a path, not an open checkpoint.", path._origin.label)
        return path
    return open(path, step=step, storage_options=options)


def as_lazy_arrays(tensors: Mapping[str, Any]) -> tuple[LazyArrays, dict[str, str]]:
    """The values as arrays, and what is wrong with those that are no tensors."""
    if isinstance(tensors, Checkpoint):
        tensors._require_open()
        return tensors._arrays, {}
    if not isinstance(tensors, Mapping):
        raise InvalidError(f"expected a mapping of names to arrays, not {type(tensors).__name__}.")
    arrays, problems = {}, {}
    for name, value in tensors.items():
        try:
            if not isinstance(name, str) or not (name.isascii() or text.has_bytes(name)):
                raise InvalidError("its name is not a string of text")
            arrays[name] = value._array if isinstance(value, Tensor) else as_lazy_array(value)
        except InvalidError as error:
            problems[str(name)] = error.args[0]
    return arrays, problems


def refuse(
    problems: Mapping[str, str], verb: str, file: str, advice: str = "Change or leave out each."
) -> None:
    """Report all that is wrong at once, so that one round of fixes is enough."""
    if problems:
        causes: dict[str, list[str]] = {}
        for name, problem in problems.items():
            causes.setdefault(problem, []).append(name)
        found = "; ".join(f"{text.quoted(names, 100)}: {why}" for why, names in causes.items())
        count = text.count(len(problems), "tensor")
        raise InvalidError(f"{count} can't {verb}. {found}. {advice}", file)
