"""Roles that come from the file that a tensor was opened from, and follow it through edits.

Say the graph beside a checkpoint shows that `w/policy` is a slot of `w`. After a rename to `a` and
`b`, nothing in the names tells that, so each view remembers which stored tensor a name stands for.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

from tfckpt.edit.roles import objects
from tfckpt.edit.roles.base import Roles
from tfckpt.errors import CheckpointError
from tfckpt.lazy.array import LazyArrays
from tfckpt.objectgraph.keys import GRAPH

GraphRoles = Callable[[LazyArrays], Roles]  # reads the graph beside a checkpoint; picklable


class _Stored:
    """A checkpoint as it was opened. All of its views share it, so a graph is parsed only once."""

    def __init__(self, arrays: LazyArrays, graph_roles: GraphRoles) -> None:
        self.arrays, self._graph_roles = arrays, graph_roles
        self._roles: Roles | None = None

    def roles(self) -> Roles:
        if self._roles is None:
            read = objects.classify if GRAPH in self.arrays else self._graph_roles
            try:
                self._roles = read(self.arrays)
            except CheckpointError:  # the names still tell most roles
                return Roles(set(), {})
        return self._roles


class Origin(NamedTuple):
    """One of the opened checkpoints that a view's tensors come from."""

    stored: _Stored
    names: Mapping[str, str] | None = None  # each remaining tensor's current name; None if unedited

    @classmethod
    def of(cls, arrays: LazyArrays, graph_roles: GraphRoles) -> Origin:
        return cls(_Stored(arrays, graph_roles))

    def renamed(self, name_map: Mapping[str, str | None]) -> Origin:
        moved = ((stored, name_map.get(name)) for stored, name in self._current().items())
        return self._replace(names={stored: name for stored, name in moved if name is not None})

    def roles(self, present: Container[str]) -> Roles:
        """What the file says of those of its tensors that are present, by their current names."""
        roles = self.stored.roles()
        if not any(roles):
            return roles
        now = {stored: name for stored, name in self._current().items() if name in present}
        averages: dict[str, str | None] = {}
        for average, variable in roles.averages.items():
            # An average that was renamed and has lost its variable now stands in for that variable.
            if average in now and (variable in now or now[average] == average):
                averages[now[average]] = None if variable is None else now.get(variable)
        return Roles(
            {now[name] for name in roles.optimizer if name in now},
            averages,
            {now[name] for name in roles.weights if name in now},
            {now[name] for name in roles.constants if name in now},
        )

    def _current(self) -> Mapping[str, str]:
        return {name: name for name in self.stored.arrays} if self.names is None else self.names
