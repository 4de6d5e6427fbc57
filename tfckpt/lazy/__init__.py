"""Lazy arrays: what every reader yields, every edit maps and every writer consumes.

A `LazyArray` (array.py) has a dtype and a shape, and reads the values in any box when asked.
One that lies in a file refers to a `ByteRange`, and gets its bytes only through a `ReadContext`
(both in context.py), which verifies their checksums. stream.py goes through many arrays
on threads and in bounded memory, and load.py turns them into NumPy arrays.
bulk.py does the same faster for very many tiny arrays.

Nothing here knows a file format.
"""
