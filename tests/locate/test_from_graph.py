"""Graph files among checkpoints."""

import pytest

import tfckpt
from tests.helpers.runs import every_kind, fails, make, opens, put, state
from tests.helpers.support import FIXTURES


def copy(fixture, folder, name):
    return put(folder, name, (FIXTURES / "frozen" / fixture).read_bytes())


@every_kind
def test_a_training_graph_leads_to_its_checkpoint(tmp_path, kind):
    make(tmp_path, "m-1", "m-2", "m-3", kind=kind)
    state(tmp_path, "m-2")
    graph = copy("training.pbtxt", tmp_path, "graph.pbtxt")
    assert opens(graph) == ("m-2", 0)
    assert opens(graph, step=1) == ("m-1", 0)
    assert opens(copy("training.pb", tmp_path, "other.pb")) == ("m-2", 1)


def test_a_graph_leads_to_the_checkpoint_of_its_name(tmp_path):
    make(tmp_path, "a.ckpt", "b")
    assert opens(copy("training.pb", tmp_path, "a.pb")) == ("a.ckpt", 1)
    assert opens(copy("training.pb", tmp_path, "b.pb")) == ("b", 1)
    fails(copy("training.pb", tmp_path, "c.pb"), "nothing says which you mean")


@pytest.mark.parametrize("fixture", ["training.pb", "training.pbtxt"])
def test_a_graph_with_variables_and_no_checkpoint(tmp_path, fixture):
    for path in copy(fixture, tmp_path, fixture), tmp_path:
        fails(path, "not frozen: it has variables", FileNotFoundError)
    copy("frozen.pb", tmp_path, "checkpoint.pb")
    fails(tmp_path / fixture, "not frozen: it has variables", FileNotFoundError)
    assert tfckpt.open(tmp_path).path == str(tmp_path / "checkpoint.pb")


@pytest.mark.parametrize("other", ["m", "below/m", "m.npz", "frozen.pb"])
def test_anything_else_comes_before_a_frozen_graph(tmp_path, other):
    tfckpt.save(tmp_path / other, {"mine": 1}, format="npz" if "npz" in other else "v2")
    graph = copy("frozen.pb", tmp_path, "frozen.pb")
    assert list(tfckpt.open(tmp_path)) == ["mine"]
    assert tfckpt.open(graph).format == ("v2" if other == "frozen.pb" else "graphdef")


def test_a_saved_model_with_an_index_opens_that(tmp_path):
    graph = copy("saved_model/saved_model.pb", tmp_path, "saved_model.pb")
    make(tmp_path, "variables/variables", mark="it")
    assert opens(graph) == opens(tmp_path) == ("it", 0)


def test_a_frozen_graph_does_not_stand_in_for_a_lost_checkpoint(tmp_path):
    graph = copy("frozen.pb", tmp_path, "frozen.pb")
    fails(graph, "no checkpoint has step 3", step=3)
    state(tmp_path, "m-3")
    fails(tmp_path, "names 'm-3', which is not there. If the graph 'frozen.pb' is frozen")


def test_two_frozen_graphs(tmp_path):
    for name in "a.pb", "b.pb":
        copy("frozen.pb", tmp_path, name)
    fails(tmp_path, "Open one of: a.pb, b.pb", ValueError)
