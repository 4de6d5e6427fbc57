"""Compile messages.proto into descriptor bytes and type stubs; with --check, only compare."""

import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

HERE = Path(__file__).parent
PACKAGE = HERE.parent / "tfckpt" / "messages"


def compile_messages() -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        descriptors = Path(scratch, "descriptors")
        outputs = [f"--descriptor_set_out={descriptors}", f"--mypy_out=quiet:{scratch}"]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I."]
        subprocess.run([*protoc, *outputs, "messages.proto"], cwd=HERE, check=True)
        [file] = FileDescriptorSet.FromString(descriptors.read_bytes()).file
        return {
            "descriptor.binpb": file.SerializeToString(),
            "__init__.pyi": Path(scratch, "messages_pb2.pyi").read_bytes(),
        }


if __name__ == "__main__":
    for name, content in compile_messages().items():
        if "--check" not in sys.argv:
            (PACKAGE / name).write_bytes(content)
        elif (PACKAGE / name).read_bytes() != content:
            sys.exit(f"{PACKAGE / name} is out of date: run `nox -s proto`")
