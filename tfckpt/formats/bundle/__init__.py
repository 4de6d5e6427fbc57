"""V2, the tensor bundle. A checkpoint with the prefix P is these files:

    P.index                 a table (see ../sstable) that says where each tensor lies
    P.data-00000-of-00002   the shards, by their number and their count: the tensors' data end to
    P.data-00001-of-00002   end, with zeros in between only if the writer was asked to align them

The values in the table are protobuf messages, declared in proto/messages.proto. By field number:

    empty key       header   1 num_shards, 2 endianness (0 little, 1 big), 3 version
    tensor's name   entry    1 dtype, 2 shape, 3 shard_id, 4 offset, 5 size, 6 crc32c, 7 slices
                    version  1 producer, 2 min_consumer (refuse more than 1), 3 bad_consumers
                    shape    2 axes, each with 1 size
                    slice    1 axes, each with 1 start and 2 length, which a whole axis lacks

`crc32c` is a fixed32, and the other numbers are varints. tfckpt/lazy/dtypes.py numbers the dtypes:
1 is float32, 3 int32, 7 string, 9 int64 and 21 variant.

A tensor's data is the `size` bytes at `offset` in the shard `shard_id`. Numbers are stored raw, in
C order and in the header's byte order, and take at least a byte each. `crc32c` is the masked
CRC-32C of the stored bytes. Strings and variants have layouts of their own.

A partitioned tensor is stored in slices. Its entry has the dtype, the full shape and the list of
slices, but no data. Each slice has an ordinary entry, under a key that starts with a zero byte and
encodes the name and the slice. V1 has the same keys, so ../protos.py describes and makes them.

    index.py      the header and the entries
    reader.py     from entries to arrays
    writer.py     from arrays to entries
    varlen.py     strings and variants
    shards.py     opening the data files
    parts.py      a save that TensorFlow did not finish
    diagnosis.py  why a data file doesn't match its index
    bulk.py       a faster way through very many entries, with the same results
"""
