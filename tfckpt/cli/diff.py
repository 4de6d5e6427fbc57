"""`tfckpt diff`."""

import argparse
from typing import Any

from tfckpt.api.diff import Diff, diff, model_first, unmoved_weights, verdict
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
from tfckpt.objectgraph.keys import GRAPH, with_own_name
from tfckpt.util import text

_KINDS = {"removed": 0, "added": 1, "renamed": 2}  # these are listed before the changed tensors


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
        # Leave out the object graph, as it would differ over tensors that were not selected.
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
        fields = {key: value for key, value in vars(found).items() if not key.startswith("_")}
        changed = {name: vars(change) for name, change in found.changed.items()}
        say_json({"same": found.same} | fields | {"changed": changed})
    else:
        _print(found)
    for hint in dict.fromkeys(advice):
        note(f"hint: {hint}")
    return EXIT_OK if found.same else EXIT_CHECK_FAILED


def _print(found: Diff) -> None:
    def name(record: dict[str, Any]) -> str:
        return with_own_name(record["name"], record["variable_name"])

    largest_first = found.records()
    by_name = sorted(largest_first, key=lambda record: text.natural(record["name"]))
    by_name.sort(key=lambda record: _KINDS.get(record["kind"], len(_KINDS)))
    rows = [(each["kind"], name(each), each["detail"]) for each in model_first(found, by_name)]
    say_all(terminal.table(rows, "<<<"))
    say(verdict(found))
    if line := unmoved_weights(found, 20):
        say(line)
    moved = model_first(found, [record for record in largest_first if record["relative_norm"]])
    if moved:
        say(f"worst: {name(moved[0])}: {moved[0]['detail']}")


def _only(checkpoint: Checkpoint, keys: set[str]) -> Checkpoint:
    """A view of these keys. Unlike `select`, it may be empty, and it leaves the object graph be."""
    contents = contents_of(checkpoint)
    return contents.view({key: array for key, array in contents.arrays.items() if key in keys})
