"""argparse's error messages, with secrets taken out and a suggestion added."""

import difflib
import re
from collections.abc import Sequence

from tfckpt.cli import grammar
from tfckpt.cli.output import redact
from tfckpt.util.text import printable

_TOP_FLAGS = ["-h", "--help", "-V", "--version", "--print-completion"]
# What other tools call the same thing.
_SYNONYMS = {
    **dict.fromkeys(["list", "dir", "info", "inspect", "summary", "tree"], "ls"),
    **dict.fromkeys(["cat", "print", "dump", "get"], "show"),
    **dict.fromkeys(["check", "validate"], "verify"),
    **dict.fromkeys(["export", "rename", "copy", "cp"], "convert"),
    **dict.fromkeys(["compare", "cmp"], "diff"),
    **dict.fromkeys(["avg", "mean"], "average"),
    **dict.fromkeys(["completion", "--completion"], "--print-completion"),
    "-v": "-V",
    "--overwrite": "--force",
    "--dtype": "--cast",
}


def explain(message: str, words: Sequence[str]) -> str:
    message = _without_values(redact(message, words), words)
    suggestion = _suggestion(words)
    return printable(f"{message}. Did you mean {suggestion}?" if suggestion else message)


def _without_values(message: str, words: Sequence[str]) -> str:
    """Hide the value of each KEY=VALUE, which may be a secret after a mistyped --storage-option."""
    for word in sorted(words, key=len, reverse=True):
        if key := re.match(r"\S*?\w=(?=.*\s)", word):  # the value has spaces, as JSON does
            message = message.replace(word, f"{key[0]}...")
    return re.sub(r"(\w=)\S+(?<!KEY=VALUE)(?!\S)", r"\1...", message)


def _suggestion(words: Sequence[str]) -> str | None:
    """The command or flag that is nearest to a mistyped one."""
    if not words or words[0] in _TOP_FLAGS:
        return None
    if words[0] not in grammar.COMMANDS:
        return _nearest(words[0], [*grammar.COMMANDS, *_TOP_FLAGS])
    arguments = (each for section in grammar.sections(words[0]).values() for each in section)
    flags = ["--help", *(name for each in arguments for name in each.names if name[:2] == "--")]
    typed = (word.partition("=")[0] for word in words if re.match(r"--?[a-zA-Z][\w-]", word))
    return next(filter(None, (_nearest(word, flags) for word in typed if word not in flags)), None)


def _nearest(word: str, choices: list[str]) -> str | None:
    word = word.lower()
    if _SYNONYMS.get(word) in choices:
        return _SYNONYMS[word]
    # The dashes are left out of the comparison, as they would make all flags look alike.
    bare, wanted = {choice.lstrip("-"): choice for choice in choices}, word.lstrip("-")
    longer = [name for name in bare if len(wanted) > 2 and name.startswith(wanted)]
    near = longer or difflib.get_close_matches(wanted, bare, 1, 0.7)
    return bare[near[0]] if near else None
