"""What a graph's parts mean. Freezing builds on this.

variables    each variable's key in the checkpoint, which `restores` reads from the Savers
roles        which variables are weights, optimizer state or moving averages
signatures   a SavedModel's named inputs and outputs
forward      the forward pass: the nodes that depend on an input, without the machinery of training
guess        the likely inputs and outputs of a graph that has no signature
"""
