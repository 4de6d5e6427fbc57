"""Merge two sets of tensors, and their object graphs."""

from tfckpt.edit.names import refuse_mixture, variable_names, with_first_graph
from tfckpt.errors import InvalidError
from tfckpt.lazy.array import LazyArrays
from tfckpt.objectgraph import keys
from tfckpt.objectgraph.add import add_keys, graft
from tfckpt.objectgraph.graph import Graph
from tfckpt.objectgraph.keys import GRAPH


def merge(first: LazyArrays, second: LazyArrays) -> LazyArrays:
    """As with dicts, a name in both takes its value from the second."""
    result = {**first, **second}
    added = [name for name in second if name not in first and keys.ATTRIBUTES in name]
    if GRAPH not in first and GRAPH in second:
        if plain := [name for name in first if name not in second and keys.ATTRIBUTES not in name]:
            refuse_mixture(plain)
        # Start from the side that has a graph.
        return merge(second, {name: array for name, array in first.items() if name not in second})
    if GRAPH not in first:
        return with_first_graph(first, result)
    _refuse_near_misses(first, [name for name in second if name not in first])
    if added or GRAPH in second:
        graph = Graph.of(first)
        if GRAPH in second:
            graft(graph, Graph.of(second))
        owned = {name for owner in graph.owners(added) for name in owner.names}
        add_keys(graph, [name for name in added if name not in owned])
        result[GRAPH] = graph.to_array()
    return result


def _refuse_near_misses(arrays: LazyArrays, added: list[str]) -> None:
    """Refuse `dense/kernel` where that variable has a longer key: it would not replace it."""
    if plain := {name for name in added if keys.ATTRIBUTES not in name}:
        for stored, readable in variable_names(arrays).items():
            for name in plain & {readable, keys.plain(stored)}:
                raise InvalidError(
                    f"TensorFlow would ignore it. To replace that variable, name it '{stored}'.",
                    tensor=name,
                )
