"""Dask's arrays on both sides, and `verify` on other people's executors."""

import collections
import multiprocessing
import os
import pickle
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask
import dask.array as da
import distributed
import numpy as np
import pytest

import tfckpt
from tests.helpers.packing import files_of, pack
from tests.helpers.server import Server
from tests.helpers.support import flip

TENSORS = {f"t{i}": np.arange(60_000, dtype=np.float32).reshape(300, 200) + i for i in range(4)}
FORMATS = {"v2": "m", "v1": "m", "npz": "m.npz", "safetensors": "m.safetensors"}
every_format = pytest.mark.parametrize("format", FORMATS)


@pytest.fixture(scope="module")
def client():
    # Without an address the scheduler would serve HTTP on a fixed port, dashboard or not.
    settings = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=settings,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module", params=["threads", "processes", "cluster"])
def executor(request):
    make = {
        "threads": lambda: ThreadPoolExecutor(2),
        "processes": lambda: ProcessPoolExecutor(2, multiprocessing.get_context("spawn")),
        "cluster": lambda: request.getfixturevalue("client").get_executor(),
    }
    with make[request.param]() as executor:
        yield executor


@every_format
def test_a_tensor_pickles_small_and_reopens_lazily(tmp_path, format):
    many = TENSORS | {f"other/{i}": np.float32(i) for i in range(1000)}
    with tfckpt.open(tfckpt.save(tmp_path / "run" / FORMATS[format], many, format=format)) as ckpt:
        tfckpt.load(ckpt)
        pickled = pickle.dumps(ckpt.tensors["t1"])
    assert len(pickled) < 3000
    os.rename(tmp_path / "run", tmp_path / "away")
    tensor = pickle.loads(pickled)
    assert tensor.shape == (300, 200)
    os.rename(tmp_path / "away", tmp_path / "run")
    assert np.array_equal(tensor, TENSORS["t1"])


@every_format
@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_a_tensor_is_a_source_for_dask(tmp_path, request, format, where):
    ckpt = tfckpt.open(tfckpt.save(tmp_path / FORMATS[format], TENSORS, format=format))
    scheduler = request.getfixturevalue("client") if where == "cluster" else where
    first, second = (da.from_array(ckpt.tensors[name], chunks=(128, 150)) for name in ("t1", "t3"))
    result = (first * 2 + second)[::3].compute(scheduler=scheduler)
    assert np.array_equal(result, (TENSORS["t1"] * 2 + TENSORS["t3"])[::3])


def test_workers_reach_archives_and_servers(tmp_path, client):
    tfckpt.save(tmp_path / "m", TENSORS)
    archive = pack(tmp_path / "m.tar.gz", "tar.gz", files_of(tmp_path))
    with Server(tmp_path) as server:
        for path in archive, f"{server.url}/m":
            array = da.from_array(tfckpt.open(path).tensors["t2"], chunks=150)
            assert np.array_equal(array.compute(scheduler=client), TENSORS["t2"])
            assert tfckpt.verify(path, executor=client.get_executor()).ok


def test_dask_raises_for_damage(tmp_path, client):
    path = tfckpt.save(tmp_path / "m", TENSORS)
    flip(f"{path}.data-00000-of-00001", 239_000)
    array = da.from_array(tfckpt.open(path).tensors["t0"], chunks=100)
    with pytest.raises(tfckpt.CorruptCheckpointError, match=r"tensor 't0'.*checksum"):
        array[:10, :10].compute(scheduler=client)


@pytest.mark.parametrize(
    ("format", "shape", "chunks"),
    [
        ("v1", (12_000, 4000), (700, 4000)),
        ("npz", (12_000, 4000), (1100, 1000)),
        ("safetensors", (48_000_000,), 3_100_000),
        ("v2", (1, 12_000, 4000), (1, 700, 4000)),
        ("v2", (12_000, 4000), ((100, *[1700] * 7), (4000,))),
    ],
    ids=["rows", "tiles", "flat", "one row", "uneven"],
)
def test_save_streams_a_dask_array(tmp_path, format, shape, chunks):
    computed = collections.Counter()

    def block(block_info=None):
        info = block_info[None]
        computed[info["chunk-location"]] += 1
        return np.full(info["chunk-shape"], sum(info["chunk-location"]), np.float32)

    chunks = da.core.normalize_chunks(chunks, shape)
    array = da.map_blocks(block, chunks=chunks, meta=np.empty((0,) * len(shape), np.float32))
    tracemalloc.start()
    try:
        with dask.config.set(scheduler="synchronous"):
            path = tfckpt.save(tmp_path / FORMATS[format], {"x": array}, format=format, threads=2)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(computed) == array.npartitions and max(computed.values()) <= 2
    assert peak < 0.75 * array.nbytes
    sample = (..., slice(None, None, 997))
    assert np.array_equal(tfckpt.open(path)["x"][sample], array[sample].compute())
    for file in tmp_path.iterdir():
        file.unlink()


@pytest.mark.parametrize("format", ["v2", "v1"])
def test_verify_on_an_executor_finds_damage(tmp_path, executor, format):
    tensors = {f"t{i}": np.full(120_000, np.nan if i == 3 else i, np.float32) for i in range(4)}
    path = tfckpt.save(tmp_path / "m", tensors, format=format, max_shard_size="1MB")
    assert tfckpt.verify(path, executor=executor).ok
    flip(next(tmp_path.glob("*00000-of-00002")), 800_000)
    report = tfckpt.verify(path, finite=True, executor=executor)
    assert [problem.tensor for problem in report.problems] == ["t1", "t3"]
    assert "checksum" in report.problems[0].message and "NaN" in report.problems[1].message


def test_verify_spreads_shards_over_the_cluster(tmp_path, client):
    path = tfckpt.save(tmp_path / "m", TENSORS, max_shard_size=300_000)
    with distributed.get_task_stream(client) as stream:
        assert tfckpt.verify(path, executor=client.get_executor()).ok
    assert len(stream.data) == 4
    assert len({task["worker"] for task in stream.data}) == 2


def test_verify_again_on_the_cluster_reads_again(tmp_path, client):
    """Dask takes equal arguments for one task, and may answer from memory."""
    ckpt = tfckpt.open(path := tfckpt.save(tmp_path / "m", TENSORS))
    assert tfckpt.verify(ckpt, executor=client.get_executor()).ok
    flip(f"{path}.data-00000-of-00001", 5)
    assert not tfckpt.verify(ckpt, executor=client.get_executor()).ok
