"""`tfckpt diff`."""

from __future__ import annotations

import argparse
import dataclasses

from tfckpt.cli.output import FINE, FOUND, say, say_all, say_json
from tfckpt.display import terminal
from tfckpt.ops.diff import diff


def run(args: argparse.Namespace) -> int:
    found = diff(
        args.a,
        args.b,
        rtol=args.rtol,
        atol=args.atol,
        threads=args.threads,
        progress=args.progress,
        storage_options=args.storage_options,
    )
    if args.json:
        say_json({"same": found.same} | dataclasses.asdict(found))
    else:
        say_all(terminal.table(list(found._rows()), "<<<"))
        say(found._verdict())
    return FINE if found.same else FOUND
