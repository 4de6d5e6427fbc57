"""`tfckpt graph`."""

import argparse
import fnmatch
import textwrap

from tfckpt.cli.output import EXIT_OK, say, say_all, say_json
from tfckpt.display import terminal
from tfckpt.errors import InvalidError
from tfckpt.graphs import read_graph, view
from tfckpt.graphs.forward import NodeInfo
from tfckpt.graphs.read_graph import Graph
from tfckpt.graphs.signatures import TensorInfo
from tfckpt.graphs.view import TitledRows
from tfckpt.util import text

_MAX_ROWS = 20  # of the tree and of the variables, so that the summary fits a screen


def run(args: argparse.Namespace) -> int:
    graph = read_graph.read_graph(args.path, step=args.step, storage_options=args.storage_options)
    nodes = _matching(graph, args.nodes or "*")
    if args.json:
        say_json(_record(graph, nodes))
    elif args.nodes is None:
        _say_summary(graph)
    else:
        _say_nodes(nodes)
    return EXIT_OK


def _matching(graph: Graph, glob: str) -> list[NodeInfo]:
    found = [n for n in graph.nodes if n.name == glob or fnmatch.fnmatchcase(n.name, glob)]
    if not found and glob != "*":
        advice = "Leave out the glob to list them all."
        if any(fnmatch.fnmatchcase(node.name, f"*{glob}*") for node in graph.nodes):
            advice = f"A glob spans the whole name: try '*{glob.strip('*')}*'."
        raise InvalidError(f"no node of the forward pass matches '{glob}'. {advice}", graph.path)
    return found


def _say_nodes(nodes: list[NodeInfo]) -> None:
    rows: list[tuple[str, ...]] = [("node", "op", "dtype", "shape", "inputs")]
    for node in nodes:
        name, dtype, shape = view.tensor_row(node)
        rows.append((name, node.op, dtype, shape, ", ".join(node.inputs)))
    say_all(terminal.table(rows, "<<<<<"))


def _say_summary(graph: Graph) -> None:
    say(f"{graph.path}: {view.facts(graph)}")
    for table in view.interface(graph):
        say("")
        say_table(table)
    if top := view.scopes(graph):
        _say_start(TitledRows(view.tree_title(top), view.COLUMNS, view.outline(top)), "--nodes")
    for table in view.variable_tables(graph):
        if table.title == view.OPTIMIZER_STATE:
            say("", f"{table.title}: {text.count(len(table.rows), 'variable')}")
        else:
            _say_start(table, "--json")
    counts = " ".join(f"{op}:{count}" for op, count in view.op_table(graph).rows)
    say("", "ops", *textwrap.wrap(counts, 100, initial_indent="  ", subsequent_indent="  "))


def _say_start(table: TitledRows, flag: str) -> None:
    """The first rows of a table, and the flag that shows them all."""
    say("")
    say_table(table._replace(rows=table.rows[:_MAX_ROWS]))
    if len(table.rows) > _MAX_ROWS:
        say(f"  and {len(table.rows) - _MAX_ROWS:,} more: see {flag}")


def say_table(table: TitledRows) -> None:
    say(table.title)
    if table.rows:
        rows = [table.columns, *table.rows] if table.columns else table.rows
        say_all(f"  {line}" for line in terminal.table(rows, "<" * len(rows[0])))


def _record(graph: Graph, nodes: list[NodeInfo]) -> dict[str, object]:
    def by_key(tensors: dict[str, TensorInfo]) -> dict[str, object]:
        return {key: tensor._asdict() for key, tensor in tensors.items()}

    fields = {name: value for name, value in vars(graph).items() if not name.startswith("_")}
    return fields | {
        "inputs": [tensor._asdict() for tensor in graph.inputs],
        "outputs": [tensor._asdict() for tensor in graph.outputs],
        "guessed": not graph.signatures,
        "signatures": {
            name: {"inputs": by_key(inputs), "outputs": by_key(outputs)}
            for name, (inputs, outputs) in graph.signatures.items()
        },
        "variables": [variable._asdict() for variable in graph.variables],
        "nodes": [node._asdict() for node in nodes],
        "training_inputs": graph._training_inputs,  # noqa: SLF001
        "features": graph._features,  # noqa: SLF001
    }
