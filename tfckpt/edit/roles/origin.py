"""Roles that come from the file that a tensor was opened from, and follow it through edits.

Say the graph beside a checkpoint shows that `w/policy` is a slot of `w`. After a rename to `a` and
`b`, nothing in the names tells that, so each view remembers which stored tensor a name stands for.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tfckpt.edit.roles import objects
from tfckpt.edit.roles.named import Roles, by_names
from tfckpt.errors import CheckpointError, DeniedError, NoRoomError, ReplacedError, StorageError
from tfckpt.lazy.array import LazyArrays
from tfckpt.messages.recognition import identify
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.storage.source import Source
from tfckpt.util.locks import cached_property

FindGraph = Callable[[], Source | None]  # gives the graph beside a checkpoint; it must pickle

# A larger graph is not parsed, as a listing would take many seconds. Text parses far more slowly.
MAX_BINARY, MAX_TEXT = 16_000_000, 4_000_000


class _Stored:
    """A checkpoint as it was opened. All of its views share it, so a graph is parsed only once."""

    def __init__(self, arrays: LazyArrays, find_graph: FindGraph) -> None:
        self.arrays, self._find_graph = arrays, find_graph
        self._roles: Roles | None = None

    def roles(self) -> Roles:
        if self._roles is None:
            try:
                self._roles = self._classify()
            except (CheckpointError, MemoryError) as error:  # the names still tell most roles
                return Roles(set(), {}, unread=_if_temporary(error))
        return self._roles

    @cached_property
    def by_names(self) -> Roles:
        return by_names({name: array.shape for name, array in self.arrays.items()})

    def _classify(self) -> Roles:
        if GRAPH in self.arrays:
            return objects.classify(self.arrays)
        if (source := self._find_graph()) is not None:
            return _from_graph(source, self.arrays)
        constants = {name for name, array in self.arrays.items() if not array.is_weight}
        return Roles(set(), {}, constants=constants)


def _if_temporary(error: Exception) -> CheckpointError | None:
    """The error if a retry may succeed, or else None.

    An edit must not fall back on guessed roles after such an error, or its result would vary by
    luck.
    """
    if isinstance(error, DeniedError | NoRoomError):
        return None
    return error if isinstance(error, StorageError | ReplacedError) else None


class Origin(NamedTuple):
    """One of the opened checkpoints that a view's tensors come from."""

    stored: _Stored
    names: Mapping[str, str] | None = None  # each remaining tensor's current name; None if unedited

    @classmethod
    def of(cls, arrays: LazyArrays, find_graph: FindGraph) -> Origin:
        return cls(_Stored(arrays, find_graph))

    def renamed(self, name_map: Mapping[str, str | None]) -> Origin:
        moved = ((stored, name_map.get(name)) for stored, name in self._current().items())
        return self._replace(names={stored: name for stored, name in moved if name is not None})

    def roles(self, present: LazyArrays) -> Roles:
        """What the file says of those of its tensors that are present, by their current names."""
        roles = self.stored.roles()
        if present is not self.stored.arrays and GRAPH not in self.stored.arrays:
            # A rename or a transpose can hide what the stored names and shapes showed.
            guess = self.stored.by_names
            roles = roles._replace(
                optimizer=roles.optimizer | guess.optimizer,
                counters=roles.counters | guess.counters,
            )
        if not any(roles):
            return roles
        now = {stored: name for stored, name in self._current().items() if name in present}
        averages: dict[str, str | None] = {}
        for average, variable in roles.averages.items():
            # If an average was renamed and its variable dropped, the average has taken the
            # variable's place, and counts as an average no more.
            if average in now and (variable in now or now[average] == average):
                averages[now[average]] = None if variable is None else now.get(variable)
        return Roles(
            {now[name] for name in roles.optimizer if name in now},
            averages,
            {now[name] for name in roles.weights if name in now},
            {now[name] for name in roles.constants if name in now},
            {now[name] for name in roles.ambiguous if name in now},
            roles.unread,
            {now[name] for name in roles.metrics if name in now},
            {now[name] for name in roles.counters if name in now},
        )

    def _current(self) -> Mapping[str, str]:
        return {name: name for name in self.stored.arrays} if self.names is None else self.names


def _from_graph(source: Source, arrays: LazyArrays) -> Roles:
    """The roles that the update ops of a TF1 graph prove, whatever the optimizer was called."""
    from tfckpt.graphdef.load import load
    from tfckpt.graphdef.roles import training_state

    _, is_text = identify(source) or (None, False)
    if source.size > (MAX_TEXT if is_text else MAX_BINARY):
        return Roles(set(), {})
    found = training_state(load(source), arrays)
    # The graph may be stale, or another model's. An average must at least fit its variable.
    pairs = {a: v for a, v in found.averages.items() if arrays[a].shape == arrays[v].shape}
    return Roles(found.optimizer, dict(pairs), found.weights, counters=found.counters)
