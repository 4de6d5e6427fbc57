"""Check that a graph works with a new shape of its inputs, and free its batch size.

TensorFlow stores a size that it knows as a constant, with no link to the input that it came from.
So a changed axis may pass only through the ops that have a rule here, and anything else is refused.

    sizes    what is known of an axis and of a tensor, and how two axes are matched
    walk     runs the rules over the graph, its loops and its functions
    apply    changes the graph by what the walk found

The other modules hold the rules. Importing them puts each into `sizes.RULES`.
"""

from tfckpt.graphs.freeze.resize import elementwise, layers, lists, moves, reshape  # noqa: F401
