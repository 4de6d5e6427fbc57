"""Tell weights from optimizer state and moving averages, by structure. When unsure: a weight."""

from collections.abc import Mapping
from typing import NamedTuple

from tfckpt.edit.roles import named, objects
from tfckpt.lazy.array import LazyArrays
from tfckpt.lazy.dtypes import Shape
from tfckpt.objectgraph.graph import Graph
from tfckpt.objectgraph.keys import GRAPH


class Roles(NamedTuple):
    optimizer: set[str]
    averages: dict[str, str | None]  # each average's variable, if that is there

    def of(self, name: str) -> str:
        if name in self.optimizer:
            return "optimizer"
        if name in self.averages:
            return "moving averages"
        return "object graph" if name == GRAPH else "model"


def classify(arrays: LazyArrays) -> Roles:
    shapes = {name: array.shape for name, array in arrays.items()}
    if GRAPH not in arrays:
        return by_names(shapes)
    return Roles(*objects.state_and_averages(Graph.of(arrays), shapes))


def by_names(shapes: Mapping[str, Shape]) -> Roles:
    """For a checkpoint without a graph."""
    return Roles(named.state(shapes), named.averages(shapes))
