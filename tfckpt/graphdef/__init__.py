"""TensorFlow's computation graphs. They are read and rewritten here, and never run.

    reading     load (binary, textual), nodes, ops, functions, flow, constants, weights
    meaning     variables and restores (the checkpoint's keys), roles, signatures, guess
    freezing    freezer, which takes these steps in turn:
                  prune, inline, startup and tables, retype and rewrite (handles),
                  hazards (ordering), clean, bindings (values), leftovers
                and then write

Code below `load` raises errors that name a node. `GraphFile.errors` adds the file's name.
"""
