"""The sorted table that a V2 index and a whole V1 file are stored in.

    table    data block ... | metaindex block | index block | footer
    footer   metaindex handle | index handle | zeros to 40 bytes | 8-byte magic number
    handle   varint offset | varint size, not counting the block's trailer
    trailer  compression byte | u32 masked CRC-32C of the block and that byte

The index block maps a key that is no smaller than any in a data block to that block's handle.
"""

MAGIC = bytes.fromhex("57fb808b247547db")
FOOTER_SIZE = 48
TRAILER_SIZE = 5
PLAIN, SNAPPY = 0, 1
RESTART_INTERVAL = 16  # entries, in the data blocks that TensorFlow writes
