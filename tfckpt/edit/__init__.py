"""Edits: functions from one mapping of pieces to another. None reads a weight."""
