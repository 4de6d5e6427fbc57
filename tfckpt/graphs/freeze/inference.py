"""The pass that makes a training graph predict or, if that was not asked for, warns that it won't.

A training flag is an input, or a variable, that turns dropout or batch norm on and off. A fed
`keep_prob` is one too. Each candidate is tried with both of its values on a copy of the model, and
the value for predictions is the one that leaves less dropout and batch norm, but all of the layers.
"""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from tfckpt.graphdef.families import PASSES_ON, PLACEHOLDERS, RANDOM, SELECTS, SWITCHES, VARIABLES
from tfckpt.graphdef.functions import CALLERS, Function
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Node, Nodes, Origins, Ref, Subgraph, upstream, walk
from tfckpt.graphdef.op_defs import BOOL
from tfckpt.graphs.freeze import batch_norm, dropout
from tfckpt.graphs.freeze.calls import inline_calls
from tfckpt.graphs.freeze.cut import choose_inputs_and_outputs
from tfckpt.graphs.freeze.fold import fold_conds, pin
from tfckpt.graphs.freeze.model import Model, Request, live_nodes
from tfckpt.graphs.freeze.scalars import Scalars, operands
from tfckpt.graphs.freeze.values import Weights
from tfckpt.lazy import dtypes
from tfckpt.lazy.dtypes import Array
from tfckpt.util import text

MAX_FLAGS = 32  # that are tried. Dropout and batch norm are switched behind the others too.

# A flag that switches something else, such as noise or augmentation, can be told only by its name.
# Data can have a name like `x_train`, so "train" must stand alone or follow "is" or "phase".
_TRAINING_NAME = re.compile(
    r"((?<!no_)(?<!not_)(?<!pre)training|(^|/|is_?|phase_)train|learning_phase)(_\d+)?\Z", re.I
)


class _Training(NamedTuple):
    """The names of nodes that the outputs use. Inside a function, `function/node`."""

    dropouts: set[str]  # those that are on
    batch_norms: set[str]  # those that use the batch's statistics
    kernels: set[str]  # the variables of two or more axes, which stand for the model's layers

    def every(self) -> set[str]:
        return self.dropouts | self.batch_norms

    def trains_less_than(self, other: _Training) -> bool:
        """An input that skips a whole layer, and only so its dropout, is no training flag."""
        return self.every() < other.every() and self.kernels >= other.kernels


def switch_to_inference(model: Model) -> None:
    if model.request.inference:
        _switch(model)
    elif _may_train(model):
        _warn(model)


def training_inputs(
    graph: GraphFile, weights: Weights, outputs: list[Ref]
) -> dict[str, bool | float]:
    """The inputs that only set dropout or a training flag, with their values for predictions."""
    model = Model(graph, weights, Request([str(ref) for ref in outputs]))
    choose_inputs_and_outputs(model)
    inline_calls(model)
    if _may_train(model):
        _warn(model)
    return model.training_inputs


def _may_train(model: Model) -> bool:
    """A quick look, which spares most graphs the search."""
    subgraphs = model.subgraphs()
    return any(batch_norm.may_be_in(subgraph.nodes) for subgraph in subgraphs) or any(
        node.op in dropout.UNIFORM or (node.op in PLACEHOLDERS and _TRAINING_NAME.search(node.name))
        for subgraph in subgraphs
        for node in subgraph.nodes.values()
    )


def _warn(model: Model) -> None:
    trial = model.copy()
    flags, _ = _pin_flags(trial)
    advice = "For predictions, pass --inference (inference=True in Python)"
    if always := _training(trial).every():
        model.warnings.append(
            f"the outputs use dropout or a batch's own statistics ({text.quoted(sorted(always), 3)}"
            f"), as in training. {advice}"
        )
    for name, value in flags.items():
        node = model.nodes[name]
        if node.op in PLACEHOLDERS:
            model.training_inputs[name] = value.item()
        if (default := _default(model, node)) is not None and default != value.item():
            model.warnings.append(f"'{text.shorten(name)}' is {default}, as in training. {advice}")


def _default(model: Model, flag: Node) -> object:
    """The value that a flag has if it is not fed."""
    if flag.op == "PlaceholderWithDefault":
        return Scalars(model.graph, model)(flag.input(0))
    return model.stored_flag(flag)


def _switch(model: Model) -> None:
    if not _may_train(model):
        _warn_of_randomness(model)
        return
    used = live_nodes(model)[model].keys()
    flags, before = _pin_flags(model)
    for subgraph, live in live_nodes(model).items():
        for each in dropout.find(model.graph, subgraph, live):
            each.remove(subgraph)
    found = {}
    for subgraph, live in live_nodes(model).items():
        statistics = batch_norm.Statistics(model.graph, subgraph, live)
        found[subgraph] = statistics.batch_norms()
        statistics.use_moving_averages()

    remaining, stuck = live_nodes(model), []
    for subgraph, live in remaining.items():
        statistics = batch_norm.Statistics(model.graph, subgraph, live)
        stuck += [_name(subgraph, n.name) for n in found[subgraph] if statistics.is_used(n)]
    if stuck:
        model.warnings.append(
            f"the batch norm at {text.quoted(stuck, 10)} still uses each batch's own statistics, "
            "as the graph has no plain moving averages of them. Feed batches like those of training"
        )
    _warn_of_randomness(model)

    model.drop_inputs(used - remaining[model].keys())
    _turn_off_updates(model, remaining[model])

    if before.dropouts:
        model.changes.append(f"removed {text.count(len(before.dropouts), 'dropout')}")
    model.changes += [f"{name} = {value.item()}" for name, value in flags.items()]
    if (count := len(before.batch_norms) - len(stuck)) > 0:
        use = "uses its" if count == 1 else "use their"
        model.changes.append(f"{text.count(count, 'batch norm')} {use} moving statistics")


def _turn_off_updates(model: Model, live: Nodes) -> None:
    """Only training needs to write a moving average, or what nothing reads, like dropout's seed."""
    variable = Origins(model.nodes, PASSES_ON | {"ReadVariableOp"})
    fused = (node for node in live.values() if node.op in batch_norm.FUSED)
    averages = {variable(ref).node for node in fused for ref in node.inputs[3:]}
    for node in upstream(model.nodes, [ref.node for ref in model.outputs]).values():
        if node.op in batch_norm.WRITES:
            written = variable(node.input(0)).node
            if written in averages or written not in live:
                batch_norm.turn_off(model, node)


def _warn_of_randomness(model: Model) -> None:
    live = live_nodes(model).items()
    drawn = [_name(s, n) for s, nodes in live for n in nodes if RANDOM.fullmatch(nodes[n].op)]
    if drawn:
        model.warnings.append(
            f"the outputs still depend on the random numbers of {text.quoted(drawn, 3)}. That is "
            "right for a model that samples. If it is noise or augmentation, pin its flag with "
            "--set (values= in Python), or name the tensor after it as an input"
        )


def _pin_flags(model: Model) -> tuple[dict[str, Array], _Training]:
    """Returns the flags' values for predictions, and the most training that any value turns on."""
    fold_conds(model)
    flags, most = {}, _training(model)
    for node in _candidates(model)[:MAX_FLAGS]:
        dtype = dtypes.by_number(node.attr("dtype").type)
        shape = model.graph.ops.shape(node, 0) or ()
        zero, one = (np.full([1] * len(shape), number, dtype.numpy) for number in (0, 1))
        with_zero, with_one = (_try(model, node.name, value) for value in (zero, one))
        if with_one.trains_less_than(with_zero):
            flags[node.name] = one
        elif with_zero.trains_less_than(with_one) or (
            dtype.kind != "float" and _TRAINING_NAME.search(node.name)
        ):
            flags[node.name] = zero
        each_kind = zip(most, with_zero, with_one, strict=True)
        most = _Training(*(max(names, key=len) for names in each_kind))
    for name, value in flags.items():
        pin(model, name, value)
    if flags:
        fold_conds(model)
    return flags, most


def _try(model: Model, flag: str, value: Array) -> _Training:
    trial = model.copy()
    pin(trial, flag, value)
    fold_conds(trial)
    return _training(trial)


def _training(model: Model) -> _Training:
    used = live_nodes(model)
    variables = (node for node in used[model].values() if node.op in VARIABLES)
    kernels = {node.name for node in variables if len(node.attr("shape").shape.dim) > 1}
    found = _Training(set(), set(), kernels)
    for subgraph, live in used.items():
        for each in dropout.find(model.graph, subgraph, live):
            if not each.is_off:
                found.dropouts.add(_name(subgraph, each.node.name))
        statistics = batch_norm.Statistics(model.graph, subgraph, live)
        found.batch_norms.update(_name(subgraph, each.name) for each in statistics.batch_norms())
    return found


def _name(subgraph: Subgraph, node: str) -> str:
    return f"{subgraph.proto.signature.name}/{node}" if isinstance(subgraph, Function) else node


def _candidates(model: Model) -> list[Node]:
    """The single numbers that decide a cond or a rate of dropout, or that go into a function."""
    nodes, live = model.nodes, live_nodes(model)[model]
    deciding = [each.threshold for each in dropout.find(model.graph, model, live)]
    for node in live.values():
        if node.op in SWITCHES or node.op in SELECTS:
            deciding.append(node.input(int(node.op in SWITCHES)))
        elif node.op in CALLERS:
            deciding += node.inputs
    sources = {ref.node for ref in walk(deciding, lambda ref: operands(nodes[ref.node], ref.port))}

    def is_single_number(node: Node) -> bool:
        dtype = node.attr("dtype").type
        if node.op in VARIABLES:
            return dtype == BOOL and model.variables.of(node).shape in (None, ())
        is_number = dtypes.by_number(dtype).kind in ("bool", "int", "float")
        is_single = model.graph.ops.shape(node, 0) in (None, (), (1,))
        return node.op in PLACEHOLDERS and is_number and is_single

    return [node for name, node in live.items() if name in sources and is_single_number(node)]
