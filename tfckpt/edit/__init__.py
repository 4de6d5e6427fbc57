"""Edits: functions from one mapping of lazy arrays to another.

An edit reads no weights and leaves its input as it is. names.py selects, renames and merges, and
values.py casts. transpose.py and ema.py hold one edit each. roles/ tells weights from optimizer
state and moving averages.
"""
