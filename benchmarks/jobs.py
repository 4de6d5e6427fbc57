"""The rows of the benchmark.

A row gives, for each side, the ways in which that side can do the job; the fastest counts.
"""

import ast
import contextlib
import io
import json
import os
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import tfckpt
from benchmarks import bare_loops, limits
from benchmarks.inputs import safetensors, tf
from tfckpt.cli import main

OURS, TF, ONE_THREAD, SAFETENSORS = "tfckpt", "TF", "1 thread", "safetensors"
BARE_LOOP, BARE_LOOP_GOAL = "bare loop", 1.2  # a limit, and the most that tfckpt may take over it


class Row(NamedTuple):
    title: str
    target: float | None  # times TensorFlow's speed
    files: list[str]  # the inputs, which are in the page cache unless the row is cold
    sides: dict[str, list[Callable]]
    # What a side holds before the clock starts; its ways get that as their argument.
    prepare: Callable[[str], object] | None = None
    cold: bool = False
    limit: str | None = None  # the side that shows what the hardware allows
    replaces: bool = False  # the output of one repeat stays for the next


def _data(prefix):
    return prefix + ".data-00000-of-00001"


def _reading(title, target, path, copy, more=(), cold=False):
    sides = {
        OURS: [lambda: tfckpt.load(path, copy=copy)],
        ONE_THREAD: [lambda: tfckpt.load(path, copy=copy, threads=1)],
        TF: [lambda: tf.get_tensor(path), lambda: tf.restore_op(path)],
    }
    return Row(title, target, [path], sides | dict(more), cold=cold)


def _saving(title, target, path, out, format="v2", more=(), replaces=False):
    def prepare(side):
        arrays = tfckpt.load(path)
        return tf.as_tensors(arrays) if side == TF else arrays

    sides = {
        OURS: [lambda tensors: tfckpt.save(out, tensors, format=format)],
        TF: [lambda tensors: getattr(tf, f"save_{format}")(out, tensors)],
    }
    return Row(title, target, [path], sides | dict(more), prepare, replaces=replaces)


def views(inputs, out):
    path = inputs.gpt2()
    more = {"bare CRC": [lambda: limits.bare_crc(_data(path))]}
    return _reading("3 GB V2, as checked views", 5, path, False, more)._replace(limit="bare CRC")


def owned(inputs, out):
    path, other = inputs.gpt2(), inputs.gpt2_safetensors()
    more = {
        "memory copy": [lambda: limits.memory_copy(_data(path))],
        SAFETENSORS: [lambda: safetensors.load_file(other)],
    }
    return _reading("3 GB V2, as owned arrays", 2, path, True, more)._replace(
        files=[path, other], limit="memory copy"
    )


def npz(inputs, out):
    path, out = inputs.gpt2(), out + ".npz"
    sides = {
        OURS: [lambda: tfckpt.convert(path, out)],
        ONE_THREAD: [lambda: tfckpt.convert(path, out, threads=1)],
        TF: [lambda: tf.to_npz(path, out)],
        "cp": [lambda: limits.cp(_data(path), out)],
    }
    return Row("3 GB V2, to .npz", 4, [path], sides, limit="cp")


def npz_cold(inputs, out):
    row = npz(inputs, out)._replace(title="3 GB V2, to .npz, cold cache", target=None, cold=True)
    del row.sides[ONE_THREAD]
    return row


def deflated(inputs, out):
    path, out = inputs.weights(), out + ".npz"
    sides = {
        OURS: [lambda: tfckpt.convert(path, out, compress=True)],
        TF: [lambda: tf.to_npz(path, out, np.savez_compressed)],
    }
    return Row("100 MB of weights, to a deflated .npz", 15, [path], sides)


def archive(inputs, out):
    path, unpacked, out = inputs.archive(), out + "-unpacked", out + ".npz"

    def theirs():
        os.mkdir(unpacked)
        subprocess.run(["tar", "xzf", path, "-C", unpacked], check=True)
        return tf.to_npz(f"{unpacked}/model", out)

    sides = {
        OURS: [lambda: tfckpt.convert(path, out)],
        TF: [theirs],
        "bare inflate": [lambda: limits.inflate(path)],
    }
    return Row("a .tar.gz of 500 MB, to .npz", None, [path], sides, limit="bare inflate")


def _stats(title, path, bare_loop):
    def ours():
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            main(["ls", path, "--stats", "--json"])
        return {t["name"]: rounded(**t["stats"]) for t in json.loads(printed.getvalue())["tensors"]}

    def rounded(mean, std, norm=None, **exact):
        """The two sides sum in different precisions. Only ours gives the norm."""
        return np.array([*(exact[name] for name in sorted(exact)), round(mean, 1), round(std, 1)])

    sides = {
        OURS: [ours],
        TF: [lambda: {name: rounded(**each) for name, each in tf.stats(path).items()}],
        BARE_LOOP: [lambda: bare_loop(_data(path))],
    }
    return Row(title, None, [path], sides, limit=BARE_LOOP)


def stats(inputs, out):
    return _stats("3 GB V2, `ls --stats`", inputs.gpt2(), bare_loops.stats)


def stats_bfloat16(inputs, out):
    path = inputs.gpt2_bfloat16()
    return _stats("1.5 GB of bfloat16, `ls --stats`", path, bare_loops.stats_bfloat16)


def save(inputs, out):
    path = inputs.gpt2()
    more = {
        ONE_THREAD: [lambda tensors: tfckpt.save(out, tensors, threads=1)],
        "cp": [lambda _: limits.cp(_data(path), out)],
        SAFETENSORS: [lambda tensors: safetensors.save_file(tensors, out) or out],
    }
    return _saving("3 GB V2, saved", 1.5, path, out, more=more)._replace(limit="cp")


def _one_row(title, target, inputs, verify):
    path, name, row = inputs.gpt2(), "model/wte", 123
    sides = {
        OURS: [lambda: {name: tfckpt.open(path, verify=verify).tensors[name][row].copy()}],
        TF: [
            lambda: tf.row_by_get_tensor(path, name, row),
            lambda: tf.row_by_restore_op(path, name, row),
        ],
    }
    return Row(title, target, [path], sides)


def row_checked(inputs, out):
    return _one_row("one row of a 257 MB embedding", 5, inputs, True)


def row_unchecked(inputs, out):
    return _one_row("the same row, `verify=False`", 150, inputs, False)


def v1_floats(inputs, out):
    return _reading("500 MB of V1 floats, as views", 4, inputs.v1_floats(), False)


def v1_integers(inputs, out):
    return _reading("20 million V1 int64", 1, inputs.v1_integers(), True)


def strings(inputs, out):
    path = inputs.strings()
    more = {TF: [lambda: tf.get_tensor(path), lambda: tf.restore_arrays(path)]}
    return _reading("2 million strings", 1, path, True, more)


def tiny_list(inputs, out):
    path = inputs.tiny()
    sides = {
        OURS: [lambda: {each["name"]: each["shape"] for each in tfckpt.open(path).records()}],
        TF: [lambda: tf.listing(path)],
    }
    return Row("100,000 tiny tensors, listed with shapes", 2, [path], sides)


def tiny_read(inputs, out):
    return _reading("100,000 tiny tensors, read", 3, inputs.tiny(), True)


def tiny_save(inputs, out):
    return _saving("100,000 tiny tensors, saved", 1.5, inputs.tiny(), out)


def tiny_npz(inputs, out):
    path, out = inputs.tiny(), out + ".npz"
    sides = {OURS: [lambda: tfckpt.convert(path, out)], TF: [lambda: tf.to_npz(path, out)]}
    return Row("100,000 tiny tensors, to .npz", 3, [path], sides)


def partitions(inputs, out):
    return _reading("2 GB in 64 partitions, joined", 2, inputs.partitioned(), True)


def start_up(inputs, out):
    path = inputs.gpt2()
    script = "import sys, tensorflow as tf\nprint(tf.train.list_variables(sys.argv[1]))"

    def run(*arguments):
        caching = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # as after any install
        done = subprocess.run(
            [sys.executable, *arguments, path], capture_output=True, check=True, env=caching
        )
        return done.stdout.decode()

    def ours():
        lines = run("-m", "tfckpt", "ls").split("\n\n")[0].splitlines()[1:]
        return {
            line.split()[0]: ast.literal_eval(line[line.index("[") : line.index("]") + 1])
            for line in lines
        }

    dependencies = "import numpy, crc32c, google.protobuf.message_factory"  # all that `ls` needs
    rest = "isal.isal_zlib, ml_dtypes, shtab, snappy, tqdm"
    sides = {
        OURS: [ours],
        TF: [lambda: dict(ast.literal_eval(run("-c", script)))],
        "imports alone": [lambda: run("-c", dependencies) or None],
        "importing every dependency": [lambda: run("-c", f"{dependencies}, {rest}") or None],
    }
    return Row("a new process, to a printed listing", 20, [path], sides, limit="imports alone")


def save_v1(inputs, out):
    return _saving("500 MB of floats, saved as V1", None, inputs.v1_floats(), out, "v1")


def save_strings(inputs, out):
    return _saving("2 million strings, saved", None, inputs.strings(), out)


def replace(inputs, out):
    return _saving("3 GB V2, saved over another", None, inputs.gpt2(), out, replaces=True)


def cold(inputs, out):
    path = inputs.gpt2()
    more = {
        "owned arrays, no map": [lambda: tfckpt.load(path)],
        "plain read": [lambda: limits.read(_data(path))],
    }
    row = _reading("3 GB V2, as views, cold cache", None, path, False, more, cold=True)
    del row.sides[ONE_THREAD]
    return row._replace(limit="plain read")


def strip(inputs, out):
    path = inputs.with_adam()
    sides = {
        OURS: [lambda: tfckpt.save(out, tfckpt.open(path).without_optimizer())],
        TF: [lambda: tf.strip(path, out)],
    }
    return Row("3 GB, optimizer stripped", None, [path], sides)


def _computing(title, paths, ours, theirs, bare_loop):
    sides = {OURS: [ours], TF: [theirs], BARE_LOOP: [bare_loop]}
    return Row(title, None, paths, sides, limit=BARE_LOOP)


def cast(inputs, out):
    path = inputs.gpt2()
    return _computing(
        "3 GB, cast to float16",
        [path],
        lambda: tfckpt.save(out, tfckpt.open(path).cast("float16")),
        lambda: tf.cast(path, out),
        lambda: bare_loops.cast(_data(path), out),
    )


def average(inputs, out):
    paths = [inputs.gpt2(seed) for seed in range(3)]
    return _computing(
        "three of 3 GB, averaged",
        paths,
        lambda: tfckpt.save(out, tfckpt.average(paths)),
        lambda: tf.average(paths, out),
        lambda: bare_loops.average(list(map(_data, paths)), out),
    )


def transpose(inputs, out):
    path, axes = inputs.gpt2(), {"*/w": (0, 2, 1), "*/w?e": (1, 0)}
    return _computing(
        "3 GB, every matrix transposed",
        [path],
        lambda: tfckpt.save(out, tfckpt.open(path).transpose(axes)),
        lambda: tf.transpose(path, out),
        lambda: bare_loops.transpose(_data(path), out),
    )


def compare(inputs, out):
    paths = [inputs.gpt2(seed) for seed in range(2)]
    return _computing(
        "two of 3 GB, compared",
        paths,
        lambda: {n: np.float32(c.max_abs) for n, c in tfckpt.diff(*paths).changed.items()},
        lambda: tf.compare(*paths),
        lambda: bare_loops.compare(list(map(_data, paths))),
    )


def compare_equal(inputs, out):
    paths = [inputs.gpt2(), inputs.gpt2_copy()]
    return _computing(
        "two equal ones of 3 GB, compared",
        paths,
        lambda: {"same": tfckpt.diff(*paths).same},
        lambda: {"same": tf.are_equal(*paths)},
        lambda: bare_loops.compare_equal(list(map(_data, paths))),
    )


def freeze(inputs, out):
    prefix, out = inputs.perceptron(), out + ".pb"
    sides = {
        OURS: [lambda: tfckpt.freeze(prefix, out, outputs="logits")],
        ONE_THREAD: [lambda: tfckpt.freeze(prefix, out, outputs="logits", threads=1)],
        TF: [lambda: tf.freeze(prefix, out)],
        "cp": [lambda: limits.cp(_data(prefix), out)],
    }
    return Row("a 1 GB model, frozen", 5, [prefix], sides, limit="cp")


def frozen_constants(inputs, out):
    path = inputs.frozen()
    sides = {
        OURS: [lambda: tfckpt.load(tfckpt.open(path, mmap=True), copy=False)],
        "owned arrays": [lambda: tfckpt.load(path)],
        TF: [lambda: tf.constants(path)],
    }
    return Row("a 1 GB frozen graph, as views", 20, [path], sides)
