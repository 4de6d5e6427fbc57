"""Our files beside those of a live TensorFlow, and in its hands."""

import numpy as np
import pytest
import tensorflow as tf

import tfckpt
from tests.fixtures import make
from tests.helpers.samples import HOLDS, as_tensorflow_gives, numpy_dtype
from tests.helpers.support import corpus, digest
from tests.helpers.written import CASES, described, path_of
from tfckpt.formats.v1 import writer as v1_writer

GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


def random_name(random, number):
    words = random.choice(["dense", "dense_1", "kernel", "é", "a\0b", "~", "w" * 150], 3)
    return "/".join(words[: random.randint(1, 4)]) + f"/{number}"


def small(random, format):
    for dtype in HOLDS[format] * 2:
        yield dtype, random.choice([0, 1, 2, 3, 7], random.randint(4))


def big(random, format):
    """Around the sizes at which a V1 block closes, and past a slab."""
    for dtype in random.choice(HOLDS[format], 12):
        yield (
            dtype,
            [random.choice([5, 200_000, 262_100, 524_250]) // (make.V2_DTYPES[dtype] or 50)],
        )
    yield from [("float32", [3, 400_000]), ("int32", [1_100_000])]


def same_files(tmp_path, format, items):
    for folder in "ours", "theirs":
        (tmp_path / folder).mkdir()
    make.save(format, str(tmp_path / "theirs" / "a"), items)
    arrays = {
        name: as_tensorflow_gives(dtype, values.view(numpy_dtype(dtype)))
        for name, dtype, values, _ in items
    }
    tfckpt.save(tmp_path / "ours" / "a", arrays, format=format)
    return digests(tmp_path / "ours") == digests(tmp_path / "theirs")


def digests(folder):
    return {file.name: digest(np.fromfile(file, np.uint8)) for file in folder.iterdir()}


@pytest.mark.parametrize("format", ["v1", "v2"])
@pytest.mark.parametrize(("kind", "seed"), [(small, 0), (small, 1), (small, 2), (big, 3), (big, 4)])
def test_byte_identity(tmp_path, format, kind, seed):
    random = np.random.RandomState(seed)
    items = [
        make.Item(random_name(random, i), str(d), make.random_values(random, d, shape), [""])
        for i, (d, shape) in enumerate(kind(random, format))
    ]
    assert same_files(tmp_path, format, items)


@pytest.mark.parametrize("format", ["v1", "v2"])
def test_byte_identity_with_a_long_index(tmp_path, format):
    random = np.random.RandomState(5)
    names = [random.bytes(random.randint(1, 900)).hex() + f"/{i}" for i in range(1500)]
    items = [make.Item(name, "int32", np.array(i, np.int32), [""]) for i, name in enumerate(names)]
    assert same_files(tmp_path, format, items)
    assert max(file.stat().st_size for file in (tmp_path / "ours").iterdir()) > 1 << 20


def test_a_copy_keeps_the_files(tmp_path):
    """Partitions that alternate, quantized values, a variant and an object graph in one bundle."""
    random, iterator = np.random.RandomState(6), iter(tf.data.Dataset.range(5))
    graph = tf.train.load_variable(tf.train.Checkpoint(i=iterator).write(tmp_path / "i"), GRAPH)
    rows = [("z", "6 2 3,3:-"), ("a", "3 4 -:2,2"), ("z", "6 2 0,3:-"), ("a", "3 4 -:0,2")]
    saved = [(*row, tf.constant(random.rand(3, 2), tf.float16)) for row in rows]
    saved.insert(1, ("q", "", tf.bitcast(tf.constant([-1, 2], tf.int8), tf.qint8)))
    state = tf.raw_ops.SerializeIterator(resource_handle=iterator._iterator_resource)
    saved += [("i/.ATTRIBUTES/ITERATOR_STATE", "", state), (GRAPH, "", graph)]
    names, specs, tensors = map(list, zip(*saved, strict=True))
    source = str(tmp_path / "theirs" / "a")
    tf.raw_ops.SaveV2(prefix=source, tensor_names=names, shape_and_slices=specs, tensors=tensors)
    tfckpt.convert(source, tmp_path / "ours" / "a")
    assert digests(tmp_path / "ours") == digests(tmp_path / "theirs")


def assert_restores(path, tensors):
    """Through the restore op, which unlike `get_tensor` joins slices and takes every V1 dtype."""
    assert {name for name, _ in tf.train.list_variables(str(path))} == set(tensors)
    if not tensors:
        return
    restored = tf.raw_ops.RestoreV2(
        prefix=str(path),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        dtypes=[tf.as_dtype(tensor["dtype"]) for tensor in tensors.values()],
    )
    for (name, expected), value in zip(tensors.items(), restored, strict=True):
        assert value.shape.as_list() == expected["shape"], name
        if expected["sha256"]:
            array = np.array(value.numpy(), object if value.dtype == tf.string else None)
            assert digest(array) == expected["sha256"], name


@corpus("valid")
@pytest.mark.parametrize("format", ["v2", "v1", "npz", "safetensors"])
def test_tensorflow_restores_the_corpus_after_a_trip(tmp_path, case, format):
    source = tfckpt.open(path_of(case) if case["open"] else case["files"] / ".index")
    holds = [*HOLDS[format], *(["variant"] if format in ("v2", "npz") else [])]
    expected = {name: t for name, t in case["tensors"].items() if t["dtype"] in holds}
    if format in ("v1", "safetensors"):  # they refuse what they can't hold
        source = {name: source.tensors[name] for name in expected}
    path = tfckpt.save(tmp_path / "there", source, format=format)
    if format not in ("v1", "v2"):
        path = tfckpt.convert(path, tmp_path / "back")
    assert_restores(path, expected)


def test_an_object_is_restored_after_a_trip_through_npz(tmp_path):
    path = tfckpt.convert(path_of(CASES["2.21/v2-variant"]), tmp_path / "a.npz")
    iterator, w = iter(tf.data.Dataset.range(5)), tf.Variable([0.0, 0.0])
    root = tf.train.Checkpoint(iterator=iterator, w=w, step=tf.Variable(0))
    root.read(tfckpt.convert(path, tmp_path / "back")).assert_consumed()
    assert (next(iterator).numpy(), w.numpy().tolist()) == (1, [1.5, 2.5])


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("v2-whole", {"max_shard_size": 200}),
        ("v2-whole", {"alignment": 64}),
        ("v2-whole", {"alignment": 24, "max_shard_size": 500}),
        ("v1-whole", {"format": "v1", "max_shard_size": 200}),
        ("v1-partitioned", {"format": "v1", "max_shard_size": 200}),
        ("v1-partitioned", {"max_shard_size": 200}),  # joins what TensorFlow couldn't
        ("v2-max-shard-size", {}),
        ("v2-max-shard-size", {"format": "v1"}),
    ],
    ids=str,
)
def test_tensorflow_reads_sharded_and_aligned_output(tmp_path, source, options):
    case = CASES[f"2.21/{source}"]
    assert_restores(tfckpt.convert(path_of(case), tmp_path / "a", **options), case["tensors"])


@pytest.mark.parametrize("limit", [None, 3000])
def test_tensorflow_joins_what_v1_had_to_slice(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(v1_writer, "MESSAGE_LIMIT", 2600)
    random = np.random.RandomState(7)
    values = {d: make.random_values(random, d, (2, 3, 100)) for d in HOLDS["v1"]}
    arrays = {d: as_tensorflow_gives(d, v.view(numpy_dtype(d))) for d, v in values.items()}
    path = tfckpt.save(tmp_path / "a", arrays, format="v1", max_shard_size=limit)
    expected = {d: make.describe(d, v) | {"shape": [2, 3, 100]} for d, v in values.items()}
    assert_restores(path, expected)
    assert described(tfckpt.open(path)) == expected
    assert b"slices" in tf.train.load_checkpoint(path).debug_string()
