"""The first pass: find the tensors that the user names, and cut the graph at its inputs."""

from __future__ import annotations

from collections.abc import Iterable

from tfckpt.errors import CheckpointError, InvalidError
from tfckpt.graphdef.families import PLACEHOLDERS
from tfckpt.graphdef.flow import ControlFlow, has_branches
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Namer, Node, Nodes, Ref, shape_proto, upstream
from tfckpt.graphdef.op_defs import RESOURCE
from tfckpt.graphs import queues, signatures
from tfckpt.graphs.freeze import startup
from tfckpt.graphs.freeze.model import Model
from tfckpt.graphs.signatures import Signature, TensorInfo
from tfckpt.messages.graph import AttrValue
from tfckpt.util import text


def choose_inputs_and_outputs(model: Model) -> None:
    graph, request = model.graph, model.request
    outputs = [find(graph, name) for name in request.outputs]
    inputs = [find(graph, name) for name in request.inputs]
    signature = Signature({}, {})
    if request.signature is not None or not outputs:
        model.signature = request.signature
        if model.signature is None:
            model.signature = _default_signature(graph)
        signature = signatures.read(graph, model.signature)
    outputs = outputs or [Ref.parse(tensor.name) for tensor in signature.outputs.values()]
    if not outputs:
        raise InvalidError("the signature has no outputs. Name the nodes to keep.")
    outputs = list(dict.fromkeys(outputs))

    # A signature's input need not be a placeholder, and then the graph is cut there too. But if
    # the user cuts the graph, those cuts replace the signature's inputs.
    declared = []
    if all(graph.nodes[ref.node].op in PLACEHOLDERS for ref in inputs):
        declared = [Ref.parse(tensor.name) for tensor in signature.inputs.values()]
        inputs += [ref for ref in declared if graph.nodes[ref.node].op not in PLACEHOLDERS]
    model.outputs = outputs
    cuts_queues = request.inference is not False
    if cuts_queues:  # so that `values` can name these inputs too
        model.cuts = _placeholder_names(graph, queues.find_inputs(graph, outputs, inputs))
    pinned = [find_input(model, name) for name, _ in request.values]
    inputs += [ref for ref in pinned if graph.nodes[ref.node].op not in PLACEHOLDERS]
    if cuts_queues:
        inputs += queues.find_inputs(graph, outputs, inputs + pinned)
    names = model.cuts = _cut(model, inputs)
    model.features = {names[ref]: name for ref, name in queues.features(graph, names).items()}
    model.new_name = Namer([*model.nodes, startup.INITIALIZER])
    model.assets = {n: path for n, path in startup.assets(graph).items() if n not in names.values()}

    tensors = *signature.inputs.values(), *signature.outputs.values()
    in_signature = {Ref.parse(tensor.name): tensor for tensor in tensors}
    originals = {Ref(name): ref for ref, name in names.items()}

    def describe(ref: Ref) -> TensorInfo:
        original = originals.get(ref, ref)
        info = in_signature.get(original) or signatures.describe(graph, original)
        return info._replace(name=ref.node) if ref in originals else info

    placeholders = [node.name for node in model.nodes.values() if node.op in PLACEHOLDERS]
    model.input_infos = {name: describe(Ref(name)) for name in placeholders}
    model.output_infos = [describe(ref) for ref in model.outputs]

    for keys, side in zip(
        (model.input_keys, model.output_keys), _signature_with_keys(model), strict=True
    ):
        for key, tensor in side.items():
            keys.setdefault(names.get(Ref.parse(tensor.name), tensor.name), []).append(key)

    model.nodes |= model.assets
    model.inputs = [names.get(ref, ref.node) for ref in declared]
    used = upstream(model.nodes, [ref.node for ref in model.outputs], controls=False)
    # These stay inputs, even if a function turns out to ignore one.
    model.inputs += [name for name, node in used.items() if node.op == "Placeholder"]
    needed = upstream(model.nodes, model.roots())
    if unused := [name for name in names.values() if name not in needed]:
        model.warnings.append(f"the outputs don't depend on the input {text.quoted(unused)}")


def _default_signature(graph: GraphFile) -> str:
    if name := signatures.default(graph):
        return name
    if every := signatures.names(graph):
        raise InvalidError(
            f"it has several signatures: {text.quoted(every)}. Choose one with --signature "
            "(signature= in Python), or name the outputs."
        )
    raise InvalidError(
        "this TF2 model was saved with no signature, so its graph computes nothing. Save it "
        "again with tf.saved_model.save(model, path, signatures=...)."
    )


def _signature_with_keys(model: Model) -> Signature:
    """The signature whose keys name the inputs and outputs, even if the user names the nodes."""
    name = model.request.signature or signatures.default(model.graph)
    return signatures.read(model.graph, name) if name else Signature({}, {})


def find_input(model: Model, name: str) -> Ref:
    """Like `find`, but it also takes a signature's key, and `queue_3` for the input `queue:3`."""
    graph = model.graph
    for cut in model.request.inputs:
        if name in (cut, placeholder_name(graph, ref := find(graph, cut))):
            return ref
    for ref, placeholder in model.cuts.items():
        if name == placeholder:
            return ref
    if name in graph.nodes and graph.nodes[name].op in PLACEHOLDERS:
        return Ref(name)
    keyed = _signature_with_keys(model).inputs.get(name)
    return find(graph, keyed.name if keyed else name)


def placeholder_name(graph: GraphFile, ref: Ref) -> str:
    return graph.ops.tensor_name(graph.nodes[ref.node], ref.port).replace(":", "_")


def _placeholder_names(graph: GraphFile, refs: Iterable[Ref]) -> dict[Ref, str]:
    return {ref: placeholder_name(graph, ref) for ref in refs}


def find(graph: GraphFile, name: str) -> Ref:
    """The tensor that `node` or `node:1` means."""
    ref = Ref(name) if name in graph.nodes else Ref.parse(name.strip())
    if ref.node not in graph.nodes:
        raise _no_such_node(graph, ref.node)
    node = graph.nodes[ref.node]
    count = graph.ops.count(node)
    if ref.port and count is not None and ref.port >= count:
        has = text.count(count, "output")
        raise InvalidError(
            f"there is no tensor '{text.shorten(name)}': {node} has {has}, counted from 0."
        )
    return ref


def _no_such_node(graph: GraphFile, name: str) -> CheckpointError:
    call = graph.nodes.get(name.partition("/")[0])
    if call and graph.library.callee(call):
        return InvalidError(
            f"'{text.shorten(name)}' is inside the function that {call} calls. Freeze the whole "
            "model first, and then name this node when you freeze that file again."
        )
    by_key = {
        key: info.name
        for signature in graph.meta.signature_def.values()
        for key, info in (*signature.inputs.items(), *signature.outputs.items())
    }
    near = [by_key[name]] if by_key.get(name) else text.similar(name, graph.nodes)
    advice = f"Did you mean {text.quoted(near)}? " if near and name else ""
    return InvalidError(
        f"the graph has no node '{text.shorten(name)}'. {advice}`tfckpt graph --nodes` lists "
        "the nodes."
    )


def _cut(model: Model, inputs: Iterable[Ref]) -> dict[Ref, str]:
    """Put a placeholder in the place of each input. Returns the names of the new placeholders."""
    graph, nodes, ops, outputs = model.graph, model.nodes, model.graph.ops, model.outputs
    wanted = [
        ref
        for ref in dict.fromkeys(inputs)
        if nodes[ref.node].op not in PLACEHOLDERS - {"PlaceholderWithDefault"}
    ]
    if not wanted:
        return {}
    _refuse_inside_branches(upstream(nodes, [ref.node for ref in wanted]), wanted)
    names = _placeholder_names(graph, wanted)

    # `split:1` becomes `split_1`. If a node already has this name, rename that node.
    namer, named = Namer([*nodes, *names.values()]), {ref.node for ref in outputs}
    renamed = {}
    for ref, name in names.items():
        if name in nodes and name != ref.node:
            if name in named or names.get(Ref(name)) == name or nodes[name].op in PLACEHOLDERS:
                raise InvalidError(
                    f"the input '{ref.node}:{ref.port}' would become '{name}', and {nodes[name]} "
                    "needs that name. Name a node after it as the input."
                )
            renamed[name] = namer(name)
    stand_ins = renamed | {ref.node: name for ref, name in names.items()}

    def moved(ref: Ref) -> Ref:
        return Ref(names[ref]) if ref in names else Ref(renamed.get(ref.node, ref.node), ref.port)

    result = {}
    for name, node in nodes.items():
        if not stand_ins.keys().isdisjoint(node.sources):
            controls = tuple(stand_ins.get(source, source) for source in node.controls)
            node = node._replace(inputs=tuple(map(moved, node.inputs)), controls=controls)
        if name in renamed:
            # Checkpoint keys and tables are found by name, so a resource must keep its own.
            if ops.is_stateful(node) and not node.inputs:
                raise InvalidError(f"an input would take the name of {node}. Name another one.")
            node = node._replace(name=renamed[name])
        result[node.name] = node
    for ref, name in names.items():
        result[name] = _placeholder(graph, ref, name)
    model.nodes, model.outputs = result, [moved(ref) for ref in outputs]
    return names


def _refuse_inside_branches(nodes: Nodes, inputs: list[Ref]) -> None:
    """Refuse an input inside a cond: it always has a value, so its branch would always run."""
    flow = ControlFlow(nodes) if has_branches(nodes) else None
    for ref in inputs:
        if flow and (flow.of(ref).guards or flow.of(ref).depth):
            raise InvalidError(
                f"{nodes[ref.node]} is inside a cond or a loop, so it can't be an input. Name a "
                "tensor before or after that."
            )


def _placeholder(graph: GraphFile, ref: Ref, name: str) -> Node:
    node, ops = graph.nodes[ref.node], graph.ops
    if ops.count(node) == 0:
        raise InvalidError(f"{node} has no output, so it can't be an input.")
    found, dtype = ops.locate(node, ref.port), ops.dtype(node, ref.port)
    if dtype == RESOURCE or (found and found[0].is_ref):
        raise InvalidError(
            f"{node} gives a variable or another resource, so it can't be an input. Name the node "
            "that reads it."
        )
    if not dtype:
        raise InvalidError(
            f"the file doesn't say which dtype {node} gives, so it can't be an input. Name a "
            "node after it."
        )
    shape = AttrValue(shape=shape_proto(ops.shape(node, ref.port)))
    return Node(name, "Placeholder", attrs={"dtype": AttrValue(type=dtype), "shape": shape})
