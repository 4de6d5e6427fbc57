"""The object graph: the tree of Python objects that a TensorFlow 2 checkpoint stores as a tensor.

TensorFlow restores by walking this graph, not by matching names. So an edit that renames, drops or
adds tensors must change the graph to match, or refuse: no variable may silently go unrestored.

keys.py parses names, graph.py holds the graph and bounds its size, and add.py adds to it.
rename.py applies new names, and move.py moves the objects to the paths that those names spell.
"""
