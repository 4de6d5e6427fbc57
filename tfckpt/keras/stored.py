"""List the layers and weights of a checkpoint, leaving out optimizers, metrics and RNN states."""

from __future__ import annotations

from collections.abc import Iterator

from tfckpt.edit.roles import Roles
from tfckpt.edit.roles.metrics import LAYER, find_layers
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.dtypes import Shape
from tfckpt.objectgraph import keys
from tfckpt.objectgraph.graph import ObjectGraph
from tfckpt.util import text
from tfckpt.util.locks import cached_property

# A SavedModel lists each layer's variables twice more. `keras_api` also holds metrics and states.
_REPEATED = {"keras_api", "variables", "trainable_variables", "non_trainable_variables"}
# An object that has only these variables is a lookup layer.
_LOOKUP_VARIABLES = {"idf_weights", "tf_idf_weights", "num_documents"}
# The variables of random generators and loss scales.
_STATE_VARIABLES = {"_state_var", "current_loss_scale", "good_steps"}
# The shape of Discretization's summary, whose length depends on the data that it has seen.
ANY_SUMMARY = (2, -1)


class StoredWeight:
    def __init__(self, key: str, full_name: str, array: LazyArray) -> None:
        self.key, self.full_name, self.array = key, full_name, array
        *scopes, name = full_name.split("/") if full_name else keys.plain(key).split("/")[-1:]
        # Keras 3 forbids a slash in a layer's name, so `conv1/bn` has mostly become `conv1_bn`.
        # Any run of up to three scopes could be one such name.
        self.scopes = {
            "_".join(scopes[start : start + length])
            for start in range(len(scopes))
            for length in (1, 2, 3)
        }
        self.names = frozenset([name])
        self.shape = comparable_shape(name, array.shape)
        self.is_counter = False  # such as the step in tf.train.Checkpoint(model, step=step)

    def __str__(self) -> str:
        return text.quoted([self.key]) + (f" ({self.full_name})" if self.full_name else "")


class StoredObject:
    """A model, a layer, a list, a dict or any other object that was saved."""

    def __init__(self, number: int = -1) -> None:
        self.number = number  # in the object graph
        self.children: dict[str, StoredObject | StoredWeight] = {}
        self.is_state = False  # an optimizer, a metric or the like
        self.trainable: list[StoredWeight] = []  # as a SavedModel lists them
        self.all_children: dict[str, StoredObject] = {}  # with those that hold no weights
        self.tensors: list[LazyArray] = []  # a variable's value, or a table's keys and values

    def find(self, *path: str) -> StoredObject | None:
        """The object at a path of attributes, even one that is left out of `children`."""
        found: StoredObject | None = self
        for name in path:
            found = found and found.all_children.get(name)
        return found

    @cached_property
    def weights(self) -> list[StoredWeight]:
        """The weights in this object and below it."""
        found: dict[StoredWeight, None] = {}
        queue, seen = [self], {self}
        for each in queue:
            for child in each.children.values():
                if isinstance(child, StoredWeight):
                    found[child] = None
                elif child not in seen and not child.is_state:
                    seen.add(child)
                    queue.append(child)
        return list(found)

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(scope for weight in self.weights for scope in weight.scopes)

    @cached_property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(sorted(weight.shape for weight in self.weights))

    @property
    def every_layer(self) -> list[StoredObject]:
        """The layers of a Sequential or functional model, with weights or without, in order."""
        return self._numbered_children("layer")

    @cached_property
    def layers(self) -> list[StoredObject]:
        """The layers with weights of a Sequential or functional model, in order."""
        # Old versions number a layer only among all layers, and not among those with weights.
        layers = self.every_layer or self._numbered_children("layer_with_weights")
        return [layer for layer in dict.fromkeys(layers) if layer.weights]

    @property
    def is_leaf(self) -> bool:
        """Whether this layer holds all of its weights directly, and none in an inner layer."""
        return set(self.weights) <= set(self.children.values())

    def members(self) -> Iterator[StoredObject | StoredWeight]:
        """The children, with the items of lists in place of the lists."""
        queue, seen = [self], {self}
        for each in queue:
            for child in each.children.values():
                if isinstance(child, StoredWeight):
                    yield child
                elif child not in seen and child.weights and not child.is_state:
                    seen.add(child)
                    if all(name.isdecimal() for name in child.children):
                        queue.append(child)
                    else:
                        yield child

    def _numbered_children(self, prefix: str) -> list[StoredObject]:
        found = {
            int(match[2]): child
            for name, child in self.children.items()
            if (match := LAYER.fullmatch(name)) and match[1] == prefix
            if isinstance(child, StoredObject)
        }
        return [found[number] for number in sorted(found)]

    def __str__(self) -> str:
        weight = self.weights[0]
        return f"the layer of {text.quoted([weight.full_name or weight.key])}"


def comparable_shape(name: str, shape: Shape) -> Shape:
    return ANY_SUMMARY if name == "summary" and shape[:-1] == (2,) else shape


def read_objects(arrays: LazyArrays, roles: Roles) -> StoredObject:
    """The root object of an object-based checkpoint."""
    graph = ObjectGraph.of(arrays)
    weights, state = {}, set()
    objects = {node: StoredObject(number) for number, node in enumerate(graph.nodes)}
    for node, attribute, owned in graph.owners(arrays):
        objects[node].tensors += [arrays[key] for key in sorted(owned)]
        key = owned[0]
        if key in roles.optimizer or key in roles.metrics:
            state.add(node)
        is_weight = key not in roles.optimizer and key not in roles.averages
        if attribute.name == keys.VALUE and is_weight:
            weights[node] = StoredWeight(key, attribute.full_name, arrays[key])

    layers = find_layers(graph)
    for node, stored in objects.items():
        stored.all_children = {name: objects[child] for name, child in node.children.items()}
        left_out = _REPEATED | {"states", "_states"} if "cell" in node.children else _REPEATED
        stored.children = {
            name: weights.get(child) or objects[child]
            for name, child in node.children.items()
            if name not in left_out
        }
        if listed := node.children.get("trainable_variables"):
            stored.trainable = [weights[v] for v in listed.children.values() if v in weights]
        if node.has_only_variables(_LOOKUP_VARIABLES):
            stored.children = {}
        elif node not in layers:
            holds_state = not state.isdisjoint(node.children.values())
            stored.is_state = holds_state or node.has_only_variables(_STATE_VARIABLES)
        # Keras 2 wraps an optimizer of tf.train in an object that counts the steps.
        wrapper = node.children.get("optimizer")
        if wrapper and wrapper.children.keys() - {"optimizer"} == {"global_step"}:
            stored.children.pop("optimizer", None)
    for child in objects[graph.root].children.values():
        if isinstance(child, StoredWeight):
            child.is_counter = child.array.dtype.kind == "int" and not child.shape
    return objects[graph.root]
