"""`tfckpt convert`."""

import argparse

from tfckpt.cli import common, dry_run, edits, hints, writing
from tfckpt.cli.output import FINE, FOUND, note, say_all, say_json
from tfckpt.cli.verify import by_cause
from tfckpt.ops.convert import rescue
from tfckpt.ops.save import writable_arrays


def run(args: argparse.Namespace) -> int:
    where = writing.checked_destination(args)
    if args.skip_damaged:
        original, intact, lost = rescue(args.path, args.step, **common.bulk_options(args))
    else:
        original = intact = common.open_input(args)
        lost = []
    edited = edits.apply(args, intact)
    result = edited.steps[-1] if args.cast is None else edited.steps[-1].cast(args.cast)

    # Before writing, as the output may replace the input.
    advice = [*edited.hints, *hints.about_output(args, intact, result, where)]
    extra = {"lost": list(map(vars, lost))}
    if args.dry_run:
        plan = dry_run.plan(original, edited, writable_arrays(where, result))
        if args.json:
            say_json({"plan": plan} | extra)
        else:
            say_all(dry_run.lines(plan))
    else:
        writing.write_and_report(args, where, result, extra)
    for hint in advice:
        note(f"hint: {hint}")
    if lost and not args.json:
        say_all([f"lost {len(lost):,}:", *by_cause(lost)])
    return FOUND if lost else FINE
