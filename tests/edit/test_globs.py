"""What a glob matches in a TF2 checkpoint."""

import pytest

import tfckpt
from tests.helpers.trees import GRAPH, V, objects, opened

KERNEL, MEAN = "optimizer/_trainable_variables/0", "model/norm/mean"
STEP, SLOT = "optimizer/_iterations", "optimizer/_variables/2"


@pytest.fixture
def keras_3(tmp_path):
    """Keras 3 stores a trainable weight under the optimizer's path."""
    values = {KERNEL: [[1, 2, 3]], MEAN: 0, STEP: 0, SLOT: 0}
    names = {KERNEL: "dense/kernel", MEAN: "norm/mean"}
    return opened(tmp_path, objects(values, {"model/dense/kernel": KERNEL}, names=names))


@pytest.mark.parametrize(
    ("include", "exclude", "expected"),
    [
        ([], ["*optimizer*"], [KERNEL, MEAN]),
        ([], ["optimizer/*"], [KERNEL, MEAN]),
        ([], ["*_trainable_variables*"], [MEAN, STEP, SLOT]),
        ([], ["dense/*"], [MEAN, STEP, SLOT]),
        (["model/*"], [], [KERNEL, MEAN]),
        (["model/dense/*"], [], [KERNEL]),
        (["model/norm/*"], [], [MEAN]),
        (["*[mk]e[ar]*"], [], [KERNEL, MEAN]),  # one matches by its key, and one only by its name
        ([], ["*[mk]e[ar]*"], [STEP, SLOT]),
        (["dense/*", "norm/mean"], [], [KERNEL, MEAN]),
    ],
)
def test_the_library_and_every_command_agree(keras_3, cli, include, exclude, expected):
    expected = {path + V for path in expected}
    assert set(keras_3.select(*include, exclude=exclude)) - {GRAPH} == expected
    flags = [f"--include={glob}" for glob in include] + [f"--exclude={glob}" for glob in exclude]
    listed = cli("ls", keras_3.path, "--json", *flags).json["tensors"]
    assert {row["name"] for row in listed} - {GRAPH} == expected
    plan = cli("convert", keras_3.path, "out.npz", "--dry-run", "--json", *flags).json["plan"]
    assert {row["name"] for row in plan if row["new_name"]} - {GRAPH} == expected
    empty = tfckpt.save(f"{keras_3.path}-empty", {})
    assert set(cli("diff", keras_3.path, empty, "--json", *flags).json["removed"]) == expected


def test_an_edit_of_axes_takes_a_variables_name(keras_3):
    assert keras_3.transpose({"dense/*": (1, 0)})[KERNEL + V].shape == (3, 1)


def test_indexing_by_a_variables_name_gives_the_key(keras_3):
    for mapping in keras_3, keras_3.tensors:
        with pytest.raises(KeyError, match=f"its key is '{KERNEL}"):
            mapping["dense/kernel"]
