"""The edits of `tfckpt convert` that select, transpose and rename."""

import argparse
import fnmatch
import re
from typing import NamedTuple

from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.cli import hints, selection
from tfckpt.edit import names
from tfckpt.edit.transpose import Axes, axes_by_name
from tfckpt.errors import InvalidError, MissingTensorError


class Edited(NamedTuple):
    steps: list[Checkpoint]  # the input, then the result of each edit
    axes: dict[str, Axes]  # of each transposed tensor, by its name before any renaming
    steps_before_renaming: int
    hints: list[str]


def apply(args: argparse.Namespace, checkpoint: Checkpoint) -> Edited:
    steps, axes, advice = [checkpoint], {}, []
    if args.use_ema:
        steps.append(steps[-1].with_ema())
    if args.strip_optimizer:
        steps.append(steps[-1].without_optimizer())
        if len(steps[-1]) == len(steps[-2]):
            advice.append(selection.NOTHING_STRIPPED)
    if args.include or args.exclude:
        [keys] = selection.select([selection.candidates(steps[-1])], args.include, args.exclude)
        steps.append(steps[-1].select(*keys))
    if args.transpose:
        axes = _axes(steps[-1], args.transpose)
        steps.append(steps[-1].transpose(axes))
    before_renaming = len(steps)
    if args.variable_names:
        steps.append(steps[-1].with_variable_names())
        advice += hints.shared_variable_names(steps[-2])
    if args.rename or args.rename_file is not None:
        steps.append(_rename(steps[-1], args.rename, args.rename_file))
    return Edited(steps, axes, before_renaming, advice)


def _axes(checkpoint: Checkpoint, rules: list[list[str]]) -> dict[str, Axes]:
    """The order of axes for each tensor that a --transpose matches."""
    contents = contents_of(checkpoint)
    candidates = selection.candidates(checkpoint)
    chosen: dict[str, Axes] = {}
    globs: dict[str, str] = {}
    for glob, typed in rules:
        if not re.fullmatch(r"-?\d+(,-?\d+)*", order := re.sub(r"[ ()\[\]]", "", typed)):
            raise InvalidError(
                f"--transpose takes a glob and then axes, like 3,2,0,1, not '{typed.strip()}'. "
                "Put the glob in quotes, so that the shell leaves it alone."
            )
        keys = sorted(candidates.matching(glob))
        for key in keys:
            if key in globs:
                problem = (
                    f"both '{globs[key]}' and '{glob}' would transpose it. Narrow one of them."
                )
                raise InvalidError(problem, contents.label, key)
            globs[key] = glob
        # The library checks the axes. It gets the names that the glob matches, for its messages.
        matched = {
            key if _matches(key, glob) else candidates.variable_names[key]: key for key in keys
        }
        arrays = {name: contents.arrays[key] for name, key in matched.items()}
        checked = axes_by_name(arrays, {glob: [*map(int, order.split(","))]}, contents.label)
        chosen |= {matched[name]: axes for name, axes in checked.items()}
    return chosen


def _matches(key: str, glob: str) -> bool:
    return key == glob or fnmatch.fnmatchcase(key, glob)


def _rename(checkpoint: Checkpoint, rules: list[list[str]], file: str | None) -> Checkpoint:
    """Apply all rules as one rename, so that the names in between may collide or be invalid."""
    contents = contents_of(checkpoint)
    current = {name: name for name in names.editable(contents.arrays)}
    for pattern, replacement in rules:
        try:
            regex = re.compile(pattern)
            if not any(map(regex.search, current.values())):
                would = any(map(regex.search, contents.variable_names().values()))
                advice = "It matches with --variable-names." if would else "See `tfckpt ls`."
                raise InvalidError(f"--rename '{pattern}' matches no tensor. {advice}")
            current = {old: regex.sub(replacement, new) for old, new in current.items()}
        except (re.error, IndexError) as error:
            raise InvalidError(f"--rename '{pattern}' '{replacement}' is wrong: {error}") from None
    if file is not None:
        from tfckpt.cli import rename_file

        try:
            listed = rename_file.read(file, set(current.values()))
        except MissingTensorError as error:
            own_names = {name for key, name in contents.variable_names().items() if name != key}
            if error.tensor not in own_names:
                raise
            advice = "that is a variable's own name. Add --variable-names to rename by those."
            raise MissingTensorError(advice, error.file, error.tensor) from None
        current = {old: listed.get(new, new) for old, new in current.items()}
    return checkpoint.rename(current)
