"""Keras 3, with no TensorFlow, reads what `write.py` saved in $TFCKPT_KERAS2_FILES."""

import importlib.util
import os
from pathlib import Path

import keras
import pytest


def pytest_collection_modifyitems(items):
    for item in items:  # Keras's torch backend causes this at every conversion to NumPy
        item.add_marker(pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning"))


@pytest.fixture(autouse=True)
def saved(monkeypatch):
    """Work in the folder of saved models, with the automatic names starting anew."""
    assert importlib.util.find_spec("tensorflow") is None
    monkeypatch.chdir(Path(os.environ["TFCKPT_KERAS2_FILES"]))
    keras.utils.clear_session(free_memory=False)
    keras.utils.set_random_seed(0)
