import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from tfckpt.display import excerpt
from tfckpt.lazy.context import ReadOptions
from tfckpt.lazy.load import load_array
from tfckpt.lazy.memory import MemoryArray


class SmallChunks(MemoryArray):
    def chunk_bytes(self):
        return 3 * 8

    def read(self, box, context):
        values = super().read(box, context)
        assert values.size <= 3
        return values


@given(st.data(), npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))
def test_indexing_equals_numpy_and_reads_a_chunk_at_a_time(data, shape):
    values = np.arange(np.prod(shape), dtype=np.int64).reshape(shape)
    index = data.draw(npst.basic_indices(shape))
    index = index if isinstance(index, tuple) else (index,)
    found = load_array("t", excerpt.indexed(SmallChunks(values), index), None, ReadOptions())
    assert (found.shape, found.tolist()) == (values[index].shape, values[index].tolist())
