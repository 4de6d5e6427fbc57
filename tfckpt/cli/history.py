"""`tfckpt history`."""

import argparse

from tfckpt import storage
from tfckpt.api.history import history
from tfckpt.cli.output import EXIT_OK, note, say_all, say_json
from tfckpt.display import terminal
from tfckpt.errors import NotFoundError
from tfckpt.locate.resolve import resolve


def run(args: argparse.Namespace) -> int:
    entries = history(args.path, repair=args.repair, storage_options=args.storage_options)
    if not entries:
        raise NotFoundError(
            "no checkpoint lies directly in this folder. `tfckpt ls` also looks below it.",
            storage.without_credentials(args.path),
        )
    paths = [storage.without_credentials(entry.path) for entry in entries]
    if args.json:
        say_json([vars(entry) | {"path": path} for entry, path in zip(entries, paths, strict=True)])
    else:
        rows = [
            (entry.step, entry.nbytes, entry.modified, entry.complete, path)
            for entry, path in zip(entries, paths, strict=True)
        ]
        say_all(terminal.table([terminal.HISTORY_COLUMNS, *terminal.history(rows)], ">><<<"))
    if args.repair:
        latest = resolve(args.path, None, args.storage_options)
        note(f"the state file is repaired, and names {latest.handle} as the latest")
        if any(
            each.complete and each.step and each.step > (latest.step or each.step)
            for each in entries
        ):
            note(
                f"hint: it still names {latest.name}, though a higher step is there. To name the "
                "highest, delete the state file and repair again"
            )
    return EXIT_OK
