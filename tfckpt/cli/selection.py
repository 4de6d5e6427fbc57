"""--include, --exclude and --strip-optimizer, which `ls`, `diff` and `convert` share."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.edit import names
from tfckpt.errors import InvalidError, MissingTensorError

NOTHING_STRIPPED = (
    "--strip-optimizer dropped nothing, as it recognises no optimizer state here. "
    "If `tfckpt ls` shows some, drop it with --exclude GLOB"
)


class Candidates(NamedTuple):
    """The tensors of one checkpoint that a glob can match."""

    keys: Collection[str]
    variable_names: Mapping[str, str]  # by key
    file: str | None  # for messages

    def matching(self, glob: str) -> set[str]:
        """The keys that match. Only a glob that matches no key is tried on variable names."""
        try:
            return names.matching(self.keys, [glob], self.file)
        except MissingTensorError:
            hits = names.matching({*self.keys, *self.variable_names.values()}, [glob], self.file)
            return {key for key, name in self.variable_names.items() if name in hits}


def candidates(checkpoint: Checkpoint) -> Candidates:
    """All tensors but the object graph."""
    contents = contents_of(checkpoint)
    return Candidates(names.editable(contents.arrays), contents.variable_names(), contents.label)


def select(
    inputs: Sequence[Candidates],
    include: Sequence[str],
    exclude: Sequence[str],
    *,
    stripped: Collection[str] = (),
    by_variable_name: bool = False,
) -> list[set[str]]:
    """For each input, the keys that are left after --include and --exclude, less `stripped`.

    A glob need match in only one input. What it matches there is selected in the others too: by
    key or, with `by_variable_name`, by the variable's name.
    """

    def common_name(each: Candidates, key: str) -> str:
        return each.variable_names.get(key, key) if by_variable_name else key

    def matching(glob: str) -> set[str]:
        found, errors = set[str](), []
        for each in inputs:
            try:
                found |= {common_name(each, key) for key in each.matching(glob)}
            except MissingTensorError as error:
                errors.append(error)
        if not found:
            raise errors[0]
        return found

    every = {common_name(each, key) for each in inputs for key in each.keys}
    wanted = set[str]().union(*map(matching, include)) if include else every
    wanted = wanted.difference(stripped, *map(matching, exclude))
    if every and not wanted:
        raise InvalidError("no tensor is left. Exclude less.", inputs[0].file)
    return [{key for key in each.keys if common_name(each, key) in wanted} for each in inputs]
