"""Work out why a table could not be read. Nothing here runs until a read has failed."""

import contextlib
from collections.abc import Iterator

from tfckpt.errors import CheckpointError, CorruptCheckpointError, InvalidError, Malformed
from tfckpt.formats.sstable import MAGIC
from tfckpt.formats.sstable.reader import ForeignTable, NoMagic, WrongChecksum, WrongSize
from tfckpt.storage import damage
from tfckpt.storage.source import FETCH_AGAIN, Source


@contextlib.contextmanager
def diagnosing(file: Source) -> Iterator[None]:
    """Give a parser's error the name of the file, the likely cause and the next step."""
    try:
        yield
    except Malformed as error:
        raise diagnose(file, error) from None


def diagnose(file: Source, error: Malformed) -> CheckpointError:
    problem = str(error)
    match error:
        case ForeignTable():
            return InvalidError(
                "this is an intact table of another program, such as LevelDB, not a checkpoint. "
                "Read it with the program that wrote it.",
                file.label,
            )
        case NoMagic():
            size = min(file.size, len(MAGIC))
            cause = damage.zero_fill(file, file.size - size, size) or FETCH_AGAIN
        case WrongSize():
            cause = damage.added_carriage_returns(file) or damage.UNKNOWN_CAUSE
        case WrongChecksum(handle=handle):
            cause = damage.explain_mismatch(file, handle.offset, handle.end - handle.offset)
        case _:
            problem, cause = f"the file is malformed: {error}", FETCH_AGAIN
    return CorruptCheckpointError(f"{problem}. {cause}", file.label)
