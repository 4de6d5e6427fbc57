"""A list of old and new names, as an editor, a spreadsheet or a script saves it."""

import csv
import json
import os
import re
from collections.abc import Collection, Iterator
from typing import Any

from tfckpt.edit import names
from tfckpt.errors import InvalidError, os_errors, warn

_NOUN = r"(?:[ _-]?(?:tensor|variable|var|name|key)s?)"
_OLD = re.compile(rf"(?:old|from|source|src|orig|original|before|current){_NOUN}*", re.I)
_NEW = re.compile(rf"(?:new|to|target|dst|dest|destination|after|renamed){_NOUN}*", re.I)
_NAME = re.compile(rf"{_NOUN}+|[a-z]+[ _-]names?", re.I)
_ARROW = re.compile(r"\s*(?:-+>|=>|\N{RIGHTWARDS ARROW})\s*|\s+=\s+|:\s+")
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_QUOTES = "\"'\u201c\u201d\u2018\u2019"

Pair = tuple[str, str, str]  # where in the file, old name, new name


def read(path: str, known: Collection[str]) -> dict[str, str]:
    """Each old name's new one. A line that could mean something else is an error."""
    import charset_normalizer

    with os_errors(path, "read it"), open(os.path.expanduser(path), "rb") as file:
        data = file.read()
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InvalidError("this is a spreadsheet. Save it as CSV.", path)
    guess = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1).best()
    if guess is None:
        raise InvalidError("this is no text file. Save it as UTF-8.", path)
    if guess.encoding == "cp1252":
        warn(f"{path} is not UTF-8; reading it as Windows-1252")
    content = str(guess)
    content = content.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")

    is_json = re.match(r"""\s*(//.*\n\s*)*(\{\s*["'}/]|\[\s*[\[{\]])""", content)
    renames: dict[str, str] = {}
    for place, old, new in _json(content, path) if is_json else _columns(content, known, path):
        if old not in known:
            if new in known and not renames:
                raise InvalidError(
                    f"there is no tensor '{old}', but there is '{new}'. Put the old name first.",
                    path + place,
                )
            raise names.missing(old, known, path + place)
        if renames.setdefault(old, new) != new:
            raise InvalidError(f"'{old}' gets two new names. Keep one.", path + place)
    if not renames:
        raise InvalidError("it renames nothing. Give an old and a new name on each line.", path)
    return renames


def _json(content: str, path: str) -> Iterator[Pair]:
    # Hand-edited JSON has comments and trailing commas.
    string = r'("(?:[^"\\\n]|\\.)*")'
    content = re.sub(string + r"|//.*|/\*(?s:.*?)\*/", lambda m: m[1] or "", content)
    content = re.sub(string + r"|,(?=\s*[}\]])", lambda m: m[1] or "", content)
    try:
        parsed = json.loads(content, object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"it is not valid JSON: {error}", path) from None
    for entry in parsed:
        pair = _record(entry) if isinstance(parsed, list) and isinstance(entry, tuple) else entry
        if not isinstance(pair, list | tuple) or [type(name) for name in pair] != [str, str]:
            raise InvalidError('expected {"old": "new"} or [["old", "new"]], all strings.', path)
        yield "", pair[0], pair[1]


def _record(fields: tuple[tuple[str, Any], ...]) -> Any:
    """{"old": ..., "new": ...} or the like, or {old name: new name}."""
    if len(fields) == 1:
        return fields[0]
    return [fields[at][1] for at in _heading([key for key, _ in fields]) or ()]


def _heading(cells: list[str]) -> tuple[int, int] | None:
    """The columns of the old and the new names, if these cells are their titles."""
    old, new, name = (
        [at for at, cell in enumerate(cells) if title.fullmatch(cell)]
        for title in (_OLD, _NEW, _NAME)
    )
    rest = [at for at in name if at not in old + new]
    if not old and not new and len(rest) == 2:
        return rest[0], rest[1]
    old, new = old or rest, new or rest
    return (old[0], new[0]) if len(old) == len(new) == 1 else None


def _columns(content: str, known: Collection[str], path: str) -> Iterator[Pair]:
    if not re.search(r"\S *\t+ *\S[^\t\n]*\t+ *\S", content):  # two columns, aligned by hand
        content = re.sub("\t[\t ]*", "\t", content)
    rows = [
        (f", line {number}", _readings(line))
        for number, line in enumerate(content.split("\n"), 1)
        if line.strip(' \t,;|"-:`\xa0') and not line.lstrip().startswith("#")
    ]
    start, columns = _top([readings for _, readings in rows], known)
    for place, readings in rows[start:]:
        pairs = [pair for cells in readings if (pair := _pair(cells, columns))]
        old, new = next(
            (pair for pair in pairs if pair[0] in known), pairs[0] if pairs else ("", "")
        )
        # A stray separator or remark would otherwise become part of the new name.
        if not old or (old in known and set(re.findall(r"[\s,;|]", new)) - set(old)):
            raise InvalidError(
                "expected two columns: the old name and the new. Title them 'old' and 'new' if "
                "there are more, and use JSON for a new name with a space or a comma.",
                path + place,
            )
        yield place, old, new


def _top(rows: list[list[list[str]]], known: Collection[str]) -> tuple[int, tuple[int, int] | None]:
    """How many rows are titles, and the columns that they name. A mistyped row is no title."""
    for number, readings in enumerate(rows):
        if any(cell in known for cells in readings for cell in cells):
            break
        if columns := next(filter(None, map(_heading, readings)), None):
            return number + 1, columns
    for number, readings in enumerate(rows):
        if any(
            _pair(cells, None) or any(c in known or "/" in c for c in cells) for cells in readings
        ):
            return number, None
    return len(rows), None


def _pair(cells: list[str], columns: tuple[int, int] | None) -> tuple[str, str] | None:
    if columns is None:
        filled = [at for at, cell in enumerate(cells) if cell]
        if len(filled) != 2 or filled[0] + 1 != filled[1]:
            return None
        columns = filled[0], filled[1]
    old, new = (cells[at] if at < len(cells) else "" for at in columns)
    return (old, new) if old and new else None


def _readings(line: str) -> list[list[str]]:
    """The line's cells under each likely separator. The tensor names settle which is meant."""
    line = re.sub(r"\s+#.*", "", line.replace("\xa0", " ")).strip(" ")
    splits = [_split(line, separator) for separator in "\t,;|" if separator in line.rstrip()]
    splits += [_ARROW.split(line.rstrip(","))] if _ARROW.search(line) else []
    splits = splits or [_split(line.strip(), " ")]
    return [[cell.strip().strip(_QUOTES) for cell in cells] for cells in splits]


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # not text at all
        return [line]
