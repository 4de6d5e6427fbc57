"""The steps of freezing, in their order.

A pass is a function that takes the `Model` and changes it. To add one, write it in a module of
this package and put it into `PASSES`.
"""

from collections.abc import Callable

from tfckpt.graphdef.load import GraphFile
from tfckpt.graphs.freeze.assets import name_assets
from tfckpt.graphs.freeze.bind import apply_edits, bind_values
from tfckpt.graphs.freeze.calls import inline_calls
from tfckpt.graphs.freeze.clean import drop_unused, name_outputs
from tfckpt.graphs.freeze.cut import choose_inputs_and_outputs
from tfckpt.graphs.freeze.inference import switch_to_inference
from tfckpt.graphs.freeze.inputs import keep_shapes, pin_values, set_shapes
from tfckpt.graphs.freeze.model import Model, Request
from tfckpt.graphs.freeze.needs import check_outside_needs
from tfckpt.graphs.freeze.rewrite import make_constants
from tfckpt.graphs.freeze.state import expose_state
from tfckpt.graphs.freeze.tables import keep_tables
from tfckpt.graphs.freeze.values import Weights

PASSES: list[Callable[[Model], None]] = [
    choose_inputs_and_outputs,  # and put a placeholder in the place of each input and queue
    inline_calls,  # from here on, functions are only branches and loop bodies
    apply_edits,  # to the constants of a graph that is frozen already
    switch_to_inference,  # remove dropout and batch statistics
    pin_values,  # turn inputs into Consts, and keep only the branches that are then taken
    expose_state,  # as inputs and outputs
    keep_shapes,
    keep_tables,  # add the node that fills them
    make_constants,  # variables become Consts, and the ops on them become ops on values
    drop_unused,  # from here on, every node is written
    bind_values,  # find the value of each remaining variable in the checkpoint
    check_outside_needs,
    set_shapes,  # and check that the graph works at the new sizes
    name_assets,
    name_outputs,  # give each a node that nothing else uses
]


def freeze(graph: GraphFile, weights: Weights, request: Request) -> Model:
    """Plan a frozen graph, which write.py can then write."""
    graph = graph.with_signature(request.signature)
    with graph.errors():
        model = Model(graph, weights, request)
        for step in PASSES:
            step(model)
    return model
