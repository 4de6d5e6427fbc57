"""`tfckpt ls`."""

import argparse
from collections import Counter

from tfckpt.checkpoint import Contents, Record, add_roles, contents_of, list_tensors
from tfckpt.cli import common
from tfckpt.cli.output import EXIT_OK, NOTHING_STRIPPED, note, say, say_all, say_json
from tfckpt.display import terminal, tree
from tfckpt.edit.globs import Matcher
from tfckpt.edit.roles import Roles
from tfckpt.errors import InvalidError
from tfckpt.lazy.array import LazyArrays
from tfckpt.measure import stats
from tfckpt.util import text


def run(args: argparse.Namespace) -> int:
    contents = contents_of(common.open_input(args))
    roles, variable_names = contents.roles(), contents.variable_names()
    arrays = _selected(args, contents, roles)
    records = list_tensors(arrays)
    add_roles(records, roles, variable_names)
    if args.stats:
        measured = stats.measure(arrays, args.threads, args.progress)
        for record in records:
            record["stats"] = measured[record["name"]]

    def shown_name(record: Record) -> str:
        name: str = (args.variable_names and record["variable_name"]) or record["name"]
        return name

    records.sort(key=shown_name if args.json else lambda record: text.natural(shown_name(record)))
    if args.sort == "size":
        records.sort(key=lambda record: -record["nbytes"])
    nbytes, parameters = roles.totals(arrays)

    if args.json:
        listing = {"path": contents.label, "format": contents.format, "tensors": records}
        counts = {"parameters": parameters["model"], "parameters_by_role": parameters}
        say_json(listing | {"nbytes": nbytes.total(), "roles": nbytes} | counts)
    else:
        rows = {shown_name(record): record for record in records}
        _print_table(args, arrays, rows, {} if args.variable_names else variable_names)
        _print_totals(contents, len(arrays), nbytes, parameters)
    if roles.unread:
        note(roles.caveat)
    return EXIT_OK


def _selected(args: argparse.Namespace, contents: Contents, roles: Roles) -> LazyArrays:
    every, include = contents.arrays, args.globs + args.include
    if not (include or args.exclude or args.strip_optimizer):
        return every
    # With --variable-names, the globs are tried first on the names that are listed.
    matcher = Matcher(every, contents.label, names_first=args.variable_names)
    matcher.keys = dict.fromkeys(every)  # a listing shows the object graph too
    wanted = matcher.select(include, args.exclude)
    if args.strip_optimizer:
        wanted -= roles.optimizer
        if not roles.optimizer:
            note(f"hint: {NOTHING_STRIPPED}")
        elif not wanted:
            raise InvalidError("no tensor is left. Exclude less.", contents.label)
    return {name: array for name, array in every.items() if name in wanted}


def _print_table(
    args: argparse.Namespace,
    arrays: LazyArrays,
    records: dict[str, Record],
    variable_names: dict[str, str],
) -> None:
    """`records` are by the names to show. `variable_names`, if any, get a column."""
    figures = stats.FIGURES if args.stats else ()

    def cells(label: str, record: Record) -> list[str]:
        row = [label, record["dtype"], str(list(record["shape"])), text.size(record["nbytes"])]
        row += [terminal.number((record["stats"] or {}).get(name)) for name in figures]
        remark = "not a weight" if record["role"] == "other constants" else ""
        return [*row, variable_names.get(record["name"], remark)]

    def scope_cells(label: str, scope: tree.TensorScope) -> list[str]:
        row = [label, "", text.count(len(scope.members), "tensor"), text.size(scope.nbytes)]
        return row + [""] * len(figures) + [tree.variable_name(scope, variable_names)]

    if args.tree or args.depth:
        top = tree.root({name: arrays[record["name"]] for name, record in records.items()})
        rows = [
            cells(label, records[scope.name]) if scope.array else scope_cells(label, scope)
            for label, scope in terminal.outline(top, args.depth, args.sort == "size")
        ]
    else:
        rows = [cells(name, record) for name, record in records.items()]
    heading = ["name", "dtype", "shape", "size", *figures, "variable" if variable_names else ""]
    say_all(terminal.table([heading, *rows], "<<<>" + ">" * len(figures) + "<"))


def _print_totals(
    contents: Contents, tensors: int, nbytes: Counter[str], parameters: Counter[str]
) -> None:
    total = nbytes.total()
    origin = f"{contents.format}, {contents.label}"
    say("", f"{text.count(tensors, 'tensor')}, {text.size(total)} ({origin})")
    shares = [(f"  {r}", text.size(n), f"{n / (total or 1):.0%}") for r, n in nbytes.most_common()]
    say_all(terminal.table(shares, "<>>"))
    say(terminal.parameters(parameters))
