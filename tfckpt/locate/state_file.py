"""The text file `checkpoint`, in which a training folder names its latest save.

    model_checkpoint_path: "model-2"
    all_model_checkpoint_paths: "model-1"
    all_model_checkpoint_paths: "model-2"

It is protobuf's text format, but people edit it by hand, so we accept more than protobuf would.
`follow` finds the checkpoint that it names, even if the folder was moved, copied or packed.
"""

import contextlib
import fnmatch
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from google.protobuf.text_encoding import CUnescape

from tfckpt import formats
from tfckpt.errors import CorruptCheckpointError, DeniedError, InvalidError, NotFoundError
from tfckpt.formats import filenames, sniff
from tfckpt.locate import not_found
from tfckpt.locate.listing import FolderListing, newest
from tfckpt.locate.location import Location, find_by_exact_name, sample
from tfckpt.storage.folder import Folder
from tfckpt.storage.staging import Staging
from tfckpt.util import text

_MAX_SIZE = 16 << 20

_FIELD = re.compile(
    r"""\#[^\n]* | \b(?P<name>\w{1,64}) [^\S\n]* [:=] \s* (?:
        "(?P<a>(?:[^"\\\n]|\\.)*)" | '(?P<b>(?:[^'\\\n]|\\.)*)'
        | ["'\u201c\u2018] (?P<c>[^"\n\u201d\u2019]*)  # curly, unclosed, or ending in a backslash
        | (?P<d>[^\n\#]*) )""",
    re.X,
)
_ESCAPE = re.compile(rb"""\\([0-3][0-7]{2}|x[0-9a-fA-F]{2}|[abfnrtv\\"'?])""")
_LEADS_OUT = re.compile(r"^[/\\]|^[A-Za-z]:[/\\]|://|(^|[/\\])\.\.[/\\]")
_MAX_DEPTH = 4  # for the path `x/a/b/c/d`, try `d`, `c/d`, `b/c/d` and `a/b/c/d` in the folder


class State(NamedTuple):
    latest: str
    latest_as_typed: str  # with its backslashes kept, in case it is a Windows path typed by hand
    paths: list[str]
    timestamps: list[float]
    last_preserved: float


def read(folder: Folder, name: str) -> State | None:
    """The parsed state file, or None if it is absent or names no checkpoint."""
    stat = folder.stat(name)
    if stat is None or stat.is_folder or stat.size > _MAX_SIZE:
        return None
    file = folder.file(name)
    file.verify_container()  # in a zip, a flipped bit could name another step
    return parse(file[:])


def parse(data: bytes) -> State | None:
    fields: dict[str, list[str]] = {}
    content = text.decode_file(data).replace("\r", "\n")
    if "model_checkpoint_path" not in content:
        return None
    for match in _FIELD.finditer(content):
        if match["name"] and match.lastgroup:
            value = match[match.lastgroup]
            fields.setdefault(match["name"], []).append(value.strip() if match["d"] else value)
    if not (latest := fields.get("model_checkpoint_path", [""])[-1]):
        return None
    return State(
        _unescape(latest),
        latest,
        [_unescape(path) for path in fields.get("all_model_checkpoint_paths", [])],
        _numbers(fields.get("all_model_checkpoint_timestamps", [])),
        (_numbers(fields.get("last_preserved_timestamp", [])) or [0.0])[-1],
    )


def _unescape(value: str) -> str:
    data = _ESCAPE.sub(
        lambda m: CUnescape(m[0].decode().replace("\\?", "?")), text.encode_name(value)
    )
    return text.decode_name(data)


def _numbers(values: list[str]) -> list[float]:
    with contextlib.suppress(ValueError):
        return [float(value) for value in values]
    return []


def _quote(path: str) -> str:
    def escape(match: re.Match[str]) -> str:
        char = match[0]
        return f"\\{char}" if char in "\\\"'" else f"\\{text.encode_name(char)[0]:03o}"

    return '"' + re.sub("[\\\\\"'\0-\x1f\x7f\udc80-\udcff]", escape, path) + '"'


def refuse_if_occupied(folder: Folder, name: str) -> None:
    """Raise if a folder or a model has the state file's name, as writing would destroy it."""
    stat = folder.stat(name)
    if stat and stat.is_folder:
        problem = "this is a folder, and the state file needs its name. Rename it first."
        raise InvalidError(problem, folder.label(name))
    if stat and _may_hold_a_model(sample(folder, name)):
        problem = "this file holds a model, and a state file would replace it. Rename it first."
        raise InvalidError(problem, folder.label(name))


def _may_hold_a_model(file: sniff.Sample) -> bool:
    if formats.by_content(file) or any(row.matches(file) for row in sniff.OTHER_FORMATS):
        return True
    is_binary = not text.is_utf8(text.decode_name(file.head))
    return is_binary and file.size > len(file.head) and not parse(file.head)


def write(
    folder: Folder,
    name: str,
    latest: str,
    paths: Sequence[str],
    times: Mapping[str, Sequence[float]] = {},
    owner: str | None = None,
) -> None:
    """Replace the file in one durable step. Retention deletes `paths` in turn, first to last.

    Writers that share a folder must give different `owner`s, or each would delete the other's
    temporary file as a killed writer's.
    """
    lines = [f"model_checkpoint_path: {_quote(latest)}"]
    lines += [f"all_model_checkpoint_paths: {_quote(path)}" for path in paths]
    lines += [f"{field}: {value!r}" for field, values in times.items() for value in values]
    with Staging(folder, name, owner=name if owner is None else owner) as staging:
        out = staging.create()
        out.write("".join(line + "\n" for line in lines).encode())
        out.close()
        out.sync()
        folder.install(out.path, name)
        folder.sync()


class StateTarget(NamedTuple):
    location: Location
    as_written: bool  # False if we found it elsewhere than the state file says, or had to choose
    is_outside: bool = False  # the checkpoint lies outside the state file's folder


def follow(folder: Folder, state: State) -> StateTarget | None:
    """The latest checkpoint. None if it is wholly absent, and an error if it has lost its index."""
    for path in _spellings(state.latest, state.latest_as_typed):
        if found := _inside(folder, path) or _outside(folder, path):
            return found
    return None


def find_inside(folder: Folder, *spellings: str) -> Location | None:
    """What a state file's path leads to within its folder. None if that is absent or broken."""
    for path in _spellings(*spellings):
        with contextlib.suppress(CorruptCheckpointError, InvalidError, NotFoundError):
            if found := _inside(folder, path):
                return found.location
    return None


def _spellings(path: str, *others: str) -> list[str]:
    paths = [path, *others]
    # Where the locale is not UTF-8, Python spells the same bytes of a file name differently.
    with contextlib.suppress(UnicodeError):
        paths.append(os.fsdecode(text.encode_name(path)))
    return [each for each in dict.fromkeys(paths) if "\0" not in each]


def stem_and_step(path: str) -> tuple[str, int | None]:
    """The series and the step of a path in a state file: `m` and 7 for `/old/run/m-7`."""
    return filenames.split_step(filenames.prefix_of(last_name(path)))


def last_name(path: str) -> str:
    """Split at either kind of slash, because a state file may come from any operating system."""
    return re.split(r"[/\\]", path)[-1]


def _inside(folder: Folder, path: str) -> StateTarget | None:
    """Look inside the folder: for the whole path, then its last name, its last two, and so on."""
    if not _LEADS_OUT.search(path) and (found := _below(folder, path.split("/"))):
        return found
    parts = re.split(r"[/\\]+", path)
    for depth in range(1, min(len(parts), _MAX_DEPTH) + 1):
        if ".." not in parts[-depth:] and (found := _below(folder, parts[-depth:])):
            as_written = found.as_written and _is_unmoved(folder, path, found.location)
            return StateTarget(found.location, as_written)
    return None


def _is_unmoved(folder: Folder, path: str, found: Location) -> bool:
    name = last_name(path)
    if named := folder.elsewhere(path.removesuffix(name)):
        return named.is_same(found.folder)
    return path == found.folder.path(name)


def _outside(folder: Folder, path: str) -> StateTarget | None:
    """Follow the path out of the folder, unless the folder has checkpoints of the same series.

    Such a folder is a copy, and a copy must not open its original.
    """
    directory, name = os.path.split(path)
    if not (other := folder.elsewhere(directory)):
        return None
    stem, here = filenames.stem_of(name), FolderListing(folder)
    if any(each.stem == stem for each in here.every_checkpoint):
        return None
    with contextlib.suppress(DeniedError):  # the path may lead into another user's home
        if found := _named(other, name):
            return found._replace(is_outside=not other.identity().startswith(folder.identity()))
    return None


def _below(folder: Folder, parts: list[str]) -> StateTarget | None:
    for part in parts[:-1]:
        folder = folder if part in ("", ".") else folder.child(part)
    return _named(folder, parts[-1])


def _named(folder: Folder, name: str) -> StateTarget | None:
    # For an empty prefix, TensorFlow writes ".".
    if found := find_by_exact_name(folder, name) or (
        name == "." and find_by_exact_name(folder, "")
    ):
        return StateTarget(found, True)
    if name != filenames.STATE_FILE and folder.has_file(name):
        not_found.refuse_name(folder, name)
    not_found.refuse_lost_index(folder, "" if name == "." else filenames.prefix_of(name))
    if "*" in name or "?" in name:
        glob = name.replace("[", "[[]")
        matches = [
            c for c in FolderListing(folder).checkpoints if fnmatch.fnmatchcase(c.name, glob)
        ]
        if found := newest(matches):
            return StateTarget(found, len(matches) == 1)
    return None
