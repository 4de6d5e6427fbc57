"""Which layers of a Sequential or functional model feed which."""

from __future__ import annotations

import functools
import itertools
import operator
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from tfckpt.keras.live import Layer
from tfckpt.util.locks import cached_property


class Flow:
    """Weightless layers can change the order of parallel branches, but never that of the flow."""

    def __init__(self, model: Layer) -> None:
        self._model = model.layer
        self._is_sequential = isinstance(model.layer, keras.Sequential)
        operations = model.layer.layers if self._is_sequential else model.layer.operations
        self._places = {operation.name: place for place, operation in enumerate(operations)}
        with_weights = {layer.name for layer in model.layers}
        self.layout = [operation.name in with_weights for operation in operations]

    def feeds(self, first: Layer, second: Layer) -> bool:
        """Whether every call of `second` is known to depend on `first`."""
        if self._is_sequential:
            return self._places[first.name] < self._places[second.name]
        return bool(self._upstream.get(second.name, 0) >> self._places[first.name] & 1)

    def is_chain(self, layers: Sequence[Layer]) -> bool:
        return all(itertools.starmap(self.feeds, itertools.pairwise(layers)))

    def reversed_by(self, places: Mapping[Layer, int]) -> list[tuple[Layer, Layer]]:
        """The layers that feed another, although `places` puts them after it."""
        return [
            (first, second)
            for first, second in itertools.permutations(places, 2)
            if places[first] > places[second]
            if self._places[first.name] < self._places[second.name] and self.feeds(first, second)
        ]

    def meet_as_keywords(self, layers: Sequence[Layer]) -> bool:
        """Whether the layers feed different arguments of a call like `attend(value=v, key=k)`.

        Keras 3 visits keyword arguments by name, and tf_keras in the order of the call. So the
        same code gives these layers another order.
        """
        group = sum(1 << self._places[layer.name] for layer in layers)
        for call in (call for layer in self._configs for call in layer["inbound_nodes"]):
            feeding = (self._feeding(value, self._upstream) for value in call["kwargs"].values())
            if len({bits & group for bits in feeding} - {0}) > 1:
                return True
        return False

    @cached_property
    def _upstream(self) -> dict[str, int]:
        """For each layer, the places of the layers that feed it, as the bits of an integer."""
        upstream: dict[str, int] = {}
        for layer in self._configs:
            calls = [self._feeding(call, upstream) for call in layer["inbound_nodes"]]
            upstream[layer["name"]] = functools.reduce(operator.and_, calls) if calls else 0
        return upstream

    def _feeding(self, arguments: Any, upstream: Mapping[str, int]) -> int:
        bits = (1 << self._places[name] | upstream.get(name, 0) for name in _sources(arguments))
        return functools.reduce(operator.or_, bits, 0)

    @cached_property
    def _configs(self) -> Any:
        """The config is the only public account of the connections."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about saving Lambda layers, which we don't do
                # A subclass has a config of its own, so ask a plain model with the same graph.
                plain = keras.Model(self._model.inputs, self._model.outputs, name="plain")
                return plain.get_config()["layers"]
        except Exception:
            # A custom layer's get_config may raise anything. No connection is known then.
            return []


def _sources(value: Any) -> Iterator[str]:
    """The names of the layers whose outputs are among a call's arguments."""
    if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
        yield value["config"]["keras_history"][0]
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _sources(item)
