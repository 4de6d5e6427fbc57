"""Roles from the update ops of a TensorFlow 1 graph, whatever the optimizer was called."""

from tfckpt.edit.roles.base import Roles
from tfckpt.lazy.array import LazyArrays
from tfckpt.storage.source import Source

# A larger graph is not parsed, as a listing would take many seconds. Text parses far more slowly.
MAX_BINARY, MAX_TEXT = 16_000_000, 4_000_000


def classify(source: Source, arrays: LazyArrays) -> Roles:
    """The roles that the graph in this file proves. Raises a CheckpointError if it is no graph."""
    from tfckpt.graphdef.load import HEAD_SIZE, identify, load
    from tfckpt.graphdef.summary.roles import training_state

    _, is_text = identify(source[:HEAD_SIZE]) or (None, False)
    if source.size > (MAX_TEXT if is_text else MAX_BINARY):
        return Roles(set(), {})
    found = training_state(load(source), arrays)
    # The graph may be stale, or another model's. An average must at least fit its variable.
    pairs = {a: v for a, v in found.averages.items() if arrays[a].shape == arrays[v].shape}
    return Roles(found.optimizer, dict(pairs), found.weights)
