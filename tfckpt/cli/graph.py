"""`tfckpt graph`."""

import argparse
import textwrap

from tfckpt.cli.output import FINE, say, say_all, say_json
from tfckpt.display import terminal
from tfckpt.graphdef.summary.signatures import TensorInfo
from tfckpt.ops.read_graph import Graph, Table, headline, read_graph, tables


def run(args: argparse.Namespace) -> int:
    graph = read_graph(args.path, step=args.step, storage_options=args.storage_options)
    if args.json:
        say_json(_record(graph))
        return FINE
    say(headline(graph))
    for table in tables(graph):
        say("")
        if table.title == "ops":  # many, and each is short
            counts = " ".join(f"{op}:{count}" for op, count in table.rows)
            say("ops", *textwrap.wrap(counts, 100, initial_indent="  ", subsequent_indent="  "))
        else:
            say_table(table)
    return FINE


def say_table(table: Table) -> None:
    say(table.title)
    if table.rows:
        rows = [table.columns, *table.rows] if table.columns else table.rows
        say_all(f"  {line}" for line in terminal.table(rows, "<" * len(rows[0])))


def _record(graph: Graph) -> dict[str, object]:
    def by_key(tensors: dict[str, TensorInfo]) -> dict[str, object]:
        return {key: tensor._asdict() for key, tensor in tensors.items()}

    return vars(graph) | {
        "inputs": [tensor._asdict() for tensor in graph.inputs],
        "outputs": [tensor._asdict() for tensor in graph.outputs],
        "guessed": not graph.signatures,
        "signatures": {
            name: {"inputs": by_key(inputs), "outputs": by_key(outputs)}
            for name, (inputs, outputs) in graph.signatures.items()
        },
        "variables": [variable._asdict() for variable in graph.variables],
    }
