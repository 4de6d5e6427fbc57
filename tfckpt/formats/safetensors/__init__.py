""".safetensors: raw arrays after a JSON header. It has no checksums.

    u64 size of the header | {name: {dtype, shape, data_offsets}, "__metadata__": {...}} | data

The data has no gaps. Quantized tensors are stored as integers, and the metadata key
`tfckpt.dtypes.v1` holds a JSON object with their true dtypes.

Hugging Face splits a large model into shards, each a whole file of this format:

    model-00001-of-00003.safetensors ...   numbered from 1
    model.safetensors.index.json           {"metadata": {"total_size"}, "weight_map": {name: file}}

reader.py reads one file, shards.py finds and reads a set of shards, and writer.py writes both.
"""

CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}
METADATA, TRUE_DTYPES = "__metadata__", "tfckpt.dtypes.v1"
MAX_HEADER = 100_000_000  # the reference library's limit
