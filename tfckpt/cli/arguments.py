"""The grammar of the command."""

import argparse
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from tfckpt import __version__, formats
from tfckpt.cli.output import redact
from tfckpt.util.text import printable

_PATH = "a prefix, any file of a checkpoint, a folder, an archive or a URL"
_ABOUT = """Read and write TensorFlow checkpoints without TensorFlow.

exit status: 0 fine; 1 found damage, a difference or a NaN; 2 could not do the job"""

_COMMANDS = {
    "ls": (
        "list the tensors",
        "ls model.ckpt",
        "ls run/ 'encoder/*' --stats",
        "ls bert.zip --tree",
    ),
    "show": ("print one tensor", "show run/ dense/kernel", "show run/ embedding --slice 10:20,:4"),
    "verify": ("check every tensor", "verify run/", "verify model.ckpt --finite"),
    "convert": (
        "write a checkpoint in another format, with edits",
        "convert model.ckpt weights.npz",
        "convert saved_model/ weights.safetensors --variable-names",
        "convert run/ small/model.ckpt --strip-optimizer --use-ema",
        "convert run/ new.ckpt --rename '^enc/' body/encoder/ --dry-run",
    ),
    "diff": (
        "compare two checkpoints",
        "diff run/model-100 run/model-200",
        "diff a b.npz --atol 1e-6",
    ),
    "average": (
        "average checkpoints",
        "average a b c -o mean.ckpt",
        "average run/ --last 5 -o mean.ckpt",
    ),
    "freeze": (
        "write a graph with its variables as constants",
        "freeze run/ model.pb --output-node logits",
        "freeze saved_model/ model.pb",
    ),
    "graph": ("show a graph's inputs, likely outputs and signatures", "graph run/"),
    "history": ("list a folder's checkpoints", "history run/", "history run/ --repair"),
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            super().error(printable(_without_values(redact(message, argv), argv)))

    top = Parser("tfckpt", **_described(_ABOUT, [examples[1] for examples in _COMMANDS.values()]))
    top.add_argument("--version", action="version", version=f"tfckpt {__version__}")
    group = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands: dict[str, argparse.ArgumentParser] = {
        name: group.add_parser(name, help=summary, **_described(summary, examples))
        for name, (summary, *examples) in _COMMANDS.items()
    }
    _add_inputs(commands)
    _add_edits(commands["convert"])
    _add_freezing(commands["freeze"])
    for name in "convert", "average":
        _add_output(commands[name])
    for name, command in commands.items():
        _add_common(command, reads_data=name != "history")

    words = list(argv)
    if "--slice" in words[:-1]:  # or argparse would take `-5:` for an option
        at = words.index("--slice")
        words[at : at + 2] = [f"--slice={words[at + 1]}"]
    if words and words[0] in commands:  # lets globs and inputs follow options
        args = commands[words[0]].parse_intermixed_args(
            words[1:], argparse.Namespace(command=words[0])
        )
    else:
        args = top.parse_args(words)
    args.storage_options = dict(args.storage_option)
    args.progress = sys.stderr.isatty()
    return args


def _without_values(message: str, words: Sequence[str]) -> str:
    """KEY=VALUE may be a secret, after a misspelled --storage-option."""
    for word in sorted(words, key=len, reverse=True):
        if key := re.match(r"\S*?\w=(?=.*\s)", word):  # the value has spaces, as JSON does
            message = message.replace(word, f"{key[0]}...")
    return re.sub(r"(\w=)\S+(?<!KEY=VALUE)(?!\S)", r"\1...", message)


def _described(description: str, examples: Sequence[str]) -> dict[str, Any]:
    return {
        "description": description,
        "epilog": "examples:\n" + "\n".join(f"  tfckpt {example}" for example in examples),
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,  # an abbreviation would be a promise
    }


def _add_inputs(commands: dict[str, argparse.ArgumentParser]) -> None:
    for name in "ls", "show", "verify", "convert", "freeze", "graph":
        commands[name].add_argument("path", help=_PATH)
        commands[name].add_argument("--step", type=int, help="pick this step of a series")

    add = commands["ls"].add_argument
    add("globs", nargs="*", metavar="glob", help="list only the names that match; * crosses /")
    add("--tree", action="store_true", help="group the names by scope")
    add("--stats", action="store_true", help="read the data for min, max, mean and more")

    add = commands["show"].add_argument
    add("name", help="the tensor's name, or its variable's")
    add("--slice", type=_index, metavar="INDEX", help="a NumPy index, such as 0:10,3")
    add("--full", action="store_true", help="print every value")

    commands["verify"].add_argument(
        "--finite", action="store_true", help="also find NaN and infinity"
    )

    add = commands["convert"].add_argument
    suffixes = [suffix for format in formats.writable() for suffix in format.suffixes]
    add("output", help=f"a file ({', '.join(suffixes)}), or the prefix of a checkpoint")
    add("--skip-damaged", action="store_true", help="rescue the intact tensors and list the lost")
    add("--dry-run", action="store_true", help="print what would become of each tensor")

    add = commands["diff"].add_argument
    add("a", help=_PATH)
    add("b", help="another")
    add("--rtol", type=float, default=0, help="tolerance, relative to b")
    add("--atol", type=float, default=0, help="absolute tolerance")

    add = commands["average"].add_argument
    add("paths", nargs="+", metavar="path", help="the checkpoints; with --last, their folder")
    add("--last", type=_positive, metavar="N", help="average the folder's last N")
    add("-o", "--output", required=True, help="where to write, as for convert")

    add = commands["history"].add_argument
    add("path", help="a training folder")
    add(
        "--repair", action="store_true", help="rewrite the state file so that TensorFlow finds them"
    )


def _add_edits(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("edits, applied in this order").add_argument
    add("--use-ema", action="store_true", help="put each moving average in its variable's place")
    add("--strip-optimizer", action="store_true", help="drop the optimizer's state")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--include", metavar="GLOB", help="keep only what matches; repeatable", **repeated)
    add("--exclude", metavar="GLOB", help="drop what matches; repeatable", **repeated)
    add("--variable-names", action="store_true", help="use names like dense/kernel")
    add("--rename", nargs=2, metavar=("REGEX", "NEW"), help="as re.sub; repeatable", **repeated)
    add("--rename-file", metavar="FILE", help="old and new names: two columns, or JSON")
    add("--cast", metavar="DTYPE", help="cast floats, such as to float16 or bfloat16")


def _add_freezing(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("output", help="the frozen graph to write, such as model.pb")
    repeated: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAME"}
    add("--output-node", help="a node to keep (default: the signature's); repeatable", **repeated)
    add("--input-node", help="a tensor to turn into a placeholder; repeatable", **repeated)
    add("--graph", metavar="FILE", help="the graph, if it is not beside the checkpoint")
    add("--signature", metavar="NAME", help="default: the serving one, or the only one")
    add("--use-ema", action="store_true", help="freeze each moving average in its variable's place")
    add("-f", "--force", action="store_true", help="replace an existing output")


def _add_output(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("output").add_argument
    names = ", ".join(format.name for format in formats.writable())
    add("--format", help=f"one of {names} (default: by the suffix, else v2)")
    add("--max-shard-size", metavar="SIZE", help="shard V1 or V2, such as at 2GB")
    add("--alignment", type=_positive, default=1, metavar="N", help="pad V2 data to N bytes")
    add("--compress", action="store_true", help="deflate a .npz")
    add("-f", "--force", action="store_true", help="replace an existing output")


def _add_common(command: argparse.ArgumentParser, reads_data: bool) -> None:
    add = command.add_argument
    add("--json", action="store_true", help="print the result as JSON")
    if reads_data:
        add("--threads", type=_positive, metavar="N", help="default: the processors, up to 8")
    add(
        "--storage-option",
        action="append",
        default=[],
        type=_option,
        metavar="KEY=VALUE",
        help="for fsspec, such as anon=true; repeatable",
    )


def _positive(word: str) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise argparse.ArgumentTypeError(f"{word!r} is not a whole number above 0")
    return int(word)


def _option(word: str) -> tuple[str, Any]:
    import json

    key, equals, value = word.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write it as KEY=VALUE")
    if value.lower() in ("true", "false"):
        return key, value.lower() == "true"
    try:
        return key, json.loads(value) if value.startswith("{") else value
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"the value of {key} is not valid JSON: {error}") from None


def _index(word: str) -> tuple[Any, ...]:
    index: list[Any] = []
    for part in word.replace(" ", "").strip("[]").removesuffix(",").split(","):
        if re.fullmatch(r"(-?\d+)?:(-?\d+)?(:(-?0*[1-9]\d*)?)?", part):
            index.append(slice(*(int(n) if n else None for n in part.split(":"))))
        elif re.fullmatch(r"-?\d+|\.\.\.", part):
            index.append(... if part == "..." else int(part))
        else:
            raise argparse.ArgumentTypeError(f"{word!r} is no index; write it like 0:10,3")
    return tuple(index)
