"""The message classes of proto/messages.proto. The stub beside this file gives their types."""

from tfckpt.messages.pool import message_classes

globals().update(message_classes("descriptor.binpb", "messages.proto"))
