"""How time and memory grow: `python -m benchmarks.scale [--small]`. tfckpt writes the inputs."""

import argparse
import contextlib
import os
import resource
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

import tfckpt
from benchmarks import limits, measuring, report
from benchmarks.inputs import floats, tiny_shapes
from tfckpt.lazy.array import Partition
from tfckpt.lazy.memory import MemoryArray
from tfckpt.lazy.partitioned import PartitionedArray
from tfckpt.tensor import Tensor

GB = 10**9
DATA = ".data-00000-of-00001"


def write_bulk(path, nbytes, count):
    """`count` tensors that repeat one random row, so that writing them takes no memory."""
    row = floats({"row": (1000,)})["row"]
    tensor = np.broadcast_to(row, (nbytes // count // row.nbytes, len(row)))
    tfckpt.save(path, {f"layer{i}/w": tensor for i in range(count)})


def write_tiny(path, count):
    tfckpt.save(path, floats(tiny_shapes(count)))


def write_partitioned(path, count, rows):
    """No public call makes partitions, so this one is built from the inside."""
    part = MemoryArray(floats({"part": (rows, 1000)})["part"])
    parts = [
        Partition(((i * rows, rows), (0, 1000)), ((i * rows, i * rows + rows), (0, 1000)), part)
        for i in range(count)
    ]
    joined = PartitionedArray(part.dtype, (count * rows, 1000), parts, path)
    tfckpt.save(path, {"table": Tensor("table", joined)})


def verify(path):
    assert tfckpt.verify(path).ok


def convert(path):
    tfckpt.convert(path, path + "-out.npz")


def names(path):
    list(tfckpt.open(path))


def records(path):
    tfckpt.open(path).records()


def load(path):
    tfckpt.load(path)


def read(path):
    limits.read(path + DATA)


def cp(path):
    limits.cp(path + DATA, path + "-out.npz")


def timed(function, *arguments):
    before, start = resource.getrusage(resource.RUSAGE_SELF), time.perf_counter()
    function(*arguments)
    taken, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
    busy = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"time": taken, "cores": busy / taken, "rss": measuring.peak_rss()}


def cases(folder, shrink):
    """Each is a title, a writer and its arguments, the jobs, and whether the cache is cold."""
    yield (
        "one tensor of 4.5 GB",
        (write_bulk, 45 * GB // 10 // shrink, 1),
        (load, verify, convert),
        False,
    )
    largest = min(30, int(shutil.disk_usage(folder).free / GB / 2.2))  # it is also copied
    for size in 3, largest:
        writer = write_bulk, size * GB // shrink, 40 * size
        yield f"{size} GB, cold cache", writer, (verify, read, convert, cp), True
    for count in 100_000, 1_000_000:
        yield (
            f"{count:,} tiny tensors",
            (write_tiny, count // shrink),
            (names, records, load),
            False,
        )
    for count in 64, 640:
        writer = write_partitioned, count, max(800 // shrink, 1)
        yield f"{count} partitions of 3.2 MB", writer, (load, convert), False


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.scale")
    parser.add_argument("--small", action="store_true", help="tiny inputs, to test the benchmark")
    args = parser.parse_args()
    rows = []
    launcher = measuring.Launcher(["tfckpt.api.convert"])
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(launcher) as launch:
        path = os.path.join(folder, "model")
        for title, (writer, *arguments), jobs, cold in cases(folder, 1000 if args.small else 1):
            launch(timed, writer, path, *arguments)
            for job in jobs:
                runs = []
                while len(runs) < 3 and sum(run["time"] for run in runs) < 15:
                    measuring.evict(measuring.files_of([path] if cold else []))
                    runs.append(launch(timed, job, path))
                    Path(path + "-out.npz").unlink(missing_ok=True)
                best = min(runs, key=lambda run: run["time"])
                usage = [f"{best['cores']:.1f}", report.megabytes(best["rss"])]
                usage = ["", ""] if job in (read, cp) else usage
                rows.append([title, job.__name__, report.seconds(best["time"]), *usage])
                print(*rows[-1], flush=True)
            for file in measuring.files_of([path]):
                os.remove(file)
    print(report.markdown(["Input", "Job", "Time", "Cores busy", "Peak RSS"], rows))


if __name__ == "__main__":
    main()
