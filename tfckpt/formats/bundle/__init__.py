"""V2, the tensor bundle. A checkpoint with the prefix P is these files:

    P.index                 a table (see ../sstable) that says where each tensor lies
    P.data-00000-of-00002   the shards: the tensors' data end to end, with nothing in between
    P.data-00001-of-00002

The values in the table are protobuf messages, declared in proto/messages.proto:

    empty key       BundleHeaderProto  1 num_shards, 2 endianness, 3 version
    tensor's name   BundleEntryProto   1 dtype, 2 shape, 3 shard_id, 4 offset, 5 size, 6 crc32c,
                                       7 slices

A tensor's data is the `size` bytes at `offset` in the shard `shard_id`. Numbers are stored raw, in
C order and in the header's byte order, and `crc32c` is the masked CRC-32C of the stored bytes.
Strings and variants have layouts of their own.

A partitioned tensor is stored in slices, each of them a start and a length on every axis. The entry
of that tensor has no data: it has the dtype, the full shape and the list of slices. Each slice has
an ordinary entry, under a key that ../protos.py makes from the tensor's name and the slice.

    index.py      the header and the entries
    reader.py     from entries to arrays
    writer.py     from arrays to entries
    varlen.py     strings and variants
    shards.py     opening the data files
    parts.py      a save that TensorFlow did not finish
    diagnosis.py  why a data file doesn't match its index
    bulk.py       a faster way through very many entries, with the same results
"""
