"""`tfckpt verify`."""

import argparse
from collections.abc import Iterator

from tfckpt.cli import common
from tfckpt.cli.output import FINE, FOUND, say, say_all, say_json
from tfckpt.ops.verify import Problem, verdict, verify
from tfckpt.util import text

_SCREENFUL = 20  # after so many names, their cause has scrolled away


def run(args: argparse.Namespace) -> int:
    report = verify(args.path, step=args.step, finite=args.finite, **common.bulk_options(args))
    if args.json:
        say_json(vars(report) | {"ok": report.ok, "problems": list(map(vars, report.problems))})
    else:
        say_all(by_cause(report.problems))
        say(f"{report.path}: {verdict(report)}")
    return FINE if report.ok else FOUND


def by_cause(problems: list[Problem]) -> Iterator[str]:
    """Each cause once, and below it the tensors that it hits."""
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
