"""A partitioned variable: an array that is put together from boxes."""

from collections.abc import Iterator, Sequence

import numpy as np

from tfckpt.errors import CorruptCheckpointError
from tfckpt.lazy import boxes
from tfckpt.lazy.array import LazyArray, Partition
from tfckpt.lazy.boxes import Box
from tfckpt.lazy.context import ByteRange, ReadContext
from tfckpt.lazy.dtypes import STRING, Array, DType, Shape
from tfckpt.storage.source import CHUNK
from tfckpt.util import buffers
from tfckpt.util.crc import Bytes
from tfckpt.util.locks import cached_property


class PartitionedArray(LazyArray):
    def __init__(self, dtype: DType, shape: Shape, parts: Sequence[Partition], file: str) -> None:
        super().__init__(dtype, shape, sum(part.array.nbytes for part in parts))
        self.partitions, self._file = parts, file

    @cached_property
    def _problem(self) -> str | None:
        return boxes.tiling_problem(self.shape, [part.box for part in self.partitions])

    @cached_property
    def _bounds(self) -> Array:
        shape = len(self.partitions), len(self.shape), 2
        return np.array([part.box for part in self.partitions], np.int64).reshape(shape)

    @cached_property
    def _in_rows(self) -> bool:
        """Whether the partitions follow one another in C order, as when it is split by rows."""
        return all(
            part.box == boxes.enclosing_chunk(self.shape, part.box) for part in self.partitions
        )

    def require_tiling(self) -> None:
        """Raise unless the partitions cover each element exactly once."""
        if self._problem:
            raise CorruptCheckpointError(
                f"{self._problem}. The save was faulty, or its parts were merged wrongly; "
                "use another checkpoint.",
                self._file,
            )

    def validate(self, box: Box | None = None) -> None:
        self.require_tiling()
        for part in self.touching(box):
            part.array.validate()

    def touching(self, box: Box | None) -> Sequence[Partition]:
        if not box:
            return self.partitions
        starts, stops = np.array(box).T
        hit = (self._bounds[..., 0] < stops) & (self._bounds[..., 1] > starts)
        return [self.partitions[i] for i in np.flatnonzero(hit.all(axis=1)).tolist()]

    def read(self, box: Box | None, context: ReadContext) -> Array:
        self.validate(box)
        parts = self.touching(box)
        if len(parts) == 1:
            return parts[0].array.read(box and boxes.to_local(box, parts[0].box), context)
        out = buffers.empty(self.shape if box is None else boxes.shape_of(box), self.dtype.numpy)
        self.read_into(box, out, context)
        return out

    def read_into(self, box: Box | None, out: Array, context: ReadContext) -> None:
        box = boxes.whole(self.shape) if box is None else box
        for part in self.touching(box):
            common = boxes.overlap(box, part.box)
            if all(boxes.shape_of(common)):
                target = out[boxes.index(boxes.to_local(common, box))]
                within = None if common == part.box else boxes.to_local(common, part.box)
                part.array.read_into(within, target, context)

    def is_view(self, context: ReadContext) -> bool:
        return len(self.partitions) == 1 and self.partitions[0].array.is_view(context)

    def ranges(self) -> list[ByteRange]:
        return [range for part in self.partitions for range in part.array.ranges()]

    def chunk_bytes(self) -> int:
        # Unless the split is by rows, a chunk may need a read from every partition, so use fewer
        # and larger chunks.
        return CHUNK if self._in_rows else 4 * CHUNK

    def lengths(self, context: ReadContext) -> Iterator[Array]:
        if not self._in_rows:
            return super().lengths(context)
        return (batch for array in self._in_order() for batch in array.lengths(context))

    def contents(self, context: ReadContext) -> Iterator[Bytes]:
        if not self._in_rows and self.dtype is STRING:
            return super().contents(context)
        return (data for array in self._in_order() for data in array.contents(context))

    def _in_order(self) -> list[LazyArray]:
        self.validate()
        return [part.array for part in sorted(self.partitions, key=lambda part: part.box)]
