"""Tell weights from optimizer state and moving averages, by structure. When unsure: a weight."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tfckpt.dtypes import Shape
from tfckpt.edit import keys
from tfckpt.edit.graph import Graph, Node
from tfckpt.edit.keys import GRAPH
from tfckpt.pieces import Pieces

Shapes = Mapping[str, Shape]

_OPTIMIZERS = (
    "Adam|AdamW|AdaMax|Adamax|Nadam|LazyAdam|AdamWeightDecay|AdamWeightDecayOptimizer|RMSProp|"
    "RMSprop|Momentum|MomentumW|LARSOptimizer|Adagrad|AdagradDA|ProximalAdagrad|Ftrl|Adadelta|"
    "Adafactor|SGD|LAMB"
)
# TF1 names a slot after its variable. BERT and Mesh TensorFlow have spellings of their own.
_SLOT = re.compile(
    rf"(.+)(?:/(?:{_OPTIMIZERS}|adam_[mv]|lamb_[mv]|adafactor_(?:m|v|vr|vc))(?:_\d+)?"
    r"|_slot_(?:m|v|vr|vc)|/(?:adam|momentum)_slot_\w+)",
    re.S,
)
_FACTORED = re.compile(r".*(?:Adafactor(?:_\d+)?|_vr|_vc)", re.S)
_ACCUMULATOR = re.compile(r"(?:.*/)?beta[12]_power(?:_\d+)?", re.S)
# Keras optimizers, saved by name, put their own name first.
_KERAS_SCOPE = rf"(?:.*?/)?(?:{_OPTIMIZERS})(?:_\d+)?/"
_KERAS_SLOT = re.compile(
    _KERAS_SCOPE + r"(.+)/(?:m|v|vhat|rms|mg|momentum|accumulator|linear|accum_grad|accum_var)",
    re.S,
)
_SETTINGS = "iter|iterations|lr|learning_rate|decay|beta_1|beta_2|momentum|rho|epsilon|weight_decay"
_KERAS_SETTING = re.compile(rf"{_KERAS_SCOPE}(?:{_SETTINGS})", re.S)
_AVERAGE = re.compile(r"(.+)/ExponentialMovingAverage(?:_\d+)?", re.S)


class Roles(NamedTuple):
    optimizer: set[str]
    averages: dict[str, str | None]  # each average's variable, if that is there

    def of(self, name: str) -> str:
        if name in self.optimizer:
            return "optimizer"
        if name in self.averages:
            return "moving averages"
        return "object graph" if name == GRAPH else "model"


def classify(pieces: Pieces) -> Roles:
    shapes = {name: piece.shape for name, piece in pieces.items()}
    if GRAPH in pieces:
        return _by_graph(Graph.of(pieces), shapes)
    return by_names(shapes)


def by_names(shapes: Shapes) -> Roles:
    """For a checkpoint without a graph."""
    optimizer, averages = set(), {}
    for name, shape in shapes.items():
        if slot := (keys.parse(name) if keys.SLOT in name else None):
            if slot.slot != "average":
                optimizer.add(name)
            else:
                variable = name.partition(keys.SLOT)[0] + keys.ATTRIBUTES + keys.VALUE
                averages[name] = variable if variable in shapes else None
        elif keys.SLOT in name and not name.endswith("/average"):
            optimizer.add(name)
        elif match := _AVERAGE.fullmatch(name):
            averages[name] = _variable(match[1], shape, shapes)
        elif match := _SLOT.fullmatch(name) or _KERAS_SLOT.fullmatch(name):
            if _variable(match[1], None if _FACTORED.fullmatch(name) else shape, shapes):
                optimizer.add(name)
        elif not shape and _KERAS_SETTING.fullmatch(name):
            optimizer.add(name)
    if optimizer:
        optimizer |= {n for n, shape in shapes.items() if not shape and _ACCUMULATOR.fullmatch(n)}
    return Roles(optimizer, averages)


def average_stem(name: str) -> str | None:
    match = _AVERAGE.fullmatch(name)
    return match[1] if match else None


def _variable(stem: str, shape: Shape | None, shapes: Shapes) -> str | None:
    """The variable that a slot or an average is named after."""
    parts = stem.split("/")[:64]
    # It may be made inside a scope of its own: `train/dense/kernel/Adam`.
    candidates = ["/".join(parts[i:]) for i in range(len(parts))]
    # A partitioned variable's has a piece of a partition's name: `dense/kernel/t_0/Adagrad`.
    if re.search(r"(?:^|t|/)_\d+$", parts[-1]):
        candidates += ["/".join(parts[:i]) for i in range(len(parts) - 1, 0, -1)]
    return next((c for c in candidates if c in shapes and shape in (None, shapes[c])), None)


def _by_graph(graph: Graph, shapes: Shapes) -> Roles:
    owners = [o for o in graph.owners(shapes) if o.attribute.name == keys.VALUE]
    name_of = {owner.node: owner.names[0] for owner in owners}
    optimizers = [node for node in graph.nodes if _is_optimizer(node)]
    state: set[Node] = set()
    pairs: dict[Node, Node | None] = {}
    for optimizer in optimizers:
        for slot in optimizer.slots:
            if slot.name == "average":
                pairs[slot.node] = slot.variable
            else:
                state.add(slot.node)
        state |= set(_listed(optimizer, "_variables").values())
        state |= {c for c in optimizer.children.values() if shapes.get(name_of.get(c, GRAPH)) == ()}
        weights = _listed(optimizer, "_trainable_variables")
        for position, node in _listed(optimizer, "_model_variables_moving_average").items():
            pairs[node] = weights.get(position)

    # An object that holds a tf.train.ExponentialMovingAverage's variables says so only in names.
    by_full_name: dict[str, Node | None] = {}
    for node, attribute, _ in owners:
        by_full_name[attribute.full_name] = None if attribute.full_name in by_full_name else node
    for node, attribute, _ in owners:
        if stem := average_stem(attribute.full_name):
            pairs.setdefault(node, by_full_name.get(stem))

    state -= {*_reachable_by_model(graph, optimizers), *pairs}
    steps = {o.node for o in owners if o.attribute.full_name.rpartition("/")[2] == "global_step"}
    return Roles(
        {name_of[node] for node in state - steps if node in name_of},
        {name_of[a]: name_of.get(v) if v else None for a, v in pairs.items() if a in name_of},
    )


def _is_optimizer(node: Node) -> bool:
    children = node.children.keys()
    return bool(
        node.slots
        or ("_variables" in children and {"_iterations", "iterations"} & children)  # Keras 3, 2.11
        or {"iter", "decay"} <= children  # Keras 2, with no slots yet
        or {"beta1_power", "beta2_power"} <= children  # TF1's Adam
    )


def _listed(node: Node, name: str) -> dict[str, Node]:
    return node.children[name].children if name in node.children else {}


def _reachable_by_model(graph: Graph, optimizers: list[Node]) -> Iterator[Node]:
    """What is reached without going through an optimizer, and the weights that optimizers list."""
    queue = [graph.root]
    queue += [w for o in optimizers for w in _listed(o, "_trainable_variables").values()]
    seen = {*queue, *optimizers}
    for node in queue:
        yield node
        if node not in optimizers:
            fresh = [child for child in node.children.values() if child not in seen]
            seen.update(fresh)
            queue += fresh
