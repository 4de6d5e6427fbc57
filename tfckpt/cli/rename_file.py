"""The file of `--rename-file`: old and new names, as JSON or as a table with a line per tensor."""

import csv
import json
import os
import re
import unicodedata
from collections.abc import Collection, Container, Iterator

from tfckpt.edit import names
from tfckpt.errors import InvalidError, os_errors
from tfckpt.util import text

_MAX_SIZE = 100_000_000
# Punctuation alone, such as "-" or "?", or the error of a spreadsheet's formula.
_PLACEHOLDER = re.compile(r"[-=:>?.*]*|#N/A|#[A-Z/0]+[!?]")
# A comment, an empty row, or Excel's note of the separator.
_IGNORED = re.compile(r"""\s*#.*|[\s,;|"]*|"?sep=."?[ \t,;]*""")
_ARROW = re.compile(r"\s*(?:-+>|=>|\N{RIGHTWARDS ARROW})\s*|\s+=\s+|:\s+")
_QUOTES = "\"'`\u201c\u201d\u2018\u2019"
# The headings of columns, such as "old", "New name" and "tf_name".
_NOUN = r"(?:[ _-]?(?:tensor|variable|var|name|key)s?)"
_OLD = re.compile(rf"(?:old|from|source|src|orig|original|before|current){_NOUN}*", re.I)
_NEW = re.compile(rf"(?:new|to|target|dst|dest|destination|after|renamed){_NOUN}*", re.I)
_NAME = re.compile(rf"{_NOUN}+|[a-z]+[ _-]names?", re.I)

_Pair = tuple[str, str, str]  # where it stands in the file, the old name and the new name


def read(path: str, tensors: Collection[str]) -> dict[str, str]:
    """The new name for each old one, which must be among `tensors`."""
    known = _spellings(tensors)
    content = text.without_invisible(_decode(path), keep=set("".join(tensors)))
    is_json = re.match(r"""\s*(\{|\[\s*[\[{\]])""", content)
    renames: dict[str, str] = {}
    pairs = _json(content, path) if is_json else _table(content, known, path)
    for where, typed, new in pairs:
        old = known.get(typed) or known.get(_as_seen(typed))
        if "\ufffd" in typed + new and "\ufffd" not in (old or ""):
            raise InvalidError("a name has bytes that are not text. Save the file as UTF-8.", where)
        if old is None and new in known and not renames:
            problem = f"there is no tensor '{typed}', but there is '{new}'. Put the old name first."
            raise InvalidError(problem, where)
        if old is None:
            raise names.missing(typed, tensors, where)
        new = text.without_invisible(new, keep=old).strip(" \t\n" if old == old.strip() else "")
        if control := set(re.findall("[\0-\x1f\x7f-\x9f]", new)) - set(old):
            problem = (
                f"its new name has the control character U+{ord(min(control)):04X}. Delete it."
            )
            raise InvalidError(problem, where, old)
        if new != old and _PLACEHOLDER.fullmatch(new):
            raise InvalidError(f"'{new}' is not a new name. Give one, or delete it.", where, old)
        if renames.setdefault(old, new) != new:
            raise InvalidError(f"'{old}' gets two new names. Keep one.", where)
    if not renames:
        raise InvalidError("it renames nothing. Give an old and a new name on each line.", path)
    return renames


def _decode(path: str) -> str:
    with os_errors(path, "read it"), open(os.path.expanduser(path), "rb") as file:
        data = file.read(_MAX_SIZE + 1)
    if len(data) > _MAX_SIZE:
        raise InvalidError("it is over 100 MB, too large for a list of names.", path)
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InvalidError("this is a spreadsheet. Save it as CSV.", path)
    return data.decode(json.detect_encoding(data), "replace")


def _as_seen(name: str) -> str:
    """A form in which names that look alike are equal, such as both encodings of `é`."""
    return unicodedata.normalize("NFC", text.without_invisible(name)).strip()


def _spellings(tensors: Collection[str]) -> dict[str, str | None]:
    """Tensor names by their exact and their `_as_seen` spellings. None where two look alike."""
    known: dict[str, str | None] = {}
    for name in tensors:
        known[_as_seen(name)] = None if _as_seen(name) in known else name
    return known | {name: name for name in tensors}


def _json(content: str, path: str) -> Iterator[_Pair]:
    """The renames in an object, a list of pairs or a list of records."""
    try:
        parsed = json.loads(content, object_pairs_hook=tuple)  # a dict would hide a repeated key
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"it is not valid JSON: {error}", path) from None
    for number, entry in enumerate(parsed, 1):
        where = f"{path}, entry {number}"
        if isinstance(parsed, list) and isinstance(entry, tuple):  # {"from": "a", "to": "b"}
            columns = _heading([key for key, _ in entry]) or ()
            entry = entry[0] if len(entry) == 1 else [entry[at][1] for at in columns]
        if not isinstance(entry, list | tuple) or [type(name) for name in entry] != [str, str]:
            raise InvalidError('expected {"old": "new"} or [["old", "new"]], all strings.', where)
        yield where, entry[0], entry[1]


def _table(content: str, known: Container[str], path: str) -> Iterator[_Pair]:
    """The renames in a table, which may have titles above it and a heading."""
    # With only two columns, several tabs in a row are there to align them.
    if not re.search(r"\S *\t+ *\S[^\t\r\n]*\t+ *\S", content):
        content = re.sub("\t[\t ]*", "\t", content)
    columns, has_started, in_doubt = None, False, ""
    for number, line in enumerate(re.split(r"\r\n?|\n", content), 1):
        if _IGNORED.fullmatch(line):
            continue
        where, splits = f"{path}, line {number}", _splits(line)
        if not has_started and not any(_as_seen(c) in known for cells in splits for c in cells):
            columns = next(filter(None, map(_heading, splits)), None)
            if columns and max(columns) > 1 and not re.search(r"[\t,;|]", line):
                columns = None  # a title such as "Names for the new model", split at its spaces
            has_started = columns is not None
            if columns or _is_title(line, known):
                in_doubt = in_doubt or (where if re.search(r'\w"?[\t,;|] ?"?\w', line) else "")
                continue
        has_started = True
        # A line above was skipped as a title but has two cells. With no heading below it, it could
        # be a first row with a mistyped name.
        if in_doubt and not columns:
            raise InvalidError("it names no tensor. If it is a title, start it with #.", in_doubt)
        # A name may contain a separator, so prefer the split that gives the name of a tensor.
        pairs = [pair for cells in splits if (pair := _two_names(cells, columns))]
        old, new = min(pairs, key=lambda pair: _as_seen(pair[0]) not in known, default=("", ""))
        if not old or (_as_seen(old) in known and set(re.findall(r"[\s,;|]", new)) - set(old)):
            raise InvalidError(
                "expected two columns: the old name and the new. Title them 'old' and 'new' if "
                "there are more, and use JSON for a new name with a space or a comma.",
                where,
            )
        yield where, old, new


def _is_title(line: str, known: Container[str]) -> bool:
    """Whether a line is a word or a phrase, and so can't be a rename with a mistyped name."""
    words = re.findall(r"[\w./-]+", line)
    if not words or words[0] in known or re.search(r"[/_\d]", words[0]):
        return False
    # Two words alone could be two names, unless they start as a sentence does.
    is_phrase = re.match(r"\W*([A-Z][a-z]*:? +\w|\w+ +\w+ +\w)", line)
    return len(words) == 1 or bool(is_phrase)


def _heading(cells: list[str]) -> tuple[int, int] | None:
    """The columns of the old and the new names, if these cells are a table's heading."""
    old, new, name = (
        [at for at, cell in enumerate(cells) if title.fullmatch(cell)]
        for title in (_OLD, _NEW, _NAME)
    )
    rest = [at for at in name if at not in old + new]
    if not old and not new and len(rest) == 2:
        return rest[0], rest[1]
    old, new = old or rest, new or rest
    return (old[0], new[0]) if len(old) == len(new) == 1 else None


def _two_names(cells: list[str], columns: tuple[int, int] | None) -> tuple[str, str] | None:
    """A row's old and new name. Without `columns`, they must be its only cells, side by side."""
    filled = [at for at, cell in enumerate(cells) if cell]
    if columns is None and len(filled) == 2 and filled[0] + 1 == filled[1]:
        columns = filled[0], filled[1]
    return (cells[columns[0]], cells[columns[1]]) if columns and {*columns} <= {*filled} else None


def _splits(line: str) -> list[list[str]]:
    """The cells of a line, for each likely separator."""
    line = re.sub(r"\s#.*", "", line).strip(" ")
    if len(line) > csv.field_size_limit() or "\0" in line:  # csv would raise
        return [[line]]
    separators = [each for each in "\t,;|" if each in line.rstrip()]
    splits = [_ARROW.split(line.rstrip(","))] if _ARROW.search(line) else []
    if not separators and not splits:
        line, separators = line.strip(), ["=", " "]
    splits[:0] = [next(csv.reader([line], delimiter=s, skipinitialspace=True)) for s in separators]
    return [[cell.strip().strip(_QUOTES) for cell in cells] for cells in splits]
