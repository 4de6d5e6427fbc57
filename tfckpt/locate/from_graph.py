"""What the path of a graph file opens."""

from tfckpt.formats import V1, V2, V2_PARTS, filenames
from tfckpt.locate import not_found
from tfckpt.locate.choose import Choice, in_folder
from tfckpt.locate.graph_file import TRAINING_GRAPH
from tfckpt.locate.listing import FolderListing, is_likely
from tfckpt.locate.location import Location, exactly
from tfckpt.storage.folder import Folder


def from_graph(graph: Location, step: int | None) -> Choice:
    """A frozen graph opens as itself. One with variables leads to the checkpoint beside it."""
    from tfckpt.formats import frozen

    folder = graph.folder
    if graph.name in filenames.SAVED_MODEL:
        not_found.refuse_incomplete(
            FolderListing(folder.child(filenames.VARIABLES)), filenames.VARIABLES
        )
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
    return exactly(graph.folder, stem) or exactly(graph.folder, f"{stem}.ckpt")
