"""Calls on `gfile`, each with what TensorFlow 2.21 gives. tests/oracle checks them against it."""

import os
from pathlib import Path

DATA = b"a\r\nb\xc3\xa9\rc\n\nend"
FILES = ["c.index", "c.data", "a[1]", "a1", ".h", "sub/f"]
EVERYTHING = ["d/.h", "d/a1", "d/a[1]", "d/c.data", "d/c.index", "d/sub"]

CALLS = {
    'glob("d/*")': EVERYTHING,
    'glob("d/*/")': EVERYTHING,
    'glob("d/c.[^d]*")': ["d/c.index"],
    'glob("d/c.[!d]*")': ["d/c.index"],
    'glob("d/a[1]")': ["d/a1"],
    'glob("d/a[[]*")': ["d/a[1]"],
    'glob("d/[[:alpha:]][[:digit:]x]")': ["d/a1"],
    'glob("d/a[")': [],
    'glob("*/c.i*")': ["./d/c.index"],
    'glob("?")': ["./d"],
    'glob("d/sub/")': ["d/sub/"],
    'glob("")': [],
    'glob(("d/*x", b"d/a1"))': ["d/a1", "d/c.index"],
    'v1.Glob(filename="d")': ["d"],
    '[v1.Exists(filename=p) for p in ("", "d/a1", "d/a1/x")]': [False, True, False],
    '[v1.IsDirectory(dirname=p) for p in ("", "d/", "d/a1")]': [False, True, False],
    'v1.ListDirectory(dirname=b"d/sub")': ["f"],
    'gfile.listdir("")': "NotFoundError",
    'gfile.listdir("d/a1")': "NotFoundError",
    '[gfile.makedirs(""), v1.MakeDirs(dirname="d")]': [None, None],
    'gfile.makedirs("d/a1")': "FailedPreconditionError",
    'use("r", "read()", "size()", "tell()")': [DATA.decode(), 13, 13],
    'use("r", "readlines()")': [["a\n", "b\xe9c\n", "\n", "end"]],
    'use("rb", "readline()", "read(2)", "tell()")': [b"a\n", b"b\xc3", 5],
    'use("r", "read(6)", "seek(-3, 2)", "seek(1, 1)", "read(9)")': ["a\r\nb\xe9", None, None, "nd"],
    'use("r", "__iter__().__next__()", "close()", "read(1)")': ["a\n", None, "a"],
    'use("rb", "name", "mode", "seekable()")': ["d/a1", "rb", True],
    'use("r", "seek(14)")': "OutOfRangeError",
    'use("r", "seek(-1)")': "InvalidArgumentError",
    'use("r", "seek(0, 3)")': "InvalidArgumentError",
    'use("r", "read(-2)")': "InvalidArgumentError",
    'use("rt")': "InvalidArgumentError",
    'use("r", "write(str())")': "PermissionDeniedError",
    'use("w", "read()")': "PermissionDeniedError",
    'use("a", "tell()", "write(str(1))", "flush()", "size()")': [13, None, None, 14],
    'written("w", b"x", "\\xe9\\n")': b"x\xc3\xa9\n",
    'written("wb", "x", bytearray(1))': b"x\0",
    'written("ab", "x")': DATA + b"x",
    'written("r+", "x")': b"x",
    'written("w")': DATA,
    'written("w", 3)': "TypeError",
    'gfile.GFile("absent").read()': "NotFoundError",
    'gfile.GFile("absent/f", "w").write("x")': "NotFoundError",
}
if os.name != "nt":  # there a backslash separates folders, and opening a folder is "denied"
    CALLS |= {
        r'glob(r"d/a\[1\]")': ["d/a[1]"],
        r'glob(r"d/\a\[*")': ["d/a[1]"],
        'gfile.GFile("d").read()': "FailedPreconditionError",
        'gfile.GFile("d", "w").write("x")': "FailedPreconditionError",
        'gfile.makedirs("d/a1/x")': "FailedPreconditionError",
    }


def outcome(tf, call):
    """Make the files in the working directory. Returns the call's result or its error's class."""
    gfile, v1 = tf.io.gfile, tf.compat.v1.gfile
    Path("d/sub").mkdir(parents=True)
    for name in FILES:
        Path("d", name).write_bytes(DATA)

    def glob(pattern):
        return sorted(path.replace(os.sep, "/") for path in gfile.glob(pattern))

    def use(mode, *steps):
        with gfile.GFile("d/a1", mode) as file:
            return [eval(f"file.{step}", {"file": file}) for step in steps]

    def written(mode, *values):
        with gfile.GFile("d/a1", mode) as file:
            for value in values:
                file.write(value)
        return Path("d/a1").read_bytes()

    try:
        return eval(call, {"gfile": gfile, "v1": v1, "glob": glob, "use": use, "written": written})
    except (tf.errors.OpError, TypeError) as error:
        return type(error).__name__
