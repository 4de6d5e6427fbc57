"""The mapping from names to arrays, and `open`, which makes one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tfckpt import storage
from tfckpt.edit import names
from tfckpt.edit.globs import Matcher
from tfckpt.edit.roles import Origin, Roles, classify
from tfckpt.errors import CheckpointError, InvalidError, warn
from tfckpt.formats import V2, filenames
from tfckpt.formats.base import WithMetadata
from tfckpt.lazy.array import LazyArray, LazyArrays, specs, total_bytes
from tfckpt.lazy.dtypes import Array
from tfckpt.lazy.memory import as_lazy_array
from tfckpt.locate import graph_file
from tfckpt.locate.location import Location
from tfckpt.locate.resolve import resolve
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.storage.folder import Folder
from tfckpt.tensor import Tensor, array_of, read
from tfckpt.util import text
from tfckpt.util.locks import cached_property

Record = dict[str, Any]  # one tensor of a listing


class Contents(NamedTuple):
    """The inside of a `Checkpoint`. Other modules get it from `contents_of`."""

    arrays: LazyArrays
    path: str
    label: str  # the path for messages
    format: str
    folders: tuple[Folder, ...]  # of every checkpoint that the arrays come from
    origins: tuple[Origin, ...] = ()  # the same checkpoints, for what they say of roles
    metadata: Mapping[str, str] = {}  # of a safetensors file

    @classmethod
    def at(cls, location: Location, arrays: LazyArrays) -> Contents:
        where = location.folder, location.name, location.format.name
        origin = Origin.of(arrays, functools.partial(graph_file.of_format, *where))
        return cls(
            arrays,
            location.path,
            location.label,
            location.format.name,
            (location.folder,),
            origins=(origin,),
            metadata=arrays.metadata if isinstance(arrays, WithMetadata) else {},
        )

    def view(self, arrays: LazyArrays, *also_from: Contents) -> Checkpoint:
        """A checkpoint with this one's path and other arrays, which may be `also_from` others."""
        folders = tuple(folder for each in (self, *also_from) for folder in each.folders)
        origins = tuple(origin for each in (self, *also_from) for origin in each.origins)
        metadata = {k: v for each in (*also_from, self) for k, v in each.metadata.items()}
        inherited = self._replace(folders=folders, origins=origins, metadata=metadata)
        return Checkpoint(inherited._replace(arrays=arrays))

    def renamed(self, name_map: Mapping[str, str | None], arrays: LazyArrays) -> Checkpoint:
        """A view of `arrays`, which are ours under the new names that the map gives them."""
        origins = tuple(origin.renamed(name_map) for origin in self.origins)
        return self._replace(origins=origins).view(arrays)

    def apply(self, name_map: names.NameMap) -> Checkpoint:
        """A view with tensors renamed or dropped, and with the object graph changed to match."""
        return self.renamed(name_map, names.apply(self.arrays, name_map))

    def roles(self) -> Roles:
        """What each tensor is for. This may parse a graph, and never raises."""
        return classify(self.arrays, self.origins)

    def variable_names(self) -> dict[str, str]:
        """A readable name for each key; empty if there is no object graph that can be read."""
        with contextlib.suppress(CheckpointError):
            return names.variable_names(self.arrays) if GRAPH in self.arrays else {}
        return {}

    def matcher(self) -> Matcher:
        return Matcher(self.arrays, self.label)

    def array(self, name: str) -> LazyArray:
        if (array := self.arrays.get(name)) is None:
            raise names.missing_in(self.arrays, name, self.label)
        return array

    def warn_of_tables_beside(self) -> None:
        """TensorFlow Recommenders-Addons saves its tables in a folder beside the checkpoint."""
        if self.format != V2.name:
            return
        folder, step = self.folders[0], filenames.split_step(self.label)[1]
        name = "TFRADynamicEmbedding" + ("" if step is None else f"-{step}")
        with contextlib.suppress(CheckpointError):
            if folder.stat(name):
                warn(
                    f"{folder.label(name)} holds embedding tables of this model, which tfckpt "
                    "neither checks nor copies. Keep that folder."
                )

    def summary(self) -> str:
        size = text.size(total_bytes(self.arrays))
        count = text.count(len(self.arrays), "tensor")
        return f"'{text.printable(self.label)}': {self.format}, {count}, {size}"


class Checkpoint(Mapping[str, Array]):
    """The tensors of a checkpoint, by name and in the order of their data. Made by `open`.

    `ckpt[name]` is a read-only array, mapped where the format allows and checked at first access.
    The editing methods read no weights: each returns a lazy view, to read from or to `save`.
    """

    def __init__(self, contents: Contents) -> None:
        self._contents, self._arrays, self._closed = contents, contents.arrays, False

    @property
    def path(self) -> str:
        """A path that opens this same checkpoint again; for a view, the one it was made from."""
        return self._contents.path

    @property
    def format(self) -> str:
        """One of "v1", "v2", "npz", "safetensors" and "graphdef"."""
        return self._contents.format

    @cached_property  # IPython evaluates no `property` to complete `ckpt.tensors["`
    def tensors(self) -> Mapping[str, Tensor]:
        """The same names with lazy tensors: shapes, dtypes and slices without reading it all."""
        return _Tensors(self._contents)

    @storage.closes_files_on_error
    def records(
        self,
        *,
        roles: bool = False,
        stats: bool = False,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> list[Record]:
        """The listing: a dict of name, dtype, shape and nbytes per tensor, as pandas takes it.

        `roles` adds role and variable_name. `stats` reads all numbers, in bounded memory, and adds
        min, max, mean, std, norm, zeros, nan and inf. A value is None where a tensor has none.
        """
        records = list_tensors(self._arrays)
        if roles:
            contents = contents_of(self)
            found = contents.roles()
            if found.unread:
                warn(found.caveat)
            add_roles(records, found, contents.variable_names())
        if stats:
            from tfckpt.measure.stats import FIGURES, measure

            measured = measure(contents_of(self).arrays, threads, progress)
            for record in records:
                record |= measured[record["name"]] or dict.fromkeys(FIGURES)
        return records

    def close(self) -> None:
        """Let go of the files. Arrays stay valid, and a `Tensor` reopens its files on use."""
        self._closed = True
        for folder in self._contents.folders:
            folder.close()

    def select(self, *globs: str, exclude: str | Iterable[str] = ()) -> Checkpoint:
        """The tensors that match any glob (all, if none is given) and none in `exclude`.

        `*` crosses `/`. A glob that matches no key, or starts with `*`, also matches the variables'
        own names. One that matches nothing is an error.
        """
        if not all(isinstance(glob, str) for glob in globs):
            raise InvalidError("each glob is an argument of its own: write select(*globs).")
        contents = contents_of(self)
        wanted = contents.matcher().select(
            globs, [exclude] if isinstance(exclude, str) else exclude
        )
        return contents.apply(names.keep(self._arrays, wanted.__contains__))

    def rename(self, new_names: Mapping[str, str] | Callable[[str], str], /) -> Checkpoint:
        """Rename by a mapping from old names to new ones, or by a function of the old name."""
        every = names.editable(self._arrays)
        if not isinstance(new_names, Mapping):
            new_names = {name: new_names(name) for name in every}
        for old, new in new_names.items():
            if old == GRAPH:
                raise names.missing(old, every, self._contents.label)
            if old not in every:
                raise names.missing_in(self._arrays, old, self._contents.label)
            if not isinstance(new, str) or not new:
                raise InvalidError(f"its new name must be a string, not {new!r}.", tensor=old)
        return contents_of(self).apply({name: new_names.get(name, name) for name in every})

    def cast(self, dtype: Any) -> Checkpoint:
        """With the floats in another float dtype. Reading a value that overflows it is an error.

        The optimizer's state and the step counter are only ever widened: float16 would turn Adam's
        second moments into 0, and bfloat16 would turn its `beta_2` into 1.
        """
        from tfckpt.edit import values

        target, contents = values.float_dtype(dtype), contents_of(self)
        return contents.view(values.cast_all(self._arrays, target, contents.roles))

    def transpose(self, axes: Mapping[str, Sequence[int]], /) -> Checkpoint:
        """With the axes of some tensors reordered: `{"conv*/kernel": (3, 2, 0, 1)}`.

        Each key is a glob, as in `select`, and each value is what `np.transpose` takes. A glob that
        matches nothing, axes that don't fit and two globs on one tensor are errors.
        """
        from tfckpt.edit.transpose import transpose

        return contents_of(self).view(transpose(self._arrays, axes, self._contents.label))

    def squeeze(self, axes: Mapping[str, int | Sequence[int]], /) -> Checkpoint:
        """Without an axis of size 1 in some tensors: `{"*/w": 0}`. Another size is an error.

        Each key is a glob, as in `select`, and each value is the axis that `np.squeeze` takes.
        """
        from tfckpt.edit.squeeze import squeeze

        return contents_of(self).view(squeeze(self._arrays, axes, self._contents.label))

    def expand_dims(self, axes: Mapping[str, int | Sequence[int]], /) -> Checkpoint:
        """With a new axis of size 1 in some tensors: `{"*/w": 0}`. It undoes `squeeze`."""
        from tfckpt.edit.squeeze import expand_dims

        return contents_of(self).view(expand_dims(self._arrays, axes, self._contents.label))

    def without_optimizer(self) -> Checkpoint:
        """Without the optimizer's slots, counters and settings. What is in doubt stays."""
        state = contents_of(self).roles().certain().optimizer
        return contents_of(self).apply(names.keep(self._arrays, lambda name: name not in state))

    def with_ema(self) -> Checkpoint:
        """With each variable's value replaced by its moving average. Having none is an error."""
        from tfckpt.edit.ema import use_averages

        contents = contents_of(self)
        arrays, name_map = use_averages(self._arrays, contents.roles().certain(), contents.label)
        return contents._replace(arrays=arrays).apply(name_map)

    def with_variable_names(self) -> Checkpoint:
        """With the variables' own names in place of TensorFlow 2's keys, and no object graph.

        `layer_with_weights-0/kernel/.ATTRIBUTES/VARIABLE_VALUE` becomes `dense/kernel`.
        """
        chosen = names.variable_names(self._arrays)
        return contents_of(self).renamed(
            chosen, {new: self._arrays[old] for old, new in chosen.items()}
        )

    def __or__(self, other: Mapping[str, Any]) -> Checkpoint:
        """With the other's tensors added, or put in place of those with the same name."""
        if not isinstance(other, Mapping):
            return NotImplemented
        arrays, problems = as_lazy_arrays(other)
        refuse(problems, "be added", self._contents.label)
        others = [contents_of(other)] if isinstance(other, Checkpoint) else []
        return contents_of(self).view(names.merge(self._arrays, arrays), *others)

    def __getitem__(self, name: str) -> Array:
        return read(name, contents_of(self).array(name))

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
        return f"<Checkpoint {self._contents.summary()}>"

    def _repr_html_(self) -> str:
        from tfckpt.display import html

        contents = self._contents
        nbytes, parameters = contents.roles().totals(self._arrays)
        return html.checkpoint(
            self._arrays, contents.label, self.format, contents.variable_names(), nbytes, parameters
        )

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)


class _Tensors(Mapping[str, Tensor]):
    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    def __getitem__(self, name: str) -> Tensor:
        return Tensor(name, self._contents.array(name), self._contents.arrays.get(GRAPH))

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._contents.arrays else default

    def __contains__(self, name: object) -> bool:
        return name in self._contents.arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents.arrays)

    def __len__(self) -> int:
        return len(self._contents.arrays)

    def __repr__(self) -> str:
        return f"<tensors of Checkpoint {self._contents.summary()}>"

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)


@storage.closes_files_on_error
def open(
    path: storage.Path,
    *,
    step: int | None = None,
    verify: bool = True,
    mmap: bool | None = None,
    storage_options: storage.Options = None,
) -> Checkpoint:
    """Open a checkpoint, reading only its index.

    `path` is a prefix, any file of a checkpoint, a training folder, a SavedModel, an archive, a
    .npz or a .safetensors, on disk or at a URL. `step` picks one of a series. `verify=False`
    skips the checksums of what you read. By default only V1 and V2 are memory-mapped: `mmap=True`
    maps the other formats too, and `mmap=False` none. `storage_options` go to fsspec.
    """
    location = resolve(path, step, storage_options)
    return Checkpoint(Contents.at(location, location.read(verify, mmap)))


def contents_of(
    path: storage.Path | Checkpoint, options: storage.Options = None, step: int | None = None
) -> Contents:
    """The inside of an open checkpoint, or of the one at a path."""
    checkpoint = (
        path if isinstance(path, Checkpoint) else open(path, step=step, storage_options=options)
    )
    contents, closed = checkpoint._contents, checkpoint._closed  # noqa: SLF001
    if closed:
        raise InvalidError("the checkpoint is closed. Open it again.", contents.label)
    if checkpoint is path and step is not None:
        raise InvalidError("step= needs a path, not an open checkpoint.", contents.label)
    return contents


def as_lazy_arrays(tensors: Mapping[str, Any]) -> tuple[LazyArrays, dict[str, str]]:
    """The values as lazy arrays and, by name, what is wrong with those that are not tensors."""
    if isinstance(tensors, Checkpoint):
        return contents_of(tensors).arrays, {}
    if not isinstance(tensors, Mapping):
        raise InvalidError(f"expected a mapping of names to arrays, not {type(tensors).__name__}.")
    arrays, problems = {}, {}
    for name, value in tensors.items():
        try:
            if not isinstance(name, str) or not (name.isascii() or text.has_bytes(name)):
                raise InvalidError("its name is not a string of text")
            arrays[name] = array_of(value) if isinstance(value, Tensor) else as_lazy_array(value)
        except InvalidError as error:
            problems[str(name)] = error.args[0]
    return arrays, problems


def list_tensors(arrays: LazyArrays) -> list[Record]:
    return [
        {"name": name, "dtype": array.dtype.name, "shape": array.shape, "nbytes": array.nbytes}
        for name, array in zip(arrays, specs(arrays), strict=True)
    ]


def add_roles(records: list[Record], roles: Roles, variable_names: Mapping[str, str]) -> None:
    for record in records:
        record["role"] = roles.of(record["name"])
        record["variable_name"] = variable_names.get(record["name"])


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
