"""A list of old and new names, as an editor, a spreadsheet or a script saves it."""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Collection, Iterator
from typing import Any

from tfckpt import text
from tfckpt.edit import names
from tfckpt.errors import InvalidError, os_errors, warn

_HEADING = re.compile(
    r"(.*[ _-])?(old|new|from|to|source|src|target|dst|dest\w*|orig\w*|before|after|current|renamed"
    r"|name|key|tensor|variable)s?([ _-]?\w*)?",
    re.I,
)
_ARROW = re.compile(r"\s*(?:-+>|=>|\N{RIGHTWARDS ARROW})\s*|\s+=\s+|:\s+")
_QUOTES = "\"'\u201c\u201d\u2018\u2019"

Pair = tuple[str, str, str]  # where in the file, old name, new name


def read(path: str, known: Collection[str]) -> dict[str, str]:
    with os_errors(path, "read it"), open(os.path.expanduser(path), "rb") as file:
        data = file.read()
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InvalidError("this is a spreadsheet. Save it as CSV.", path)
    content = text.decode_file(data)
    if not text.is_utf8(content):
        warn(f"{path} is not UTF-8; reading it as Windows-1252")
        content = data.decode("cp1252", "replace")
    content = content.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")

    is_json = re.match(r"""\s*(//.*\n\s*)*(\{\s*["'}/]|\[\s*[\[{\]])""", content)
    renames: dict[str, str] = {}
    for place, old, new in _json(content, path) if is_json else _columns(content, known, path):
        if old not in known:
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
    """{"old": ..., "new": ...} in a list, or {"from": ..., "to": ...}."""
    record = {key.lower(): value for key, value in fields}
    for old, new in ("old", "new"), ("from", "to"), ("source", "target"), ("old_name", "new_name"):
        if old in record and new in record:
            return record[old], record[new]
    return fields[0] if len(fields) == 1 else None


def _columns(content: str, known: Collection[str], path: str) -> Iterator[Pair]:
    started = False
    for number, line in enumerate(content.split("\n"), 1):
        if not line.strip(' \t,;|"-\xa0') or line.lstrip().startswith("#"):
            continue
        readings = list(_readings(line))
        pairs = [cells for cells in readings if len(cells) == 2]
        place = f", line {number}"
        if fitting := [cells for cells in pairs if cells[0] in known]:
            started = True
            yield place, fitting[0][0], fitting[0][1]
        elif not started and _is_heading(readings, known):
            continue
        elif pairs and not any(cells[0] in known for cells in readings if cells):
            yield place, pairs[0][0], pairs[0][1]
        else:
            raise InvalidError("expected two columns: the old name and the new.", path + place)


def _readings(line: str) -> Iterator[list[str]]:
    """The line's cells under each likely separator. The tensor names settle which is meant."""
    line = re.sub(r"\s+#\s.*", "", line.replace("\xa0", " ")).strip()
    splits = [
        next(csv.reader([line], delimiter=d, skipinitialspace=True)) for d in "\t,;|" if d in line
    ]
    splits += [_ARROW.split(line.rstrip(","))] if _ARROW.search(line) else []
    for cells in splits or [next(csv.reader([line], delimiter=" "))]:
        yield [cell for raw in cells if (cell := raw.strip().strip(_QUOTES))]


def _is_heading(readings: list[list[str]], known: Collection[str]) -> bool:
    """A title or column names. A mistyped first row must not pass for one."""
    cells = readings[0]
    if any(cell in known or "/" in cell for cell in cells):
        return False
    return len(cells) != 2 or all(map(_HEADING.fullmatch, cells))
