"""Find the vocabulary of a lookup layer, which Keras 2 keeps apart from its config and weights.

Up to TF 2.5, the layer's table is in the checkpoint. Later versions store it as two constants in
saved_model.pb, the keys and the values, which the table's function `_initialize` captures.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tfckpt.graphdef import constants
from tfckpt.graphdef.load import GraphFile
from tfckpt.keras.metadata import Config, Unsupported
from tfckpt.keras.rebuild.trace import find_traces
from tfckpt.keras.stored import StoredObject
from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.dtypes import Array


def arguments(
    config: Config,
    stored: StoredObject,
    graph: GraphFile | None,
    read: Callable[[list[LazyArray]], list[Array]],
) -> Config:
    """The config, with the stored `vocabulary` and `idf_weights`."""
    lookup = stored.find("_lookup_layer") or stored.find("_index_lookup_layer") or stored
    mode = config.get("output_mode", "int")
    if early := lookup.find("_table"):
        table = early.tensors if mode == "int" else []  # other modes ordered columns differently
    else:
        table = _find_table_constants(lookup.find("lookup_table"), graph)
    if len(table) != 2:
        if isinstance(config.get("vocabulary"), list | tuple):
            return config
        raise Unsupported("has a vocabulary from a file, or none that tfckpt can read")

    tokens, indices = read(table[::-1] if config.get("invert") else table)
    vocabulary: list[Any] = tokens[np.argsort(indices)].tolist()
    if tokens.dtype == object:
        with contextlib.suppress(UnicodeDecodeError):  # Keras takes bytes too
            vocabulary = [token.decode() for token in vocabulary]
    if early:  # its table may start with the special tokens, which Keras adds by itself
        special = config.get("mask_token", ""), config.get("oov_token", "[UNK]")
        vocabulary = [token for token in vocabulary if token not in special]
    config = config | {"vocabulary": vocabulary}
    if mode == "int":  # early versions set this flag by default, and ignored it in this mode
        config["pad_to_max_tokens"] = False
    if weights := lookup.find("idf_weights"):
        # The weights start with those of the unknown tokens, which the table leaves out.
        unknown = [config.get("oov_token", "[UNK]")] * config.get("num_oov_indices", 1)
        config["vocabulary"] = unknown + vocabulary
        config["idf_weights"] = read(weights.tensors)[0][: len(config["vocabulary"])].tolist()
    return config


def _find_table_constants(table: StoredObject | None, graph: GraphFile | None) -> list[LazyArray]:
    """The constants that fill a table."""
    if table is None or graph is None:
        return []
    objects = graph.meta.object_graph_def
    names = [
        objects.nodes[number].constant.operation
        for name in find_traces(graph, table.number, "_initialize")
        for number in objects.concrete_functions[name].bound_inputs
    ]
    tensors = (graph.nodes[name].attr("value").tensor for name in names if name)
    return [constants.array(tensor, graph.source) for tensor in tensors]
