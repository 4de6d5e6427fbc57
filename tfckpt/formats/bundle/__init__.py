"""V2, the tensor bundle.

    P.index                 a table: "" -> BundleHeaderProto, name -> BundleEntryProto
    P.data-00000-of-0000N   the tensors end to end, with no framing and no alignment

An entry gives a tensor's dtype, shape, shard, offset, size and masked CRC-32C. A partitioned
tensor's entry lists slices instead, and each slice has an entry of its own under a slice key.
"""
