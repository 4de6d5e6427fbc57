"""Roles in an object-based checkpoint, where the graph says what belongs to an optimizer."""

from collections.abc import Iterator

from tfckpt.edit.roles.base import Roles
from tfckpt.edit.roles.named import average_stem
from tfckpt.lazy.array import LazyArrays
from tfckpt.objectgraph import keys
from tfckpt.objectgraph.graph import Graph, Node, Owner

_WEIGHTS = "_trainable_variables"  # Keras 3 reaches the model's own weights first through this
_AVERAGES = "_model_variables_moving_average"
_SETTINGS = {"learning_rate", "momentum", "beta_1", "rho"}

Pair = tuple[Node, Node | None]  # an average and its variable


def classify(arrays: LazyArrays) -> Roles:
    graph = Graph.of(arrays)
    variables = [owner for owner in graph.owners(arrays) if owner.attribute.name == keys.VALUE]
    names = {owner.node: owner.names[0] for owner in variables}
    scalars = {node for node, name in names.items() if not arrays[name].shape}
    optimizers = set(filter(_is_optimizer, graph.nodes))

    averages = dict(_named_averages(variables))
    state, model = set(), set(graph.root.reach(optimizers))
    for optimizer in optimizers:
        averages.update(_kept_averages(optimizer))
        state |= {slot.node for slot in optimizer.slots}
        state |= set(_listed(optimizer, "_variables").values())
        state |= scalars.intersection(optimizer.children.values())
        model |= {slot.variable for slot in optimizer.slots}
        model |= set(_listed(optimizer, _WEIGHTS).values())
    model |= {v.node for v in variables if v.attribute.full_name.split("/")[-1] == "global_step"}
    return Roles(
        {
            name
            for node, name in names.items()
            if node in state and not (node in model or node in averages)
        },
        {names[a]: names.get(v) if v else None for a, v in averages.items() if a in names},
    )


def _is_optimizer(node: Node) -> bool:
    children = node.children.keys()
    return bool(
        node.slots
        or ("_variables" in children and {"_iterations", "iterations"} & children)  # Keras 3, 2.11
        or _AVERAGES in children  # the same, once stripped
        or ({"iter", "decay"} <= children and _SETTINGS & children)  # Keras 2, with no slots yet
        or {"beta1_power", "beta2_power"} <= children  # TF1's Adam
    )


def _listed(node: Node, name: str) -> dict[str, Node]:
    return node.children[name].children if name in node.children else {}


def _kept_averages(optimizer: Node) -> Iterator[Pair]:
    yield from ((slot.node, slot.variable) for slot in optimizer.slots if slot.name == "average")
    weights = _listed(optimizer, _WEIGHTS)
    yield from ((node, weights.get(at)) for at, node in _listed(optimizer, _AVERAGES).items())


def _named_averages(variables: list[Owner]) -> Iterator[Pair]:
    """An object that holds tf.train.ExponentialMovingAverage's variables says so only in names."""
    by_name: dict[str, Node | None] = {}
    for node, attribute, _ in variables:
        by_name[attribute.full_name] = None if attribute.full_name in by_name else node
    for node, attribute, _ in variables:
        if stem := average_stem(attribute.full_name):
            yield node, by_name.get(stem)
