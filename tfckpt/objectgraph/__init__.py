"""The object graph."""
