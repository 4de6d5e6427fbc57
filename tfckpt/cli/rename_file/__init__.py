"""The file of `--rename-file`: old and new names, as an editor, spreadsheet or script saves them.

It is JSON, or a table that columns.py parses. A line that could be misread is an error.
"""

import json
import os
import re
from collections.abc import Collection, Iterator
from typing import Any

import chardet

from tfckpt.cli.rename_file import columns
from tfckpt.cli.rename_file.spelling import KnownNames, control_character, without_invisible
from tfckpt.edit import names
from tfckpt.errors import InvalidError, os_errors, warn

_MAX_SIZE = 100_000_000
_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("ascii", "cp1252"),
]
# Punctuation alone, such as "-" or "?", or the error of a spreadsheet's formula.
_PLACEHOLDER = re.compile(r"[-=:>?.*]*|#N/A|#[A-Z/0]+[!?]")
_STRING = r'("(?:[^"\\\n]|\\.)*")'


def read(path: str, tensors: Collection[str]) -> dict[str, str]:
    """The new name for each old one, which must be among `tensors`."""
    known = KnownNames(tensors)
    content = without_invisible(_text(path), known.characters)
    content = re.sub(r"(?m)^```\w*$", "", content)  # the fence around a block of Markdown
    is_json = re.match(r"""\s*(//.*\n\s*)*(\{\s*["'}/]|\[\s*[\[{\]])""", content)
    pairs = _json_pairs(content, path) if is_json else columns.pairs(content, known, path)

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
    encoding = found["encoding"] or "utf-8"  # for binary data, whose control characters we report
    if not encoding.lower().startswith(("utf", "ascii")):
        warn(f"{path} is not UTF-8; reading it as Windows-1252")
    content = data.decode(encoding, "replace")
    return content.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _new_name(old: str, typed: str, where: str) -> str:
    """The name as it looks on the screen. It may keep any odd character that the old one has."""
    new = without_invisible(typed, old)
    new = new.strip() if old == old.strip() else new
    if character := control_character(new, old):
        raise InvalidError(
            f"its new name has the control character {character}. Delete it.", where, old
        )
    if "\ufffd" in new and "\ufffd" not in old:
        problem = "its new name has bytes that are not text. Save the file as UTF-8."
        raise InvalidError(problem, where, old)
    if new != old and _PLACEHOLDER.fullmatch(new):
        raise InvalidError(f"'{new}' is not a new name. Give one, or delete the entry.", where, old)
    return new


def _json_pairs(content: str, path: str) -> Iterator[columns.Pair]:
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
        yield columns.Pair(where, *pair)


def _record(fields: tuple[tuple[str, Any], ...]) -> Any:
    """The two names of an object in a list: {"from": "a", "to": "b"} or the like, or {"a": "b"}."""
    if len(fields) == 1:
        return fields[0]
    return [fields[at][1] for at in columns.heading([key for key, _ in fields]) or ()]
