"""The verbs of the public API, a file for each, and the modules that only they need.

Each verb takes paths or open checkpoints, and works on lazy arrays. A verb that writes stages its
files first and then hands them to commit.py, so a failure at any point loses nothing.
"""
