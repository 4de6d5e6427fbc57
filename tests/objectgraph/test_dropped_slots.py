"""With its reference left in the graph, a dropped slot would pass for restored."""

from tests.helpers.trees import node_at, objects, opened, restored, slot_key


def test_a_slot_dropped_without_its_variable_loses_its_reference(tmp_path):
    tensors = objects({"w": 1, "opt/step": 2}, slots={("w", "opt", "m"): 3, ("w", "opt", "v"): 4})
    view = opened(tmp_path, tensors).select(exclude=slot_key("w", name="m"))
    nodes, optimizer = node_at(view, "opt")
    assert [slot.slot_name for slot in nodes[optimizer].slot_variables] == ["v"]
    assert (restored(view, "w"), restored(view, "w", "opt", "v")) == (1, 4)
