"""Edits: functions from one mapping of lazy arrays to another.

An edit reads no weights and leaves its input as it is. names.py selects, renames and merges,
values.py casts and averages, and roles/ tells weights from optimizer state and moving averages.
"""
