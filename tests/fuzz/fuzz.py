"""Fuzz the parsers with atheris: python tests/fuzz/fuzz.py --seconds N [TARGET...]

The seconds are shared between the targets. Checksums are repaired after each mutation, so that it
reaches what lies behind them. Anything but values or a CheckpointError is a find, and so is an
input that takes ten seconds or a gigabyte. `--replay FILE TARGET` runs a find again.
"""

import argparse
import contextlib
import functools
import gzip
import importlib
import io
import pkgutil
import re
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
import traceback
import warnings
import zipfile
import zlib
from pathlib import Path

import atheris
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2]))

with atheris.instrument_imports(include=["tfckpt"] if "--child" in sys.argv else ["nothing"]):
    import tfckpt

    for module in pkgutil.walk_packages(tfckpt.__path__, "tfckpt."):
        if module.name.startswith(
            (
                "tfckpt.formats",
                "tfckpt.edit",
                "tfckpt.objectgraph",
                "tfckpt.storage.archive",
                "tfckpt.storage.tars",
                "tfckpt.graphdef",
                "tfckpt.messages",
                "tfckpt.graphs.freeze_graph",
                "tfckpt.graphs.read_graph",
            )
        ):
            importlib.import_module(module.name)

from tests.fuzz import graphs
from tests.helpers import forge
from tfckpt.formats import protos
from tfckpt.formats.sstable import block, bulk
from tfckpt.formats.sstable.reader import Table
from tfckpt.messages import BundleEntryProto, varint
from tfckpt.messages.wire import parse

# Most inputs are parts between separators, so that a mutation may change the size of one.
SEPARATOR = b"<|>"
GRAPH, VALUE = "_CHECKPOINTABLE_OBJECT_GRAPH", "/.ATTRIBUTES/VARIABLE_VALUE"
SAMPLES = [
    {"f": np.arange(6, dtype="f4").reshape(2, 3), "e": np.zeros((0, 2), "f8")},
    {"s": np.array([[b"a\0", b""], [b"bc", b"d"]], object), "c": np.array(1j, "c8")},
    {"i": np.array([[-1, 300], [2**40, 0]]), "h": np.ones(2, "f2"), "b": np.array([True])},
]
HALVES = {name: [((0, 1), None), ((1, 1), None)] for name in "fsi"}


def refusal():
    return contextlib.suppress(tfckpt.CheckpointError)


def exercise(path, folder, choice):
    """Read in every way, and convert to one format."""
    with refusal(), tfckpt.open(path) as checkpoint:
        checkpoint.records()
        for name, tensor in list(checkpoint.tensors.items())[:8]:
            with refusal():
                assert checkpoint[name].shape == tensor.shape
            with refusal():
                tensor[(slice(1, None),) * tensor.ndim]
        with refusal():
            tfckpt.load(checkpoint, threads=1)
        tfckpt.verify(checkpoint, finite=choice % 2, threads=1)
        format = ("v1", "v2", "npz", "safetensors")[choice // 2 % 4]
        tfckpt.convert(checkpoint, folder / "out", format=format, skip_damaged=True, threads=1)


def exercise_file(folder, name, data):
    (folder / name).write_bytes(data)
    exercise(folder / name, folder, len(data))


def join(items):
    return SEPARATOR.join(part for item in items for part in item)


def split(data, size=2):
    return list(zip(*[iter(data.split(SEPARATOR))] * size, strict=False))


def saved(folder, tensors, name, **options):
    return Path(tfckpt.save(folder / name, tensors, **options)).read_bytes()


def sstable(data, folder):
    data = bytearray(data)

    def repair(handles, position):
        offset, position = varint.decode(handles, position)
        size, position = varint.decode(handles, position)
        if offset + size + 5 <= len(data):
            data[offset + size + 1 : offset + size + 5] = forge.checksum(data[offset:][: size + 1])
        return bytes(data[offset : offset + size]), position

    as_block = forge.table_of_blocks([(b"\xff", bytes(data[1:]), sum(data[:1]))])
    with refusal():
        index, _ = repair(data[-48:], repair(data[-48:], 0)[1])
        for _, value in block.entries(index):
            repair(index, value.start)
    for file in as_block, bytes(data):
        with refusal():
            list(Table(file).items())
        with refusal():
            for each in Table(file).blocks():
                keys, starts, stops = bulk.entries(each)
                assert list(block.entries(each)) == list(
                    zip(keys, map(slice, starts, stops), strict=True)
                )


def sstable_seeds(folder):
    items = [(b"", b"header"), (b"a", b"x" * 130), (b"ab", b""), (b"b", b"y")]
    yield from (forge.table(items, size, compress) for size in (1, 9) for compress in (False, True))
    yield from (b"\0" + forge.block(items), b"\1" + forge.snappy.compress(forge.block(items)))


def _repaired_entry(value, data, order):
    """Repair the checksums within the entry's data, and give it the checksum of the result."""
    entry = parse(BundleEntryProto, value)
    count = int(np.prod(protos.decode_shape(entry.shape), dtype=object))
    own, position, items = bytes(data[max(entry.offset, 0) :][: entry.size]), 0, []
    fixed, crc = own, forge.checksum(own)
    if entry.dtype in (7, 21):
        for _ in range(count):
            size, position = varint.decode(own, position)
            items.append(size if entry.dtype == 7 else own[position : position + size])
            position += 0 if entry.dtype == 7 else size + 4
        if entry.dtype == 7:
            contents = io.BytesIO(own[position + 4 :])
            items = [contents.read(min(size, len(own))) for size in items]
            fixed, crc = forge.stored(np.array(items, object), order)
        else:
            fixed, crc = forge.stored_variant(items)
    if len(fixed) == len(own):
        data[entry.offset : entry.offset + len(own)] = fixed
    return value + b"\x35" + crc


def v2(data, folder):
    shard, _, rest = data.partition(SEPARATOR)
    shard, items = bytearray(shard), dict(split(rest))
    order = ">" if b"\x10\x01" in items.get(b"", b"") else "<"
    for key in filter(None, items):
        with refusal():
            items[key] = _repaired_entry(items[key], shard, order)
    index = forge.table(sorted(items.items()))
    exercise(forge.write_bundle(folder / "m", index, [shard]), folder, len(data))


def v2_seeds(folder):
    for tensors in SAMPLES:
        for boxes, order in (None, "<"), (HALVES, "<"), (None, ">"):
            items, [data] = forge.bundle_parts(tensors, boxes, order=order)
            yield data + SEPARATOR + join(items.items())
    data, crc = forge.stored_variant([b"one", b""])
    entry = forge.entry(21, [2], size=len(data), crc=crc)
    yield data + SEPARATOR + join([(b"", forge.header()), (b"v", entry)])


def v1(data, folder):
    items = sorted(dict(split(data)).items())
    exercise_file(folder, "m", forge.table(items, 1 + len(data) % 3, len(data) % 5 == 0))


def v1_seeds(folder):
    for tensors in SAMPLES:
        for boxes, runs in (None, 0), (None, 1), (None, 2), (HALVES, 1):
            yield join(forge.v1_items(tensors, boxes, runs).items())


def _repaired_zip(data):
    data = bytearray(data)
    for match in re.finditer(rb"(?s)PK\x01\x02.{42}", bytes(data)):
        with contextlib.suppress(struct.error, zlib.error):
            method, size, offset = struct.unpack("<10xH8xI18xI", match[0])
            start = offset + 30 + sum(struct.unpack_from("<HH", data, offset + 26))
            member = data[start : start + size]
            crc = zlib.crc32(zlib.decompress(member, -15) if method else member)
            struct.pack_into("<I", data, match.start() + 16, crc)
    return bytes(data)


def npz(data, folder):
    """A whole zip file, or the name, note and contents of each member."""
    if data.startswith(b"PK"):
        return exercise_file(folder, "m.npz", _repaired_zip(data))
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, note, contents in split(data, 3):
            info = zipfile.ZipInfo(name.decode("latin-1") + ".npy")
            info.extra = struct.pack("<HH", 0x6674, len(note)) + note if note else b""
            archive.writestr(info, contents, zipfile.ZIP_DEFLATED if len(data) % 5 == 0 else 0)
    return exercise_file(folder, "m.npz", out.getvalue())


def npz_seeds(folder):
    import ml_dtypes

    foreign = io.BytesIO()
    np.savez(foreign, u=["é", ""], t=np.ones((2, 3), ">i2").T, r=np.zeros(2, "i1,f4"), s=[b"x"])
    narrow = {"n": np.ones(2, ml_dtypes.bfloat16), "\0": np.ones(2, ml_dtypes.float8_e5m2)}
    files = [saved(folder, t, "m.npz", compress=t is narrow) for t in (*SAMPLES, narrow)]
    for data in *files, foreign.getvalue():
        yield data
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for info in archive.infolist():
                note = re.search(rb'{"version.*}|$', info.extra)[0]
                yield join([(b"x", note, archive.read(info))])
    for note in b'"variant", "shape": [1]', b'"string", "lengths": "|u1", "shape": [1]':
        np.save(flat := io.BytesIO(), np.ones(1, "u1"))
        yield join([(b"x", b'{"dtype": %s}' % note, flat.getvalue() + b"\1" * (b"len" in note))])


def safetensors(data, folder):
    header, _, rest = data.partition(SEPARATOR)
    exercise_file(folder, "m.safetensors", struct.pack("<Q", len(header)) + header + rest)


def safetensors_seeds(folder):
    for tensors in SAMPLES[0], SAMPLES[2], {"q": np.zeros(2, [("qint8", "i1")])}:
        data = saved(folder, tensors, "m.safetensors")
        end = 8 + int.from_bytes(data[:8], "little")
        yield data[8:end] + SEPARATOR + data[end:]


def archive(data, folder):
    if data.startswith(b"PK"):
        return exercise_file(folder, "m.zip", _repaired_zip(data))
    data = bytearray(data)
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            data[at + 148 : at + 156] = b" " * 8
            data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
    return exercise_file(folder, "m.tar", gzip.compress(data) if len(data) % 5 == 1 else data)


def archive_seeds(folder):
    path = forge.v1(folder / "model", SAMPLES[0])
    for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
        with zipfile.ZipFile(out := io.BytesIO(), "w", method) as file:
            file.write(path, "run/model")
            file.writestr("run/checkpoint", 'model_checkpoint_path: "model"')
        yield out.getvalue()
    for format in tarfile.GNU_FORMAT, tarfile.PAX_FORMAT:
        with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=format) as file:
            file.add(path, "é" * 60 + "/model")
        yield out.getvalue()[:3072]
        yield gzip.compress(out.getvalue())


def state(data, folder):
    for name in "m-1", "m-2":
        forge.bundle(folder / name, {})
    (folder / "checkpoint").write_bytes(data)
    for call in tfckpt.open, tfckpt.history:
        with refusal():
            call(folder)


def state_seeds(folder):
    for path in "m-1", "/gone/m-2", r"C:\run\m-1", r"\303\251", ".", "m-?????-of-00001":
        lines = f"model_checkpoint_path: \"{path}\"\r\nall_model_checkpoint_paths: '{path}' # c\n"
        lines += "all_model_checkpoint_timestamps: 1.5\nlast_preserved_timestamp: 1e9\n"
        yield from (lines.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16"))


def object_graph(data, folder):
    names = "w", "o/i", "w/.OPTIMIZER_SLOT/o/m"
    tensors = {name + VALUE: np.ones(1, "f4") for name in names} | {GRAPH: np.array(data, object)}
    with tfckpt.open(forge.bundle(folder / "m", tensors)) as checkpoint:
        for edit in (
            checkpoint.without_optimizer,
            checkpoint.with_ema,
            checkpoint.with_variable_names,
            lambda: checkpoint.select("w/.A*"),
            lambda: checkpoint.rename({"w" + VALUE: "a/b" + VALUE}),
            lambda: checkpoint | {"new" + VALUE: np.ones(1)},
        ):
            with refusal():
                edit().get(GRAPH)


def object_graph_seeds(folder):
    field = forge.field

    def edge(node, name):
        return field(1, field(1, node) + field(2, name))

    def variable(path):
        key = (path + VALUE).encode()
        return field(2, field(1, b"VARIABLE_VALUE") + field(2, path[-1].encode()) + field(3, key))

    optimizer = edge(3, b"i") + field(3, field(1, 1) + field(2, b"m") + field(3, 4))
    nodes = [edge(1, b"w") + edge(2, b"o"), variable("w"), optimizer, variable("o/i")]
    yield b"".join(field(1, node) for node in [*nodes, variable("w/.OPTIMIZER_SLOT/o/m")])


def frozen(data, folder):
    """Any bytes as a graph file, binary or text."""
    (path := folder / "g.pb").write_bytes(data)
    with refusal():
        tfckpt.read_graph(path)
    with refusal(), tfckpt.open(path) as checkpoint:
        # Within its limit, a filled constant may rightly take gigabytes.
        if sum(record["nbytes"] for record in checkpoint.records()) < 1 << 20:
            exercise(path, folder, len(data))
        for tensor in checkpoint.tensors.values():
            with refusal():
                tensor[(slice(-1, None),) * tensor.ndim]


def frozen_seeds(folder):
    fixtures = graphs.ROOT / "tests/fixtures/frozen"
    yield from (file.read_bytes() for file in sorted(fixtures.rglob("*.pb")))
    yield from (file.read_bytes()[:4096] for file in graphs.sound_graphs().values())
    for node in re.split(rb"(?m)^(?=node)", (fixtures / "frozen.pbtxt").read_bytes()):
        yield re.sub(rb"\s+", b" ", node)


def _edited_model(data, folder):
    """Copy a model with its graph edited, and return the graph's path."""
    file, contents = graphs.edited(data)
    for beside in *file.parent.glob(f"{file.stem}*"), *file.parent.glob("variables/*"):
        if beside.is_file():
            (copy := folder / beside.relative_to(file.parent)).parent.mkdir(exist_ok=True)
            shutil.copyfile(beside, copy)
    (folder / file.name).write_bytes(contents)
    return folder / file.name


def read_graph(data, folder):
    path = _edited_model(data, folder)
    with refusal():
        tfckpt.read_graph(path)._repr_html_()
    with refusal():
        tfckpt.open(path).without_optimizer()


@functools.cache
def _outputs(file):
    graph = tfckpt.read_graph(file)
    return None if graph.signatures else [tensor.name for tensor in graph.outputs]


def freeze(data, folder):
    path = _edited_model(data, folder)
    with refusal():
        output = tfckpt.freeze(
            path,
            folder / "out",
            outputs=_outputs(graphs.chosen(data)),
            inference=len(data) % 2 == 1,
            format="graphdef" if len(data) % 3 else "saved_model",
            threads=1,
        )
        tfckpt.open(output).records()


TARGETS = {
    "sstable": (sstable, sstable_seeds),
    "v2": (v2, v2_seeds),
    "v1": (v1, v1_seeds),
    "npz": (npz, npz_seeds),
    "safetensors": (safetensors, safetensors_seeds),
    "archive": (archive, archive_seeds),
    "state": (state, state_seeds),
    "object_graph": (object_graph, object_graph_seeds),
    "frozen": (frozen, frozen_seeds),
    "read_graph": (read_graph, graphs.seeds),
    "freeze": (freeze, graphs.seeds),
}


def run(name, data, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    TARGETS[name][0](data, folder)


def fuzz(name, seconds, home):
    corpus, folder = home / name, home / f"{name}-scratch"
    corpus.mkdir(parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
    for number, seed in enumerate(TARGETS[name][1](folder)):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = f"-max_total_time={seconds} -timeout=10 -rss_limit_mb=1024 -max_len=4096 -verbosity=0"
    arguments = [*flags.split(), "-print_final_stats=1", f"-artifact_prefix={home}/find-{name}-"]

    def attempt(data):
        try:
            run(name, data, folder)
        except Exception:
            # atheris would die on a message that is not UTF-8, before it has saved the input.
            report = traceback.format_exc().encode("ascii", "backslashreplace").decode()
            raise RuntimeError(report) from None

    atheris.Setup([sys.argv[0], *arguments, str(corpus)], attempt)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=1200)
    parser.add_argument("--home", type=Path, default=Path(tempfile.gettempdir(), "tfckpt-fuzz"))
    parser.add_argument("--replay", type=Path)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    names = args.targets or list(TARGETS)
    if unknown := set(names) - set(TARGETS):
        parser.error(f"no such target: {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    if args.replay:
        return run(names[0], args.replay.read_bytes(), args.home / "replay")
    if args.child:
        return fuzz(names[0], args.seconds, args.home)
    failed = []
    for name in names:  # libFuzzer ends its process, so each target gets its own
        print(f"== {name}", flush=True)
        options = f"--seconds={max(args.seconds // len(names), 1)}", f"--home={args.home}"
        if subprocess.run([sys.executable, __file__, "--child", *options, name]).returncode:
            failed.append(name)
    return f"finds in {', '.join(failed)}: see {args.home}/find-*" if failed else None


if __name__ == "__main__":
    sys.exit(main())
