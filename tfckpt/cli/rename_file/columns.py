"""A rename file with a line per tensor: CSV, TSV, a Markdown table, or `old -> new`.

Names may contain the characters that separate columns. So each line is split in every likely way,
and the split that gives the name of a tensor is taken.
"""

import csv
import difflib
import re
from collections.abc import Iterator
from typing import NamedTuple

from tfckpt.cli.rename_file.spelling import KnownNames, control_character
from tfckpt.errors import InvalidError, warn
from tfckpt.util import text

# The titles of columns, such as "old", "New name" and "tf_name".
_NOUN = r"(?:[ _-]?(?:tensor|variable|var|name|key)s?)"
_OLD = re.compile(rf"(?:old|from|source|src|orig|original|before|current){_NOUN}*", re.I)
_NEW = re.compile(rf"(?:new|to|target|dst|dest|destination|after|renamed){_NOUN}*", re.I)
_NAME = re.compile(rf"{_NOUN}+|[a-z]+[ _-]names?", re.I)

_ARROW = re.compile(r"\s*(?:-+>|=>|\N{RIGHTWARDS ARROW})\s*|\s+=\s+|:\s+")
_QUOTES = "\"'`\u201c\u201d\u2018\u2019"
# A comment, an empty row, the rule of a Markdown table, or Excel's note of the separator.
_IGNORED = re.compile(r"""\s*#.*|[ \t\f,;|"`:-]*|"?sep=."?[ \t,;]*""")

Columns = tuple[int, int]  # of the old and the new names


class Pair(NamedTuple):
    where: str  # the file and the line, for messages
    old: str
    new: str


class _Row(NamedTuple):
    where: str
    line: str
    splits: list[list[str]]  # its cells, for each likely separator


def pairs(content: str, known: KnownNames, path: str) -> Iterator[Pair]:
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
        if character := control_character(row.line, allowed):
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
        yield Pair(row.where, old, new)


def heading(cells: list[str]) -> Columns | None:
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


def _find_heading(rows: list[_Row], known: KnownNames) -> tuple[int, Columns] | None:
    """The first row below the heading, and the heading's columns."""
    for number, row in enumerate(rows):
        if any(cell in known for cells in row.splits for cell in cells):
            break
        if columns := next(filter(None, map(heading, row.splits)), None):
            return number + 1, columns
    return None


def _count_titles(rows: list[_Row], known: KnownNames) -> int:
    """How many rows come before the first that has two columns or something like a name."""
    for number, row in enumerate(rows):
        for cells in row.splits:
            if _pair(cells, None) or any(cell in known or "/" in cell for cell in cells):
                return number
    return len(rows)


def _check_title(row: _Row, known: KnownNames, above_heading: bool) -> None:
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


def _pair(cells: list[str], columns: Columns | None) -> tuple[str, str] | None:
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
