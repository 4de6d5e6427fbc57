"""Figures from the values of lazy arrays: the statistics of one, and the distance between two."""
