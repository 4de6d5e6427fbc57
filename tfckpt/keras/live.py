"""List the layers and weights of a Keras 3 model, by the attributes that hold them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import keras
import numpy as np

from tfckpt.keras import names
from tfckpt.keras.builtin import FixedMode
from tfckpt.keras.stored import ANY_SUMMARY, comparable_shape
from tfckpt.lazy.dtypes import Array, Shape
from tfckpt.util.locks import cached_property

_DEPTHWISE = keras.layers.DepthwiseConv1D, keras.layers.DepthwiseConv2D


class Weight:
    def __init__(self, variable: Any, layer: Any) -> None:
        self.variable, self.layer = variable, layer
        self.path: str = variable.path
        self.dtype: str = variable.dtype
        name = _old_name(layer, variable.name)
        self.shape = comparable_shape(name, tuple(variable.shape))
        self.names = frozenset([name])
        self.chosen_names = frozenset() if names.automatic_stem(name, "Variable") else self.names
        # Normalization's count affects no output, and on some backends has only 32 bits.
        self.may_saturate = isinstance(layer, keras.layers.Normalization)

    def assign(self, value: Array) -> None:
        # The value is copied, as it may be mapped from the file and a backend may keep its memory.
        self.variable.assign(np.array(value))

    def __str__(self) -> str:
        return f"'{self.path}'"


class DiscretizationSummary(Weight):
    """What Discretization has learned: a weight in Keras 2, and a plain array in Keras 3."""

    def __init__(self, layer: Any) -> None:
        self.layer = layer
        self.path, self.dtype, self.shape = f"{layer.name}/summary", "float32", ANY_SUMMARY
        self.names = self.chosen_names = frozenset(["summary"])

    def assign(self, value: Array) -> None:
        self.layer.summary = np.array(value)


class Container:
    """A list, tuple or dict, or a layer's attributes. Only items that hold weights are kept."""

    def __init__(self, items: dict[str, Item], length: int | None = None) -> None:
        self.items = items
        self.length = length  # of a list or tuple

    def members(self) -> Iterator[LiveLayer | Weight]:
        for item in self.items.values():
            if isinstance(item, Container):
                yield from item.members()
            elif not isinstance(item, MetricOrOptimizer):
                yield item


class MetricOrOptimizer:
    """A metric or an optimizer, whose stored variables are not loaded."""


class LiveLayer:
    """A Keras layer, with the layers and weights inside it."""

    def __init__(self, layer: Any, attributes: Container, in_order: list[LiveLayer] | None) -> None:
        self.layer, self.attributes = layer, attributes
        self.name: str = layer.name
        self.stem = names.automatic_stem(layer.name, type(layer).__name__)
        members = list(dict.fromkeys(attributes.members()))
        self.own_weights = [member for member in members if isinstance(member, Weight)]
        inner = [member for member in members if isinstance(member, LiveLayer)]
        self.is_ordered = in_order is not None  # whether it is a Sequential or functional model
        self.layers = inner if in_order is None else in_order
        below = [weight for each in self.layers + inner for weight in each.weights]
        self.weights: list[Weight] = list(dict.fromkeys(self.own_weights + below))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset([self.name]).union(*(layer.names for layer in self.layers))

    @cached_property
    def chosen_names(self) -> frozenset[str]:
        inner = frozenset[str]().union(*(layer.chosen_names for layer in self.layers))
        if self.stem is None:
            return inner | {self.name}
        # An inner name that starts with an automatic one, such as `block_3_dense`, is not chosen.
        return frozenset(name for name in inner if not name.startswith(f"{self.name}_"))

    @cached_property
    def stems(self) -> list[str]:
        """The stems of the automatic names, this layer's first."""
        inner = (stem for layer in self.layers for stem in layer.stems)
        return list(dict.fromkeys([self.stem, *inner] if self.stem else inner))

    @cached_property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(sorted(weight.shape for weight in self.weights))

    def __str__(self) -> str:
        return f"'{self.name}'"


Item: TypeAlias = LiveLayer | Weight | Container | MetricOrOptimizer


class LiveModel:
    """A Keras model, walked once. A shared layer or weight is one object wherever it appears."""

    def __init__(self, model: Any) -> None:
        self.every_layer: list[Any] = []  # with weights or without
        self._variables = {id(variable) for variable in model.weights}
        self._seen: dict[int, Item | None] = {}
        self.root = self._layer(model)
        # `model.weights` gives Keras's order. It also has the weights that no attribute leads to,
        # which must be reported as missing.
        listed = [self._item(variable, model) for variable in model.weights]
        weights = [item for item in listed if isinstance(item, Weight)] + self.root.weights
        self.weights = list(dict.fromkeys(weights))

    def _layer(self, layer: Any) -> LiveLayer:
        self.every_layer.append(layer)
        self._seen[id(layer)] = None
        in_order = None
        if isinstance(layer, keras.Sequential | keras.Function):
            items = [self._item(each, layer) for each in layer.layers]
            in_order = [item for item in dict.fromkeys(items) if isinstance(item, LiveLayer)]
        # On the torch backend, `vars` lacks the attributes that hold layers.
        attributes = [*vars(layer), *sorted(set(dir(layer)) - {*dir(type(layer)), *vars(layer)})]
        found = self._items({name: getattr(layer, name) for name in attributes}, layer)
        for name, item in list(found.items()):
            if isinstance(item, Weight):
                found.setdefault(_old_name(layer, name), item)
        if isinstance(layer, keras.layers.Discretization) and layer.num_bins is not None:
            found["summary"] = DiscretizationSummary(layer)
        return LiveLayer(layer, Container(found), in_order)

    def _item(self, value: Any, owner: Any) -> Item | None:
        value = unwrap_fixed_mode(value)
        if id(value) in self._seen:
            return self._seen[id(value)]
        item: Item | None = None
        if id(value) in self._variables:
            item = Weight(value, owner)
        elif isinstance(value, keras.Metric | keras.Optimizer):
            item = MetricOrOptimizer()
        elif isinstance(value, keras.Layer):
            layer = self._layer(value)
            item = layer if layer.weights else None
        elif isinstance(value, Mapping | list | tuple):
            self._seen[id(value)] = None  # a container may hold itself
            is_list = not isinstance(value, Mapping)
            entries = dict(enumerate(value)) if is_list else value
            if items := self._items(entries, owner):
                item = Container(items, len(value) if is_list else None)
            del self._seen[id(value)]
            return item
        else:
            return None
        self._seen[id(value)] = item
        return item

    def _items(self, values: Any, owner: Any) -> dict[str, Item]:
        items = {name: self._item(value, owner) for name, value in values.items()}
        return {str(name): item for name, item in items.items() if item is not None}


def unwrap_fixed_mode(value: Any) -> Any:
    """The layer inside a `FixedMode`, as the checkpoint has no such wrapper. Else the value."""
    return value.layer if isinstance(value, FixedMode) else value


# Keras has no public way to do what the next three functions do. They must raise if a private
# attribute has gone, or the checks that use them would pass in silence.


def layers_in(layer: Any) -> list[Any]:
    """The layer, and then every layer inside it."""
    return list(layer._flatten_layers())  # noqa: SLF001


def graph_of(model: Any) -> Any:
    """The functional model that does a model's work. It is None for a subclass or a plain layer."""
    if isinstance(model, keras.Sequential):
        return model._functional  # noqa: SLF001
    return model if isinstance(model, keras.Function) else None


def calls_in(model: Any) -> list[Any]:
    """Keras's node for each call in a Sequential or functional model, in their order."""
    # `get_config` lists the calls too, but it runs custom layers' code and warns of Lambda layers.
    if (graph := graph_of(model)) is None:
        return []
    by_depth = graph._nodes_by_depth  # noqa: SLF001
    return [node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth]]


def _old_name(layer: Any, name: str) -> str:
    """What Keras 2 called a weight, or the attribute that holds it."""
    if isinstance(layer, _DEPTHWISE) and name == "kernel":
        return "depthwise_kernel"
    return {"_kernel": "kernel", "_embeddings": "embeddings"}.get(name, name)
