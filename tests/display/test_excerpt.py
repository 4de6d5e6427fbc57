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
