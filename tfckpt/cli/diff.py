"""`tfckpt diff`."""

import argparse
import dataclasses

from tfckpt.api.diff import Diff, diff, differences, verdict
from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.cli import common, hints, selection
from tfckpt.cli.output import (
    EXIT_CHECK_FAILED,
    EXIT_OK,
    NOTHING_STRIPPED,
    note,
    say,
    say_all,
    say_json,
)
from tfckpt.display import terminal
from tfckpt.objectgraph.keys import GRAPH


def run(args: argparse.Namespace) -> int:
    sides = [common.open_input(args, path) for path in (args.a, args.b)]
    advice = []
    if args.strip_optimizer:
        stripped = [side.without_optimizer() for side in sides]
        if list(map(len, stripped)) == list(map(len, sides)):
            advice.append(NOTHING_STRIPPED)
        sides = stripped
    if args.include or args.exclude:
        inputs = list(map(contents_of, sides))
        selected = selection.select(inputs, args.include, args.exclude, args.variable_names)
        sides = [_only(side, {GRAPH, *keys}) for side, keys in zip(sides, selected, strict=True)]
    if args.variable_names:
        advice += [hint for side in sides for hint in hints.shared_variable_names(side)]
        sides = [side.with_variable_names() for side in sides]
    if args.strip_optimizer or args.include or args.exclude:
        # The object graph describes the whole checkpoint, with the parts that were left out.
        sides = [_only(side, set(side) - {GRAPH}) for side in sides]

    found = diff(
        *sides,
        rtol=args.rtol,
        atol=args.atol,
        ignore_dtype=args.ignore_dtype,
        **common.bulk_options(args),
    )
    if any(change.kind == "dtype" and change.size for change in found.changed.values()):
        advice.append("add --ignore-dtype to compare numbers by value alone")
    if args.json:
        say_json({"same": found.same} | dataclasses.asdict(found))
    else:
        _print(found)
    for hint in dict.fromkeys(advice):
        note(f"hint: {hint}")
    return EXIT_OK if found.same else EXIT_CHECK_FAILED


def _print(found: Diff) -> None:
    rows = [(change.kind, name, change.detail) for name, change in differences(found)]
    say_all(terminal.table(rows, "<<<"))
    say(verdict(found))
    if rows and (worst := found.records()[0])["relative_norm"]:
        say(f"worst: {worst['name']}: {worst['detail']}")


def _only(checkpoint: Checkpoint, keys: set[str]) -> Checkpoint:
    """Unlike `select`, this may leave nothing, and it doesn't rewrite the object graph."""
    contents = contents_of(checkpoint)
    return contents.view({key: array for key, array in contents.arrays.items() if key in keys})
