"""What `without_optimizer` drops and what `with_ema` moves."""

import re

import numpy as np
import pytest

import tfckpt
from tests.helpers.support import FIXTURES, corpus
from tests.helpers.trees import GRAPH, V, objects, opened, restored
from tfckpt import CheckpointError

EMA = "/ExponentialMovingAverage"
MODEL = {
    **dict.fromkeys(["enc/w", "enc/w" + EMA, "enc/Adamantine", "enc/w/Adamantine"], (4, 3)),
    **dict.fromkeys(["bn/moving_mean", "bn/moving_variance", "people/Adam", "attn/v"], (3,)),
    **dict.fromkeys(["global_step", "bn/Momentum", "learning_rate"], ()),
    "enc/w/Momentum_7": (5,),  # named like a slot, but not shaped like one
}
SLOTS = "Adam Adam_1 RMSProp_2 Momentum Adagrad Ftrl_1 Adadelta adam_m adam_v".split()  # noqa: SIM905


@pytest.mark.parametrize(
    "state",
    [
        {f"enc/w/{slot}": (4, 3) for slot in SLOTS},
        {"train/enc/w/Adam": (4, 3), "train/beta1_power": (), "beta2_power_1": ()},
        {"enc/w/Adafactor": (4,), "enc/w/Adafactor_1": (3,), "enc/w/adafactor_vr": (4,)},
        {"enc/w_slot_vr": (4,), "enc/w_slot_vc": (3,), "attn/v_slot_v": (3,)},
        {"enc/w/t_0/Adagrad": (4, 3), "enc/w/part_0/Ftrl": (4, 3)},
        {"training/Adam/enc/w/m": (4, 3), "training/Adam/iter": (), "Adam/beta_1": ()},
        {},
    ],
    ids=["TF1", "scoped", "Adafactor", "T5", "partitioned", "Keras by name", "none"],
)
def test_state_goes_by_name_and_shape(tmp_path, state):
    tensors = {name: np.zeros(shape) for name, shape in (MODEL | state).items()}
    assert list(opened(tmp_path, tensors).without_optimizer()) == list(MODEL)


def test_an_accumulator_without_slots_stays(tmp_path):
    assert list(opened(tmp_path, {"beta1_power": 1.0}).without_optimizer()) == ["beta1_power"]


def test_state_goes_by_the_graph(tmp_path):
    kept = {"optimizer/w": 1, "rate": 2, "clock/iter": 3, "clock/decay": 4, "o/step": 5}
    tensors = objects(
        kept | {"o/iter": 6, "o/beta_1": 7},
        ties={"o/learning_rate": "rate"},
        slots={("optimizer/w", "o", "m"): 8},
        names={"o/step": "global_step"},
    )
    assert set(opened(tmp_path, tensors).without_optimizer()) == {GRAPH, *(p + V for p in kept)}


KERAS3 = objects(
    {"opt/_iterations": 1, "opt/_learning_rate": 2, "opt/_trainable_variables/0": 3}
    | {"opt/_variables/2": 4, "opt/_variables/3": 5},
    ties={
        "model/dense/_kernel": "opt/_trainable_variables/0",
        "opt/_momentums/0": "opt/_variables/2",
        "opt/_model_variables_moving_average/0": "opt/_variables/3",
    },
)


def test_keras_3_keeps_its_weights_and_averages(tmp_path):
    stripped = opened(tmp_path, KERAS3).without_optimizer()
    assert list(stripped.with_variable_names().values()) == [3, 5]
    assert restored(stripped, "model/dense/_kernel") == 3
    assert restored(stripped.with_ema(), "model/dense/_kernel") == 5


@pytest.mark.parametrize(
    ("tensors", "expected"),
    [
        ({"w": 1.0, "w" + EMA: 2.0, "bn": 3.0}, {"w": 2, "bn": 3}),
        ({"a/w": 1.0, "a/a/w" + EMA: 2.0, "w": 3.0}, {"a/w": 2, "w": 3}),
        ({"w": 1.0, "w" + EMA: 2.0, "loss" + EMA: 3.0}, {"w": 2, "loss" + EMA: 3}),
        ({"w" + EMA: 2.0, "global_step": 3}, {"w": 2, "global_step": 3}),
        (objects({"w": 1}, slots={("w", "opt", "average"): 2}), {"w": 2}),
        (objects({"w": 1, "s/0": 2}, names={"w": "k", "s/0": "k" + EMA}), {"k": 2}),
    ],
)
def test_averages_take_their_variables_places(tmp_path, tensors, expected):
    assert dict(opened(tmp_path, tensors).with_ema().with_variable_names()) == expected


def test_an_average_takes_its_variables_dtype(tmp_path):
    value = opened(tmp_path, {"w": np.float16(1), "w" + EMA: np.float32(2)}).with_ema()["w"]
    assert (value, value.dtype) == (2, np.float16)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"w": 1.0}, "no moving averages"),
        ({"w": np.ones(9), "bn/moments/Squeeze" + EMA: np.ones(3)}, "no moving averages"),
        ({"w": 1.0, "w" + EMA: 2.0, f"w{EMA}_1": 3.0}, "several moving averages"),
    ],
)
def test_unusable_averages(tmp_path, tensors, message):
    with pytest.raises(CheckpointError, match=message):
        opened(tmp_path, tensors).with_ema()


# In these files, though not in general, a substring tells the optimizer's state.
STATE = re.compile("Adam|adam_|Adagrad|Ftrl|Momentum|_slot_v|_power|OPTIMIZER_SLOT|optimizer/")


@corpus("valid", "index-only")
def test_published_checkpoints(case):
    checkpoint = tfckpt.open(case["files"] / (case["open"] or ".index"))
    expected = [name for name in checkpoint if not STATE.search(name)]
    assert list(checkpoint.without_optimizer()) == expected
    if GRAPH in checkpoint:
        moved = checkpoint.rename(lambda name: "net/" + name.lstrip("/"))
        for name in checkpoint:
            if name.endswith(V) and "SLOT" not in name and checkpoint.tensors[name].size:
                path = "net/" + name.removesuffix(V).replace("..", ".")
                np.testing.assert_equal(restored(moved, path), checkpoint[name].tolist())


def table(name):
    return {f"{name}-keys": np.arange(5), f"{name}-values": np.ones((5, 2))}


@pytest.mark.parametrize(
    ("model", "state"),
    [
        (table("emb") | table("people/Adam"), table("emb/Adagrad")),
        (table("emb/emb_mht_1of1"), table("m/emb_Adam_m_mht_1of1")),
        ({"wi/kernel": [1.0], "a_momentum_v": [1.0]}, {"wi/kernel_momentum_v": [1.0]}),
        ({"w": [1.0]}, {"w/Adam": [1.0], "good_steps": 0, "bad_steps": 0, "loss_scale": 1.0}),
        ({"w": [1.0], "loss_scale": 1.0}, {}),
    ],
)
def test_the_slots_of_recommenders_and_of_mesh_tensorflow(tmp_path, model, state):
    assert set(opened(tmp_path, model | state).without_optimizer()) == set(model)


def test_a_table_that_only_an_optimizer_holds_is_its_state(tmp_path):
    slots, tables = {("w", "opt", "m"): 0}, ["emb", "opt/emb_m"]
    checkpoint = opened(tmp_path, objects({"w": 1}, {"opt/emb": "emb"}, slots, tables))
    kept = {"w" + V, GRAPH, "emb/.ATTRIBUTES/table-keys", "emb/.ATTRIBUTES/table-values"}
    assert set(checkpoint.without_optimizer()) == kept


def test_an_iterators_state_has_its_own_role():
    records = tfckpt.open(FIXTURES / "2.21" / "v2-variant").records(roles=True)
    assert [row["role"] for row in records if row["dtype"] == "variant"] == ["iterator state"]


def test_slots_are_still_known_after_a_transpose(tmp_path):
    checkpoint = opened(tmp_path, dict.fromkeys(["w", "w/Adam"], np.ones((2, 3))))
    assert list(checkpoint.transpose({"w": (1, 0)}).without_optimizer()) == ["w"]


def test_averages_of_an_optimizer_that_took_no_step_leave_the_weights(tmp_path):
    values = {}
    for optimizer, average in ("started", 5), ("fresh", 0):
        values[f"{optimizer}/_trainable_variables/0"] = 1
        values[f"{optimizer}/_model_variables_moving_average/0"] = average
    smooth = opened(tmp_path, objects(values)).with_ema()
    assert [smooth[f"{o}/_trainable_variables/0{V}"] for o in ("started", "fresh")] == [5, 1]
