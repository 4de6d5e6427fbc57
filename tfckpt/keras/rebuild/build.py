"""Make a Keras 3 model from Keras 2's config, and fill it.

An entry is a `class_name` and a `config`. The builder follows the entries and the checkpoint's
objects together, so it knows the stored object of each layer, and which entries are one layer.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras

from tfckpt.checkpoint import Contents
from tfckpt.errors import CheckpointError, InvalidError, warn
from tfckpt.keras import builtin, changes, fill, metadata
from tfckpt.keras.builtin import Unsupported
from tfckpt.keras.live import LiveModel
from tfckpt.keras.match import Match
from tfckpt.keras.metadata import ALTERNATIVES, Config, Metadata, has_layers
from tfckpt.keras.rebuild import operators
from tfckpt.keras.rebuild.masks import Masks
from tfckpt.keras.stored import StoredObject
from tfckpt.util import text

_WEIGHT_OBJECTS = "initializer", "regularizer", "constraint"
_LISTED = 500  # enough for one error to name all that a real model lacks
_SIZES = "units", "filters", "input_dim", "output_dim"  # each is an axis of a weight


def rebuild(described: Metadata, contents: Contents, custom_objects: Mapping[str, Any]) -> Any:
    root = fill.root_of(contents)
    fill.require_intact(root)
    builder = _Builder(described, custom_objects, root)
    live = LiveModel(builder.model)
    match = Match(live.root, root, builder.stored)

    missing = [weight for weight in live.weights if weight not in match.sources]
    # A model may also hold variables that none of its outputs depends on.
    of_layers = {w for each in builder.stored.values() if not each.layers for w in each.weights}
    unused = [weight for weight in match.unused if weight in of_layers]
    if missing or unused or match.conflicts:
        problems = "".join(f"{conflict}. " for conflict in match.conflicts)
        raise InvalidError(
            f"the weights don't fit the layers of its config. {problems}"
            f"{fill.mismatch(live, match, missing, unused)} A custom class must keep its weights "
            "in the same attributes as before, and be in custom_objects even if Keras has a class "
            "of its name.",
            contents.label,
        )
    fill.assign(live, fill.read(match, contents, None, None))
    for warning in (*match.warnings, *builder.warnings(live.every_layer)):
        warn(f"{contents.label}: {warning}")
    return builder.model


class _Builder:
    def __init__(self, described: Metadata, custom_objects: Mapping[str, Any], root: StoredObject):
        self.stored: dict[Any, StoredObject] = {}  # for each layer and model
        self._masks = Masks(str(described.model.get("keras_version")))
        self._left_out: list[str] = []  # the layers that no output depends on
        self._shared: list[str] = []  # the layers with weights that several models or wrappers hold
        self._metadata, self._custom_objects = described, custom_objects
        self._largest = max((size for weight in root.weights for size in weight.shape), default=0)
        self._made: dict[StoredObject, Any] = {}
        self._trainable: dict[Any, bool] = {}
        self._problems: list[str] = []
        self._needed: dict[str, str] = {}  # the keys for custom_objects, each with an example

        # Bidirectional copies its layer through a config, which names the caller's objects.
        with keras.saving.custom_object_scope(dict(custom_objects)):
            self.model = self._layer(described.model, root)
        if self._problems:
            problems = text.some(self._problems, _LISTED)
            pairs = (f"{key!r}: {value}" for key, value in self._needed.items())
            raise InvalidError(
                f"the model can't be rebuilt from its config: {problems}. "
                f"Write each for Keras 3, and pass custom_objects={{{text.some(pairs, _LISTED)}}}.",
                described.label,
            )
        # Setting a layer's flag sets those of the layers inside it, so the outer layers go first.
        for layer, trainable in reversed(self._trainable.items()):
            if layer.trainable != trainable:
                layer.trainable = trainable

    def warnings(self, every_layer: list[Any]) -> Iterator[str]:
        """What still differs from Keras 2, and what the user must know before saving."""
        yield from changes.of_layers(every_layer)
        masks = self._masks
        yield from changes.of_masks(every_layer if masks.cross_models else masks.applied_by)
        rnns = (layer for layer in every_layer if isinstance(layer, keras.layers.RNN))
        if stateful := [rnn.name for rnn in rnns if rnn.stateful]:
            yield f"{text.quoted(stateful)}: a stateful RNN starts from zeros, not its old state."
        if self._left_out:
            yield (
                f"left out {text.quoted(self._left_out)}, which no output depends on. Any loss or "
                "metric from add_loss() or add_metric() must be added again for training."
            )
        if shared := text.quoted(dict.fromkeys(self._shared)):
            yield (
                f"{shared}: Keras 3 may fail to load a .keras file in which nested models share a "
                "layer. Check that before you delete the old model."
            )
        ours = builtin.keras2_hard_sigmoid
        if any(value is ours for layer in every_layer for value in vars(layer).values()):
            yield (
                "the model uses Keras 2's hard_sigmoid, which Keras 3 lacks. If you save it as a "
                f".keras file, run `import {builtin.__name__}` before you load that file."
            )

    def _layer(self, entry: Config, stored: StoredObject) -> Any:
        """A layer or model. After any problem it is None, and only further problems are sought."""
        if stored not in self._made:
            with self._errors(_name(entry)):
                layer = (self._model if has_layers(entry) else self._single)(entry, stored)
                if layer is not None:
                    # Early versions leave a model's flag out of its config.
                    described = self._described(entry, stored) | entry["config"]
                    self._trainable[layer] = bool(described.get("trainable", True))
                    self.stored[layer] = stored
            self._made[stored] = layer
        elif stored.weights:
            self._shared.append(_name(entry))
        return self._made[stored]

    def _described(self, entry: Config, stored: StoredObject) -> Config:
        """What the metadata says of a model, beside its config."""
        described = self._metadata.of(stored.number) if has_layers(entry) else {}
        return described if described.get("name") == _name(entry) else {}

    @contextlib.contextmanager
    def _errors(self, name: str) -> Iterator[None]:
        """Keras raises errors of every class for a config that it can't use."""
        try:
            yield
        except CheckpointError:
            raise
        except Exception as error:
            cause = text.shorten(" ".join(f"{type(error).__name__}: {error}".split()), 500)
            problem = error if isinstance(error, Unsupported) else f"fails with {cause}"
            raise InvalidError(
                f"the model can't be rebuilt from its config: {text.quoted([name])} "
                f"{str(problem).rstrip('.')}. {ALTERNATIVES}",
                self._metadata.label,
            ) from error

    # Single layers and their arguments

    def _single(self, entry: Config, stored: StoredObject) -> Any:
        class_name, name = entry["class_name"], _name(entry)
        config = entry["config"] | {"name": _allowed(name)}
        if isinstance(policy := config.get("dtype"), dict):
            config["dtype"] = policy["config"]["name"]
        if class_name == "Lambda":
            function = self._custom(name, f"'{name}' is a Lambda", "function")
            if config.get("mask") is not None:
                raise Unsupported("is a Lambda with a function for its mask")
            options = {key: config.get(key) for key in ("name", "dtype", "arguments")}
            return function and keras.layers.Lambda(function, **options)

        problem = f"is of the custom class {class_name}"
        if not self._supplied(class_name):
            try:
                if cls := builtin.find_class("layers", entry):
                    return self._builtin(cls, builtin.arguments(cls, config), stored)
            except Unsupported as error:
                problem = f"({class_name}) {error}"
        custom = self._custom(class_name, f"'{name}' {problem}", "Class")
        config.pop("batch_input_shape", None)
        config.pop("layer was saved without config", None)
        return custom and custom.from_config(config)

    def _builtin(self, cls: Any, config: Config, stored: StoredObject) -> Any:
        # A damaged size must not make Keras allocate what the checkpoint can't fill.
        if too_large := [key for key in _SIZES if config.get(key, 0) > self._largest]:
            raise ValueError(f"no stored weight is as large as its {too_large[0]}")
        options = {key: self._argument(key, config, stored) for key in config}
        # An initializer whose class is unknown gives way to the default, as stored values follow.
        options = {k: v for k, v in options.items() if v or not k.endswith("initializer")}
        return None if self._problems else cls(**options)

    def _argument(self, key: str, config: Config, stored: StoredObject) -> Any:
        """Make the object for an argument, so that Keras's own deserializers see no entry."""
        value, owner = config[key], f"'{config['name']}'"
        if key == "cells":
            return [self._layer(cell, StoredObject()) for cell in value]
        if isinstance(value, dict) and value.get("class_name") == "function":
            value = value["config"]
        kind = key.rpartition("_")[2]
        if isinstance(value, str) and kind in ("activation", *_WEIGHT_OBJECTS):
            if kind == "initializer":
                return None
            found = kind == "activation" and builtin.find_activation(value)
            if found and not self._supplied(value):
                return found
            return self._custom(value, f"{owner} has the {kind} {value}", "function")
        if not isinstance(value, dict) or not value:
            return value
        if kind in ("layer", "cell", "activation"):
            inner = stored.children.get(key)
            return self._layer(value, inner if isinstance(inner, StoredObject) else StoredObject())
        if kind not in _WEIGHT_OBJECTS:
            raise Unsupported(f"has an object as its {key}")
        name, options = value["class_name"], value["config"]
        if not self._supplied(name) and (cls := builtin.find_class(f"{kind}s", value)):
            return cls(**{option: options[option] for option in options if option != "dtype"})
        if kind == "initializer":
            return None
        custom = self._custom(name, f"{owner} has the {kind} {name}", "Class")
        return custom and custom.from_config(options)

    def _supplied(self, name: str) -> Any:
        """The caller's object. A registered name, such as `Custom>Scale`, has a package first."""
        found = self._custom_objects.get(name) or self._custom_objects.get(name.split(">")[-1])
        return found or keras.saving.get_registered_object(name)

    def _custom(self, name: str, problem: str, example: str) -> Any:
        if (found := self._supplied(name)) is None:
            self._problems.append(text.shorten(problem))
            self._needed[text.shorten(name)] = example
        return found

    # Models

    def _model(self, entry: Config, stored: StoredObject) -> Any:
        config, name = entry["config"], _allowed(_name(entry))
        objects = _objects(config["layers"], stored)
        if entry["class_name"] != "Sequential":
            return self._functional(config, objects, name)
        entries = [each for each in config["layers"] if each["class_name"] != "InputLayer"]
        if first := _sequential_input(self._described(entry, stored) | config):
            model = self._functional(_chained([first, *entries]), objects, name)
            if not (model and len(model.operations) == len(model.layers) == len(entries) + 1):
                return model  # a Sequential model can't hold operations, such as those on masks
            return keras.Sequential([model.input, *model.layers[1:]], name=name)
        if stored.number == 0:
            raise Unsupported("has no recorded input shape")
        layers = [self._layer(each, objects[_name(each)]) for each in entries]
        self._masks.cross_models |= any(layer and changes.makes_mask(layer) for layer in layers)
        return None if self._problems else keras.Sequential(layers, name=name)  # a call builds it

    def _functional(self, config: Config, objects: dict[str, StoredObject], name: str) -> Any:
        entries = {_name(each): each for each in config["layers"]}
        calls = metadata.calls(config)
        used = dict.fromkeys(layer for layer, _ in calls)
        callers = {layer: self._caller(entries[layer], objects[layer]) for layer in used}
        if self._problems:
            return None
        tensors = {}
        for layer, entry in entries.items():
            if entry["class_name"] == "InputLayer":
                tensors[layer, 0] = [_input(entry["config"])]
            elif layer not in used:
                self._left_out.append(layer)
        for (layer, number), arguments in calls.items():
            with self._errors(layer):
                tensors[layer, number] = callers[layer](*metadata.resolve(arguments, tensors))
        ends = metadata.resolve((config["input_layers"], config["output_layers"]), tensors)
        return keras.Model(*map(_unwrapped, ends), name=name)

    def _caller(self, entry: Config, stored: StoredObject) -> Callable[[Any, Config], list[Any]]:
        """A function from the inputs and options of one call to its list of outputs."""
        name, config = _name(entry), entry["config"]
        if entry["class_name"] in operators.CLASSES:
            operator = operators.name_of(config)
            function = self._supplied(name) or self._supplied(operator) or operators.find(config)
            problem = f"'{name}' is the operator {operator}"
            function = function or self._custom(operator, problem, "function")
            return functools.partial(operators.call, function, config | {"name": _allowed(name)})
        layer = self._layer(entry, stored)
        return functools.partial(self._call_layer, layer)

    def _call_layer(self, layer: Any, inputs: Any, options: Config) -> list[Any]:
        options = {name: value for name, value in options.items() if value is not None}
        inputs = _unwrapped(inputs)
        is_recurrent = isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional)
        if is_recurrent and isinstance(inputs, list | tuple):
            inputs, *options["initial_state"] = keras.tree.flatten(inputs)
        resizes = isinstance(layer, keras.layers.Resizing | keras.layers.CenterCrop)
        if resizes and "int" in inputs.dtype:  # Keras 3 would round the result
            inputs = keras.ops.cast(inputs, layer.compute_dtype)
        outputs = self._masks.call(layer, inputs, options)
        # A layer that serves as an activation, such as PReLU, has not made its weights yet.
        activation = getattr(layer, "activation", None)
        if isinstance(activation, keras.Layer) and not activation.built:
            activation(outputs[0])
        return outputs


def _objects(entries: list[Config], stored: StoredObject) -> dict[str, StoredObject]:
    """The stored object of each entry, by name. The checkpoint has them in the same order."""
    objects = stored.every_layer
    if len(objects) != len(entries):
        # A Sequential model may have its input layer in only one of the two lists.
        entries = [entry for entry in entries if entry["class_name"] != "InputLayer"]
        objects = objects[1:] if len(objects) > len(entries) else objects
    if len(objects) != len(entries):
        raise Unsupported("has other layers than the checkpoint, which may be another model's")
    return {_name(entry): each for entry, each in zip(entries, objects, strict=True)}


def _name(entry: Config) -> str:
    """Only a functional model's entries have a name beside their config, and its calls use that."""
    return str(entry.get("name") or entry["config"].get("name", entry["class_name"]))


def _allowed(name: str) -> str:
    return name.replace("/", "_")


def _input(config: Config) -> Any:
    if config.get("ragged") or "batch_input_shape" not in config:
        raise Unsupported("has an input that is ragged or of unknown rank")
    return keras.Input(
        batch_shape=config["batch_input_shape"],
        dtype=config.get("dtype"),
        sparse=config.get("sparse"),
        name=_allowed(config["name"]),
    )


def _sequential_input(config: Config) -> Config | None:
    """The entry of a Sequential model's input, unless an unrecorded call gave it its shape."""
    first: Config = config["layers"][0]
    if first["class_name"] == "InputLayer":
        return first
    if has_layers(first):
        first = first["config"]["layers"][0]
    shape = first["config"].get("batch_input_shape") or config.get("build_input_shape")
    made = {"name": f"{_name(first)}_input", "batch_input_shape": shape}
    return {"class_name": "InputLayer", "config": made} if shape else None


def _chained(entries: list[Config]) -> Config:
    """The config of a functional model that calls each entry on the output of the one before."""
    outputs = [[_name(entry), 0, 0] for entry in entries]
    calls = [[], *([[output]] for output in outputs[:-1])]
    layers = [
        entry | {"name": _name(entry), "inbound_nodes": call}
        for entry, call in zip(entries, calls, strict=True)
    ]
    return {"layers": layers, "input_layers": outputs[0], "output_layers": outputs[-1]}


def _unwrapped(tensors: Any) -> Any:
    """Keras 2 took a list of one tensor for that tensor."""
    return tensors[0] if isinstance(tensors, list) and len(tensors) == 1 else tensors
