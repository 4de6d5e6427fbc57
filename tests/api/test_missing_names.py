import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfckpt

LAYERS = [f"{layer}/{leaf}" for layer in ("gate", "fc", "fc_1", "out") for leaf in ("W", "Bias")]


def under(scope, names=LAYERS):
    return [scope + name for name in names]


def fail(folder, here, there):
    """The variables, the checkpoint and the message. The nth stored tensor holds n + 1."""
    path = tfckpt.save(folder / "m", {name: np.full(2, n + 1) for n, name in enumerate(there)})
    variables = {name: np.full(2, 0) for name in here}
    with pytest.raises(KeyError) as caught:
        tfckpt.Saver(variables).restore(path)
    assert isinstance(caught.value, tfckpt.CheckpointError)
    message = str(caught.value)
    assert all(f"'{name}'" in message for name in here if name not in there)
    return variables, path, message


def advised(message, path):
    [code] = re.findall(r"[Rr]estore from (tfckpt\.open\(path\).*?\))\.(?: |$)", message)
    return eval(code, {"tfckpt": tfckpt, "path": path})


SLOTS = under("", [name + "/RMSProp" for name in LAYERS])
CASES = {
    "renamed ('net' here, 'net_1' there)": (under("net/"), under("net_1/")),
    "renamed ('a/b' here, 'a/c' there)": (under("a/b/") + under("a/"), under("a/c/") + under("a/")),
    "renamed ('x' here, 'y' there)": (under("x/", LAYERS + SLOTS), under("y/", LAYERS + SLOTS)),
    "renamed (\"it's\" here, 'y' there)": (under("it's/"), under("y/")),
    "renamed ('one' here, '1' there)": (["one/W"], ["1/W"]),
    "doubled ('net/net' here, 'net' there)": (under("net/net/"), under("net/")),
    "doubled ('net' here, 'net/net' there)": (under("net/"), under("net/net/")),
    "doubled ('a/b/a/b' here, 'a/b' there)": (under("a/b/a/b/"), under("a/b/")),
    "doubled ('a/b/b' here, 'a/b' there)": (under("a/b/b/"), under("a/b/")),
    "doubled ('n/n' here, 'n' there)": ([*under("n/n/"), "n/step"], [*under("n/"), "n/step"]),
    "added ('tower' here, none there)": (under("tower/"), LAYERS),
    "added ('t' here, none there)": ([*under("t/"), "step"], [*LAYERS, "step"]),
    "removed (none here, 'tower' there)": (LAYERS, under("tower/")),
    "removed (none here, 't' there)": ([*LAYERS, "step"], [*under("t/"), "step", "t/step"]),
    "renamed ('D' here, 'dis' there)": (
        under("G/") + under("D/", SLOTS),
        under("gen/") + under("dis/", SLOTS),
    ),
}


@pytest.mark.parametrize("pattern", CASES)
def test_the_rename_that_it_suggests_works(tmp_path, pattern):
    variables, path, message = fail(tmp_path, *CASES[pattern])
    assert f"A scope was {pattern}" in message
    assert "strict=False" not in message
    tfckpt.Saver(variables).restore(advised(message, path))
    assert [value[0] for value in variables.values()] == list(range(1, len(variables) + 1))


def test_lists_every_name(tmp_path):
    names = [f"layer_{n}/kernel" for n in range(1000)]
    _, _, message = fail(tmp_path, under("net/", names), under("net_1/", names[::-1]))
    assert "explains 1,000" in message


def test_only_slots_are_missing(tmp_path):
    here, there = under("net/", LAYERS + SLOTS), under("net/")
    variables, path, message = fail(tmp_path, here, there)
    assert "Only optimizer slots are missing, so strict=False will do" in message
    assert tfckpt.Saver(variables).restore(path, strict=False).restored == there


def test_a_renamed_scope_and_missing_slots(tmp_path):
    variables, path, message = fail(tmp_path, under("net/", LAYERS + SLOTS), under("net_1/"))
    assert "The rest are optimizer slots, so strict=False will do" in message
    result = tfckpt.Saver(variables).restore(advised(message, path), strict=False)
    assert result.missing == under("net/", SLOTS)


def test_a_missing_weight_is_not_called_a_slot(tmp_path):
    message = fail(tmp_path, [*LAYERS, *SLOTS, "head/W"], LAYERS)[2]
    assert "slots" not in message and "rename" not in message and "tfckpt ls" in message


def test_says_what_a_rename_leaves(tmp_path):
    assert "leaves 1 missing" in fail(tmp_path, [*under("a/"), "head/V"], under("b/"))[2]


def test_says_when_two_scopes_fit(tmp_path):
    message = fail(tmp_path, under("net/"), under("online/") + under("target/"))[2]
    assert "'online' there" in message and "'target' there would fit as well" in message


def test_an_object_based_checkpoint(tmp_path):
    plain = tfckpt.open(tfckpt.save(tmp_path / "plain", {"net/w": np.ones(2)}))
    path = tfckpt.save(tmp_path / "m", plain.rename(lambda n: n + "/.ATTRIBUTES/VARIABLE_VALUE"))
    saver = tfckpt.Saver({"net/w": np.zeros(2)})
    with pytest.raises(KeyError, match="object-based") as caught:
        saver.restore(path)
    assert saver.restore(advised(str(caught.value), path)).restored == ["net/w"]


NAMES = st.lists(
    st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join), min_size=1, unique=True
)


@settings(max_examples=150)
@given(NAMES, NAMES)
def test_a_suggestion_does_what_it_says_and_spoils_nothing(tmp_path_factory, here, there):
    if set(here) <= set(there):
        return
    variables, path, message = fail(tmp_path_factory.mktemp("case"), here, there)
    explained = sum(map(int, re.findall(r"explains (\d+)", message)))
    result = tfckpt.Saver(variables).restore(
        advised(message, path) if explained else path, strict=False
    )
    found = [name for name in here if name in there]
    assert len(result.restored) == len(found) + explained
    assert [variables[name][0] for name in found] == [there.index(name) + 1 for name in found]
