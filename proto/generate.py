"""Compile the .proto files into descriptor bytes and type stubs; with --check, only compare."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

HERE = Path(__file__).parent
PACKAGE = HERE.parent / "tfckpt" / "messages"
# For each .proto file, the names of its descriptor and its stub.
TARGETS = {"messages": ("descriptor.binpb", "__init__.pyi"), "graph": ("graph.binpb", "graph.pyi")}


def compile_messages(name: str) -> tuple[bytes, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        descriptors = Path(scratch, "descriptors")
        outputs = [f"--descriptor_set_out={descriptors}", f"--mypy_out=quiet:{scratch}"]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I."]
        subprocess.run([*protoc, *outputs, f"{name}.proto"], cwd=HERE, check=True)
        [file] = FileDescriptorSet.FromString(descriptors.read_bytes()).file
        stub = Path(scratch, f"{name}_pb2.pyi").read_bytes()
    # The package holds dtypes as plain numbers, so the stubs must not give enums their own type.
    new_type = rb'ValueType = \S*NewType\("ValueType", (\S+)\)'
    stub = re.sub(new_type, rb"ValueType: _TypeAlias = \1", stub)
    stub = re.sub(rb"  # noqa: Y\d+", b"", stub)  # for a linter that we don't use
    return file.SerializeToString(), b"# ruff: noqa\n# fmt: off\n" + stub


if __name__ == "__main__":
    for source, names in TARGETS.items():
        for name, content in zip(names, compile_messages(source), strict=True):
            if "--check" not in sys.argv:
                (PACKAGE / name).write_bytes(content)
            elif (PACKAGE / name).read_bytes() != content:
                sys.exit(f"{PACKAGE / name} is out of date: run `nox -s proto`")
