"""TensorFlow's computation graphs. They are read and rewritten here, and never run.

    load         a file as a `GraphFile`; `binary` and `textual` parse it
    nodes        the immutable `Node`, and the walks over nodes
    ops          what each op produces; `families` groups their names
    functions    TF2's functions as nodes; `inline` puts them in the place of their calls
    flow         where a node lies in TF1's conds and loops
    constants    the values of Const nodes
    summary/     what the graph's parts mean
    freeze/      turning the variables into constants

Code below `load` raises errors that name a node. `GraphFile.errors` adds the file's name.
"""
