"""`tfckpt convert`."""

import argparse
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.cli import common, rename_file, writing
from tfckpt.cli.hints import hints
from tfckpt.cli.output import FINE, FOUND, note, say_all, say_json
from tfckpt.cli.verify import by_cause
from tfckpt.display import terminal
from tfckpt.edit import names
from tfckpt.errors import InvalidError
from tfckpt.ops.convert import rescue
from tfckpt.ops.save import writable_arrays

Edit = Callable[[Checkpoint], Checkpoint]


def run(args: argparse.Namespace) -> int:
    where = writing.checked_destination(args)
    if args.skip_damaged:
        original, checkpoint, lost = rescue(args.path, args.step, **common.bulk_options(args))
    else:
        original = checkpoint = common.open_input(args)
        lost = []
    steps = [original, checkpoint]
    for edit in _edits(args):
        steps.append(edit(steps[-1]))
    result = steps[-1].cast(args.cast) if args.cast is not None else steps[-1]

    advice = list(hints(args, checkpoint, result, where))  # now: the output may replace the input
    extra = {"lost": list(map(vars, lost))}
    if args.dry_run:
        _print_plan(args, steps, contents_of(result).view(writable_arrays(where, result)), extra)
    else:
        writing.write_and_report(args, where, result, extra)
    for hint in advice:
        note(f"hint: {hint}")
    if lost and not args.json:
        say_all([f"lost {len(lost):,}:", *by_cause(lost)])
    return FOUND if lost else FINE


def _edits(args: argparse.Namespace) -> Iterator[Edit]:
    if args.use_ema:
        yield Checkpoint.with_ema
    if args.strip_optimizer:
        yield Checkpoint.without_optimizer
    if args.include or args.exclude:
        yield lambda checkpoint: _select(checkpoint, args.include, args.exclude)
    if args.variable_names:
        yield Checkpoint.with_variable_names
    if args.rename or args.rename_file is not None:
        yield lambda checkpoint: _rename(checkpoint, args.rename, args.rename_file)


def _select(checkpoint: Checkpoint, include: list[str], exclude: list[str]) -> Checkpoint:
    every, readable = (
        names.editable(contents_of(checkpoint).arrays),
        common.variable_names(checkpoint),
    )
    wanted, unwanted = (
        common.matching(every, readable, globs, contents_of(checkpoint).label)
        for globs in (include, exclude)
    )
    return checkpoint.select(*wanted, exclude=unwanted)


def _rename(checkpoint: Checkpoint, rules: list[list[str]], file: str | None) -> Checkpoint:
    """All rules make one rename, as the names in between need not make sense."""
    current = {name: name for name in names.editable(contents_of(checkpoint).arrays)}
    for pattern, replacement in rules:
        try:
            regex = re.compile(pattern)
            if not any(map(regex.search, current.values())):
                readable = any(map(regex.search, common.variable_names(checkpoint).values()))
                advice = "It matches with --variable-names." if readable else "See `tfckpt ls`."
                raise InvalidError(f"--rename '{pattern}' matches no tensor. {advice}")
            current = {old: regex.sub(replacement, new) for old, new in current.items()}
        except (re.error, IndexError) as error:
            raise InvalidError(f"--rename '{pattern}' '{replacement}' is wrong: {error}") from None
    listed = rename_file.read(file, set(current.values())) if file is not None else {}
    return checkpoint.rename({old: listed.get(new, new) for old, new in current.items()})


def _trace(steps: list[Checkpoint]) -> dict[str, str | None]:
    """Each tensor's last name, by following its array from edit to edit."""
    name_map: dict[str, str | None] = {name: name for name in steps[0]}
    for before, after in itertools.pairwise(contents_of(step).arrays for step in steps):
        moved = {array: name for name, array in after.items()}
        taken = {moved[array] for array in before.values() if array in moved}
        for first, name in name_map.items():
            if name is not None:
                rewritten = name if name in after and name not in taken else None
                name_map[first] = moved.get(before[name], rewritten)
    return name_map


def _print_plan(
    args: argparse.Namespace, steps: list[Checkpoint], result: Checkpoint, extra: dict[str, Any]
) -> None:
    plan, rows = [], []
    for name, new_name in sorted(_trace(steps).items()):
        new_name = new_name if new_name in result else None
        old = steps[0].tensors[name].tf_dtype
        new = None if new_name is None else result.tensors[new_name].tf_dtype
        plan.append({"name": name, "dtype": old, "new_name": new_name, "new_dtype": new})
        changes = [f"-> {new_name}"] * (new_name != name) + [f"({old} -> {new})"] * (new != old)
        action = "rename" if new_name != name else "cast" if changes else "keep"
        rows.append(("drop", name, "") if new_name is None else (action, name, " ".join(changes)))
    if args.json:
        say_json({"plan": plan} | extra)
    else:
        say_all(terminal.table(rows, "<<<"))
