"""Parse the command line by the tables of grammar.py."""

import argparse
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from tfckpt import __version__
from tfckpt.cli import grammar
from tfckpt.cli.output import redact
from tfckpt.util.text import printable

_ABOUT = """Read and write TensorFlow checkpoints without TensorFlow.

exit status: 0 fine; 1 found damage, a difference or a NaN; 2 could not do the job"""
_AXES = ("--squeeze", "--transpose", "--expand-dims")  # these take a glob, and then axes
_SHELLS = ("bash", "zsh", "tcsh")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The arguments of one command. Prints and exits on wrong usage, --help and the like."""

    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            super().error(printable(_without_values(redact(message, argv), argv)))

    parser: argparse.ArgumentParser
    if argv and argv[0] in grammar.COMMANDS:
        name = argv[0]
        parser = Parser(f"tfckpt {name}", **_command_help(name))
        _add_arguments(parser, name)
        # Intermixed, so that globs and inputs may follow flags.
        args = parser.parse_intermixed_args(_protect(argv[1:]), argparse.Namespace(command=name))
    else:
        parser = _top_parser(Parser)
        args = parser.parse_args(argv)
    if "output_flag" in args:
        if (args.output is None) == (args.output_flag is None):
            parser.error("give the output once: after the input, or with -o")
        args.output = args.output_flag if args.output is None else args.output
    args.storage_options = dict(args.storage_option)
    args.progress = sys.stderr.isatty()
    return args


def _protect(argv: Sequence[str]) -> list[str]:
    """Keep argparse from taking values such as `-5:` and `-1,0` for flags."""
    words = list(argv)
    for at, word in enumerate(words):
        before = words[max(at - 2, 0) : at]
        is_value = before[-1:] == ["--slice"] or (len(before) == 2 and before[0] in _AXES)
        if is_value and re.match(r"-\d", word):
            # argparse takes this for a value, and our parsers ignore the space
            words[at] = f" {word}"
    return words


def _top_parser(
    kind: type[argparse.ArgumentParser], path_completion: object = None
) -> argparse.ArgumentParser:
    """The parser that has all commands. Running a command doesn't need it."""
    examples = [f"{name} {command.examples[0]}" for name, command in grammar.COMMANDS.items()]
    top = kind("tfckpt", **_help(_ABOUT, examples))
    top.add_argument("-V", "--version", action="version", version=f"tfckpt {__version__}")
    top.add_argument(
        "--print-completion",
        action=_PrintCompletion,
        choices=_SHELLS,
        help="print the script that gives a shell tab completion",
    )
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in grammar.COMMANDS.items():
        parser = commands.add_parser(name, help=command.summary, **_command_help(name))
        _add_arguments(parser, name, path_completion)
    return top


class _PrintCompletion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, _: Any, shell: Any, *__: Any) -> None:
        import shtab

        print(shtab.complete(_top_parser(argparse.ArgumentParser, shtab.FILE), shell))
        parser.exit()


def _add_arguments(
    parser: argparse.ArgumentParser, command: str, path_completion: object = None
) -> None:
    for heading, arguments in grammar.sections(command).items():
        section = parser.add_argument_group(heading) if heading else parser
        for names, options, is_path in arguments:
            action = section.add_argument(*names, **options)
            if is_path and path_completion:
                action.complete = path_completion  # type: ignore[attr-defined]  # shtab reads it


def _command_help(name: str) -> dict[str, Any]:
    command = grammar.COMMANDS[name]
    return _help(command.summary, [f"{name} {example}" for example in command.examples])


def _help(description: str, examples: Sequence[str]) -> dict[str, Any]:
    return {
        "description": description,
        "epilog": "examples:\n" + "\n".join(f"  tfckpt {example}" for example in examples),
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,  # a new flag could otherwise break someone's script
    }


def _without_values(message: str, words: Sequence[str]) -> str:
    """Hide the value of each KEY=VALUE, which may be a secret after a mistyped --storage-option."""
    for word in sorted(words, key=len, reverse=True):
        if key := re.match(r"\S*?\w=(?=.*\s)", word):  # the value has spaces, as JSON does
            message = message.replace(word, f"{key[0]}...")
    return re.sub(r"(\w=)\S+(?<!KEY=VALUE)(?!\S)", r"\1...", message)
