"""Say why a path or a folder gave no checkpoint."""

from __future__ import annotations

import difflib
from typing import NoReturn

from tfckpt import naming, text
from tfckpt.errors import InvalidError, NotFoundError
from tfckpt.locate.location import Location, prefix_of, refuse_lookalike, sample
from tfckpt.locate.survey import Survey
from tfckpt.lookalikes import OTHER_FORMATS, PLACEHOLDERS
from tfckpt.storage.archive import is_archive
from tfckpt.storage.folder import Folder


def ambiguous(folder: Folder, candidates: list[Location], why: str = "") -> NoReturn:
    inside = folder.path("")
    names = [each.path.removeprefix(inside) for each in candidates]
    if folder.remote:  # their paths may hold credentials
        names = [each.label.removeprefix(folder.label()) for each in candidates]
    raise InvalidError(
        f"{why}it holds {len(names):,} checkpoints, and nothing says which you mean. "
        f"Open one of: {text.some(names)}",
        folder.label(),
    )


def no_such_step(folder: Folder, step: int, steps: list[int]) -> NoReturn:
    there = f"Choose one of: {text.some(map(str, steps))}" if steps else "None has a step."
    raise folder.denial or NotFoundError(f"no checkpoint has step {step}. {there}", folder.label())


def incomplete(survey: Survey, prefix: str) -> None:
    """Raise if only parts of the checkpoint with this prefix are there."""
    folder, index = survey.folder, prefix + naming.INDEX
    if prefix in survey.data_files:
        data = survey.data_files[prefix][0]
        refuse_lookalike(folder, sample(folder, data), PLACEHOLDERS[1:])
        strays = [name for name in survey.files if name.startswith(index)]
        strays += [
            c.name + naming.INDEX for c in survey.checkpoints if c.name not in survey.data_files
        ]
        strays = [name for name in strays if name in survey.files]
        advice = "The data can't be read without it: copy it from where the data came from."
        if strays:
            advice = f"If '{strays[0]}' is that index under another name, rename it."
        raise NotFoundError(
            f"this index is missing; only the data ('{data}') is there. {advice}",
            folder.label(index),
        )
    if prefix + naming.META in survey.files:
        refuse_lookalike(folder, sample(folder, prefix + naming.META), PLACEHOLDERS)
        raise NotFoundError(
            "a .meta file holds a graph and no weights, and the weights are not beside it. "
            f"Get '{index}' and '{prefix}.data-*' (V2), or the file '{prefix}' (V1).",
            folder.label(prefix + naming.META),
        )


def bad_name(folder: Folder, name: str) -> NoReturn:
    survey, prefix = Survey(folder), prefix_of(name)
    if folder.has_file(name):
        if prefix != name:
            incomplete(survey, prefix)
        refuse_lookalike(folder, file := sample(folder, name))
        if naming.DATA_SHARD.fullmatch(name):  # on a server that can't be listed
            raise NotFoundError("this index is missing.", folder.label(prefix + naming.INDEX))
        what = "this is not a checkpoint, or both its ends are damaged"
        if not any(file.head + file.tail):
            what = "this file is zero-filled, as after an unfinished download"
        raise InvalidError(f"{what}. {_suggestion(survey, name)}", folder.label(name))
    incomplete(survey, prefix)
    if folder.denial:
        raise folder.denial
    if folder.listing() == {} and not folder.remote and folder.stat("") is None:
        raise NotFoundError("there is no such folder. Check the path.", folder.label())
    problem = f"there is no checkpoint of this name. {_suggestion(survey, name)}"
    raise NotFoundError(problem, folder.label(name))


def _suggestion(survey: Survey, name: str) -> str:
    names = [each.name or naming.INDEX for each in survey.checkpoints + survey.converted]
    if not names:
        return "Pass a training folder, a SavedModel, or the .index file of a checkpoint."
    near = difflib.get_close_matches(name, names, 1)
    return f"The folder holds: {text.some(dict.fromkeys(near + names))}"


def empty_folder(survey: Survey, named: str | None) -> NoReturn:
    """`named` is what the state file names, if there is one."""
    folder = survey.folder
    metas = [name.removesuffix(naming.META) for name in survey.files if name.endswith(naming.META)]
    for prefix in [*survey.without_index(), *metas][:1]:
        incomplete(survey, prefix)
    likely_first = sorted(survey.strangers, key=lambda f: ("ckpt" not in f.name, -f.size))
    for file in likely_first:
        if file.size or "ckpt" in file.name:
            refuse_lookalike(folder, file, PLACEHOLDERS + OTHER_FORMATS)
    if named is not None:
        problem = f"its state file names '{text.shorten(named)}', but no checkpoint is there."
    elif folder.stat("") is None and not folder.remote:
        problem = "there is no such folder."
    else:
        problem = "there is no checkpoint in this folder or a few levels below it."
    archives = [file.name for file in survey.strangers if is_archive(file.head)]
    advice = "Check the path, and that the .index and .data-* files were copied."
    if archives:
        advice = f"Try the archive '{archives[0]}'."
    elif folder.listing() is None:
        advice = "It can't be listed, so name the checkpoint's prefix or its .index file."
    raise folder.denial or NotFoundError(f"{problem} {advice}", folder.label())
