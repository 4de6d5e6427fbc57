"""The message classes of proto/graph.proto. The stub beside this file gives their types."""

from tfckpt.messages.pool import message_classes

globals().update(message_classes("graph.binpb", "graph.proto"))
