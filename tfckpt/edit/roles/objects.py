"""Roles in an object-based checkpoint, where the graph says what belongs to an optimizer."""

import re
from collections.abc import Iterable, Iterator, Mapping

from tfckpt.edit.roles.metrics import metric_variables
from tfckpt.edit.roles.named import Roles, average_stem, in_hash_table, is_counter
from tfckpt.lazy.array import LazyArrays
from tfckpt.objectgraph import keys
from tfckpt.objectgraph.graph import ObjectGraph, ObjectNode, Owner

_WEIGHTS = "_trainable_variables"  # Keras 3 stores the model's weights under this optimizer list
_AVERAGES = "_model_variables_moving_average"
_KERAS_AVERAGE = re.compile(r"(?:.*?/)??average/(.+)", re.S)  # `Adam/average/dense/kernel`
_USUAL_STATE = re.compile(
    r"(?:^|/)optimizer/(?:_variables/\d+|_?iterations|iter|_?learning_rate|decay|beta_[12])\Z"
)
_TPU_SLOTS = {"accumulators", "momenta", "velocities", "linears"}
_SETTINGS = {"learning_rate", "momentum", "beta_1", "rho"}


def classify(arrays: LazyArrays) -> Roles:
    """Raises a CheckpointError if the object graph can't be read."""
    graph = ObjectGraph.of(arrays)
    owners = graph.owners(arrays)
    variables = [owner for owner in owners if owner.attribute.name == keys.VALUE]
    tables = {o.node: o.names for o in owners if any(in_hash_table(n, arrays) for n in o.names)}
    names = {owner.node: owner.names[0] for owner in variables}
    scalars = {node for node, name in names.items() if not arrays[name].shape}
    optimizers = set(filter(_is_optimizer, graph.nodes))

    # State is what an optimizer holds, unless the model holds it too or it is being trained.
    state, model = set(), set(graph.root.reach(avoiding=optimizers))
    for optimizer in optimizers:
        state |= {slot.node for slot in optimizer.slots}
        state |= set(_listed(optimizer, "_variables").values())
        state |= scalars.intersection(optimizer.children.values())
        if tables:  # the slots of a dynamic embedding
            state |= tables.keys() & optimizer.reach()
        trained = [slot.variable for slot in optimizer.slots]
        trained += _listed(optimizer, _WEIGHTS).values()
        model |= {node for variable in trained for node in variable.reach(avoiding=optimizers)}
    model |= {v.node for v in variables if v.attribute.full_name.split("/")[-1] == "global_step"}
    of_optimizers = {names[node] for node in state - model if node in names}
    of_optimizers |= {name for node in state - model for name in tables.get(node, ())}
    of_optimizers |= {names[node] for node in _tpu_slots(graph) if node in names}
    counters = {
        name
        for _, attribute, (name, *_) in variables
        if any(is_counter(each, arrays[name].shape) for each in (name, attribute.full_name))
    }

    candidates = {
        names[average]: [names[node] for node in found if node in names]
        for average, found in _averages(graph, optimizers, variables)
        if average in names
    }
    of_metrics = metric_variables(graph, {owner.node: owner for owner in variables}, arrays)
    return Roles(
        of_optimizers - candidates.keys(),
        {name: found[0] if len(found) == 1 else None for name, found in candidates.items()},
        ambiguous={name for name, found in candidates.items() if len(found) > 1},
        metrics={names[node] for node in of_metrics if node in names},
        counters=counters,
    )


def guess_state(names: Iterable[str]) -> set[str]:
    """Without the graph: the keys that look like those of an optimizer with the usual name."""
    return {name for name in names if _USUAL_STATE.search(keys.plain(name))}


def _is_optimizer(node: ObjectNode) -> bool:
    children = node.children.keys()
    return bool(
        node.slots
        or ("_variables" in children and {"_iterations", "iterations"} & children)  # Keras 3, 2.11
        or _AVERAGES in children  # the same versions, after `without_optimizer()`
        or ({"iter", "decay"} <= children and _SETTINGS & children)  # Keras 2, with no slots yet
        or {"beta1_power", "beta2_power"} <= children  # TF1's Adam
        or {"current_loss_scale", "good_steps"} <= children  # mixed precision's loss scale
    )


def _tpu_slots(graph: ObjectGraph) -> Iterator[ObjectNode]:
    """A TPU embedding is its own optimizer. It holds `video/accumulators` beside `video`."""
    for node in graph.nodes:
        for name, child in node.children.items():
            table, _, slot = name.rpartition("/")
            if slot in _TPU_SLOTS and table in node.children:
                yield child


def _listed(node: ObjectNode, name: str) -> dict[str, ObjectNode]:
    """The items of the list that a node holds under this name, by position."""
    return node.children[name].children if name in node.children else {}


def _averages(
    graph: ObjectGraph, optimizers: set[ObjectNode], variables: list[Owner]
) -> Iterator[tuple[ObjectNode, list[ObjectNode]]]:
    """Each moving average, and a list of its variable: empty if none fits, two if ambiguous."""
    own_names = {owner.node: owner.attribute.full_name for owner in variables}
    by_name = _by_name(own_names, own_names)
    # The variables of tf.train.ExponentialMovingAverage can be told only by their names.
    for node, name in own_names.items():
        if stem := average_stem(name):
            yield node, by_name.get(stem, [])[:2]
    for optimizer in optimizers:
        yield from ((s.node, [s.variable]) for s in optimizer.slots if s.name == "average")
        averages, weights = _listed(optimizer, _AVERAGES), _listed(optimizer, _WEIGHTS)
        if _WEIGHTS in optimizer.children:  # Keras 3 has two lists in the same order
            yield from ((a, [weights[at]] if at in weights else []) for at, a in averages.items())
        elif averages:
            # Keras 2.11+ has only names, and a cloned model repeats them. So look first in the
            # model that holds the optimizer.
            holders = (node for node in graph.nodes if optimizer in node.children.values())
            near = _by_name({node for holder in holders for node in holder.reach()}, own_names)
            for average in averages.values():
                match = _KERAS_AVERAGE.fullmatch(own_names.get(average, ""))
                stem = match[1] if match else ""
                yield average, (near.get(stem) or by_name.get(stem, []))[:2]


def _by_name(
    nodes: Iterable[ObjectNode], own_names: Mapping[ObjectNode, str]
) -> dict[str, list[ObjectNode]]:
    found: dict[str, list[ObjectNode]] = {}
    for node in nodes:
        if name := own_names.get(node):
            found.setdefault(name, []).append(node)
    return found
