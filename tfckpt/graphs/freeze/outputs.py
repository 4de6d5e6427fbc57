"""Freeze a graph whose outputs nothing names, by trying the guesses in turn."""

from __future__ import annotations

from tfckpt.errors import CheckpointError, InvalidError, MissingTensorError
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Ref
from tfckpt.graphs import guess, queues, signatures
from tfckpt.graphs.freeze import passes, startup
from tfckpt.graphs.freeze.model import Model, Request
from tfckpt.graphs.freeze.values import Weights

MAX_OUTPUTS = 3


def need_a_guess(graph: GraphFile, request: Request) -> bool:
    is_named = request.outputs or request.signature is not None or signatures.names(graph)
    return not is_named and not graph.meta.object_graph_def.nodes


def freeze_likely_outputs(graph: GraphFile, weights: Weights, request: Request) -> Model:
    """Keep the best guess that can be frozen, and two more that need no other input or table."""

    def attempt(outputs: list[str], request: Request = request) -> Model | CheckpointError:
        try:
            return passes.freeze(graph, weights, request._replace(outputs=outputs))
        except (InvalidError, MissingTensorError) as error:
            return error

    with graph.errors():
        likely = guess.outputs(graph)[: guess.MAX_OUTPUTS]
        names = [signatures.describe(graph, ref).name for ref in likely]
    chosen: list[str] = []
    best, refusal = None, None
    for name in names:
        frozen = attempt([*chosen, name])
        if isinstance(frozen, Model):
            if best is None or _needs_no_more(frozen, best):
                best, chosen = frozen, [*chosen, name]
        elif best is None and refusal is None:
            # If the best guess freezes with --no-inference and no other options, raise its error.
            # Going on to a worse guess would hide a problem that the user can fix.
            fed = [str(ref) for ref in queues.find_inputs(graph, [Ref.parse(name)], ())]
            if isinstance(attempt([name], Request(inputs=fed, inference=False)), Model):
                raise frozen
            refusal = frozen
        if len(chosen) == MAX_OUTPUTS:
            break
    if best is None or (refusal and not best.remaining_inputs()):
        raise refusal or InvalidError(
            "no signature says what the graph's outputs are, and none looks likely. Name them "
            "with --output-node (outputs= in Python). `tfckpt graph --nodes` lists the nodes.",
            graph.label,
        )
    if refusal:
        best.warnings.append(f"left out the likeliest output, '{names[0]}'. {refusal}")
    best.is_guess = True
    return best


def _needs_no_more(frozen: Model, first: Model) -> bool:
    def needs(model: Model) -> set[str]:
        inputs = {info.name for info in model.remaining_inputs()}
        return inputs | {table.name for table in startup.resources(model, model.nodes)}

    # Another value of a flag would change what the first output computes.
    return needs(frozen) <= needs(first) and first.flags.items() <= frozen.flags.items()
