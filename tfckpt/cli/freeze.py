"""`tfckpt freeze`."""

import argparse

from tfckpt import storage
from tfckpt.checkpoint import contents_of
from tfckpt.cli.common import open_input
from tfckpt.cli.graph import say_table
from tfckpt.cli.output import EXIT_OK, note, say, say_json
from tfckpt.errors import InvalidError
from tfckpt.graphs import freeze_graph
from tfckpt.graphs.find_graph import graph_and_weights, named_graph
from tfckpt.graphs.freeze.model import Model, Request
from tfckpt.graphs.view import TitledRows, feature_note, tensor_row, training_note
from tfckpt.util import text


def run(args: argparse.Namespace) -> int:
    options = args.storage_options
    where = freeze_graph.output_path(args.output, args.format, options)
    if where.exists and not args.force:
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
    request = Request(
        outputs=freeze_graph.names(args.output_node),
        inputs=freeze_graph.names(args.input_node),
        signature=args.signature,
        inference=args.inference,
        values=args.set,
        input_shapes=args.input_shape,
        is_saved_model=args.format == freeze_graph.SAVED_MODEL,
    )
    frozen = freeze_graph.plan(graph, weights, request)
    nbytes = freeze_graph.save(frozen, where, args.threads, args.progress, options)
    (_say_json if args.json else _say_text)(frozen, storage.without_credentials(where.path), nbytes)

    for tensor in frozen.remaining_inputs():
        if tensor.shape is None and tensor.name not in frozen.training_inputs:
            note(
                f"hint: the file doesn't say what shape the input '{tensor.name}' has, and most "
                f"runtimes need its rank. Give it with --input-shape {tensor.name}=1,?,?,3 or the "
                "like"
            )
    return EXIT_OK


def _say_json(frozen: Model, path: str, nbytes: int) -> None:
    say_json(
        {
            "path": path,
            "nbytes": nbytes,
            "inputs": [tensor._asdict() for tensor in frozen.remaining_inputs()],
            "outputs": [tensor._asdict() for tensor in frozen.output_infos],
            "output_nodes": {key: tensor.name for key, tensor in frozen.leaves.items()},
            "initializer": frozen.initializer,
            "training_inputs": frozen.training_inputs,
            "guessed": frozen.is_guess,
            "features": frozen.features,
            "state": frozen.state,
            "changes": frozen.changes,
        }
    )


def _say_text(frozen: Model, path: str, nbytes: int) -> None:
    say(f"wrote {path} ({text.count(len(frozen.nodes), 'node')}, {text.size(nbytes)})")
    if frozen.changes or frozen.request.inference:
        say("; ".join(frozen.changes) or "found no dropout, batch norm or flag to switch")
    if frozen.initializer and not frozen.request.is_saved_model:
        say_table(TitledRows("run once, first", (), [(frozen.initializer,)]))
    marks = {name: training_note(value) for name, value in frozen.training_inputs.items()}
    marks |= {name: feature_note(feature) for name, feature in frozen.features.items()}
    marks |= {name: f"state: feed the last run's {key}" for name, key in frozen.state.items()}
    inputs = [(*tensor_row(t), marks.get(t.name, "")) for t in frozen.remaining_inputs()]
    say_table(TitledRows("inputs" if inputs else "no inputs", (), inputs))
    outputs = [*map(tensor_row, frozen.leaves.values() or frozen.output_infos)]
    say_table(
        TitledRows("outputs (a guess, best first)" if frozen.is_guess else "outputs", (), outputs)
    )
