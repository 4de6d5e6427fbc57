"""Which layers of a model feed which, in Keras 3 and in Keras 2's stored config."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from tfckpt.keras import metadata
from tfckpt.keras.live import LiveLayer, calls_in, unwrap_fixed_mode
from tfckpt.keras.metadata import Config, Metadata, Unsupported
from tfckpt.keras.stored import StoredObject


class LayerCall(NamedTuple):
    """One call. In a list of calls, each comes after those that feed it."""

    owner: Hashable  # a Keras layer or operation, or the name of a stored layer
    sources: list[int]  # the places in the list of the calls that feed this one
    kind: str  # its class and activation


class Connections:
    """Tells whether one layer of a Keras 3 model feeds another, directly or through others."""

    def __init__(self, model: LiveLayer) -> None:
        self._bits = {layer.layer: 1 << place for place, layer in enumerate(model.layers)}
        self._upstream = _find_upstream(_list_live_calls(model.layer), self._bits)

    def feeds(self, first: LiveLayer, second: LiveLayer) -> bool:
        """Whether every call of `second` depends on `first`."""
        return all(bits & self._bits[first.layer] for bits in self._upstream[second.layer])

    def is_chain(self, layers: Sequence[LiveLayer]) -> bool:
        return all(itertools.starmap(self.feeds, itertools.pairwise(layers)))

    def find_reversed_pairs(
        self, positions: Mapping[LiveLayer, int]
    ) -> list[tuple[LiveLayer, LiveLayer]]:
        """The layers that feed another, although `positions` puts them after it."""
        if list(positions.values()) == sorted(positions.values()):
            return []
        return [
            (first, second)
            for first, second in itertools.combinations(positions, 2)
            if positions[first] > positions[second] and self.feeds(first, second)
        ]


def find_rewired_layers(
    model: LiveLayer,
    stored: StoredObject,
    described: Metadata,
    pairs: Mapping[LiveLayer, StoredObject],
    named: Collection[LiveLayer],
) -> list[LiveLayer]:
    """The paired layers that the stored config, if there is one, connects in another way."""
    entry = described.of(stored.number)
    if not metadata.has_layers(entry):
        return []
    config = entry["config"]
    try:
        names = {to: name for name, to in metadata.stored_layers(config["layers"], stored).items()}
        if entry["class_name"] == "Sequential":
            config = metadata.chain(config["layers"])
        old_calls, inputs = _list_stored_calls(config), _pair_inputs(model.layer, config)
    except Unsupported:  # the weights were replaced or edited, so the config is not theirs
        return []
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise described.damaged(f"its layers can't be read ({error})") from None
    new_calls = _list_live_calls(model.layer)
    used = {call.owner for call in old_calls}
    old_name = {layer: names[to] for layer, to in pairs.items() if names.get(to) in used}

    # Compare what each layer depends on, ignoring the layers and inputs that only one side has.
    both = inputs | {layer.layer: name for layer, name in old_name.items()}
    new = _find_upstream(new_calls, {owner: 1 << place for place, owner in enumerate(both)})
    old = _find_upstream(old_calls, {name: 1 << place for place, name in enumerate(both.values())})
    rewired = [
        layer
        for layer, name in old_name.items()
        if not (new[layer.layer] <= old[name] or old[name] <= new[layer.layer])
    ]

    # Two Dense layers on the same input depend on the same layers. If one was followed by relu and
    # the other by tanh, and the pairs have that the other way round, they have been swapped.
    new_kinds, old_kinds = _describe_neighbors(new_calls), _describe_neighbors(old_calls)
    guessed = {layer: name for layer, name in old_name.items() if layer not in named}
    twins = {(layer.shapes, old[name], old_kinds[name]) for layer, name in guessed.items()}
    return rewired or [
        layer
        for layer, name in guessed.items()
        if new_kinds[layer.layer] != old_kinds[name]
        and (layer.shapes, old[name], new_kinds[layer.layer]) in twins
    ]


def _list_live_calls(model: Any) -> list[LayerCall]:
    nodes = calls_in(model)
    if not nodes:  # a Sequential model with a layer that can't be called symbolically
        return [LayerCall(layer, [i - 1] if i else [], "") for i, layer in enumerate(model.layers)]
    places = {tensor: place for place, node in enumerate(nodes) for tensor in node.outputs}
    found = []
    for node in nodes:
        owner = unwrap_fixed_mode(node.operation)
        activation = getattr(getattr(owner, "activation", None), "__name__", None)
        sources = [places[tensor] for tensor in node.input_tensors]
        found.append(LayerCall(owner, sources, f"{type(owner).__name__} {activation}"))
    return found


def _list_stored_calls(config: Config) -> list[LayerCall]:
    entries = {metadata.name_of(entry): entry for entry in config["layers"]}
    calls = dict.fromkeys(metadata.input_calls(config)) | metadata.calls(config)
    places = {call: place for place, call in enumerate(calls)}
    found = []
    for (name, _), arguments in calls.items():
        activation = entries[name]["config"].get("activation")
        sources = [places[call] for call in metadata.referenced_calls(arguments) if call in places]
        found.append(LayerCall(name, sources, f"{entries[name]['class_name']} {activation}"))
    return found


def _pair_inputs(model: Any, config: Config) -> dict[Any, str]:
    """For each input layer, the stored one of its name, or else that of its place and shape."""
    shapes = {metadata.name_of(e): e["config"].get("batch_input_shape") for e in config["layers"]}
    old = [name for name, _ in metadata.input_calls(config)]
    layers = {call.outputs[0]: call.operation for call in calls_in(model) if call.is_input}
    if len(old) < 2 or len(layers) < 2:
        return {}
    new = [layers[tensor] for tensor in model.inputs]
    pairs = {layer: layer.name for layer in new if layer.name in old}
    rest = [layer for layer in new if layer not in pairs]
    old_rest = [name for name in old if name not in pairs.values()]
    if [each.batch_shape[1:] for each in rest] == [(shapes[n] or ())[1:] for n in old_rest]:
        pairs |= zip(rest, old_rest, strict=True)
    return pairs


def _find_upstream(calls: list[LayerCall], bits: Mapping[Any, int]) -> dict[Any, frozenset[int]]:
    """For each layer, find the layers that it depends on, as one bit mask for each of its calls."""
    found: dict[Any, frozenset[int]] = collections.defaultdict(frozenset)
    reached: list[int] = []
    for call in calls:
        feeding = functools.reduce(operator.or_, (reached[place] for place in call.sources), 0)
        found[call.owner] |= {feeding}
        reached.append(feeding | bits.get(call.owner, 0))
    return found


def _describe_neighbors(calls: list[LayerCall]) -> dict[Any, frozenset[str]]:
    """For each layer, words such as {"Dense relu", "before Add None"}."""
    found: dict[Any, frozenset[str]] = collections.defaultdict(frozenset)
    for call in calls:
        found[call.owner] |= {call.kind, *(f"after {calls[i].kind}" for i in call.sources)}
        for place in call.sources:
            found[calls[place].owner] |= {f"before {call.kind}"}
    return found
