"""The rules for the lists that loops read and write.

TF1 passes a list along as the last input of its ops, which it calls the flow.
"""

from __future__ import annotations

from tfckpt.graphs.freeze.resize.sizes import Size, Step, Traced, UnknownError, rule


def _list(step: Step) -> Traced:
    found = step.inputs[-1 if step.node.op.startswith("TensorArray") else 0]
    if found.length is None:
        raise UnknownError
    return found


def _note_item_shape(step: Step, position: int) -> None:
    if values := step.inputs[position].values:
        sizes = [value.old if value.is_fixed else -1 for value in values]
        step.findings.item_shapes[step.subgraph, step.node.name, position] = sizes


@rule("TensorArrayV3 TensorListReserve")
def _new_list(step: Step) -> list[Traced]:
    length = step.values(len(step.inputs) - 1)[0]
    if length.is_literal:
        step.findings.limits.append((step, length))
    if step.node.op == "TensorListReserve":
        _note_item_shape(step, 0)
    return [Traced(length=length)] * 2


@rule("TensorArrayScatterV3 TensorListFromTensor")
def _list_from_tensor(step: Step) -> Traced:
    if step.node.op == "TensorListFromTensor":
        _note_item_shape(step, 1)
        length, *sizes = step.sizes(0)
    else:
        length, *sizes = step.sizes(2)
        step.match(length, step.sizes(1)[0])
    return Traced(sizes, length=length)


@rule("TensorArrayReadV3 TensorListGetItem")
def _read_item(step: Step) -> Traced:
    sizes, _, length, *_ = _list(step)
    step.take_one(length or Size(), step.values(1)[0])
    if step.node.op == "TensorListGetItem":
        _note_item_shape(step, 2)
    return Traced(sizes)


@rule("TensorArrayWriteV3 TensorListSetItem")
def _write_item(step: Step) -> Traced:
    return Traced(step.inputs[2].sizes, length=_list(step).length)


@rule("EmptyTensorList OptionalNone TensorListPushBack OptionalFromValue")
def _keep_for_gradients(step: Step) -> Traced:
    """In a training graph, TF2's loops and branches also return what only the gradients need."""
    if step.node.op == "EmptyTensorList":
        _note_item_shape(step, 0)
    changed = (given.sizes for given in step.inputs[::-1] if given.is_changed)
    return Traced(next(changed, None), length=Size())


@rule("TensorArraySizeV3 TensorListLength")
def _list_length(step: Step) -> Traced:
    return Traced([], [_list(step).length or Size()])


@rule("TensorArrayGatherV3 TensorListStack")
def _stack_list(step: Step) -> Traced:
    sizes, _, length, *_ = _list(step)
    if step.node.op == "TensorListStack":
        _note_item_shape(step, 1)
    else:
        length = step.sizes(1)[0]
    if sizes is None:
        raise UnknownError
    return Traced([length or Size(), *sizes])
