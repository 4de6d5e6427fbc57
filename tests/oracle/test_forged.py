"""The files that our tests forge and call valid are so to TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import forge
from tests.helpers.forged import PINWHEELS, TENSORS, V1_LAYOUTS, V1_TENSORS, V2_LAYOUTS
from tests.helpers.support import fingerprints

UNJOINABLE = {"float16", "string", "uint16", "uint32", "uint64"}


def restored(path, like):
    dtypes = [tf.string if a.dtype == object else tf.as_dtype(a.dtype) for a in like.values()]
    names, whole = list(like), [""] * len(like)
    found = tf.raw_ops.RestoreV2(
        prefix=path, tensor_names=names, shape_and_slices=whole, dtypes=dtypes
    )
    return {
        name: np.asarray(t.numpy(), like[name].dtype) for name, t in zip(names, found, strict=True)
    }


@pytest.mark.parametrize("boxes", [None, {n: PINWHEELS[n] for n in PINWHEELS.keys() - UNJOINABLE}])
@pytest.mark.parametrize("layout", V2_LAYOUTS.values(), ids=V2_LAYOUTS)
def test_bundles(tmp_path, layout, boxes):
    path = forge.bundle(tmp_path / "m", TENSORS, boxes, **layout)
    assert fingerprints(restored(path, TENSORS)) == fingerprints(TENSORS)


@pytest.mark.parametrize("boxes", [None, PINWHEELS])
@pytest.mark.parametrize("layout", V1_LAYOUTS.values(), ids=V1_LAYOUTS)
def test_v1_files(tmp_path, layout, boxes):
    path = forge.v1(tmp_path / "m", V1_TENSORS, boxes=boxes, **layout)
    assert fingerprints(restored(path, V1_TENSORS)) == fingerprints(V1_TENSORS)
