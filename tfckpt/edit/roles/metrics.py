"""Which objects of an object-based checkpoint are Keras metrics.

A checkpoint records no classes. A SavedModel lists its metrics, but elsewhere only the names of
their variables tell them from layers.
"""

import re
from collections.abc import Iterator, Mapping

from tfckpt.lazy.array import LazyArrays
from tfckpt.objectgraph.graph import ObjectGraph, ObjectNode, Owner

LAYER = re.compile(r"(layer|layer_with_weights)-([0-9]{1,9})")  # a model's name for each layer
_OF_METRICS = {
    *("_total", "_count", "total_cm", "total_confusion_matrix"),
    *("true_positives", "true_negatives", "false_positives", "false_negatives"),
    *("num_samples", "squared_sum", "total_mse"),
}
_AMBIGUOUS = {"total", "count", "accumulator", "sum", "residual"}  # a layer may have these too


def find_layers(graph: ObjectGraph) -> set[ObjectNode]:
    children = (child for node in graph.nodes for child in node.children.items())
    return {child for name, child in children if LAYER.fullmatch(name)}


def metric_variables(
    graph: ObjectGraph, owners: Mapping[ObjectNode, Owner], arrays: LazyArrays
) -> Iterator[ObjectNode]:
    layers, names = find_layers(graph), _OF_METRICS | _AMBIGUOUS
    for node in graph.nodes:
        if (keras_api := node.children.get("keras_api")) and "metrics" in keras_api.children:
            for metric in keras_api.children["metrics"].children.values():
                yield from metric.children.values()
        if node not in layers and node.has_only_variables(names):
            own = {name: owners[child] for name, child in node.children.items() if child in owners}
            if _is_metric(own, arrays):
                yield from node.children.values()


def _is_metric(variables: Mapping[str, Owner], arrays: LazyArrays) -> bool:
    if not variables.keys() <= _AMBIGUOUS:
        return True
    if any(arrays[v.names[0]].shape for name, v in variables.items() if name != "accumulator"):
        return False
    if "count" in variables and len(variables) > 1:
        return True
    # A weight that a layer makes in `build` is named after that layer, as in `scale/total`.
    in_layer = any("/" in variable.attribute.full_name for variable in variables.values())
    return not in_layer and variables.keys().isdisjoint(["sum", "residual"])
