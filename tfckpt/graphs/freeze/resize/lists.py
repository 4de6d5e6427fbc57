"""The rules for the lists that loops read and write.

TF2's `TensorList` ops take the list as their first input. For TF1's `TensorArray` ops, the last
input, which TensorFlow calls the flow, stands for the list.
"""

from __future__ import annotations

from tfckpt.graphs.freeze.resize.sizes import NodeCheck, Size, TensorFacts, UnknownSizeError, rule

# The position of the input that states the shape of the list's items.
ITEM_SHAPE_INPUTS = {
    "TensorListReserve": 0,
    "EmptyTensorList": 0,
    "TensorListFromTensor": 1,
    "TensorListStack": 1,
    "TensorListGetItem": 2,
}


def _input_list(check: NodeCheck) -> TensorFacts:
    found = check.inputs[-1 if check.node.op.startswith("TensorArray") else 0]
    if found.length is None:
        raise UnknownSizeError
    return found


@rule("TensorArrayV3 TensorListReserve")
def _new_list(check: NodeCheck) -> list[TensorFacts]:
    length = check.values(len(check.inputs) - 1)[0]
    if length.is_literal:
        check.findings.limits.append((check, length))
    return [TensorFacts(length=length)] * 2


@rule("TensorArrayScatterV3 TensorListFromTensor")
def _list_from_tensor(check: NodeCheck) -> TensorFacts:
    if check.node.op == "TensorListFromTensor":
        length, *sizes = check.sizes(0)
    else:
        length, *sizes = check.sizes(2)
        check.match(length, check.sizes(1)[0])
    return TensorFacts(sizes, length=length)


@rule("TensorArrayReadV3 TensorListGetItem")
def _read_item(check: NodeCheck) -> TensorFacts:
    sizes, _, length, *_ = _input_list(check)
    check.check_index(length or Size(), check.values(1)[0])
    return TensorFacts(sizes)


@rule("TensorArrayWriteV3 TensorListSetItem")
def _write_item(check: NodeCheck) -> TensorFacts:
    return TensorFacts(check.inputs[2].sizes, length=_input_list(check).length)


@rule("EmptyTensorList OptionalNone TensorListPushBack OptionalFromValue")
def _keep_for_gradients(check: NodeCheck) -> TensorFacts:
    """In a training graph, TF2's loops and branches also return what only the gradients need."""
    changed = (given.sizes for given in check.inputs[::-1] if given.is_changed)
    return TensorFacts(next(changed, None), length=Size())


@rule("TensorArraySizeV3 TensorListLength")
def _list_length(check: NodeCheck) -> TensorFacts:
    return TensorFacts([], [_input_list(check).length or Size()])


@rule("TensorArrayGatherV3 TensorListStack")
def _stack_list(check: NodeCheck) -> TensorFacts:
    sizes, _, length, *_ = _input_list(check)
    if check.node.op == "TensorArrayGatherV3":
        length = check.sizes(1)[0]
    if sizes is None:
        raise UnknownSizeError
    return TensorFacts([length or Size(), *sizes])
