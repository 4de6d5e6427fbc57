"""The result of classifying a checkpoint's tensors."""

import copy
from collections.abc import Set
from typing import NamedTuple

from tfckpt.errors import CheckpointError
from tfckpt.objectgraph.keys import GRAPH


class Roles(NamedTuple):
    optimizer: set[str]  # slots, counters and settings
    averages: dict[str, str | None]  # each moving average and its variable, if that is there
    weights: Set[str] = frozenset()  # those that a graph proves to be weights, whatever their names
    constants: Set[str] = frozenset()  # a frozen graph's shapes, axes and the like
    ambiguous: Set[str] = frozenset()  # the averages whose name fits several variables
    unread: CheckpointError | None = None  # why the graph was not used: the rest is a guess

    def of(self, name: str) -> str:
        if name in self.optimizer:
            return "optimizer"
        if name in self.averages:
            return "moving averages"
        if name in self.constants:
            return "other constants"
        return "object graph" if name == GRAPH else "model"

    def certain(self) -> "Roles":
        """These roles, for an edit that must not act on a guess."""
        if self.unread:
            raise copy.copy(self.unread)
        return self
