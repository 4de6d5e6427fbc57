"""Every command and flag, as data. arguments.py builds parsers from it."""

from typing import Any, NamedTuple

from tfckpt import formats
from tfckpt.cli import argument_types as types


class Argument(NamedTuple):
    names: tuple[str, ...]
    options: dict[str, Any]  # for argparse's add_argument
    is_path: bool  # the shell completes it with file names


class Command(NamedTuple):
    summary: str
    examples: list[str]
    arguments: list[Argument]
    sections: dict[str, list[Argument]] = {}  # noqa: RUF012 - more arguments, by their heading


def _value(names: str, help: str, is_path: bool = False, **options: Any) -> Argument:
    return Argument(tuple(names.split()), {"help": help, **options}, is_path)


def _path(names: str, help: str, **options: Any) -> Argument:
    return _value(names, help, is_path=True, **options)


def _switch(names: str, help: str) -> Argument:
    return _value(names, help, action="store_true")


def _repeated(names: str, metavar: str | tuple[str, str], help: str, **options: Any) -> Argument:
    options |= {"nargs": 2} if isinstance(metavar, tuple) else {}
    help += "; repeatable"
    return _value(names, help, action="append", default=[], metavar=metavar, **options)


def _output(help: str) -> list[Argument]:
    """The output as the last argument or after -o. arguments.py demands exactly one of them."""
    return [
        _path("output", help, nargs="?"),
        _path("-o --output", "the output, given as a flag", dest="output_flag", metavar="OUTPUT"),
    ]


_ANY_PATH = "a prefix, any file of a checkpoint, a folder, an archive or a URL"
_FORMATS = ", ".join(format.name for format in formats.writable())
_SUFFIXES = ", ".join(suffix for format in formats.writable() for suffix in format.suffixes)
_DESTINATION = f"a file ({_SUFFIXES}), or the prefix of a checkpoint"

_STEP = _value("--step", "pick this step of a series", type=int)
_INPUT = [_path("path", _ANY_PATH), _STEP]
_FORCE = _switch("-f --force", "replace an existing output")
_THREADS = _value("--threads", "default: the processors, up to 8", type=types.positive, metavar="N")
_SELECTION = [
    _switch("--strip-optimizer", "leave out the optimizer's state"),
    _repeated("--include", "GLOB", "keep only what matches"),
    _repeated("--exclude", "GLOB", "leave out what matches"),
]
_EDITS = [
    _switch("--use-ema", "put each moving average in its variable's place"),
    *_SELECTION,
    _repeated("--squeeze", ("GLOB", "AXIS"), "remove an axis of size 1"),
    _repeated("--transpose", ("GLOB", "AXES"), "reorder axes, such as to 3,2,0,1"),
    _repeated("--expand-dims", ("GLOB", "AXIS"), "add an axis of size 1"),
    _switch("--variable-names", "use names like dense/kernel, not object paths"),
    _repeated("--rename", ("REGEX", "NEW"), "rename as re.sub does"),
    _path("--rename-file", "old and new names, in two columns or JSON", metavar="FILE"),
    _value("--cast", "cast floats, such as to fp16 or bf16", metavar="DTYPE"),
]
_LAYOUT = [
    _value("--format", f"one of {_FORMATS} (default: by the suffix, else v2)"),
    _value("--max-shard-size", "shard V1, V2 or safetensors, such as at 2GB", metavar="SIZE"),
    _value("--alignment", "pad V2 data to N bytes", type=types.positive, default=1, metavar="N"),
    _switch("--compress", "deflate a .npz"),
    _repeated("--metadata", "KEY=VALUE", "store it in a .safetensors", type=types.key_and_text),
    _FORCE,
]

# Every command takes these too.
COMMON = [
    _switch("--json", "print the result as JSON"),
    _repeated(
        "--storage-option", "KEY=VALUE", "for fsspec, such as anon=true", type=types.storage_option
    ),
]

COMMANDS = {
    "ls": Command(
        "list the tensors",
        ["model.ckpt", "run/ 'encoder/*' --stats", "bert.zip --depth 3 --sort size"],
        [
            *_INPUT,
            _value("globs", "list only what matches; * crosses /", nargs="*", metavar="glob"),
            *_SELECTION,
            _value(
                "--sort", "size puts the largest first", choices=("name", "size"), default="name"
            ),
            _switch("--variable-names", "list by names like dense/kernel, not object paths"),
            _switch("--tree", "group the names by scope"),
            _value("--depth", "show the tree's top N levels", type=types.positive, metavar="N"),
            _switch("--stats", "read the data for min, max, mean and more"),
            _THREADS,
        ],
    ),
    "show": Command(
        "print one tensor",
        ["run/ dense/kernel", "run/ embedding --slice 10:20,:4"],
        [
            *_INPUT,
            _value("name", "the tensor's name, or its variable's"),
            _value("--slice", "a NumPy index, such as 0:10,3", type=types.index, metavar="INDEX"),
            _switch("--full", "print every value"),
            _THREADS,
        ],
    ),
    "verify": Command(
        "check every tensor",
        ["run/", "model.ckpt --finite", "run/ --all"],
        [
            _path("paths", _ANY_PATH, nargs="+", metavar="path"),
            _STEP,
            _switch("--all", "check every step of a folder, not only the latest"),
            _switch("--finite", "also find NaN and infinity"),
            _THREADS,
        ],
    ),
    "convert": Command(
        "write a checkpoint in another format, with edits",
        [
            "model.ckpt weights.npz",
            "saved_model/ weights.safetensors --variable-names --max-shard-size 2GB",
            "run/ -o small/model.ckpt --strip-optimizer --use-ema",
            "run/ new.ckpt --rename '^enc/' body/encoder/ --dry-run",
            "run/ torch.safetensors --transpose 'conv*/kernel' 3,2,0,1",
        ],
        [
            *_INPUT,
            *_output(_DESTINATION),
            _switch("--skip-damaged", "rescue the intact tensors, and list the lost ones"),
            _switch("--dry-run", "print what would become of each tensor"),
            _THREADS,
        ],
        {"edits, applied in this order": _EDITS, "output": _LAYOUT},
    ),
    "diff": Command(
        "compare two checkpoints",
        [
            "run/model-100 run/model-200",
            "model.ckpt half.npz --ignore-dtype --atol 1e-3",
            "run/ saved_model/ --variable-names --strip-optimizer",
        ],
        [
            _path("a", _ANY_PATH),
            _path("b", "the checkpoint to compare it with"),
            *_SELECTION,
            _switch("--variable-names", "pair tensors by names like dense/kernel"),
            _switch("--ignore-dtype", "compare numbers by value, whatever their dtypes"),
            _value("--rtol", "tolerance, relative to b", type=float, default=0),
            _value("--atol", "absolute tolerance", type=float, default=0),
            _THREADS,
        ],
    ),
    "average": Command(
        "average checkpoints",
        ["a b c -o mean.ckpt", "run/ --last 5 -o mean.ckpt"],
        [
            _path(
                "paths",
                "the checkpoints; with --last, their folder or prefix",
                nargs="+",
                metavar="path",
            ),
            _value("--last", "average the folder's last N", type=types.positive, metavar="N"),
            _path("-o --output", _DESTINATION, required=True),
            _THREADS,
        ],
        {"output": _LAYOUT},
    ),
    "freeze": Command(
        "write a graph with its variables as constants",
        [
            "run/ model.pb",
            "run/ model.pb --output-node logits --input-shape x=1,?,?,3",
            "saved_model/ model.pb",
            "model.pb serving/1 --format saved_model --output-node logits",
        ],
        [
            *_INPUT,
            *_output("the frozen graph to write, such as model.pb"),
            _repeated("--output-node", "NAME", "a node to keep (default: signature or guess)"),
            _repeated("--input-node", "NAME", "a tensor to turn into a placeholder"),
            _value(
                "--inference",
                "switch off dropout and batch statistics in a signature too",
                action="store_const",
                const=True,
            ),
            _value(
                "--no-inference",
                "keep dropout, batch statistics, queues and state as they are",
                action="store_const",
                const=False,
                dest="inference",
            ),
            _repeated("--set", "NAME=VALUE", "pin an input to a value", type=types.key_and_text),
            _repeated("--input-shape", "NAME=SHAPE", "such as x=1,?,?,3", type=types.key_and_text),
            _value("--format", "graphdef (the default) or saved_model", default="graphdef"),
            _path("--graph", "the graph, if it is not beside the checkpoint", metavar="FILE"),
            _value("--signature", "default: the serving one, or the only one", metavar="NAME"),
            _switch("--use-ema", "freeze each moving average in its variable's place"),
            _FORCE,
            _THREADS,
        ],
    ),
    "graph": Command(
        "show a graph's inputs, likely outputs and signatures",
        ["run/", "run/ --nodes 'logits*'", "frozen.pb --json"],
        [
            _path("path", "a graph file, a SavedModel, or a checkpoint beside its graph"),
            _STEP,
            _value("--nodes", "list the forward pass", nargs="?", const="*", metavar="GLOB"),
            _THREADS,
        ],
    ),
    "history": Command(
        "list a folder's checkpoints",
        ["run/", "run/ --stats", "run/ --repair"],
        [
            _path("path", "a training folder, an archive of one, or a prefix"),
            _switch("--stats", "read each step for the model's norm, largest value and NaNs"),
            _switch("--repair", "rewrite the state file so that TensorFlow finds the checkpoints"),
            _THREADS,
        ],
    ),
}


def sections(name: str) -> dict[str | None, list[Argument]]:
    """All of a command's arguments, by their heading in the help."""
    command = COMMANDS[name]
    return {None: command.arguments + COMMON} | command.sections
