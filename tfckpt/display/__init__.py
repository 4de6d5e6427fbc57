"""Checkpoints and tensors as people see them, in a terminal or a notebook.

Every name and string from a file is escaped here, and a view of a huge tensor reads only a sample.
"""
