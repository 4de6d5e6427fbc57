"""Names that look the same on a screen but differ in their characters.

Text that is pasted from a web page or a chat brings along zero-width spaces and the like, and macOS
stores an accent as a character of its own.
"""

import re
import unicodedata
from collections.abc import Collection, Container

# These are drawn as nothing, though Unicode doesn't class them as format characters.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
# Joiners and variation selectors are part of the spelling of emoji and of scripts such as Persian.
_SPELLING = re.compile("(?<=[^\0-\x7f])(?:[\u200c\u200d][^\0-\x7f]|[\ufe0e\ufe0f])")
_CONTROL = re.compile("[\0-\x1f\x7f-\x9f]")


class KnownNames:
    """The checkpoint's names, which can be found by any spelling that looks the same."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = names
        self.characters = set("".join(names))
        self._by_look: dict[str, str | None] = {}  # None where two names look the same
        for name in names:
            look = _look(name)
            self._by_look[look] = None if look in self._by_look else name

    def find(self, typed: str) -> str | None:
        return typed if typed in self.names else self._by_look.get(_look(typed))

    def __contains__(self, typed: str) -> bool:
        return self.find(typed) is not None


def _look(name: str) -> str:
    return unicodedata.normalize("NFC", without_invisible(name, ())).strip()


def without_invisible(text: str, keep: Container[str]) -> str:
    """The text with invisible characters dropped and odd spaces made plain, except for `keep`."""

    def replace(match: re.Match[str]) -> str:
        character = match[0]
        if character in keep or _SPELLING.match(text, match.start()):
            return character
        category = unicodedata.category(character)
        if category in ("Zs", "Zl", "Zp"):
            return " "
        return "" if category == "Cf" or _BLANK.match(character) else character

    return text if text.isascii() else re.sub("[^\0-\x7f]", replace, text)


def control_character(text: str, allowed: Container[str]) -> str | None:
    """The first control character that is not allowed, written like U+001B."""
    found = (character for character in _CONTROL.findall(text) if character not in allowed)
    return next((f"U+{ord(character):04X}" for character in found), None)
