import numpy as np
import pytest

import tfckpt
from tfckpt.messages import TrackableObjectGraph


@pytest.fixture
def model(tmp_path):
    """The prefix of a small name-based checkpoint, alone in its folder."""
    kernel = np.arange(12, dtype=np.float32).reshape(3, 4)
    tensors = {
        "enc/dense/kernel": kernel,
        "enc/dense/kernel/Adam": kernel * 0,
        "enc/dense/kernel/Adam_1": kernel * 0,
        "enc/bias": np.array([1, np.nan, -np.inf, 0], np.float32),
        "global_step": np.int64(7),
    }
    return tfckpt.save(tmp_path / "run" / "model-7", tensors)


@pytest.fixture
def objects(tmp_path):
    """An object-based checkpoint whose one variable is named dense/kernel."""
    key = "layer/w/.ATTRIBUTES/VARIABLE_VALUE"
    graph = TrackableObjectGraph()
    graph.nodes.add().children.add(node_id=1, local_name=b"layer")
    graph.nodes.add().children.add(node_id=2, local_name=b"w")
    graph.nodes.add().attributes.add(
        name=b"VARIABLE_VALUE", full_name=b"dense/kernel", checkpoint_key=key.encode()
    )
    tensors = {key: np.float32([1, 2]), "_CHECKPOINTABLE_OBJECT_GRAPH": graph.SerializeToString()}
    return tfckpt.save(tmp_path / "objects", tensors)
