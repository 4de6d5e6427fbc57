"""The file of `--rename-file`: old and new names, as an editor, spreadsheet or script saves them.

It is JSON, or a table with a line per tensor: CSV, TSV, Markdown or `old -> new`. A line that could
be misread is an error.
"""

import csv
import difflib
import json
import os
import re
import unicodedata
from collections.abc import Collection, Container, Iterator
from typing import Any, NamedTuple

import chardet

from tfckpt.edit import names
from tfckpt.errors import InvalidError, os_errors, warn
from tfckpt.util import text

_MAX_SIZE = 100_000_000
_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("ascii", "cp1252"),
]
# Punctuation alone, such as "-" or "?", or the error of a spreadsheet's formula.
_PLACEHOLDER = re.compile(r"[-=:>?.*]*|#N/A|#[A-Z/0]+[!?]")
_STRING = r'("(?:[^"\\\n]|\\.)*")'

# The titles of columns, such as "old", "New name" and "tf_name".
_NOUN = r"(?:[ _-]?(?:tensor|variable|var|name|key)s?)"
_OLD = re.compile(rf"(?:old|from|source|src|orig|original|before|current){_NOUN}*", re.I)
_NEW = re.compile(rf"(?:new|to|target|dst|dest|destination|after|renamed){_NOUN}*", re.I)
_NAME = re.compile(rf"{_NOUN}+|[a-z]+[ _-]names?", re.I)

_ARROW = re.compile(r"\s*(?:-+>|=>|\N{RIGHTWARDS ARROW})\s*|\s+=\s+|:\s+")
_QUOTES = "\"'`\u201c\u201d\u2018\u2019"
# A comment, an empty row, the rule of a Markdown table, or Excel's note of the separator.
_IGNORED = re.compile(r"""\s*#.*|[ \t\f,;|"`:-]*|"?sep=."?[ \t,;]*""")

# These are drawn as nothing, though Unicode doesn't class them as format characters.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
# Joiners and variation selectors are part of the spelling of emoji and of scripts such as Persian.
_SPELLING = re.compile("(?<=[^\0-\x7f])(?:[\u200c\u200d][^\0-\x7f]|[\ufe0e\ufe0f])")
_CONTROL = re.compile("[\0-\x1f\x7f-\x9f]")


_Columns = tuple[int, int]  # of the old and the new names


class _Pair(NamedTuple):
    where: str  # the file and the line, for messages
    old: str
    new: str


class _Row(NamedTuple):
    where: str
    line: str
    splits: list[list[str]]  # its cells, for each likely separator


class _KnownNames:
    """The checkpoint's names, which can be found by any spelling that looks the same.

    Text that is pasted from a web page or a chat brings along zero-width spaces and the like, and
    macOS stores an accent as a character of its own.
    """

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


def read(path: str, tensors: Collection[str]) -> dict[str, str]:
    """The new name for each old one, which must be among `tensors`."""
    known = _KnownNames(tensors)
    content = _without_invisible(_text(path), known.characters)
    content = re.sub(r"(?m)^```\w*$", "", content)  # the fence around a block of Markdown
    is_json = re.match(r"""\s*(//.*\n\s*)*(\{\s*["'}/]|\[\s*[\[{\]])""", content)
    pairs = _json_pairs(content, path) if is_json else _table_pairs(content, known, path)

    renames: dict[str, str] = {}
    for where, typed_old, typed_new in pairs:
        if (old := known.find(typed_old)) is None:
            if typed_new in known and not renames:
                raise InvalidError(
                    f"there is no tensor '{typed_old}', but there is '{typed_new}'. "
                    "Put the old name first.",
                    where,
                )
            raise names.missing(typed_old, tensors, where)
        new = _new_name(old, typed_new, where)
        if renames.setdefault(old, new) != new:
            raise InvalidError(f"'{old}' gets two new names. Keep one.", where)
    if not renames:
        raise InvalidError("it renames nothing. Give an old and a new name on each line.", path)
    return renames


def _text(path: str) -> str:
    with os_errors(path, "read it"), open(os.path.expanduser(path), "rb") as file:
        data = file.read(_MAX_SIZE + 1)
    if len(data) > _MAX_SIZE:
        raise InvalidError(
            "it is over 100 MB, too large for a list of names. Check the path.", path
        )
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InvalidError("this is a spreadsheet. Save it as CSV.", path)
    # DOS ends a text file with Ctrl-Z, which would make it look binary.
    found = chardet.detect(data.rstrip(b"\x1a"), include_encodings=_ENCODINGS, max_bytes=_MAX_SIZE)
    # chardet takes a short UTF-16 file with no byte order mark for binary data.
    encoding = found["encoding"] or json.detect_encoding(data)
    if not found["encoding"] and "\ufffd" in data.decode(encoding, "replace"):
        encoding = "utf-8"  # it is binary indeed, and its control characters will be reported
    if not encoding.lower().startswith(("utf", "ascii")):
        warn(f"{path} is not UTF-8; reading it as Windows-1252")
    content = data.decode(encoding, "replace")
    return content.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _new_name(old: str, typed: str, where: str) -> str:
    """The name as it looks on the screen. It may keep any odd character that the old one has."""
    new = _without_invisible(typed, old)
    new = new.strip() if old == old.strip() else new
    if character := _control_character(new, old):
        raise InvalidError(
            f"its new name has the control character {character}. Delete it.", where, old
        )
    if "\ufffd" in new and "\ufffd" not in old:
        problem = "its new name has bytes that are not text. Save the file as UTF-8."
        raise InvalidError(problem, where, old)
    if new != old and _PLACEHOLDER.fullmatch(new):
        raise InvalidError(f"'{new}' is not a new name. Give one, or delete the entry.", where, old)
    return new


def _json_pairs(content: str, path: str) -> Iterator[_Pair]:
    """The renames in an object, a list of pairs or a list of records."""
    # JSON that was edited by hand has comments and trailing commas.
    content = re.sub(_STRING + r"|//.*|/\*(?s:.*?)\*/", lambda m: m[1] or "", content)
    content = re.sub(_STRING + r"|,(?=\s*[}\]])", lambda m: m[1] or "", content)
    try:
        parsed = json.loads(content, object_pairs_hook=tuple)  # a dict would hide a repeated key
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"it is not valid JSON: {error}", path) from None
    for number, entry in enumerate(parsed, 1):
        where = f"{path}, entry {number}"
        pair = _record(entry) if isinstance(parsed, list) and isinstance(entry, tuple) else entry
        if not isinstance(pair, list | tuple) or [type(name) for name in pair] != [str, str]:
            raise InvalidError('expected {"old": "new"} or [["old", "new"]], all strings.', where)
        yield _Pair(where, *pair)


def _record(fields: tuple[tuple[str, Any], ...]) -> Any:
    """The two names of an object in a list: {"from": "a", "to": "b"} or the like, or {"a": "b"}."""
    if len(fields) == 1:
        return fields[0]
    return [fields[at][1] for at in _heading([key for key, _ in fields]) or ()]


def _table_pairs(content: str, known: _KnownNames, path: str) -> Iterator[_Pair]:
    """The renames in a table.

    Names may contain the characters that separate columns. So each line is split in every likely
    way, and the split that gives the name of a tensor is taken.
    """
    # With only two columns, several tabs in a row are there to align them.
    if not re.search(r"\S *\t+ *\S[^\t\n]*\t+ *\S", content):
        content = re.sub("\t[\t ]*", "\t", content)
    rows = [
        _Row(f"{path}, line {number}", line, _splits(line))
        for number, line in enumerate(content.split("\n"), 1)
        if not _IGNORED.fullmatch(line)
    ]
    allowed = known.characters | {"\t", "\f"}
    for row in rows:
        if character := _control_character(row.line, allowed):
            raise InvalidError(f"it has the control character {character}. Delete it.", row.where)

    start, columns = _find_heading(rows, known) or (_count_titles(rows, known), None)
    for row in rows[: start - 1] if columns else rows[:start]:
        _check_title(row, known, above_heading=bool(columns))
    for row in rows[start:]:
        found = [pair for cells in row.splits if (pair := _pair(cells, columns))]
        old, new = next((pair for pair in found if pair[0] in known), (*found, ("", ""))[0])
        # A stray separator or remark must not become part of the new name.
        if not old or (old in known and set(re.findall(r"[\s,;|]", new)) - set(old)):
            raise _not_two_columns(row)
        yield _Pair(row.where, old, new)


def _heading(cells: list[str]) -> _Columns | None:
    """The columns of the old and the new names, if these cells are the titles of a table."""
    old, new, name = (
        [at for at, cell in enumerate(cells) if title.fullmatch(cell)]
        for title in (_OLD, _NEW, _NAME)
    )
    rest = [at for at in name if at not in old + new]
    if not old and not new and len(rest) == 2:
        return rest[0], rest[1]
    old, new = old or rest, new or rest
    return (old[0], new[0]) if len(old) == len(new) == 1 else None


def _find_heading(rows: list[_Row], known: _KnownNames) -> tuple[int, _Columns] | None:
    """The first row below the heading, and the heading's columns."""
    for number, row in enumerate(rows):
        if any(cell in known for cells in row.splits for cell in cells):
            break
        if columns := next(filter(None, map(_heading, row.splits)), None):
            return number + 1, columns
    return None


def _count_titles(rows: list[_Row], known: _KnownNames) -> int:
    """How many rows come before the first that has two columns or something like a name."""
    for number, row in enumerate(rows):
        for cells in row.splits:
            if _pair(cells, None) or any(cell in known or "/" in cell for cell in cells):
                return number
    return len(rows)


def _check_title(row: _Row, known: _KnownNames, above_heading: bool) -> None:
    """Skipping a row that was meant as a rename would lose it, so refuse or mention such a row."""
    words = re.findall(r"[\w./-]+", row.line)
    first = words[0] if words else ""
    is_prose = re.match(r"\W*[^\W_]+ +\w", row.line)
    if first in known or (
        not is_prose and words[1:] and difflib.get_close_matches(first, known.names, 1, 0.85)
    ):
        raise _not_two_columns(row)
    if not above_heading or re.match(r"[^\W\d].*[/_]", first):
        warn(f"{row.where}: skipped '{text.shorten(row.line.strip(), 60)}' as a title")


def _not_two_columns(row: _Row) -> InvalidError:
    return InvalidError(
        "expected two columns: the old name and the new. Title them 'old' and 'new' if there are "
        "more, and use JSON for a new name with a space or a comma.",
        row.where,
    )


def _pair(cells: list[str], columns: _Columns | None) -> tuple[str, str] | None:
    """The old and the new name. Without a heading, they must be the only cells, side by side."""
    if columns is None:
        filled = [at for at, cell in enumerate(cells) if cell]
        if len(filled) != 2 or filled[0] + 1 != filled[1]:
            return None
        columns = filled[0], filled[1]
    old, new = (cells[at] if at < len(cells) else "" for at in columns)
    return (old, new) if old and new else None


def _splits(line: str) -> list[list[str]]:
    line = re.sub(r"\s#.*", "", line).strip(" ")
    splits = [_split(line, separator) for separator in "\t,;|" if separator in line.rstrip()]
    if _ARROW.search(line):
        splits.append(_ARROW.split(line.rstrip(",")))
    if not splits:
        splits = [_split(line.strip(), separator) for separator in "= " if separator in line]
    return [[cell.strip().strip(_QUOTES) for cell in cells] for cells in splits or [[line]]]


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a cell is longer than any name
        return [line]


def _look(name: str) -> str:
    return unicodedata.normalize("NFC", _without_invisible(name, ())).strip()


def _without_invisible(typed: str, keep: Container[str]) -> str:
    """The text with invisible characters dropped and odd spaces made plain, except for `keep`."""

    def replace(match: re.Match[str]) -> str:
        character = match[0]
        if character in keep or _SPELLING.match(typed, match.start()):
            return character
        category = unicodedata.category(character)
        if category in ("Zs", "Zl", "Zp"):
            return " "
        return "" if category == "Cf" or _BLANK.match(character) else character

    return typed if typed.isascii() else re.sub("[^\0-\x7f]", replace, typed)


def _control_character(typed: str, allowed: Container[str]) -> str | None:
    """The first control character that is not allowed, written like U+001B."""
    found = (character for character in _CONTROL.findall(typed) if character not in allowed)
    return next((f"U+{ord(character):04X}" for character in found), None)
