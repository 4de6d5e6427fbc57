"""The sorted table that a V2 index and a whole V1 file are stored in. It is LevelDB's format.

A table maps keys to values, both of them bytes. It is read from its end:

    table    data block ... | metaindex block | index block | footer
    footer   metaindex handle | index handle | zeros to 40 bytes | 8-byte magic number
    handle   varint offset of a block | varint size of that block, without its trailer
    trailer  after each block: compression byte | u32 masked CRC-32C of the block and that byte

The data blocks hold the entries, in the order of their keys. The index block has an entry for each
data block: the value is that block's handle, and the key is no smaller than any key in that block.
TensorFlow leaves the metaindex block empty.

A u32 is little-endian, and a varint is protobuf's. To mask a CRC, rotate it right by 15 bits and
add 0xa282ead8, modulo 2^32.

    reader.py     the footer, one block, and the whole table
    block.py      the entries inside a block
    builder.py    writing a table
    diagnosis.py  why a table could not be read
    bulk.py       a faster way through very many entries, with the same results
"""

MAGIC = bytes.fromhex("57fb808b247547db")
FOOTER_SIZE = 48
TRAILER_SIZE = 5
PLAIN, SNAPPY = 0, 1  # the compression byte
RESTART_INTERVAL = 16  # entries, in the data blocks that TensorFlow writes
