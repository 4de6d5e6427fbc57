"""What a command gives back: results on stdout, notes on stderr, and an exit status."""

import math
import sys
from collections.abc import Iterable
from typing import Any

from tfckpt.util.text import decode_name, printable

EXIT_OK = 0
EXIT_CHECK_FAILED = 1  # the command found damage, a difference or a NaN
EXIT_ERROR = 2  # the command could not do its job

NOTHING_STRIPPED = (
    "--strip-optimizer dropped nothing, as it recognises no optimizer state here. "
    "If `tfckpt ls` shows some, drop it with --exclude GLOB"
)


def note(message: str) -> None:
    print(f"tfckpt: {printable(message)}", file=sys.stderr)


def redact(message: str, words: Iterable[str]) -> str:
    """The message without the credentials of any URL that it quotes from the command line."""
    from tfckpt.storage import without_credentials

    for word in sorted(words, key=len, reverse=True):
        message = message.replace(word, without_credentials(word))
    return message


def say(*lines: str) -> None:
    say_all(lines)


def say_all(lines: Iterable[str]) -> None:
    sys.stdout.writelines(printable(line) + "\n" for line in lines)


def say_json(value: Any) -> None:
    print(as_json(value))


def as_json(value: Any) -> str:
    import json

    return json.dumps(_plain(value), allow_nan=False)


def _plain(value: Any) -> Any:
    """The value without what strict JSON lacks: NaN, infinity, bytes and complex numbers."""
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, complex):
        return _plain([value.real, value.imag])
    if isinstance(value, bytes):
        return decode_name(value)
    return value if isinstance(value, str | int | float | None) else str(value)
