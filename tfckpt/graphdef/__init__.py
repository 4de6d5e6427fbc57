"""TensorFlow's computation graphs. They are only read here; graphs/ has the tools that use them.

    load         a file as a `GraphFile`; `binary` and `textual` parse it
    nodes        the immutable `Node`, and the walks over nodes
    op_defs      what each op produces; `families` groups their names
    functions    TF2's functions as nodes; `inline` puts them in the place of their calls
    flow         where a node lies in TF1's conds and loops
    constants    the values of Const nodes
    variables    each variable's key in the checkpoint, which `restores` reads from the Savers
    roles        which variables are weights, optimizer state or moving averages

Code below `load` raises errors that name a node. `GraphFile.errors` adds the file's name.
"""
