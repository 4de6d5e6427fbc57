"""Find the training flags, and the value of each for predictions.

A training flag is an input, or a variable, that turns dropout or batch norm on and off. A fed
`keep_prob` is one too. Each candidate is tried with both of its values on a copy of the model, and
the value for predictions is the one that leaves less dropout and batch norm. A value that removes a
layer with weights doesn't count, as that input chooses between two models.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfckpt.graphdef.families import PLACEHOLDERS, RANDOM, SELECTS, SWITCHES, VARIABLES
from tfckpt.graphdef.functions import CALLERS
from tfckpt.graphdef.nodes import Node, walk
from tfckpt.graphdef.op_defs import BOOL
from tfckpt.graphs.freeze import batch_norm, dropout
from tfckpt.graphs.freeze.fold import fold_conds, pin
from tfckpt.graphs.freeze.model import Model, live_nodes, qualified_name
from tfckpt.graphs.freeze.scalars import Scalars, operands
from tfckpt.lazy import dtypes

Flags = dict[str, bool | float]

MAX_FLAGS = 32  # Any further ones stay inputs, but their dropout is still removed.

# A flag that switches something else, such as noise or augmentation, can be told only by its name.
# Data can have a name like `x_train`, so "train" must stand alone or follow "is" or "phase".
_TRAINING_NAME = re.compile(
    r"((?<!no_)(?<!not_)(?<!pre)training|(^|/|is_?|phase_)train|learning_phase)(_\d+)?\Z", re.I
)


class Training(NamedTuple):
    """The qualified names of nodes that the outputs use."""

    dropouts: set[str]  # those that are on
    batch_norms: set[str]  # those that use the batch's statistics
    kernels: set[str]  # the variables of two or more axes, which stand for the model's layers

    def every(self) -> set[str]:
        return self.dropouts | self.batch_norms

    def trains_less_than(self, other: Training) -> bool:
        """An input that turns dropout off by skipping its whole layer is no training flag."""
        return self.every() < other.every() and self.kernels >= other.kernels


def may_train(model: Model) -> bool:
    """A quick test for ops that training needs. Without any, the slower search is skipped."""
    subgraphs = model.subgraphs()
    return any(batch_norm.may_be_in(subgraph.nodes) for subgraph in subgraphs) or any(
        RANDOM.fullmatch(node.op) or (node.op in PLACEHOLDERS and _TRAINING_NAME.search(node.name))
        for subgraph in subgraphs
        for node in subgraph.nodes.values()
    )


def find(model: Model) -> tuple[Flags, Training]:
    """Returns the flags' values for predictions, and the most training that any value turns on."""
    flags, most = {}, find_training(model)
    for node in _candidates(model)[:MAX_FLAGS]:
        dtype = dtypes.by_number(node.attr("dtype").type)
        zero, one = (np.array(number, dtype.numpy).item() for number in (0, 1))
        with_zero, with_one = (
            find_training(try_values(model, {node.name: v})) for v in (zero, one)
        )
        if with_one.trains_less_than(with_zero):
            flags[node.name] = one
        elif with_zero.trains_less_than(with_one) or (
            dtype.kind != "float" and _TRAINING_NAME.search(node.name)
        ):
            flags[node.name] = zero
        each_kind = zip(most, with_zero, with_one, strict=True)
        most = Training(*(max(names, key=len) for names in each_kind))
    return flags, most


def default_of(model: Model, flag: str) -> object:
    """The value that a flag has if it is not fed, or None."""
    node = model.nodes[flag]
    if node.op == "PlaceholderWithDefault":
        return Scalars(model.graph, model)(node.input(0))
    return model.stored_flag(node)


def set_values(model: Model, flags: Mapping[str, bool | float]) -> None:
    for name in flags.keys() & model.nodes.keys():
        node = model.nodes[name]
        rank = len(model.graph.ops.shape(node, 0) or ())
        dtype = dtypes.by_number(node.attr("dtype").type)
        pin(model, name, np.full([1] * rank, flags[name], dtype.numpy))
    if flags:
        fold_conds(model)


def try_values(model: Model, flags: Mapping[str, bool | float]) -> Model:
    """A copy of the model, with these flags pinned."""
    trial = model.copy()
    set_values(trial, flags)
    return trial


def find_training(model: Model) -> Training:
    used = live_nodes(model)
    variables = (node for node in used[model].values() if node.op in VARIABLES)
    kernels = {node.name for node in variables if len(node.attr("shape").shape.dim) > 1}
    found = Training({d.name for d in dropout.find(model, used) if not d.is_off}, set(), kernels)
    for subgraph, live in used.items():
        for each in batch_norm.Statistics(model.graph, subgraph, live).batch_norms():
            found.batch_norms.add(qualified_name(subgraph, each.name))
    return found


def _candidates(model: Model) -> list[Node]:
    """The single numbers that decide a cond or a rate of dropout, or that go into a function."""
    nodes, used = model.nodes, live_nodes(model)
    thresholds = filter(None, (each.threshold for each in dropout.find(model, used)))
    deciding = [ref for subgraph, ref in thresholds if subgraph is model]
    for node in used[model].values():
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

    return [n for name, n in used[model].items() if name in sources and is_single_number(n)]
