"""Make a Keras 3 model from Keras 2's config, and fill it.

An entry is a `class_name` and a `config`. The builder follows the entries and the checkpoint's
objects together, so it knows the stored object of each layer, and which entries are one layer.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
from collections.abc import Iterator, Mapping
from typing import Any

import keras

from tfckpt.api.load import load
from tfckpt.checkpoint import Contents
from tfckpt.errors import CheckpointError, InvalidError, warn
from tfckpt.graphdef import load as graph_files
from tfckpt.keras import builtin, changes, fill, metadata
from tfckpt.keras.live import LiveModel
from tfckpt.keras.match import Match
from tfckpt.keras.metadata import ALTERNATIVES, Config, Metadata, Unsupported, has_layers, name_of
from tfckpt.keras.rebuild import operators, trace, vocabulary
from tfckpt.keras.rebuild.connect import Connector, ModelParts, allowed_name
from tfckpt.keras.stored import StoredObject
from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.dtypes import Array
from tfckpt.util import text

_WEIGHT_OBJECTS = "initializer", "regularizer", "constraint"
_LISTED = 500  # the most missing custom objects that one error names
_SIZES = "units", "filters", "input_dim", "output_dim"  # each is an axis of a weight
_WITH_VOCABULARY = "StringLookup", "IntegerLookup", "TextVectorization"
_NEED_TENSORFLOW = *_WITH_VOCABULARY, "Hashing", "HashedCrossing"
# The values of TextVectorization's `standardize` and `split` that name no function of the program.
_TEXT_STEPS = "lower", "strip_punctuation", "lower_and_strip_punctuation", "whitespace", "character"


def rebuild(described: Metadata, contents: Contents, custom_objects: Mapping[str, Any]) -> Any:
    root = fill.root_of(contents)
    fill.require_intact(root)
    builder = _Builder(described, custom_objects, contents, root)
    live = LiveModel(builder.model)
    match = Match(live.root, root, described, builder.stored)

    missing = [weight for weight in live.weights if weight not in match.sources]
    # A model may also hold variables that none of its outputs depends on.
    of_layers = {w for each in builder.stored.values() if not each.layers for w in each.weights}
    unused = [weight for weight in match.unused if weight in of_layers]
    if missing or unused or match.conflicts:
        problems = "".join(f"{conflict}. " for conflict in match.conflicts)
        raise InvalidError(
            f"the weights don't fit the layers of its config. {problems}"
            f"{fill.describe_mismatch(live, match, missing, unused)} A custom class must keep its "
            "weights in the same attributes as before, and be in custom_objects even if Keras has "
            f"a class of its name. {ALTERNATIVES}",
            contents.label,
        )
    fill.assign(live, fill.read(match, contents, None, None))
    for layer, stored in match.layers:
        if isinstance(layer, keras.layers.RNN) and layer.stateful:
            _restore_state(layer, stored, contents)
    for warning in builder.warnings(live.every_layer):
        warn(f"{contents.label}: {warning}")
    return builder.model


def _restore_state(rnn: Any, stored: StoredObject, contents: Contents) -> None:
    """Set a stateful RNN's stored state. With `save_traces=False` there is none, so it is zero."""

    def flatten(each: StoredObject) -> list[LazyArray]:
        return each.tensors or [t for item in each.all_children.values() for t in flatten(item)]

    states = stored.find("keras_api", "states") or stored.find("states")
    values = _read(contents, flatten(states)) if states else []
    variables = keras.tree.flatten(rnn.states)
    if values and [each.shape for each in values] != [tuple(each.shape) for each in variables]:
        raise InvalidError(
            f"the stored state of '{rnn.name}' doesn't fit that layer. {ALTERNATIVES}",
            contents.label,
        )
    for variable, value in zip(variables, values, strict=False):
        variable.assign(value)


def _read(contents: Contents, arrays: list[LazyArray]) -> list[Array]:
    numbered = {str(number): array for number, array in enumerate(arrays)}
    values = load(contents.view(numbered), progress=False)
    return [values[name] for name in numbered]


class _Builder:
    def __init__(
        self,
        described: Metadata,
        custom_objects: Mapping[str, Any],
        contents: Contents,
        root: StoredObject,
    ) -> None:
        self.stored: dict[Any, StoredObject] = {}  # for each layer and model
        self._connector = Connector(described.version, self._wrap_errors)
        self._shared: list[str] = []  # the layers with weights that several models or wrappers hold
        self._metadata, self._custom_objects, self._contents = described, custom_objects, contents
        self._largest = max((size for weight in root.weights for size in weight.shape), default=0)
        self._made: dict[StoredObject, Any] = {}
        self._trainable: dict[Any, bool] = {}
        self._problems: list[str] = []
        self._needed: dict[str, str] = {}  # the keys for custom_objects, each with an example
        self._of_keras: set[str] = set()  # custom_objects that the current layer must not use

        self._graph = self._trace = None
        if described.folder is not None and described.folder.has_file(metadata.GRAPH_FILE):
            self._graph = graph_files.load(described.folder.file(metadata.GRAPH_FILE))
            self._trace = trace.Trace(self._graph)
            with self._graph.errors(), self._wrap_errors(name_of(described.model)):
                self._trace.annotate(described.model, described.version)

        # Bidirectional copies its layer through a config, which names the caller's objects.
        with keras.saving.custom_object_scope(dict(custom_objects)):
            self.model = self._get_layer(described.model, root)
        if self._problems:
            problems = text.some(self._problems, _LISTED)
            pairs = (f"{key!r}: {value}" for key, value in self._needed.items())
            raise InvalidError(
                f"the model can't be rebuilt from its config: {problems}. "
                f"Write each for Keras 3, and pass custom_objects={{{text.some(pairs, _LISTED)}}}. "
                "Or run the graph that tfckpt.freeze() makes, which needs none of that code.",
                described.label,
            )
        # Setting a layer's flag sets those of the layers inside it, so the outer layers go first.
        for layer, trainable in reversed(self._trainable.items()):
            if layer.trainable != trainable:
                layer.trainable = trainable

    def warnings(self, every_layer: list[Any]) -> Iterator[str]:
        """What the user should know before saving the model."""
        if shared := text.quoted(dict.fromkeys(self._shared)):
            yield (
                f"{shared}: Keras 3 may fail to load a .keras file in which nested models share a "
                "layer. Check that before you delete the old model."
            )
        ours = builtin.keras2_hard_sigmoid
        has_ours = any(value is ours for layer in every_layer for value in vars(layer).values())
        if has_ours or self._connector.has_fixed_modes:
            yield (
                "the model needs tfckpt's code for Keras 2's hard_sigmoid or training=. If you "
                f"save it as a .keras file, run `import {builtin.__name__}` before you load that."
            )

    def _get_layer(self, entry: Config, stored: StoredObject) -> Any:
        """Make a layer or model once. If custom code is missing, record that and return None."""
        if stored not in self._made:
            with self._wrap_errors(name_of(entry)):
                layer = self._make(entry, stored)
                if layer is not None:
                    # Early versions leave a model's flag out of its config.
                    described = self._read_metadata(entry, stored) | entry["config"]
                    self._trainable[layer] = bool(described.get("trainable", True))
                    self.stored[layer] = stored
            self._made[stored] = layer
        elif stored.weights:
            self._shared.append(name_of(entry))
        return self._made[stored]

    def _make(self, entry: Config, stored: StoredObject) -> Any:
        if has_layers(entry):
            return self._make_model(entry, stored)
        # A program may use both its own `softmax` and Keras's. Where the trace shows Keras's, the
        # caller's object of that name must not replace it.
        outer, traced = self._of_keras, entry.get("traced")
        if self._trace and traced and traced.difference == "":
            self._of_keras = self._trace.disputed
        layer = self._make_layer(entry, stored)
        self._of_keras = outer
        return layer

    def _read_metadata(self, entry: Config, stored: StoredObject) -> Config:
        """What the metadata says of a model, beside its config."""
        described = self._metadata.of(stored.number) if has_layers(entry) else {}
        return described if described.get("name") == name_of(entry) else {}

    @contextlib.contextmanager
    def _wrap_errors(self, name: str) -> Iterator[None]:
        """Turn any error, of whatever class Keras raises, into one that names the layer."""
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

    def _make_layer(self, entry: Config, stored: StoredObject) -> Any:
        class_name, name = entry["class_name"], name_of(entry)
        config = entry["config"] | {"name": allowed_name(name)}
        if isinstance(policy := config.get("dtype"), dict):
            config["dtype"] = policy["config"]["name"]
        if class_name == "Lambda":
            function = self._require_custom(name, f"'{name}' is a Lambda", "function")
            if config.get("mask") is not None:
                raise Unsupported("is a Lambda with a function for its mask")
            options = {key: config.get(key) for key in ("name", "dtype", "arguments")}
            return function and keras.layers.Lambda(function, **options)

        problem = f"is of the custom class {class_name}"
        if not self._find_supplied(class_name):
            try:
                if cls := builtin.find_class("layers", entry):
                    return self._make_checked_builtin(cls, entry | {"config": config}, stored)
            except Unsupported as error:
                problem = f"({class_name}) {error}"
        custom = self._require_custom(class_name, f"'{name}' {problem}", "Class")
        config.pop("batch_input_shape", None)
        config.pop("layer was saved without config", None)
        return custom and custom.from_config(config)

    def _make_checked_builtin(self, cls: Any, entry: Config, stored: StoredObject) -> Any:
        """A layer of Keras's own class, unless the trace shows that the old one was not."""
        config, class_name = entry["config"], entry["class_name"]
        self._check_against_trace(entry)
        if class_name in _NEED_TENSORFLOW and not importlib.util.find_spec("tensorflow"):
            raise InvalidError(
                f"'{config['name']}' is a {class_name} layer, which in Keras 3 needs TensorFlow. "
                "Run `pip install tensorflow`, and set KERAS_BACKEND=tensorflow.",
                self._metadata.label,
            )
        if class_name in _WITH_VOCABULARY:
            read = functools.partial(_read, self._contents)
            config = vocabulary.arguments(config, stored, self._graph, read)
        elif class_name == "BatchNormalization":
            config = config | {"epsilon": _find_epsilon(entry)}
        elif class_name == "Dot":
            config = config | {"normalize": False}  # `Connector` normalizes the inputs instead
        return self._make_builtin(cls, builtin.arguments(cls, config), stored)

    def _check_against_trace(self, entry: Config) -> None:
        ops = entry["traced"].difference if "traced" in entry else None
        named = dict(trace.list_classes_and_activations(entry))
        if ops and not any(map(self._find_supplied, named)):
            suspects = {name: config for name, config in named.items() if name != "linear"}
            own = " or ".join(suspects)
            problem = f"'{name_of(entry)}' computed {ops}, so its {own} is the program's own"
            name, config = suspects.popitem()
            self._require_custom(name, problem, "function" if config is None else "Class")

    def _make_builtin(self, cls: Any, config: Config, stored: StoredObject) -> Any:
        # A damaged size must not make Keras allocate what the checkpoint can't fill.
        if too_large := [key for key in _SIZES if config.get(key, 0) > self._largest]:
            raise ValueError(f"no stored weight is as large as its {too_large[0]}")
        options = {key: self._make_argument(key, config, stored) for key in config}
        # An unknown initializer is left at its default, as the stored weights replace its values.
        options = {k: v for k, v in options.items() if v or not k.endswith("initializer")}
        return None if self._problems else cls(**options)

    def _make_argument(self, key: str, config: Config, stored: StoredObject) -> Any:
        """Make an argument's object here, as Keras's deserializer imports what a config names."""
        value, owner = config[key], f"'{config['name']}'"
        if key == "cells":
            return [self._get_layer(cell, StoredObject()) for cell in value]
        if isinstance(value, dict) and value.get("class_name") == "function":
            value = value["config"]
        if key in ("standardize", "split") and value is not None and value not in _TEXT_STEPS:
            return self._require_custom(
                value, f"{owner} has the function {value} to {key}", "function"
            )
        kind = key.rpartition("_")[2]
        if isinstance(value, str) and kind in ("activation", *_WEIGHT_OBJECTS):
            if kind == "initializer":
                return None
            found = kind == "activation" and builtin.find_activation(value)
            if found and not self._find_supplied(value):
                return found
            return self._require_custom(value, f"{owner} has the {kind} {value}", "function")
        if not isinstance(value, dict) or not value:
            return value
        if kind in ("layer", "cell", "activation"):
            inner = stored.children.get(key)
            return self._get_layer(
                value, inner if isinstance(inner, StoredObject) else StoredObject()
            )
        if kind not in _WEIGHT_OBJECTS:
            raise Unsupported(f"has an object as its {key}")
        name, options = value["class_name"], value["config"]
        if not self._find_supplied(name) and (cls := builtin.find_class(f"{kind}s", value)):
            return cls(**{option: options[option] for option in options if option != "dtype"})
        if kind == "initializer":
            return None
        custom = self._require_custom(name, f"{owner} has the {kind} {name}", "Class")
        return custom and custom.from_config(options)

    def _find_supplied(self, name: str) -> Any:
        """The caller's object. A registered name, such as `Custom>Scale`, has a package first."""
        if name in self._of_keras:
            return None
        found = self._custom_objects.get(name) or self._custom_objects.get(name.split(">")[-1])
        return found or keras.saving.get_registered_object(name)

    def _require_custom(self, name: str, problem: str, example: str) -> Any:
        if (found := self._find_supplied(name)) is None:
            self._problems.append(text.shorten(problem))
            self._needed[text.shorten(name)] = example
        return found

    # Models

    def _make_model(self, entry: Config, stored: StoredObject) -> Any:
        config, name = entry["config"], allowed_name(name_of(entry))
        objects = metadata.stored_layers(config["layers"], stored)
        is_root = stored.number == 0
        if entry["class_name"] != "Sequential":
            parts = self._make_parts(config, objects, is_root)
            return parts and self._connector.functional(parts, name)

        by_name = {name_of(e): e for e in config["layers"] if e["class_name"] != "InputLayer"}
        uses = self._trace.uses(stored.number, [*by_name]) if self._trace else [*by_name]
        first = _sequential_input(self._read_metadata(entry, stored) | config)
        if is_root and not first["config"].get("batch_input_shape"):
            raise Unsupported("has no recorded input shape")
        parts = self._make_parts(
            metadata.chain([first, *(by_name[use] for use in uses)]), objects, is_root
        )
        return parts and self._connector.sequential(parts, name)

    def _make_parts(
        self, config: Config, objects: dict[str, StoredObject], is_root: bool
    ) -> ModelParts | None:
        """Make the layers of a functional model's config, but don't call them yet."""
        entries = {name_of(each): each for each in config["layers"]}
        if any(each["class_name"] == "AddLoss" for each in entries.values()):
            raise Unsupported("has a loss from add_loss(), and would train without it in Keras 3")
        model_calls = metadata.calls(config)
        used = dict.fromkeys(name for name, _ in model_calls)
        made = {name: self._layer_or_operator(entries[name], objects[name]) for name in used}
        if self._problems:
            return None
        inputs = {n: e["config"] for n, e in entries.items() if e["class_name"] == "InputLayer"}
        for (name, _), (argument, _) in model_calls.items():
            source = metadata.referenced_calls(argument)[0][0]
            if source in inputs and isinstance(made[name], keras.layers.Normalization):
                built_for = self._metadata.of(objects[name].number).get("build_input_shape")
                inputs[source] = _with_sizes(inputs[source], built_for, made[name].axis)
        return ModelParts(config, entries, inputs, model_calls, made, is_root)

    def _layer_or_operator(self, entry: Config, stored: StoredObject) -> Any:
        if entry["class_name"] not in operators.CLASSES:
            return self._get_layer(entry, stored)
        name, operator = name_of(entry), operators.function_name(entry["config"])
        found = (
            self._find_supplied(name)
            or self._find_supplied(operator)
            or operators.find(entry["config"])
        )
        return found or self._require_custom(
            operator, f"'{name}' is the operator {operator}", "function"
        )


def _find_epsilon(entry: Config) -> float:
    """Some versions of TensorFlow raised a small epsilon of batch norm, for images."""
    epsilon: float = entry["config"].get("epsilon", 1e-3)
    if epsilon >= changes.LEAST_EPSILON:
        return epsilon
    if traced := entry.get("traced"):
        return traced.epsilon or epsilon
    if epsilon < 1e-5:
        raise Unsupported("has a tiny epsilon, and no trace shows whether that was raised")
    return epsilon


def _with_sizes(config: Config, built_for: Any, axes: Any) -> Config:
    """Fill in an input's unknown sizes. `adapt` records (None, None) for what was (None, 9)."""
    shape = list(config.get("batch_input_shape") or ())
    if not built_for or len(built_for) != len(shape):
        return config
    for axis in axes:
        shape[axis] = shape[axis] or built_for[axis]
    return config | {"batch_input_shape": tuple(shape)}


def _sequential_input(config: Config) -> Config:
    """The entry of a Sequential model's input. Its shape is None if no record gives it."""
    first: Config = config["layers"][0]
    if first["class_name"] == "InputLayer":
        return first
    if has_layers(first):
        first = first["config"]["layers"][0]
    shape = first["config"].get("batch_input_shape") or config.get("build_input_shape")
    made = {"name": f"{name_of(first)}_input", "batch_input_shape": shape}
    return {"class_name": "InputLayer", "config": made}
