"""Build message classes from descriptor bytes.

Generated `_pb2.py` files load on few protobuf versions. Descriptor bytes load on all of them, and
a private pool cannot clash with TensorFlow's messages.
"""

import os
from typing import Any

from google.protobuf import descriptor_pool, message_factory


def packaged(name: str) -> bytes:
    """The content of a file beside this one."""
    with open(os.path.join(os.path.dirname(__file__), name), "rb") as file:
        return file.read()


def message_classes(descriptor_file: str, proto_file: str) -> dict[str, type]:
    pool: Any = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(packaged(descriptor_file))
    factory: Any = message_factory
    if hasattr(factory, "GetMessageClass"):
        build = factory.GetMessageClass
    else:  # protobuf before 4.22
        build = factory.MessageFactory(pool).GetPrototype

    def with_nested(descriptor: Any) -> type:
        message: type = build(descriptor)
        for nested in descriptor.nested_types:  # protobuf 3 leaves this to generated code
            setattr(message, nested.name, with_nested(nested))
        return message

    descriptors = pool.FindFileByName(proto_file).message_types_by_name
    return {name: with_nested(descriptor) for name, descriptor in descriptors.items()}
