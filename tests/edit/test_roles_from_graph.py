"""Roles in checkpoints that TensorFlow wrote with tests/fixtures/make_roles.py."""

import json
import pickle
import shutil

import pytest

import tfckpt
from tests.helpers.server import Server, skip_waits
from tests.helpers.support import FIXTURES
from tests.helpers.trees import GRAPH, V, objects, opened, restored
from tfckpt import CheckpointError
from tfckpt.checkpoint import contents_of
from tfckpt.edit.roles import origin
from tfckpt.graphdef import load

ROLES = FIXTURES / "roles"


def facts(name):
    return json.loads((ROLES / f"{name}.json").read_text(encoding="utf-8"))


CUSTOM = facts("custom")
AVERAGE, AVERAGED = CUSTOM["average"]
KEPT = {*CUSTOM["model"], AVERAGE}


@pytest.fixture
def prefix(tmp_path):
    for file in ROLES.glob("custom.*"):
        shutil.copy(file, tmp_path)
    return tmp_path / "custom"


def test_the_graph_tells_what_the_names_do_not(prefix, cli):
    checkpoint = pickle.loads(pickle.dumps(tfckpt.open(prefix)))
    assert set(checkpoint.without_optimizer()) == KEPT
    assert checkpoint.with_ema()["w"].tolist() == AVERAGED
    assert set(checkpoint.with_ema().without_optimizer()) == set(CUSTOM["model"])
    expected = dict.fromkeys(CUSTOM["model"], "model") | {AVERAGE: "moving averages"}
    expected |= dict.fromkeys(CUSTOM["optimizer"], "optimizer")
    assert {t["name"]: t["role"] for t in cli("ls", prefix, "--json").json["tensors"]} == expected


def test_a_saved_models_graph_counts_too(prefix, tmp_path):
    from tfckpt.messages.graph import MetaGraphDef, SavedModel

    tfckpt.convert(prefix, tmp_path / "export" / "variables" / "variables")
    meta = MetaGraphDef.FromString(prefix.with_suffix(".meta").read_bytes())
    data = b"\x08\x01" + SavedModel(meta_graphs=[meta]).SerializeToString()
    (tmp_path / "export" / "saved_model.pb").write_bytes(data)
    assert set(tfckpt.open(tmp_path / "export").without_optimizer()) == KEPT


def test_roles_follow_renames_casts_and_merges(prefix):
    checkpoint = tfckpt.open(prefix)
    numbers = {name: f"t{number}" for number, name in enumerate(checkpoint)}
    renamed = checkpoint.rename(numbers).cast("float64")
    assert set(renamed.without_optimizer()) == {numbers[name] for name in KEPT}
    assert renamed.with_ema()[numbers["w"]].tolist() == AVERAGED
    both = (renamed | tfckpt.open(prefix) | {"extra": 1.0}).without_optimizer()
    assert set(both) == {"extra", *KEPT, *(numbers[name] for name in KEPT)}
    assert set(tfckpt.average([prefix, prefix]).without_optimizer()) == KEPT


def test_a_role_belongs_to_the_tensor_and_not_to_its_old_name(prefix):
    checkpoint = tfckpt.open(prefix)
    swapped = checkpoint.rename({"w": "w/policy", "w/policy": "w"}).without_optimizer()
    assert swapped["w/policy"].tolist() == checkpoint["w"].tolist()
    assert "w" not in swapped
    assert "w/policy" in (checkpoint.without_optimizer() | {"w/policy": 1.0}).without_optimizer()
    by_hand = checkpoint.select(AVERAGE).rename({AVERAGE: "w"})
    assert contents_of(checkpoint | by_hand).roles().of("w") == "model"


def test_only_roles_parse_the_graph_and_only_once(prefix, tmp_path, monkeypatch):
    parsed, real = [], load.load
    monkeypatch.setattr(load, "load", lambda source: parsed.append(source) or real(source))
    checkpoint = tfckpt.open(prefix)
    tfckpt.save(tmp_path / "copy", checkpoint.select("w*").rename(str.upper) | dict(checkpoint))
    assert not parsed
    checkpoint.with_ema().without_optimizer()
    assert len(parsed) == 1


@pytest.mark.parametrize("fault", ["empty", "cut", "text", "folder", "huge"])
def test_an_unusable_graph_leaves_the_names_to_decide(prefix, fault, cli, monkeypatch):
    meta = prefix.with_suffix(".meta")
    data = meta.read_bytes()
    if fault == "huge":
        monkeypatch.setattr(origin, "MAX_BINARY", len(data) - 1)
    elif fault == "folder":
        meta.unlink()
        meta.mkdir()
    else:
        meta.write_bytes({"empty": b"", "cut": data[:-3000], "text": b"node { oops"}[fault])
    assert {"w", "w/policy"} <= set(tfckpt.open(prefix).without_optimizer())
    assert cli("ls", prefix).status == 0


def test_an_outage_at_the_graph_stops_an_edit(prefix, cli, monkeypatch):
    skip_waits(monkeypatch)
    with Server(prefix.parent) as server:
        checkpoint = tfckpt.open(url := f"{server.url}/custom")
        server.gate = lambda request: 503 if request.path.endswith(".meta") else None
        for edit in checkpoint.without_optimizer, checkpoint.select("w*").with_ema:
            with pytest.raises(OSError, match=r"custom\.meta.*503"):
                edit()
        status, _, err = cli("ls", url)
        assert (status, "roles are guessed" in err) == (0, True)
        server.gate = lambda request: None
        assert set(checkpoint.without_optimizer()) == KEPT


@pytest.mark.parametrize("name", ["ema", "ema-cloned"])
def test_keras_2_averages(name):
    checkpoint = tfckpt.open(ROLES / name)
    for view in checkpoint.with_ema(), checkpoint.without_optimizer().with_ema():
        for path, expected in facts(name).items():
            assert restored(view, path) == expected != restored(checkpoint, path)
            clone = path.replace("model/", "target/")
            assert restored(view, clone) == restored(checkpoint, clone)


def test_an_average_that_fits_two_variables_is_refused(tmp_path):
    average = "opt/_model_variables_moving_average/0"
    names = {"a/w": "d/kernel", "b/w": "d/kernel", average: "Adam/average/d/kernel"}
    checkpoint = opened(tmp_path, objects({"a/w": 1, "b/w": 2, average: 3}, names=names))
    with pytest.raises(CheckpointError, match="several variables have that name"):
        checkpoint.with_ema()
    assert restored(checkpoint.select(exclude="b/*").with_ema(), "a/w") == 3


@pytest.mark.parametrize("name", ["loss-scale", "loss-scale-legacy"])
def test_keras_2_loss_scale_is_optimizer_state(name):
    checkpoint = tfckpt.open(ROLES / name)
    assert any("current_loss_scale" in key for key in checkpoint)
    assert set(checkpoint.without_optimizer()) == {GRAPH, *(path + V for path in facts(name))}
    assert len(checkpoint.with_variable_names().without_optimizer()) == len(facts(name))


def test_without_the_data_file_roles_are_a_guess_that_no_edit_acts_on(tmp_path):
    checkpoint = tfckpt.open(shutil.copy(ROLES / "ema.index", tmp_path))
    roles = contents_of(checkpoint).roles()
    assert "ema.data-00000-of-00001" in str(roles.unread)
    assert {key for key in checkpoint if roles.of(key) == "model"} == {p + V for p in facts("ema")}
    with pytest.raises(FileNotFoundError):
        checkpoint.without_optimizer()


def test_a_frozen_graphs_other_constants_stay_apart_after_edits():
    seen = set()
    for path in set((FIXTURES / "frozen").glob("*.pb")) - {FIXTURES / "frozen" / "training.pb"}:
        checkpoint = tfckpt.open(path)
        view = checkpoint.cast("float64").rename(lambda name: f"x/{name}").without_optimizer()
        roles = contents_of(view).roles()
        for name, array in contents_of(checkpoint).arrays.items():
            seen.add(roles.of(f"x/{name}"))
            assert roles.of(f"x/{name}") == ("model" if array.is_weight else "other constants")
    assert seen == {"model", "other constants"}


def test_the_slots_of_an_embedding_that_is_only_updated_by_rows():
    checkpoint = tfckpt.open(ROLES / "sparse")
    dropped = set(checkpoint) - set(checkpoint.without_optimizer())
    assert dropped == set(facts("sparse")["optimizer"])
