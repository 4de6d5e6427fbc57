import errno
import inspect
import pickle

import pytest

import tfckpt
from tfckpt import errors

KINDS = [
    kind
    for _, kind in inspect.getmembers(errors, inspect.isclass)
    if issubclass(kind, tfckpt.CheckpointError)
]


@pytest.mark.parametrize("kind", KINDS)
def test_errors_pickle_with_their_fields(kind):
    error = pickle.loads(
        pickle.dumps(errors.with_tensor_name("w\x1b", kind("it is bad.", "a.index")))
    )
    assert (type(error), error.file, error.tensor) == (kind, "a.index", "w\x1b")
    assert str(error) == "a.index: tensor 'w\\x1b': it is bad."


@pytest.mark.parametrize(
    ("number", "builtin", "advice"),
    [
        (errno.ENOENT, FileNotFoundError, "Check the path"),
        (errno.EACCES, PermissionError, "permissions"),
        (errno.ENOSPC, OSError, "Free some space"),
    ],
)
def test_the_systems_errors_become_ours_and_stay_what_they_were(number, builtin, advice):
    with pytest.raises(builtin, match=advice) as caught, errors.os_errors("a", "write it"):
        raise OSError(number, "no")
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, tfckpt.CheckpointError) and error.errno == number
    assert str(error).startswith("a: cannot write it: no.")
