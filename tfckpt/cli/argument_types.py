"""Parsers for the values of flags. argparse prints their errors under the usage."""

import re
from argparse import ArgumentTypeError
from typing import Any


def positive(word: str) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise ArgumentTypeError(f"{word!r} is not a whole number above 0")
    return int(word)


def key_and_text(word: str) -> tuple[str, str]:
    key, equals, value = word.partition("=")
    if not (key and equals):
        raise ArgumentTypeError("write it as KEY=VALUE")
    return key, value


def storage_option(word: str) -> tuple[str, Any]:
    """KEY=VALUE, where the value is true, false, a JSON object or else text."""
    import json

    key, value = key_and_text(word)
    if value.lower() in ("true", "false"):
        return key, value.lower() == "true"
    try:
        return key, json.loads(value) if value.startswith("{") else value
    except ValueError as error:
        raise ArgumentTypeError(f"the value of {key} is not valid JSON: {error}") from None


def index(word: str) -> tuple[Any, ...]:
    """A NumPy index of integers, slices and an ellipsis."""
    items: list[Any] = []
    for part in word.replace(" ", "").strip("[]").removesuffix(",").split(","):
        if re.fullmatch(r"(-?\d+)?:(-?\d+)?(:(-?0*[1-9]\d*)?)?", part):
            items.append(slice(*(int(n) if n else None for n in part.split(":"))))
        elif re.fullmatch(r"-?\d+|\.\.\.", part):
            items.append(... if part == "..." else int(part))
        else:
            raise ArgumentTypeError(f"{word!r} is no index; write it like 0:10,3")
    return tuple(items)
