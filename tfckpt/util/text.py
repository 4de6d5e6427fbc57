"""Names, sizes and lists as people read them."""

import json
import re
import unicodedata
from collections.abc import Container, Iterable

_UNITS = ("B", "kB", "MB", "GB", "TB", "PB")
# These are drawn as nothing, though Unicode doesn't class them as format characters.
_BLANK = "[\u034f\u115f\u1160\u2800\u3164\ufe00-\ufe0f\uffa0]"
# Joiners and variation selectors are part of the spelling of emoji and of scripts such as Persian.
_PART_OF_SPELLING = "(?<=[^\0-\x7f])(?:[\u200c\u200d][^\0-\x7f]|[\ufe0e\ufe0f])"


def decode_name(raw: bytes) -> str:
    """Bytes that are not UTF-8 become surrogates, so that `encode_name` gives them back."""
    return raw.decode("utf-8", "surrogateescape")


def decode_names(raw: list[bytes]) -> list[str]:
    """`decode_name` of each, in one call unless a name holds the separator."""
    names = decode_name(b"\n".join(raw)).split("\n")
    return names if len(names) == len(raw) else list(map(decode_name, raw))


def encode_name(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def encode_names(names: list[str]) -> list[bytes]:
    """`encode_name` of each, in one call unless a name holds the separator."""
    raw = encode_name("\n".join(names)).split(b"\n")
    return raw if len(raw) == len(names) else list(map(encode_name, names))


def decode_file(data: bytes) -> str:
    """A text file as editors save it: UTF-8, 16 or 32. Like names, UTF-8 keeps its stray bytes."""
    encoding = json.detect_encoding(data)
    return data.decode(encoding, "surrogateescape" if "utf-8" in encoding else "replace")


def has_bytes(name: str) -> bool:
    """Whether a name survives the trip to bytes and back."""
    try:
        return decode_name(encode_name(name)) == name
    except UnicodeError:
        return False


def is_utf8(name: str) -> bool:
    return name.isascii() or not any("\ud800" <= char <= "\udfff" for char in name)


def printable(text: str) -> str:
    """Spell out control characters, so that text from a file cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def without_invisible(typed: str, keep: Container[str] = ()) -> str:
    """Drop zero-width characters and make odd spaces plain, except those in `keep`.

    Text that is pasted from a web page or a chat brings them along.
    """

    def replace(match: re.Match[str]) -> str:
        character, category = match[0], unicodedata.category(match[0])
        if character in keep or re.compile(_PART_OF_SPELLING).match(typed, match.start()):
            return character
        if category.startswith("Z"):
            return " "
        return "" if category == "Cf" or re.match(_BLANK, character) else character

    return typed if typed.isascii() else re.sub("[^\0-\x7f]", replace, typed)


def shorten(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def natural(name: str) -> str:
    """A sort key that puts layer_2 before layer_10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name)


def size(nbytes: float) -> str:
    for unit in _UNITS:
        if nbytes < 999.5 or unit == _UNITS[-1]:
            break
        nbytes /= 1000
    return f"{nbytes:.3g} {unit}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(items: Iterable[str], limit: int = 20) -> str:
    """The first `limit` items, and how many more there are."""
    every = list(items)
    more = f" and {len(every) - limit:,} more" if len(every) > limit else ""
    return ", ".join(every[:limit]) + more


def quoted(names: Iterable[str], limit: int = 20) -> str:
    return some((f"'{shorten(name)}'" for name in names), limit)


def similar(wanted: str, names: Iterable[str]) -> list[str]:
    """For "Did you mean": the shortest names that contain `wanted`, or else the closest ones."""
    import difflib

    wanted = wanted.lower()[:200]
    lowered = {name.lower(): name for name in names if len(name) < 2 * len(wanted) + 200}
    near = sorted((name for name in lowered if wanted in name), key=len)[:3]
    if not near:
        # difflib is slow, so it sees only the names that share the most words.
        words = set(re.split(r"[/_]", wanted))

        def distance(name: str) -> tuple[int, int]:
            return -len(words.intersection(re.split(r"[/_]", name))), abs(len(name) - len(wanted))

        near = difflib.get_close_matches(wanted, sorted(lowered, key=distance)[:2000])
    return [lowered[name] for name in near]
