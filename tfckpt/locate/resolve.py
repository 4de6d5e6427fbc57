"""Try a path as an exact name, a graph file, a folder, and then a name that was cut short."""

import contextlib
import numbers
import re

from tfckpt import storage
from tfckpt.errors import CheckpointError, InvalidError, NotFoundError, warn
from tfckpt.formats import GRAPHDEF, V1, V2, V2_PARTS, filenames, sniff
from tfckpt.locate import not_found, state_file, unfinished
from tfckpt.locate.choose import Choice, at_step, in_folder, latest_unfinished, require_newest
from tfckpt.locate.graph_file import TRAINING_GRAPH
from tfckpt.locate.listing import FolderListing, is_likely
from tfckpt.locate.location import (
    Location,
    by_content,
    find_by_exact_name,
    refuse_lookalike,
    sample,
    saved_model,
)
from tfckpt.messages.recognition import SAVED_MODEL
from tfckpt.storage.folder import Folder

_CUT_SHORT = re.compile(r"(-|\.|\.data-?)\Z")  # where a shell's completion stops


def resolve(
    path: storage.Path, step: int | None = None, options: storage.Options = None
) -> Location:
    return choose(path, step, options).location


def choose(path: storage.Path, step: int | None, options: storage.Options) -> Choice:
    """Like `resolve`, but it also tells how the checkpoint was found."""
    if not isinstance(step, numbers.Integral | None):
        raise InvalidError(f"step must be a whole number, not {step!r}.")
    folder, name = storage.split(path, options)
    choice = _by_name(folder, name, step) if name else in_folder(folder, step)
    location = choice.location
    warnings = (
        choice.warning,
        unfinished.caveat(location, name),
        unfinished.newer_than(location, choice.chosen_in),
        _misnamed(location),
    )
    if any(warnings):
        warn("; ".join([*filter(None, warnings), f"opening {location.label}"]))
    return choice


def _misnamed(location: Location) -> str:
    """The warning for a frozen graph that was renamed to saved_model.pb, in order to serve it."""
    if location.format is not GRAPHDEF or location.name not in filenames.SAVED_MODEL:
        return ""
    if sniff.holds_graph(SAVED_MODEL)(sample(location.folder, location.name)):
        return ""
    return (
        f"{location.name} is a bare GraphDef and no SavedModel, so TensorFlow can't load its "
        "folder (`tfckpt freeze ... --format saved_model` writes a SavedModel)"
    )


def _by_name(folder: Folder, name: str, step: int | None) -> Choice:
    if (
        name in filenames.SAVED_MODEL_EXTRAS
        and folder.has_file(name)
        and not find_by_exact_name(folder, name)
    ):
        name = next(filter(folder.has_file, filenames.SAVED_MODEL), name)
    found = (
        saved_model(folder) if name in filenames.SAVED_MODEL else find_by_exact_name(folder, name)
    )
    if found and step in (None, found.step):
        return Choice(found)
    if found:
        return _in_series(found.folder, found.stem, step)
    # Don't open a graph that is named like a checkpoint's file, such as `m.index`. That is a
    # mistake, which is reported later.
    graph = by_content(folder, name) if filenames.prefix_of(name) == name else None
    if graph and graph.format is GRAPHDEF:
        return _from_graph(graph, step)
    return _as_folder(folder, name, step) or _resolve_partial_name(folder, name, step)


def _as_folder(folder: Folder, name: str, step: int | None) -> Choice | None:
    """Resolve the name of a folder, of an archive or of a state file."""
    stat = folder.stat(name)
    if stat and stat.is_folder:
        return in_folder(folder.child(name), step)
    if stat and name == filenames.prefix_of(name):
        if archive := storage.open_archive(folder, name):
            try:
                return in_folder(archive, step)
            except CheckpointError:
                refuse_lookalike(folder, name)  # other frameworks save zip files
                raise
        if name == filenames.STATE_FILE or state_file.parse(sample(folder, name).head):
            refuse_lookalike(folder, name, sniff.OTHER_FORMATS)
            return in_folder(folder, step, name)
    # Plain HTTP can't tell what is a folder, so try the name as one.
    if folder.listing() is None:
        with contextlib.suppress(NotFoundError):
            return in_folder(folder.child(name), step)
    return None


def _resolve_partial_name(folder: Folder, name: str, step: int | None) -> Choice:
    """Resolve a name that was cut short, or whose step was left out."""
    prefix = filenames.prefix_of(name)
    stem = _CUT_SHORT.sub("", prefix)
    if folder.has_file(name) and not name.endswith(filenames.META):  # one .meta may serve all steps
        not_found.refuse_name(folder, name)
    if step is not None:
        return _in_series(folder, stem, step)
    listing = FolderListing(folder)
    candidates = [each for each in listing.checkpoints if each.prefix == stem != prefix]
    warning = f"{folder.label(name)} is not a whole name"
    if not candidates and (latest := _latest_of_series(folder, stem)):
        return Choice(latest, warning, folder)
    candidates = candidates or listing.series(stem)
    if not candidates and (saves := _unfinished_named(folder, prefix, stem)):
        return latest_unfinished(folder, saves)
    if not candidates or prefix in listing.data_files:
        not_found.refuse_name(folder, name)
    found = require_newest(folder, candidates)
    listing.require_later_steps_readable(found)
    return Choice(found, warning, folder)


def _latest_of_series(folder: Folder, stem: str) -> Location | None:
    """The step of this series that the state file names. After a rollback it isn't the highest."""
    state = state_file.read(folder, filenames.STATE_FILE)
    if state is None:
        return None
    its_stem, step = state_file.stem_and_step(state.latest)
    if its_stem != stem or step is None:
        return None
    followed = state_file.follow(folder, state)
    return followed.location if followed and followed.location.folder.is_same(folder) else None


def _unfinished_named(folder: Folder, prefix: str, stem: str) -> list[Location]:
    saves = unfinished.in_or_below(folder)
    return [s for s in saves if s.prefix == prefix] or [s for s in saves if s.stem == stem]


def _in_series(folder: Folder, stem: str, step: int | None) -> Choice:
    if found := find_by_exact_name(folder, f"{stem}-{step}"):
        return Choice(found)
    listing = FolderListing(folder)
    candidates = [each for each in listing.every_checkpoint if each.stem == stem]
    candidates += _unfinished_named(folder, f"{stem}-{step}", stem)
    if not candidates:
        not_found.refuse_name(folder, stem)
    return at_step(folder, candidates, step)


def _from_graph(graph: Location, step: int | None) -> Choice:
    """A frozen graph opens as itself. One with variables leads to the checkpoint beside it."""
    from tfckpt.formats import frozen

    folder = graph.folder
    if graph.name in filenames.SAVED_MODEL:
        not_found.refuse_incomplete_variables(folder)
    # Looking for variables reads the graph, so do it only if there may be a checkpoint to lead to.
    if _may_hold_checkpoints(folder) and frozen.has_variables(folder.file(graph.name)):
        if step is None and (found := _named_like(graph)):
            choice = Choice(found)
        else:
            choice = in_folder(folder, step)
        if choice.location.format not in (V1, V2, V2_PARTS):
            raise frozen.not_frozen(graph.label)
        if choice.warning or (graph.name == TRAINING_GRAPH and choice.location.folder is folder):
            return choice
        return choice._replace(warning=f"{graph.label} is not frozen, so its weights lie elsewhere")
    if step is not None:
        raise not_found.step_missing(folder, step, [])
    return Choice(graph)


def _may_hold_checkpoints(folder: Folder) -> bool:
    if (listing := folder.listing()) is None:
        return folder.has_file(filenames.STATE_FILE)
    return any(is_likely(name) or name.endswith(filenames.META) for name in listing)


def _named_like(graph: Location) -> Location | None:
    """For `model.pb`, the checkpoint `model` or `model.ckpt`, unless a state file names one."""
    stem = graph.name.rpartition(".")[0]
    if not stem or graph.folder.has_file(filenames.STATE_FILE):
        return None
    return find_by_exact_name(graph.folder, stem) or find_by_exact_name(
        graph.folder, f"{stem}.ckpt"
    )
