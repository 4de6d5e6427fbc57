"""`tfckpt ls`."""

import argparse
import collections
import math
from typing import Any

from tfckpt.checkpoint import Contents, contents_of
from tfckpt.cli import common, selection
from tfckpt.cli.output import EXIT_OK, note, say, say_all, say_json
from tfckpt.display import terminal, tree
from tfckpt.edit.roles import Roles
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.util import text

Record = dict[str, Any]  # one tensor, as --json prints it

_STATS = ("min", "max", "mean", "std", "zeros", "nan", "inf")


def run(args: argparse.Namespace) -> int:
    contents = contents_of(common.open_input(args))
    roles, variable_names = contents.roles(), contents.variable_names()
    arrays = _selected(args, contents, roles, variable_names)
    records: dict[str, Record] = {
        name: {
            "name": name,
            "dtype": array.dtype.name,
            "shape": list(array.shape),
            "nbytes": array.nbytes,
            "role": roles.of(name),
            "variable_name": variable_names.get(name),
        }
        for name, array in _in_order(arrays, args.sort)
    }
    if args.stats:
        _add_stats(args, arrays, records)

    nbytes, parameters = collections.Counter[str](), collections.Counter[str]()
    for name, record in records.items():
        nbytes[record["role"]] += record["nbytes"]
        # Strings, variants and a frozen graph's shapes and axes are not parameters.
        if arrays[name].dtype.itemsize and name not in roles.constants:
            parameters[record["role"]] += math.prod(record["shape"])

    if args.json:
        listing = {
            "path": contents.label,
            "format": contents.format,
            "tensors": [*records.values()],
        }
        counts = {"parameters": parameters["model"], "parameters_by_role": parameters}
        say_json(listing | {"nbytes": nbytes.total(), "roles": nbytes} | counts)
    else:
        _print_table(args, arrays, records, variable_names)
        _print_totals(contents, len(arrays), nbytes, parameters)
    if roles.unread:
        note(f"the roles are guessed from names, as the graph can't be read: {roles.unread}")
    return EXIT_OK


def _selected(
    args: argparse.Namespace, contents: Contents, roles: Roles, variable_names: dict[str, str]
) -> LazyArrays:
    every, include = contents.arrays, args.globs + args.include
    if not (include or args.exclude or args.strip_optimizer):
        return every
    [wanted] = selection.select(
        [selection.Candidates(every, variable_names, contents.label)],
        include,
        args.exclude,
        stripped=roles.optimizer if args.strip_optimizer else (),
    )
    if args.strip_optimizer and not roles.optimizer:
        note(f"hint: {selection.NOTHING_STRIPPED}")
    return {name: array for name, array in every.items() if name in wanted}


def _in_order(arrays: LazyArrays, sort: str) -> list[tuple[str, LazyArray]]:
    by_name = [(name, arrays[name]) for name in sorted(arrays)]
    return sorted(by_name, key=lambda item: -item[1].nbytes) if sort == "size" else by_name


def _add_stats(args: argparse.Namespace, arrays: LazyArrays, records: dict[str, Record]) -> None:
    from tfckpt.lazy.stream import job
    from tfckpt.measure import stats

    with job("measuring", arrays, args.threads, args.progress) as measuring:
        measured = stats.measure(arrays, measuring)
    for name, record in records.items():
        record["stats"] = measured[name].record() if name in measured else None


def _print_table(
    args: argparse.Namespace,
    arrays: LazyArrays,
    records: dict[str, Record],
    variable_names: dict[str, str],
) -> None:
    stats = _STATS if args.stats else ()

    def cells(label: str, record: Record) -> list[str]:
        row = [label, record["dtype"], str(record["shape"]), text.size(record["nbytes"])]
        row += [terminal.number((record["stats"] or {}).get(name)) for name in stats]
        remark = "not a weight" if record["role"] == "other constants" else ""
        return [*row, record["variable_name"] or remark]

    def scope_cells(label: str, scope: tree.Scope) -> list[str]:
        row = [label, "", text.count(len(scope.members), "tensor"), text.size(scope.nbytes)]
        return row + [""] * len(stats) + [tree.variable_name(scope, variable_names)]

    if args.tree or args.depth:
        rows = [
            cells(label, records[scope.name]) if scope.array else scope_cells(label, scope)
            for label, scope in terminal.outline(tree.root(arrays), args.depth, args.sort == "size")
        ]
    else:
        rows = [cells(name, record) for name, record in records.items()]
    heading = ["name", "dtype", "shape", "size", *stats, "variable" if variable_names else ""]
    say_all(terminal.table([heading, *rows], "<<<>" + ">" * len(stats) + "<"))


def _print_totals(
    contents: Contents,
    tensors: int,
    nbytes: collections.Counter[str],
    parameters: collections.Counter[str],
) -> None:
    total = nbytes.total()
    origin = f"{contents.format}, {contents.label}"
    say("", f"{text.count(tensors, 'tensor')}, {text.size(total)} ({origin})")
    shares = [(f"  {r}", text.size(n), f"{n / (total or 1):.0%}") for r, n in nbytes.most_common()]
    say_all(terminal.table(shares, "<>>"))
    by_role = ", ".join(f"{role} {count:,}" for role, count in parameters.most_common())
    say(text.count(parameters.total(), "parameter") + (f" ({by_role})" if by_role else ""))
