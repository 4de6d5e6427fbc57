import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from tfckpt.display import excerpt
from tfckpt.lazy.context import ReadOptions
from tfckpt.lazy.load import load_array
from tfckpt.lazy.memory import MemoryArray


@given(st.data(), npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))
def test_indexing_equals_numpy(data, shape):
    values = np.arange(np.prod(shape), dtype=np.int64).reshape(shape)
    index = data.draw(npst.basic_indices(shape))
    index = index if isinstance(index, tuple) else (index,)
    found = load_array("t", excerpt.indexed(MemoryArray(values), index), None, ReadOptions())
    assert (found.shape, found.tolist()) == (values[index].shape, values[index].tolist())


@given(st.data(), npst.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4))
def test_strings_that_span_chunks(data, shape):
    values = data.draw(npst.arrays(object, shape, elements=st.binary(max_size=7)))
    index = data.draw(npst.basic_indices(shape))
    index = index if isinstance(index, tuple) else (index,)
    found = load_array("t", excerpt.indexed(InPieces(values), index), None, ReadOptions())
    assert found.tolist() == np.asarray(values[index], object).tolist()


class InPieces(MemoryArray):
    def lengths(self, context):
        for lengths in super().lengths(context):
            yield from np.array_split(lengths, 3)

    def contents(self, context):
        data = b"".join(super().contents(context))
        yield from (data[start : start + 3] for start in range(0, len(data), 3))
