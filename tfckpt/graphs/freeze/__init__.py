"""Freezing: `passes.PASSES` change one `model.Model` in turn, and `write` streams the result.

Start with passes.py and model.py. No pass reads a weight.
"""
