"""A second writer of tables, bundles and V1 files, which shares no code with tfckpt.

It makes what TensorFlow can read but won't write, and nonsense under valid checksums.
"""

import struct
from pathlib import Path

import crc32c
import numpy as np
import snappy

MAGIC = bytes.fromhex("57fb808b247547db")
DTYPES = {
    "float32": 1,
    "float64": 2,
    "int32": 3,
    "uint8": 4,
    "int16": 5,
    "int8": 6,
    "object": 7,
    "complex64": 8,
    "int64": 9,
    "bool": 10,
    "bfloat16": 14,
    "uint16": 17,
    "complex128": 18,
    "float16": 19,
    "variant": 21,
    "uint32": 22,
    "uint64": 23,
}
V1_FIELDS = {1: 5, 2: 6, 7: 8, 8: 9, 9: 10, 10: 11, 18: 12, 19: 13}  # by dtype; the others use 7
WHOLE = None  # the extent of a whole axis; any other is (start, length)


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    return varint(number << 3) + varint(value)


def checksum(data, order="<"):
    crc = crc32c.crc32c(data)
    return struct.pack(order + "I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def block(items):
    """Every entry is a restart, and they stay in the order given."""
    body, restarts = bytearray(), []
    for key, value in items:
        restarts.append(len(body))
        body += b"\0" + varint(len(key)) + varint(len(value)) + key + value
    restarts = restarts or [0]
    return bytes(body) + struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))


def table_of_blocks(blocks, compress=False):
    """A table of (last key, stored bytes, compression type)."""
    out = bytearray()

    def put(stored, kind):
        handle = varint(len(out)) + varint(len(stored))
        out.extend(stored + bytes([kind]) + checksum(stored + bytes([kind])))
        return handle

    index = block([(key, put(stored, kind)) for key, stored, kind in blocks])
    handles = put(block([]), 0) + put(snappy.compress(index) if compress else index, int(compress))
    return bytes(out) + handles.ljust(40, b"\0") + MAGIC


def table(items, per_block=1000, compress=False):
    groups = [items[i : i + per_block] for i in range(0, len(items), per_block)]
    pack = snappy.compress if compress else bytes
    return table_of_blocks([(r[-1][0], pack(block(r)), int(compress)) for r in groups], compress)


def shape(dims):
    return b"".join(field(2, field(1, size)) for size in dims)


def extents(box):
    return b"".join(field(1, field(1, e[0]) + field(2, e[1]) if e else b"") for e in box)


def slice_key(name, box):
    key = b"\0" + name.encode() + b"\0\1" + (bytes([1, len(box)]) if box else b"\0")
    for number in (n for extent in box for n in extent or (0, -1)):
        size = max(number, ~number).bit_length() // 7 + 1
        top_bits = int("1" * size + "0" * 7 * size, 2)
        key += (number % 256**size ^ top_bits).to_bytes(size, "big")
    return key


def cut(array, box):
    return array[(*(slice(e[0], sum(e)) if e else slice(None) for e in box), ...)]


def version(min_consumer=0, bad=()):
    return field(1, 1) + field(2, min_consumer) + b"".join(field(3, number) for number in bad)


def header(shards=1, endianness=0, versions=None):
    return field(1, shards) + field(2, endianness) + field(3, versions or version())


def entry(dtype=1, dims=(), shard=0, offset=0, size=0, crc=bytes(4), slices=()):
    place = field(3, shard) + field(4, offset) + field(5, size) + b"\x35" + crc
    boxes = b"".join(field(7, extents(box)) for box in slices)
    return field(1, dtype) + field(2, shape(dims)) + (boxes or place)


def stored(array, order="<"):
    """An array's bytes in a data file, and its entry's checksum."""
    if array.dtype == object:
        lengths = struct.pack(f"{order}{array.size}I", *map(len, array.flat))
        rest = checksum(lengths, order) + b"".join(array.flat)
        return b"".join(varint(len(s)) for s in array.flat) + rest, checksum(lengths + rest)
    width = array.itemsize // (2 if array.dtype.kind == "c" else 1)
    data = np.frombuffer(array.tobytes(), f"<u{width}").astype(f"{order}u{width}").tobytes()
    return data, checksum(data)


def stored_variant(messages):
    data = covered = b""
    for message in messages:
        covered += struct.pack("<Q", len(message)) + message
        data += varint(len(message)) + message + checksum(covered)
        covered += checksum(covered)
    return data, checksum(covered)


def bundle_parts(tensors, boxes=None, shards=1, order="<"):
    """The index's items by key, and the data files. Pieces are dealt to the shards in turn."""
    items, data, turn = {b"": header(shards, int(order == ">"))}, [b""] * shards, 0
    for name, array in tensors.items():
        dtype, pieces = DTYPES[array.dtype.name], {name.encode(): array}
        if name in (boxes or {}):
            items[name.encode()] = entry(dtype, array.shape, slices=boxes[name])
            pieces = {slice_key(name, box): cut(array, box) for box in boxes[name]}
        for key, piece in pieces.items():
            (raw, crc), shard, turn = stored(piece, order), turn % shards, turn + 1
            items[key] = entry(dtype, piece.shape, shard, len(data[shard]), len(raw), crc)
            data[shard] += raw
    return items, data


def write_bundle(prefix, index, data):
    Path(f"{prefix}.index").write_bytes(index)
    for number, contents in enumerate(data):
        Path(f"{prefix}.data-{number:05}-of-{len(data):05}").write_bytes(contents)
    return str(prefix)


def bundle(prefix, tensors, boxes=None, shards=1, order="<", edits=None, **layout):
    """Write a V2 checkpoint. `edits` replace items of its index, or with None remove them."""
    items, data = bundle_parts(tensors, boxes, shards, order)
    return write_bundle(prefix, table(_edited(items, edits), **layout), data)


def v1_values(array, fields=1):
    """A TensorProto with the values packed in that many fields, or for 0 unpacked."""
    number = V1_FIELDS.get(DTYPES[array.dtype.name], 7)
    if array.dtype == object:
        return b"".join(field(number, item) for item in array.flat)
    if array.dtype.kind in "fc" and array.itemsize > 2:
        width, data = array.itemsize // (2 if array.dtype.kind == "c" else 1), array.tobytes()
        values = [data[i : i + width] for i in range(0, len(data), width)]
        wire_type = {4: 5, 8: 1}[width]
    else:
        integers = array.view(np.uint16) if array.dtype.kind == "f" else array
        values, wire_type = [varint(int(n)) for n in integers.flat], 0
    if not fields:
        return b"".join(varint(number << 3 | wire_type) + value for value in values)
    step = len(values) // fields + 1
    return b"".join(field(number, b"".join(values[i * step :][:step])) for i in range(fields))


def v1_listing(name, dtype, dims, boxes):
    slices = b"".join(field(4, extents(box)) for box in boxes)
    return field(1, field(1, name.encode()) + field(2, shape(dims)) + field(3, dtype) + slices)


def v1_slice(name, box, values):
    return field(2, field(1, name.encode()) + field(2, extents(box)) + field(3, values))


def v1_items(tensors, boxes=None, fields=1, listed=b"", versions=b"\x08\x01"):
    items = {}
    for name, array in tensors.items():
        own = (boxes or {}).get(name, [(WHOLE,) * array.ndim])
        listed += v1_listing(name, DTYPES[array.dtype.name], array.shape, own)
        for box in own:
            items[slice_key(name, box)] = v1_slice(name, box, v1_values(cut(array, box), fields))
    return items | {b"": field(1, listed + (field(2, versions) if versions else b""))}


def v1(path, tensors, edits=None, per_block=1000, compress=False, **contents):
    """Write a V1 file. `listed` adds to its list of tensors; `edits` are as for `bundle`."""
    items = _edited(v1_items(tensors, **contents), edits)
    Path(path).write_bytes(table(items, per_block, compress))
    return str(path)


def _edited(items, edits):
    return sorted(item for item in (items | (edits or {})).items() if item[1] is not None)
