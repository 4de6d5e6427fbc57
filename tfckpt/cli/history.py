"""`tfckpt history`."""

import argparse
from typing import Any

from tfckpt import storage
from tfckpt.api.history import HistoryEntry, find_steps
from tfckpt.api.steps import read_steps
from tfckpt.cli.output import EXIT_CHECK_FAILED, EXIT_OK, note, say_all, say_json
from tfckpt.display import terminal
from tfckpt.errors import NotFoundError
from tfckpt.locate.choose import in_folder
from tfckpt.locate.location import Location
from tfckpt.locate.resolve import resolve

_FIGURES = "norm", "max_abs", "nan", "inf"


def run(args: argparse.Namespace) -> int:
    steps = find_steps(args.path, args.storage_options, args.repair)
    if not steps:
        below = resolve(args.path, None, args.storage_options)
        raise NotFoundError(
            f"no checkpoint lies directly in this folder. Try {below.folder.label()}",
            storage.without_credentials(args.path),
        )
    records = [vars(entry) | {"path": storage.without_credentials(entry.path)} for entry in steps]
    if args.stats:
        sizes = {location: entry.nbytes for entry, location in steps.items()}
        measured = read_steps(sizes, True, args.threads, args.progress)
        for record, step in zip(records, measured, strict=True):
            record |= {"stats": step.totals()} | ({"error": step.error} if step.error else {})
    if args.json:
        say_json(records)
    else:
        _print(records, args.stats)
    errors = [record["error"] for record in records if "error" in record]
    for error in errors:
        note(error)
    if args.repair:
        _report_repair(steps)
    return EXIT_CHECK_FAILED if errors else EXIT_OK


def _print(records: list[dict[str, Any]], stats: bool) -> None:
    entries = [(r["step"], r["nbytes"], r["modified"], r["complete"], r["path"]) for r in records]
    rows = [list(row) for row in (terminal.HISTORY_COLUMNS, *terminal.history(entries))]
    if stats:
        rows[0][1:1] = _FIGURES
        for row, record in zip(rows[1:], records, strict=True):
            if record["complete"] and "error" in record:
                row[-2] = "DAMAGED"
            row[1:1] = (terminal.number((record["stats"] or {}).get(name)) for name in _FIGURES)
    say_all(terminal.table(rows, ">" * (len(rows[0]) - 3) + "<<<"))


def _report_repair(steps: dict[HistoryEntry, Location]) -> None:
    folders = sorted({location.folder for location in steps.values()}, key=lambda f: f.identity())
    latest = in_folder(folders[0], None).location
    note(f"the state file now has relative paths, and names {latest.handle} as the latest")
    complete = [location for entry, location in steps.items() if entry.complete]
    if any(each.stem == latest.stem and (each.step or 0) > (latest.step or 0) for each in complete):
        note(
            f"hint: it still names {latest.name}, though a higher step is there. To name the "
            "highest, delete the state file and repair again"
        )
