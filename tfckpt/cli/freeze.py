"""`tfckpt freeze`."""

import argparse

from tfckpt import storage
from tfckpt.checkpoint import contents_of
from tfckpt.cli.common import open_input
from tfckpt.cli.graph import say_table
from tfckpt.cli.output import EXIT_OK, say, say_json
from tfckpt.errors import InvalidError
from tfckpt.ops import freeze
from tfckpt.ops.find_graph import graph_and_weights, named_graph
from tfckpt.ops.read_graph import Table, tensor_row
from tfckpt.util import text


def run(args: argparse.Namespace) -> int:
    options = args.storage_options
    where = freeze.destination(args.output, options)
    if not args.force and where.folder.has_file(where.name):
        raise InvalidError("it exists. Pass --force to replace it.", where.folder.label(where.name))
    if args.use_ema:
        checkpoint = open_input(args)
        file = args.graph or named_graph(args.path, options)
        graph, weights = graph_and_weights(checkpoint, file, None, options)
        # The averages also stay under their own names, as a graph may read them directly.
        averaged = contents_of(checkpoint.with_ema()).arrays
        weights = weights._replace(arrays={**weights.arrays, **averaged})
    else:
        graph, weights = graph_and_weights(args.path, args.graph, args.step, options)
    frozen = freeze.plan(graph, weights, args.output_node, args.input_node, args.signature)
    nbytes = freeze.save(frozen, where, args.threads, args.progress)

    path = storage.without_credentials(where.path)
    if args.json:
        say_json(
            {
                "path": path,
                "nbytes": nbytes,
                "inputs": [tensor._asdict() for tensor in frozen.remaining_inputs()],
                "outputs": [tensor._asdict() for tensor in frozen.output_infos],
                "initializer": frozen.initializer,
            }
        )
        return EXIT_OK
    say(f"wrote {path} ({text.count(len(frozen.nodes), 'node')}, {text.size(nbytes)})")
    if frozen.initializer:
        say_table(Table("run once, first", (), [(frozen.initializer,)]))
    say_table(
        Table(
            "inputs" if frozen.remaining_inputs() else "no inputs",
            (),
            [*map(tensor_row, frozen.remaining_inputs())],
        )
    )
    say_table(Table("outputs", (), [*map(tensor_row, frozen.output_infos)]))
    return EXIT_OK
