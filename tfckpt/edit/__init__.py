"""Edits: functions from one mapping of arrays to another. None reads a weight."""
