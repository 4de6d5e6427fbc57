"""Tools for a model's graph: summarize it, and freeze it. The core imports nothing from here.

read_graph          `tfckpt.read_graph`. It fills in a `summary`, which `view` lays out for people
freeze_graph        `tfckpt.freeze`, which runs the passes of freeze/
find_graph          from a path to a graph and its weights
signatures          a SavedModel's named inputs and outputs
forward             the forward pass: the nodes that depend on an input, without training
guess               the likely inputs and outputs of a graph that has no signature
queues              the inputs that a training graph takes from its input pipeline
saved_model_folder  putting a new SavedModel's files in place
"""
