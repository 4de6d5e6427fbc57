"""`tfckpt verify`."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from tfckpt import storage
from tfckpt.api.verify import Problem, Report, verdict, verify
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
from tfckpt.errors import CheckpointError
from tfckpt.util import text

_SCREENFUL = 20  # after this many names, their cause has scrolled away


@storage.listing_each_folder_once()
def run(args: argparse.Namespace) -> int:
    statuses, records = [], []
    for path in args.paths:
        try:
            report = verify(path, step=args.step, finite=args.finite, **common.bulk_options(args))
        except CheckpointError as error:
            if len(args.paths) == 1:
                raise
            message = redact(str(error), args.paths)
            note(message)
            statuses.append(EXIT_ERROR)
            empty = Report(storage.without_credentials(path), 0, 0, [])
            records.append(_record(empty) | {"ok": False, "error": message})
            lines = [f"{empty.path}: could not be checked"]
        else:
            statuses.append(EXIT_OK if report.ok else EXIT_CHECK_FAILED)
            records.append(_record(report))
            lines = [*by_cause(report.problems), f"{report.path}: {verdict(report)}"]
        if not args.json:
            say_all(lines)
            sys.stdout.flush()  # the next path may take minutes
    if args.json:
        say_json(records if len(records) > 1 else records[0])
    elif len(statuses) > 1:
        say(f"{statuses.count(EXIT_OK):,} of {len(statuses):,} are ok")
    return max(statuses)


def _record(report: Report) -> dict[str, Any]:
    return vars(report) | {"ok": report.ok, "problems": list(map(vars, report.problems))}


def by_cause(problems: list[Problem]) -> Iterator[str]:
    """Each cause once, and below it the tensors that it affects."""
    causes: dict[str, list[str]] = {}
    for problem in problems:
        mention = text.printable(f"tensor '{text.shorten(problem.tensor or '')}': ")
        hit = causes.setdefault(problem.message.replace(mention, "", 1), [])
        hit += [] if problem.tensor is None else [problem.tensor]
    for cause, tensors in causes.items():
        yield cause
        yield from (f"  {name}" for name in tensors)
        if len(tensors) > _SCREENFUL:
            yield f"all {len(tensors):,} above: {cause}"
