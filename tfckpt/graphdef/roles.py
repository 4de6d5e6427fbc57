"""What each variable is for. The ops that update it tell, whatever the optimizer was called."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import NamedTuple

from tfckpt.graphdef.families import PASSES_ON, VARIABLES
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Node, Origins, Ref
from tfckpt.graphdef.variables import Variables, members

# An optimizer's step takes the variable, then its slots, and then values such as the rate.
APPLY = re.compile(r"(Resource)?(Sparse)?Apply[A-Z]\w*")
_SUBTRACTS = ("AssignSub", "AssignSubVariableOp")
_ADDS = ("AssignAdd", "AssignAddVariableOp")
_SCATTERS = re.compile(r"(Resource)?Scatter(Add|Update)")
_CARRIES_VALUE = {"ReadVariableOp", "Cast", *PASSES_ON}


class Updates(NamedTuple):
    """Variables by the names of their nodes."""

    trained: set[str]
    slots: set[str]
    settings: set[str]  # such as `beta1_power`
    averages: dict[str, str]  # each moving average of a variable, and that variable
    statistics: set[str]  # moving averages of other tensors, as in batch norm
    counters: set[str]  # those to which each step adds a constant


class TrainingState(NamedTuple):
    """Variables by their keys."""

    optimizer: set[str]
    averages: dict[str, str]
    weights: set[str]  # those that an optimizer trains
    counters: set[str]


def training_state(graph: GraphFile, keys: Container[str]) -> TrainingState:
    """Among a checkpoint's keys, the optimizer's, and each moving average with its variable."""
    with graph.errors():
        found = updates(graph)
        if not (found.trained or found.slots or found.averages):
            return TrainingState(set(), {}, set(), set())
        every = Variables(graph, keys).all()
    key = {v.name: v.stored.key for v in every if v.stored and v.stored.key in keys}
    return TrainingState(
        optimizer={key[name] for name in (found.slots | found.settings) & key.keys()},
        averages={key[a]: key[v] for a, v in found.averages.items() if a in key and v in key},
        weights={key[name] for name in found.trained & key.keys()},
        counters={key[name] for name in found.counters & key.keys()},
    )


def updates(graph: GraphFile) -> Updates:
    nodes, found = graph.nodes, Updates(set(), set(), set(), {}, set(), set())
    handle, value = Origins(nodes, PASSES_ON), Origins(nodes, _CARRIES_VALUE)
    suffixes = set()
    for node in nodes.values():
        is_apply = APPLY.fullmatch(node.op)
        if (
            not (is_apply or node.op in _SUBTRACTS + _ADDS)
            or handle.node(node.input(0)).op not in VARIABLES
        ):
            continue
        target = handle(node.inputs[0]).node
        if is_apply:
            found.trained.add(target)
            for position, ref in enumerate(node.inputs[1:], 1):
                if (other := value.node(ref)).op not in VARIABLES:
                    continue
                is_handle = other.op == "VarHandleOp" and handle.node(ref) is other
                is_slot = is_handle or graph.ops.changes_input(node, position)
                (found.slots if is_slot else found.settings).add(other.name)
                if is_slot and other.name.startswith(f"{target}/"):
                    suffixes.add(other.name.removeprefix(target))
        elif node.op in _ADDS:
            if value.node(node.input(1)).op == "Const":
                found.counters.add(target)
        elif source := _averaged(node, target, value):
            if source.op in VARIABLES and source.name != target:
                found.averages[target] = source.name
            else:
                found.statistics.add(target)

    # Sparse Adam is spelled out in plain ops, but it names its slots as it does for dense updates.
    listed = members(graph, "trainable_variables")  # empty in a bare graph
    trainable, variables = listed | found.trained, {n for n in nodes if nodes[n].op in VARIABLES}
    # If it has no dense update, its slots are known by the scatters that update their rows.
    scatters = (node for node in nodes.values() if _SCATTERS.fullmatch(node.op))
    scattered = {handle.node(node.input(0)).name for node in scatters}
    for name in variables:
        owner, _, last = name.rpartition("/")
        is_named_as_slot = f"/{last}" in suffixes and owner in (trainable if listed else variables)
        if is_named_as_slot or (name in scattered and owner in listed):
            found.slots.add(name)
        elif scattered and re.fullmatch(r"beta[12]_power(_\d+)?", last):
            found.settings.add(name)
    found.slots.difference_update(trainable)
    found.settings.difference_update(trainable, members(graph, "global_step"), found.slots)
    found.counters.difference_update(found.trained)
    for name in trainable & found.averages.keys():
        del found.averages[name]
    return found


def _averaged(node: Node, target: str, value: Origins) -> Node | None:
    """The `x` of `target -= (target - x) * rate`."""
    product = value.node(node.input(1))
    if product.op != "Mul":
        return None
    for factor in map(value.node, product.inputs):
        if factor.op == "Sub" and value(factor.input(0)) == Ref(target):
            return value.node(factor.input(1))
    return None


def by_node(graph: GraphFile) -> dict[str, str]:
    """The roles that collections and update ops show. A TF2 graph has neither."""
    found = updates(graph)
    by_role = {  # the first that fits counts
        "optimizer": found.slots | found.settings,
        "moving average": set(found.averages),
        "statistic": found.statistics,
        "step": members(graph, "global_step"),
        "local": members(graph, "local_variables"),
        "trainable": members(graph, "trainable_variables") | found.trained,
    }
    return {name: role for role in reversed(by_role) for name in by_role[role]}
