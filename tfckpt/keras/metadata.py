"""Read what Keras 2 recorded of a model in its SavedModel. This needs no Keras.

Each model and layer has a JSON object with its `class_name` and `config`, and the model's config
holds those of all its layers. They are in keras_metadata.pb or, in early TF 2, in the object graph
of saved_model.pb. Both number the objects as the checkpoint does, with the model as object 0.
"""

from __future__ import annotations

import graphlib
import json
import re
from collections.abc import Callable
from typing import Any

from tfckpt.checkpoint import Contents
from tfckpt.errors import CorruptCheckpointError, InvalidError, Malformed
from tfckpt.keras.stored import StoredObject
from tfckpt.locate.graph_file import find_saved_model_around
from tfckpt.messages.graph import KerasMetadata, SavedModel
from tfckpt.messages.wire import parse
from tfckpt.storage import damage
from tfckpt.storage.folder import Folder
from tfckpt.util import text

Config = dict[str, Any]
Version = tuple[int, int]  # of Keras
Call = tuple[str, int]  # a layer's name, and the number of one of its calls

ALTERNATIVES = (
    "Build the model in Keras 3 and fill it with tfckpt.keras.load_weights(), or run the graph "
    "that tfckpt.freeze() makes of a SavedModel."
)
GRAPH_FILE = "saved_model.pb"
_FILE = "keras_metadata.pb"
_CONSTANT = "_CONSTANT_VALUE"  # stands for the layer in a reference that holds a constant


class Unsupported(Exception):
    """What Keras 3 can't do for a layer. The text follows the layer's name."""


class Metadata:
    """What a checkpoint's SavedModel records. It is empty for a checkpoint that is in none."""

    def __init__(self, contents: Contents) -> None:
        self.folder: Folder | None = None  # the SavedModel's
        self.label = contents.label
        self._texts: dict[int, bytes] = {}
        folders = contents.folders
        if folders and (parent := find_saved_model_around(folders[0], (_FILE, GRAPH_FILE))):
            self._read(parent)
        self.model = self.of(0)
        # TF 2.3 gives 2.4 here, and TF 2.1 gives 2.2. Without a record, assume the last version.
        found = re.match(r"([0-9]{1,9})\.([0-9]{1,9})", str(self.model.get("keras_version")))
        self.version: Version = (int(found[1]), int(found[2])) if found else (2, 99)

    def _read(self, folder: Folder) -> None:
        file = _FILE if folder.has_file(_FILE) else GRAPH_FILE
        source = folder.file(file)
        self.folder, self.label = folder, source.label
        source.verify_container()
        try:
            self._texts = _texts(source[:], in_graph=file != _FILE)
        except Malformed as error:
            raise self.damaged(error.args[0]) from None

    def require_layers(self) -> None:
        """Raise unless this describes a Sequential or functional model."""
        if self.folder is None:
            problem = "it has weights but no model, as it is not in a SavedModel"
        elif not self.model:
            problem = (
                "it has no Keras config, which only Keras 2's model.save() writes. Check that "
                f"{_FILE} was copied whole, if there was one"
            )
        elif not has_layers(self.model):
            name = text.quoted([str(self.model.get("class_name"))])
            problem = f"the model is of the subclass {name}, whose code is not stored"
        else:
            return
        raise InvalidError(f"{problem}. {ALTERNATIVES}", self.label)

    def of(self, number: int) -> Config:
        """What is recorded of one object of the checkpoint. It is empty if nothing is."""
        try:
            found = json.loads(self._texts.get(number) or "{}", object_hook=_decode)
        except RecursionError:
            raise self.damaged("its JSON is nested too deeply") from None
        except (ValueError, KeyError, TypeError):
            raise self.damaged("its JSON doesn't parse") from None
        if not isinstance(found, dict):
            raise self.damaged("its JSON is not an object")
        return found

    def damaged(self, problem: str) -> CorruptCheckpointError:
        message = f"the model's config is damaged: {problem}. {damage.FETCH_AGAIN}"
        return CorruptCheckpointError(message, self.label)


def has_layers(entry: Config) -> bool:
    """Whether this is a Sequential or functional model. Early TF 2 calls the latter `Model`."""
    config = entry.get("config")
    is_model = entry.get("class_name") in ("Sequential", "Functional", "Model")
    return is_model and isinstance(config, dict) and "layers" in config


def name_of(entry: Config) -> str:
    """An entry's name. In a functional model it is beside the config, and the calls use that."""
    return str(entry.get("name") or entry["config"].get("name", entry["class_name"]))


def stored_layers(entries: list[Config], stored: StoredObject) -> dict[str, StoredObject]:
    """The stored object of each entry, by name. The checkpoint has them in the same order."""
    objects = stored.every_layer
    if len(objects) != len(entries):
        # A Sequential model may have its input layer in only one of the two lists.
        entries = [entry for entry in entries if entry["class_name"] != "InputLayer"]
        objects = objects[1:] if len(objects) > len(entries) else objects
    if len(objects) != len(entries):
        raise Unsupported("has other layers than the checkpoint, which may be another model's")
    return {name_of(entry): each for entry, each in zip(entries, objects, strict=True)}


def chain(entries: list[Config]) -> Config:
    """The config of a functional model that calls each entry on the output of the one before.

    The first entry is the input. Any other may occur several times.
    """
    layers: dict[str, Config] = {}
    outputs: list[list[Any]] = []
    for entry in entries:
        name = name_of(entry)
        inbound = layers.setdefault(name, entry | {"name": name, "inbound_nodes": []})[
            "inbound_nodes"
        ]
        output = [name, len(inbound), 0]
        if outputs:
            inbound.append([outputs[-1]])
        outputs.append(output)
    return {"layers": [*layers.values()], "input_layers": outputs[0], "output_layers": outputs[-1]}


def _texts(data: bytes, in_graph: bool) -> dict[int, bytes]:
    if not in_graph:
        return {node.node_id: node.metadata for node in parse(KerasMetadata, data).nodes}
    graphs = parse(SavedModel, data).meta_graphs
    if not graphs:
        return {}
    return dict(enumerate(node.user_object.metadata for node in graphs[0].object_graph_def.nodes))


def _decode(value: Config) -> Any:
    """Undo the encoding of what JSON lacks."""
    match value.get("class_name"):
        case None:
            return value
        case "__tuple__" | "TensorShape":
            return None if value["items"] is None else tuple(value["items"])
        case "__ellipsis__":
            return ...
        case "__numpy__" | "__tensor__":
            return value["config"]["value"]
    # A custom layer may hand its config to Keras, which would import any module that it names.
    value.pop("module", None)
    return value


def calls(config: Config) -> dict[Call, tuple[Any, Config]]:
    """The first and the other arguments of each call that a functional model's outputs depend on.

    A call comes after those that feed it. The config writes a call as its first argument, with a
    reference in place of each tensor: [layer, call number, output number, the other arguments].
    """
    written = {
        entry["name"]: [(call, _other_arguments(call)) for call in entry["inbound_nodes"]]
        for entry in config["layers"]
    }
    # A layer's calls count from 0, but a nested model's mostly count from 1. Something refers to
    # each call, so the lowest number that is referred to is that of the first.
    first: dict[str, int] = {}
    for name, number, *_ in _references([written, config["output_layers"]]):
        first[name] = min(number, first.get(name, number))
    arguments = {
        (name, number): call
        for name in written
        for number, call in enumerate(written[name], first.get(name, 0))
    }

    def sources(value: Any) -> list[Call]:
        return [call for call in referenced_calls(value) if call in arguments]

    needed: dict[Call, list[Call]] = {}
    queue = sources(config["output_layers"])
    for call in queue:
        if call not in needed:
            needed[call] = sources(arguments[call])
            queue += needed[call]
    return {call: arguments[call] for call in graphlib.TopologicalSorter(needed).static_order()}


def referenced_calls(value: Any) -> list[Call]:
    return [(name, number) for name, number, *_ in _references(value)]


def resolve(value: Any, outputs: dict[Call, list[Any]]) -> Any:
    """`value` with a tensor or a constant in place of each reference."""
    return _map(value, lambda to: to[2] if to[0] == _CONSTANT else outputs[to[0], to[1]][to[2]])


def is_called_with(entry: Config, flag: str) -> bool:
    """Whether any call of a functional model's layer sets this argument to True."""
    return any(_other_arguments(call).get(flag) is True for call in entry.get("inbound_nodes", ()))


def input_calls(config: Config) -> list[Call]:
    """A functional model's inputs, in the order in which Keras flattens them."""
    references = config["input_layers"]
    if isinstance(references, dict):
        references = [references[key] for key in sorted(references)]
    return referenced_calls(references)


def _other_arguments(call: Any) -> Config:
    reference = _references(call)[0]
    return dict(reference[3]) if len(reference) == 4 else {}


def _references(value: Any) -> list[list[Any]]:
    found: list[list[Any]] = []
    _map(value, found.append)
    return found


def _map(value: Any, function: Callable[[list[Any]], Any]) -> Any:
    """Apply `function` to each reference in `value`."""
    match value:
        case list([str(), int(), _] | [str(), int(), _, dict()]):
            return function(value)
        case dict():
            return {key: _map(item, function) for key, item in value.items()}
        case list() | tuple():
            return type(value)(_map(item, function) for item in value)
    return value
