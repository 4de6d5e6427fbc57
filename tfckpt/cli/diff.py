"""`tfckpt diff`."""

import argparse
import dataclasses

from tfckpt.cli import common
from tfckpt.cli.output import FINE, FOUND, say, say_all, say_json
from tfckpt.display import terminal
from tfckpt.ops.diff import diff, rows, verdict


def run(args: argparse.Namespace) -> int:
    found = diff(args.a, args.b, rtol=args.rtol, atol=args.atol, **common.bulk_options(args))
    if args.json:
        say_json({"same": found.same} | dataclasses.asdict(found))
    else:
        say_all(terminal.table(list(rows(found)), "<<<"))
        say(verdict(found))
    return FINE if found.same else FOUND
