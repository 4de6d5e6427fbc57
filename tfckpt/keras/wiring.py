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


class Step(NamedTuple):
    """One call. A list of steps has each after its sources."""

    owner: Hashable  # a Keras layer or operation, or the name of a stored layer
    sources: list[int]  # the places in the list of the calls that feed this one
    kind: str  # its class and activation


class Connections:
    """Weightless layers can reorder parallel branches, but a layer always follows its sources."""

    def __init__(self, model: LiveLayer) -> None:
        self._bits = {layer.layer: 1 << place for place, layer in enumerate(model.layers)}
        self._upstream = _upstream(_live_steps(model.layer), self._bits)

    def feeds(self, first: LiveLayer, second: LiveLayer) -> bool:
        """Whether every call of `second` depends on `first`."""
        return all(bits & self._bits[first.layer] for bits in self._upstream[second.layer])

    def is_chain(self, layers: Sequence[LiveLayer]) -> bool:
        return all(itertools.starmap(self.feeds, itertools.pairwise(layers)))

    def reversed_by(self, positions: Mapping[LiveLayer, int]) -> list[tuple[LiveLayer, LiveLayer]]:
        """The layers that feed another, although `positions` puts them after it."""
        if list(positions.values()) == sorted(positions.values()):
            return []
        return [
            (first, second)
            for first, second in itertools.combinations(positions, 2)
            if positions[first] > positions[second] and self.feeds(first, second)
        ]


def rewired_layers(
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
        old_steps, inputs = _stored_steps(config), _pair_inputs(model.layer, config)
    except Unsupported:  # the weights were replaced or edited, so the config is not theirs
        return []
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise described.damaged(f"its layers can't be read ({error})") from None
    new_steps = _live_steps(model.layer)
    used = {step.owner for step in old_steps}
    old_name = {layer: names[to] for layer, to in pairs.items() if names.get(to) in used}

    # Layers and inputs that only one side has get no bit, so that they change nothing.
    both = inputs | {layer.layer: name for layer, name in old_name.items()}
    new = _upstream(new_steps, {owner: 1 << place for place, owner in enumerate(both)})
    old = _upstream(old_steps, {name: 1 << place for place, name in enumerate(both.values())})
    rewired = [
        layer
        for layer, name in old_name.items()
        if not (new[layer.layer] <= old[name] or old[name] <= new[layer.layer])
    ]

    # Branches from one source differ only in their activations and in the layers that they feed.
    # If a layer's don't fit, and those of a stored twin do, the two have changed places.
    new_kinds, old_kinds = _kinds(new_steps), _kinds(old_steps)
    guessed = {layer: name for layer, name in old_name.items() if layer not in named}
    twins = {(layer.shapes, old[name], old_kinds[name]) for layer, name in guessed.items()}
    return rewired or [
        layer
        for layer, name in guessed.items()
        if new_kinds[layer.layer] != old_kinds[name]
        and (layer.shapes, old[name], new_kinds[layer.layer]) in twins
    ]


def _live_steps(model: Any) -> list[Step]:
    calls = calls_in(model)
    if not calls:  # a Sequential model with a layer that can't be called symbolically
        return [Step(layer, [i - 1] if i else [], "") for i, layer in enumerate(model.layers)]
    places = {tensor: place for place, call in enumerate(calls) for tensor in call.outputs}
    steps = []
    for call in calls:
        owner = unwrap_fixed_mode(call.operation)
        activation = getattr(getattr(owner, "activation", None), "__name__", None)
        sources = [places[tensor] for tensor in call.input_tensors]
        steps.append(Step(owner, sources, f"{type(owner).__name__} {activation}"))
    return steps


def _stored_steps(config: Config) -> list[Step]:
    entries = {metadata.name_of(entry): entry for entry in config["layers"]}
    calls = dict.fromkeys(metadata.input_calls(config)) | metadata.calls(config)
    places = {call: place for place, call in enumerate(calls)}
    steps = []
    for (name, _), arguments in calls.items():
        activation = entries[name]["config"].get("activation")
        sources = [places[call] for call in metadata.referenced_calls(arguments) if call in places]
        steps.append(Step(name, sources, f"{entries[name]['class_name']} {activation}"))
    return steps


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


def _upstream(steps: list[Step], bits: Mapping[Any, int]) -> dict[Any, frozenset[int]]:
    """For each call of each layer, the layers that it depends on, as the sum of their `bits`."""
    found: dict[Any, frozenset[int]] = collections.defaultdict(frozenset)
    reached: list[int] = []
    for step in steps:
        feeding = functools.reduce(operator.or_, (reached[place] for place in step.sources), 0)
        found[step.owner] |= {feeding}
        reached.append(feeding | bits.get(step.owner, 0))
    return found


def _kinds(steps: list[Step]) -> dict[Any, frozenset[str]]:
    """For each layer, its own kind and those of the calls next to it."""
    found: dict[Any, frozenset[str]] = collections.defaultdict(frozenset)
    for step in steps:
        found[step.owner] |= {step.kind, *(f"after {steps[i].kind}" for i in step.sources)}
        for place in step.sources:
            found[steps[place].owner] |= {f"before {step.kind}"}
    return found
