"""Edits: functions from one mapping of lazy arrays to another.

An edit reads no weights and leaves its input as it is. names.py selects, renames and merges, and
values.py casts. transpose.py, squeeze.py and ema.py hold the other edits. globs.py finds the
tensors that a glob means, and roles/ tells weights from optimizer state and moving averages.
"""
