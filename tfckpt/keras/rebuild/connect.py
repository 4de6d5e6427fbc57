"""Call a model's layers in the order that Keras 2's config gives, and make a model of the calls."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import keras
from keras import tree

from tfckpt.graphdef.nodes import Namer
from tfckpt.keras import changes, metadata
from tfckpt.keras.builtin import FixedMode
from tfckpt.keras.metadata import Call, Config, Unsupported, Version
from tfckpt.keras.rebuild import calls, operators
from tfckpt.keras.rebuild.masks import MaskTracker


@dataclasses.dataclass
class ModelParts:
    """A functional model's config and its layers, not yet connected. Keys are layer names."""

    config: Config
    entries: dict[str, Config]
    inputs: dict[str, Config]  # the config of each input layer
    calls: dict[Call, tuple[Any, Config]]
    layers: dict[str, Any]  # a Keras layer, or the function for an operator
    is_root: bool


class Connector:
    def __init__(
        self, version: Version, errors: Callable[[str], contextlib.AbstractContextManager[None]]
    ) -> None:
        """`errors` gives a context that puts a layer's name on the errors inside it."""
        self.has_fixed_modes = False
        self._masks, self._wrap_errors = MaskTracker(version), errors
        self._parts: dict[Any, ModelParts] = {}  # for each model
        self._named: set[Any] = set()  # the layers and operations that have their final names
        self._new_name = Namer(())

    def functional(self, parts: ModelParts, name: str) -> Any:
        tensors = {(key, 0): [_input(config)] for key, config in parts.inputs.items()}
        self._named.update(_operation(tensor) for [tensor] in tensors.values())
        outputs = self._call_all(parts, tensors, {})
        inputs = calls.unwrap_single(metadata.resolve(parts.config["input_layers"], tensors))
        model = keras.Model(inputs, calls.unwrap_single(outputs), name=name)
        self._parts[model] = parts
        if self._masks.any_in(outputs):
            self._masks.masking_models.add(model)
        return model

    def sequential(self, parts: ModelParts, name: str) -> Any:
        """A Sequential model if the layers need nothing between them, and else a functional one."""
        [config] = parts.inputs.values()
        layers = [parts.layers[layer] for layer, _ in parts.calls]
        if config.get("batch_input_shape") is None:  # its first call will build it
            model = keras.Sequential(layers, name=name)
        else:
            chain = self.functional(parts, name)
            if chain.operations[1:] != layers:
                return chain
            model = keras.Sequential([chain.input, *layers], name=name)
            if chain in self._masks.masking_models:
                self._masks.masking_models.add(model)
        self._parts[model] = parts
        return model

    def _call_all(self, parts: ModelParts, tensors: dict[Call, list[Any]], mode: Config) -> Any:
        """The model's outputs. `mode` has the `training` that the whole model is called with."""
        counts = collections.Counter(name for name, _ in parts.calls)
        # Keras 3 applies one call's `training` to the later calls too. That is harmless only if
        # each call that depends on the mode has its own.
        uses_mode = {name for name, layer in parts.layers.items() if changes.depends_on_mode(layer)}
        may_leak = not parts.is_root or any(
            name in uses_mode and options.get("training") is None
            for (name, _), (_, options) in parts.calls.items()
        )
        for (name, number), arguments in parts.calls.items():
            layer, entry = parts.layers[name], parts.entries[name]
            with self._wrap_errors(name):
                inputs, options = metadata.resolve(arguments, tensors)
                if entry["class_name"] in operators.CLASSES:
                    outputs = operators.call(layer, entry["config"], inputs, options)
                    self._name_operations(outputs, allowed_name(name))
                else:
                    options = mode | {k: v for k, v in options.items() if v is not None}
                    if name not in uses_mode:
                        options.pop("training", None)
                    is_only_call = counts[name] == 1 and not mode
                    run = layer
                    if may_leak and "training" in options and not self._must_inline(layer, inputs):
                        run = self._fix_mode(layer, options.pop("training"), is_only_call)
                    outputs = self._call(layer, run, entry, inputs, options)
                    self._name_operations(outputs, f"{layer.name}.op")
            tensors[name, number] = outputs
        return metadata.resolve(parts.config["output_layers"], tensors)

    def _fix_mode(self, layer: Any, training: Any, is_only_call: bool) -> Any:
        """Wrap one call. If it is the layer's only call, `get_layer` finds it by the old name."""
        if not isinstance(training, int):
            raise Unsupported("takes its mode of training from a tensor")
        self.has_fixed_modes = True
        name = layer.name if is_only_call else self._new_name(f"{layer.name}.fixed")
        return FixedMode(layer, bool(training), name=name)

    def _call(self, layer: Any, run: Any, entry: Config, inputs: Any, options: Config) -> list[Any]:
        """Call `run`, which is the layer or its wrapper."""
        if layer in self._parts and "mask" in options:
            raise Unsupported("is a model that is called with mask=")
        if self._must_inline(layer, inputs):
            return self._inline(self._parts[layer], inputs, options)
        self._named |= {layer, run}

        config, traced = entry["config"], entry.get("traced")
        if changes.is_builtin(layer) and isinstance(layer, keras.layers.Attention):
            # If a call passed use_causal_mask, the trace shows that call, not `causal=True`.
            by_argument = metadata.is_called_with(entry, "use_causal_mask")
            if config.get("causal") or (traced and traced.is_causal and not by_argument):
                options["use_causal_mask"] = True
        elif (
            isinstance(layer, keras.layers.Dot) and config.get("normalize") and not layer.normalize
        ):
            inputs = calls.normalized_pair(layer, inputs)
        return calls.call(layer, run, inputs, options, self._masks)

    def _must_inline(self, model: Any, inputs: Any) -> bool:
        """Whether to replace a nested model by its layers, as when a mask enters or leaves it."""
        if model not in self._parts:
            return False
        has_mask = self._masks.any_in(inputs) or model in self._masks.masking_models
        return has_mask or not calls.needs_no_correction(model)

    def _inline(self, parts: ModelParts, inputs: Any, options: Config) -> list[Any]:
        """Call a nested model's layers directly."""
        if isinstance(inputs, dict) != isinstance(parts.config["input_layers"], dict):
            raise Unsupported("is a model that gets its inputs in another structure than its own")
        tensors = {}
        ends = metadata.input_calls(parts.config)
        for (name, number), x in zip(ends, tree.flatten(inputs), strict=True):
            tensors[name, number] = [operators.cast(x, parts.inputs[name].get("dtype"))]
        return list(tree.flatten(self._call_all(parts, tensors, options)))

    def _name_operations(self, outputs: list[Any], name: str) -> None:
        """Name the operations that were added for one call, the last one first.

        Their automatic names, such as `add`, may be those of stored layers, which Keras refuses.
        """
        queue = list(outputs)
        for tensor in queue:
            operation = _operation(tensor) if isinstance(tensor, keras.KerasTensor) else None
            if operation is not None and tensor not in self._named:
                if operation not in self._named:
                    operation.name = self._new_name(name)
                self._named |= {tensor, operation}
                history = tensor._keras_history  # noqa: SLF001
                queue += operation._inbound_nodes[history.node_index].input_tensors  # noqa: SLF001


def allowed_name(name: str) -> str:
    return name.replace("/", "_")


def _operation(tensor: Any) -> Any:
    return tensor._keras_history.operation  # noqa: SLF001


def _input(config: Config) -> Any:
    if config.get("ragged") or "batch_input_shape" not in config:
        raise Unsupported("has an input that is ragged or of unknown rank")
    if config.get("dtype") == "string" and keras.backend.backend() != "tensorflow":
        raise Unsupported("takes strings, which in Keras 3 needs KERAS_BACKEND=tensorflow")
    return keras.Input(
        batch_shape=config["batch_input_shape"],
        dtype=config.get("dtype"),
        sparse=config.get("sparse"),
        name=allowed_name(config["name"]),
    )
