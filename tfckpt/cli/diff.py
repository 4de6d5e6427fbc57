"""`tfckpt diff`."""

import argparse
import dataclasses

from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.cli import common, hints, selection
from tfckpt.cli.output import EXIT_CHECK_FAILED, EXIT_OK, note, say, say_all, say_json
from tfckpt.display import terminal
from tfckpt.edit import names
from tfckpt.errors import MissingTensorError
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.ops.diff import diff, rows, verdict


def run(args: argparse.Namespace) -> int:
    sides = [common.open_input(args, path) for path in (args.a, args.b)]
    advice = []
    if args.strip_optimizer:
        stripped = [side.without_optimizer() for side in sides]
        if list(map(len, stripped)) == list(map(len, sides)):
            advice.append(selection.NOTHING_STRIPPED)
        sides = stripped
    if args.include or args.exclude:
        sides = _selected(args, sides)
    if args.variable_names:
        advice += [hint for side in sides for hint in hints.shared_variable_names(side)]
        sides = [side.with_variable_names() for side in sides]
    if args.strip_optimizer or args.include or args.exclude:
        # The object graph describes the whole checkpoint, with the parts that were left out.
        sides = [_only(side, set(side) - {GRAPH}) for side in sides]

    found = diff(*sides, rtol=args.rtol, atol=args.atol, **common.bulk_options(args))
    if args.json:
        say_json({"same": found.same} | dataclasses.asdict(found))
    else:
        say_all(terminal.table(list(rows(found)), "<<<"))
        say(verdict(found))
    for hint in dict.fromkeys(advice):
        note(f"hint: {hint}")
    return EXIT_OK if found.same else EXIT_CHECK_FAILED


def _selected(args: argparse.Namespace, sides: list[Checkpoint]) -> list[Checkpoint]:
    """Both sides after --include and --exclude.

    A glob need match on only one side. What it matches there is selected on the other side too,
    where the same variable may have another key.
    """
    keys = [names.editable(contents_of(side).arrays) for side in sides]
    readable = [contents_of(side).variable_names() for side in sides]
    # For each side, the name under which each key will be compared.
    compared = [
        {key: own.get(key, key) if args.variable_names else key for key in every}
        for every, own in zip(keys, readable, strict=True)
    ]

    def matching(glob: str) -> set[str]:
        found, errors = set[str](), []
        for by_key, own in zip(compared, readable, strict=True):
            try:
                found |= {by_key[key] for key in selection.matching(by_key, own, [glob], None)}
            except MissingTensorError as error:
                errors.append(error)
        if not found:
            raise errors[0]
        return found

    every = {name for by_key in compared for name in by_key.values()}
    wanted = set[str]().union(*map(matching, args.include)) if args.include else every
    wanted = wanted.difference(*map(matching, args.exclude))
    selection.require_some(wanted, every, None)
    return [
        _only(side, {GRAPH, *(key for key, name in by_key.items() if name in wanted)})
        for side, by_key in zip(sides, compared, strict=True)
    ]


def _only(checkpoint: Checkpoint, keys: set[str]) -> Checkpoint:
    """Unlike `select`, this may leave nothing, and it doesn't rewrite the object graph."""
    contents = contents_of(checkpoint)
    return contents.view({key: array for key, array in contents.arrays.items() if key in keys})
