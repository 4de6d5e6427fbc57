"""Freezing: `passes.PASSES` change one `model.Model` in turn, and `write` streams the result.

Start with passes.py and model.py. The passes read no weights but training flags and batch norm's
moving averages.
"""
