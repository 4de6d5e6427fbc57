"""`tfckpt verify`."""

import argparse
import dataclasses
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tfckpt import formats, storage
from tfckpt.api.history import find_steps
from tfckpt.api.steps import open_step
from tfckpt.api.verify import Problem, Report, report_of, verdict, verify
from tfckpt.checkpoint import Checkpoint
from tfckpt.cli import common
from tfckpt.cli.output import (
    EXIT_CHECK_FAILED,
    EXIT_ERROR,
    EXIT_OK,
    note,
    redact,
    say,
    say_all,
    say_json,
)
from tfckpt.errors import CheckpointError, CorruptCheckpointError, InvalidError
from tfckpt.locate.location import Location
from tfckpt.objectgraph.keys import with_own_name
from tfckpt.util import text

_SCREENFUL = 20  # names; after more, the cause that is printed above them has scrolled away


@storage.listing_each_folder_once()
def run(args: argparse.Namespace) -> int:
    if args.all and args.step is not None:
        raise InvalidError("--all checks every step. Leave out --step or --all.")
    targets = [each for path in args.paths for each in _targets(args, path)]
    statuses, records = [], []
    for target in targets:
        try:
            report = _verify(args, target)
        except CheckpointError as error:
            if len(targets) == 1:
                raise
            message = redact(str(error), args.paths)
            note(message)
            statuses.append(EXIT_ERROR)
            path = storage.without_credentials(target) if isinstance(target, str) else target.label
            records.append(_record(Report(path, 0, 0, [])) | {"ok": False, "error": message})
            lines = [f"{path}: could not be checked"]
        else:
            statuses.append(EXIT_OK if report.ok else EXIT_CHECK_FAILED)
            records.append(_record(report))
            lines = [*by_cause(report.problems, report.path), f"{report.path}: {verdict(report)}"]
        if not args.json:
            say_all(lines)
            sys.stdout.flush()  # the next path may take minutes
    if args.json:
        say_json(records if len(records) > 1 or args.all else records[0])
    elif len(statuses) > 1:
        say(f"{statuses.count(EXIT_OK):,} of {len(statuses):,} are ok")
    return max(statuses)


def _targets(args: argparse.Namespace, path: str) -> Sequence[str | Location]:
    """What to verify: the path itself or, with --all, each of its steps if it has any."""
    is_other_file = formats.by_suffix(path) is not None
    if not args.all or is_other_file:
        return [path]
    return list(find_steps(path, args.storage_options).values()) or [path]


def _verify(args: argparse.Namespace, target: str | Location) -> Report:
    options = common.bulk_options(args) | {"finite": args.finite}
    if isinstance(target, str):
        return verify(target, step=args.step, **options)
    try:
        return verify(Checkpoint(open_step(target)), **options)
    except CorruptCheckpointError as error:
        return dataclasses.replace(report_of(error), path=target.label)


def _record(report: Report) -> dict[str, Any]:
    return vars(report) | {"ok": report.ok, "problems": list(map(vars, report.problems))}


def by_cause(problems: list[Problem], path: str = "") -> Iterator[str]:
    """Each cause once, and below it the tensors that it affects. Each line starts with `path`."""
    start = f"{path}: " if path else ""
    causes: dict[str, list[str]] = {}
    for problem in problems:
        mention = text.printable(f"tensor '{text.shorten(problem.tensor or '')}': ")
        tensors = causes.setdefault(problem.message.replace(mention, "", 1), [])
        if problem.tensor is not None:
            tensors.append(with_own_name(problem.tensor, problem.variable_name))
    for cause, tensors in causes.items():
        yield cause if cause.startswith(path) else start + cause
        yield from (f"{start}  {name}" for name in sorted(tensors, key=text.natural))
        if len(tensors) > _SCREENFUL:
            yield f"{start}all {len(tensors):,} above: {cause}"
