"""Rewrite a training folder's state file, so that TensorFlow finds its checkpoints.

When training resumes, TensorFlow deletes in turn every checkpoint that the state file lists. Those
that it doesn't list are kept for good. So a repair keeps the list and its order, and only mends
the paths.
"""

from collections.abc import Mapping

from tfckpt.errors import NotFoundError
from tfckpt.formats import V2_PARTS, filenames
from tfckpt.locate import not_found, state_file
from tfckpt.locate.listing import newest
from tfckpt.locate.location import Location
from tfckpt.locate.state_file import State
from tfckpt.storage.folder import Folder, fold_case


def repair_state_file(folder: Folder, modified: Mapping[Location, float]) -> None:
    """`modified` has the time of each checkpoint in the folder whose files are all there."""
    # TensorFlow can't restore from several parts.
    complete = {
        each: time
        for each, time in modified.items()
        if each.format is not V2_PARTS or len(each.index_files) == 1
    }
    if not complete:
        raise NotFoundError(
            "it has no complete checkpoint for a state file to name.", folder.label()
        )
    state_file.refuse_if_occupied(folder, filenames.STATE_FILE)
    state = state_file.read(folder, filenames.STATE_FILE) or State("", "", [], [], 0.0)
    by_name = {fold_case(each.name): each for each in complete}
    by_name |= {each.name: each for each in complete}

    def find(*spellings: str) -> Location | None:
        found = state_file.find_inside(folder, *spellings) if spellings[0] else None
        if found is None or not found.folder.is_same(folder):
            return found  # nothing, or a checkpoint in a subfolder, which stays listed
        same = by_name.get(found.name) or by_name.get(fold_case(found.name))
        return same if same and same.is_same(found) else None

    found = [find(path) for path in state.paths]
    listed = list(dict.fromkeys(filter(None, found)))
    latest = find(state.latest, state.latest_as_typed)
    if latest is None:
        latest = _in_place_of_latest(folder, state, listed, complete)
    if not state.latest:  # there was no state file to read
        listed = [latest]

    times = {}
    if state.timestamps and len(state.timestamps) == len(state.paths):
        # A CheckpointManager ignores a checkpoint that has no timestamp.
        known = dict(zip(found, state.timestamps, strict=True))
        times["all_model_checkpoint_timestamps"] = [known[each] for each in listed]
        times["last_preserved_timestamp"] = [state.last_preserved]
    path, *paths = (
        each.folder.path_from(folder, each.name) or each.path for each in [latest, *listed]
    )
    state_file.write(folder, filenames.STATE_FILE, path, paths, times)


def _in_place_of_latest(
    folder: Folder, state: State, listed: list[Location], modified: Mapping[Location, float]
) -> Location:
    """The checkpoint to use if the state file's latest one is gone or incomplete.

    That is a later step of the same series, else the last one listed, else the highest step.
    """
    complete = list(modified)
    # A higher step that is older than the listed ones was abandoned in a rollback.
    since = max((modified.get(each, 0.0) for each in listed), default=0.0)
    unlisted = [each for each in complete if each not in listed and modified[each] >= since]
    later = [each for each in unlisted if _is_after(each, state.latest)]
    if found := newest(later) or next(reversed(listed), None) or newest(complete):
        return found
    advice = 'Put `model_checkpoint_path: "NAME"` in the file `checkpoint`, with one of'
    raise not_found.ambiguous(folder, complete, advice=advice)


def _is_after(location: Location, path: str) -> bool:
    stem, step = state_file.stem_and_step(path)
    return location.stem == stem and (location.step or 0) > (step or 0)
