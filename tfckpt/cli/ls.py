"""`tfckpt ls`."""

import argparse
import collections
from typing import Any

from tfckpt.checkpoint import contents_of
from tfckpt.cli import common
from tfckpt.cli.output import FINE, say, say_all, say_json
from tfckpt.display import terminal, tree
from tfckpt.edit import roles
from tfckpt.errors import CheckpointError
from tfckpt.lazy import stats
from tfckpt.lazy.array import LazyArrays
from tfckpt.lazy.stream import job
from tfckpt.util import text

_STATS = ("min", "max", "mean", "std", "zeros", "nan", "inf")


def run(args: argparse.Namespace) -> int:
    checkpoint = common.open_input(args)
    every, label = contents_of(checkpoint).arrays, contents_of(checkpoint).label
    readable = common.variable_names(checkpoint)
    wanted = common.matching(every, readable, args.globs, label) if args.globs else every
    arrays = {name: every[name] for name in every if name in wanted}
    measured = {}
    if args.stats:
        with job("measuring", arrays, args.threads, args.progress) as measuring:
            measured = stats.measure(arrays, measuring)

    role_of = _roles(every).of
    records: dict[str, dict[str, Any]] = {}
    by_role: collections.Counter[str] = collections.Counter()
    for name in sorted(arrays):
        array = arrays[name]
        record: dict[str, Any] = {
            "name": name,
            "dtype": array.dtype.name,
            "shape": list(array.shape),
            "nbytes": array.nbytes,
            "role": role_of(name),
            "variable_name": readable.get(name),
        }
        if args.stats:
            record["stats"] = measured[name].record() if name in measured else None
        records[name] = record
        by_role[record["role"]] += array.nbytes

    total = sum(by_role.values())
    if args.json:
        where = {"path": label, "format": checkpoint.format}
        say_json(where | {"tensors": list(records.values()), "nbytes": total, "roles": by_role})
        return FINE

    columns = ["name", "dtype", "shape", "size", *(_STATS if args.stats else ())]
    columns += ["variable"] if readable else []
    rows = (
        _tree(arrays, records, columns)
        if args.tree
        else [_row(r, columns) for r in records.values()]
    )
    say_all(terminal.table([columns, *rows], "<<<>" + ">" * len(_STATS) * args.stats + "<"))
    say(
        "",
        f"{text.count(len(arrays), 'tensor')}, {text.size(total)} ({checkpoint.format}, {label})",
    )
    shares = [(f"  {r}", text.size(n), f"{n / (total or 1):.0%}") for r, n in by_role.most_common()]
    say_all(terminal.table(shares, "<>>"))
    return FINE


def _roles(arrays: LazyArrays) -> roles.Roles:
    try:
        return roles.classify(arrays)
    except CheckpointError:  # the object graph's data isn't there
        return roles.by_names({name: array.shape for name, array in arrays.items()})


def _row(record: dict[str, Any], columns: list[str]) -> list[str]:
    row = [record["name"], record["dtype"], str(record["shape"]), text.size(record["nbytes"])]
    if "stats" in record:
        row += [terminal.number((record["stats"] or {}).get(name)) for name in _STATS]
    return [*row, record["variable_name"] or ""][: len(columns)]


def _tree(
    arrays: LazyArrays, records: dict[str, dict[str, Any]], columns: list[str]
) -> list[list[str]]:
    name_of = {array: name for name, array in arrays.items()}
    rows = []
    for label, scope in terminal.outline(tree.root(arrays)):
        if scope.array:
            rows.append(_row(records[name_of[scope.array]] | {"name": label}, columns))
        else:
            totals = [label, "", text.count(len(scope.members), "tensor"), text.size(scope.nbytes)]
            rows.append(totals + [""] * (len(columns) - len(totals)))
    return rows
