"""TensorFlow's computation graphs. They are read and rewritten here, and never run.

    reading      load (with binary and text), nodes, ops, functions, constants, weights
    meaning      variables and restores (checkpoint keys), roles, signatures, flow, guess, summary
    freezing     freezer, which calls prune, inline, resources, rewrite, hazards, clean and write

Code below `load` raises errors that name a node. `GraphFile.errors` adds the file's name.
"""
