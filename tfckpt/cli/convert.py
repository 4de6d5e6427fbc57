"""`tfckpt convert`, and the plan that `--dry-run` prints."""

import argparse
import itertools
from typing import Any

from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.cli import common, edits, hints, writing
from tfckpt.cli.output import EXIT_CHECK_FAILED, EXIT_OK, note, say_all, say_json
from tfckpt.cli.verify import by_cause
from tfckpt.display import terminal
from tfckpt.lazy.array import LazyArrays
from tfckpt.ops.convert import rescue
from tfckpt.ops.save import writable_arrays

Record = dict[str, Any]  # one tensor, as --json prints it


def run(args: argparse.Namespace) -> int:
    where = writing.checked_destination(args)
    if args.skip_damaged:
        original, intact, lost = rescue(args.path, args.step, **common.bulk_options(args))
    else:
        original = intact = common.open_input(args)
        lost = []
    edited = edits.apply(args, intact)
    result = edited.steps[-1] if args.cast is None else edited.steps[-1].cast(args.cast)

    # Work out the hints before writing, as the output may replace the input.
    advice = [*edited.hints, *hints.about_output(args, intact, result, where)]
    extra = {"lost": list(map(vars, lost))}
    if args.dry_run:
        plan = _plan(original, edited, writable_arrays(where, result))
        if args.json:
            say_json({"plan": plan} | extra)
        else:
            say_all(terminal.table(list(map(_row, plan)), "<<<"))
    else:
        writing.write_and_report(args, where, result, extra)
    for hint in advice:
        note(f"hint: {hint}")
    if lost and not args.json:
        say_all([f"lost {len(lost):,}:", *by_cause(lost)])
    return EXIT_CHECK_FAILED if lost else EXIT_OK


def _plan(original: Checkpoint, edited: edits.Edited, written: LazyArrays) -> list[Record]:
    """A record for each tensor of the input. `written` has the arrays that would be saved."""
    steps = [contents_of(step).arrays for step in (original, *edited.steps)]
    final_names = _trace(steps)
    transposed_as = _trace(steps[: 1 + edited.steps_before_renaming]) if edited.axes else {}
    records = []
    for name in sorted(steps[0]):
        old, new = steps[0][name], written.get(final_names[name]) if name in final_names else None
        records.append(
            {
                "name": name,
                "dtype": old.dtype.name,
                "shape": list(old.shape),
                "new_name": final_names[name] if new else None,
                "new_dtype": new.dtype.name if new else None,
                "new_shape": list(new.shape) if new else None,
                "axes": edited.axes.get(transposed_as[name]) if new and edited.axes else None,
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
            elif name in taken or name not in after:  # else it is a new array under the old name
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
    if record["new_dtype"] != record["dtype"]:
        changes["cast"] = f"({record['dtype']} -> {record['new_dtype']})"
    return next(iter(changes), "keep"), record["name"], " ".join(changes.values())
