"""`tfckpt convert`: its edits, and the plan that `--dry-run` prints."""

import argparse
import itertools
import re
from typing import NamedTuple

from tfckpt.api.convert import rescue
from tfckpt.api.destination import check_graph
from tfckpt.api.save import writable_arrays
from tfckpt.checkpoint import Checkpoint, Record, contents_of
from tfckpt.cli import common, hints, writing
from tfckpt.cli.output import EXIT_CHECK_FAILED, EXIT_OK, NOTHING_STRIPPED, note, say_all, say_json
from tfckpt.cli.verify import by_cause
from tfckpt.display import terminal
from tfckpt.edit import names
from tfckpt.edit.transpose import axes_of
from tfckpt.errors import InvalidError, MissingTensorError
from tfckpt.lazy.array import LazyArrays
from tfckpt.util import text


class _Edited(NamedTuple):
    steps: list[Checkpoint]  # the input, then the result of each edit
    hints: list[str]


def run(args: argparse.Namespace) -> int:
    where = writing.checked_destination(args)
    if args.skip_damaged:
        original, intact, lost = rescue(args.path, args.step, **common.bulk_options(args))
    else:
        original = intact = common.open_input(args)
        lost = []
    edited = _edit(args, intact)
    result = edited.steps[-1] if args.cast is None else edited.steps[-1].cast(args.cast)

    # Work out the hints before writing, as the output may replace the input.
    advice = [*edited.hints, *hints.about_output(args, intact, result, where)]
    if args.dry_run:
        arrays = writable_arrays(where, result)
        check_graph(where, arrays)
        plan = _plan(original, edited, arrays)
        if args.json:
            problems = [*lost, *writing.left_out(where, result, arrays)]
            say_json({"plan": plan, "lost": list(map(vars, problems))})
        else:
            plan.sort(key=lambda record: text.natural(record["name"]))
            say_all(terminal.table(list(map(_row, plan)), "<<<"))
    else:
        writing.write_and_report(args, where, result, lost)
    for hint in advice:
        note(f"hint: {hint}")
    if lost and not args.json:
        say_all([f"lost {len(lost):,}:", *by_cause(lost)])
    return EXIT_CHECK_FAILED if lost else EXIT_OK


def _edit(args: argparse.Namespace, checkpoint: Checkpoint) -> _Edited:
    steps, advice = [checkpoint], []
    if args.use_ema:
        steps.append(steps[-1].with_ema())
    if args.strip_optimizer:
        steps.append(steps[-1].without_optimizer())
        if len(steps[-1]) == len(steps[-2]):
            advice.append(NOTHING_STRIPPED)
    if args.include or args.exclude:
        steps.append(steps[-1].select(*args.include, exclude=args.exclude))
    if args.squeeze:
        steps.append(steps[-1].squeeze(_axes("--squeeze", args.squeeze)))
    if args.transpose:
        steps.append(steps[-1].transpose(_axes("--transpose", args.transpose)))
    if args.expand_dims:
        steps.append(steps[-1].expand_dims(_axes("--expand-dims", args.expand_dims)))
    if args.variable_names:
        steps.append(steps[-1].with_variable_names())
        advice += hints.shared_variable_names(steps[-2])
    if args.rename or args.rename_file is not None:
        steps.append(_rename(steps[-1], args.rename, args.rename_file))
    return _Edited(steps, advice)


def _axes(flag: str, rules: list[list[str]]) -> dict[str, list[int]]:
    """The axes for each glob of a flag such as --transpose."""
    orders = {}
    for glob, typed in rules:
        if not re.fullmatch(r"-?\d+(,-?\d+)*", order := re.sub(r"[ ()\[\]]", "", typed)):
            raise InvalidError(
                f"{flag} takes a glob and then axes, like 0 or 3,2,0,1, not '{typed.strip()}'. "
                "Put the glob in quotes, so that the shell leaves it alone."
            )
        if glob in orders:
            raise InvalidError(f"both {flag} flags have the glob '{glob}'. Keep one.")
        orders[glob] = list(map(int, order.split(",")))
    return orders


def _rename(checkpoint: Checkpoint, rules: list[list[str]], file: str | None) -> Checkpoint:
    """Apply all rules as one rename, so that only the final names must be valid and distinct."""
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


def _plan(original: Checkpoint, edited: _Edited, written: LazyArrays) -> list[Record]:
    """A record for each tensor of the input. `written` has the arrays that would be saved."""
    steps = [contents_of(step).arrays for step in (original, *edited.steps)]
    final_names = _trace(steps)
    records = []
    for name in sorted(steps[0]):
        old = steps[0][name]
        new = written.get(final_names[name]) if name in final_names else None
        records.append(
            {
                "name": name,
                "dtype": old.dtype.name,
                "shape": list(old.shape),
                "new_name": final_names[name] if new else None,
                "new_dtype": new.dtype.name if new else None,
                "new_shape": list(new.shape) if new else None,
                "axes": axes_of(new) if new else None,
            }
        )
    return records


def _trace(steps: list[LazyArrays]) -> dict[str, str]:
    """The last name of each tensor that is not dropped, found by following its array."""
    current = {name: name for name in steps[0]}
    for before, after in itertools.pairwise(steps):
        new_names = {array: name for name, array in after.items()}
        taken = {new_names[array] for array in before.values() if array in new_names}
        for first, name in list(current.items()):
            if after.get(name) is before[name]:
                continue
            if before[name] in new_names:
                current[first] = new_names[before[name]]
            elif name in taken or name not in after:
                # It was dropped. In the other case, an edit such as a cast made a new array under
                # the same name.
                del current[first]
    return current


def _row(record: Record) -> tuple[str, str, str]:
    if record["new_name"] is None:
        return "drop", record["name"], ""
    changes = {}
    if record["new_name"] != record["name"]:
        changes["rename"] = f"-> {record['new_name']}"
    if record["axes"] is not None:
        order = ",".join(map(str, record["axes"]))
        changes["transpose"] = f"(transpose {order}: {record['shape']} -> {record['new_shape']})"
    elif record["new_shape"] != record["shape"]:
        changes["reshape"] = f"({record['shape']} -> {record['new_shape']})"
    if record["new_dtype"] != record["dtype"]:
        changes["cast"] = f"({record['dtype']} -> {record['new_dtype']})"
    return next(iter(changes), "keep"), record["name"], " ".join(changes.values())
