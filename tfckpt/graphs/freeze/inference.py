"""The pass that makes a training graph predict, or refuses it.

It pins the training flags, removes the dropout that is left, and switches the batch norm that is
left to its moving averages. A flag that the user names is not pinned, and what it turns on stays.
"""

from __future__ import annotations

import re
from collections.abc import Container

from tfckpt.errors import CheckpointError, InvalidError
from tfckpt.graphdef.families import PLACEHOLDERS, RANDOM, VARIABLES
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Node, Origins, Ref
from tfckpt.graphs.freeze import averages, dropout, flags
from tfckpt.graphs.freeze.batch_norm import FUSED, READS, Statistics, is_training
from tfckpt.graphs.freeze.calls import inline_calls
from tfckpt.graphs.freeze.cut import choose_inputs_and_outputs, find_input, placeholder_name
from tfckpt.graphs.freeze.flags import Flags
from tfckpt.graphs.freeze.fold import fold_conds
from tfckpt.graphs.freeze.inputs import pin_values
from tfckpt.graphs.freeze.model import Model, OuterOrigins, Request, live_nodes, qualified_name
from tfckpt.graphs.freeze.values import Weights
from tfckpt.lazy import dtypes
from tfckpt.util import text

_IN_DROPOUT = re.compile(r"dropout[^/]*/([^/]+/)?\w*Uniform\w*\Z", re.I)


def switch_to_inference(model: Model) -> None:
    if not flags.may_train(model):
        return
    if model.predicts:
        _switch(model)
    else:
        pin_values(model)
        _report_training(model)


def training_inputs(graph: GraphFile, weights: Weights, outputs: list[Ref]) -> Flags:
    """The inputs that only set dropout or a training flag, with their values for predictions."""
    model = Model(graph, weights, Request([str(ref) for ref in outputs], inference=False))
    choose_inputs_and_outputs(model)
    inline_calls(model)
    switch_to_inference(model)
    return model.training_inputs


def _report_training(model: Model) -> None:
    """Mark the training inputs, and say so if a signature trains as TensorFlow serves it."""
    trial = model.copy()
    fold_conds(trial)
    found, _ = flags.find(trial)
    model.training_inputs = {n: v for n, v in found.items() if model.nodes[n].op in PLACEHOLDERS}
    # Without a checkpoint, the averages are unknown.
    if model.training_inputs and model.weights.error is None:
        _correct_for_untrained_averages(model, trial, found)
    if model.request.inference is False:
        return
    as_served = {n: v for n, v in found.items() if flags.default_of(model, n) in (None, v)}
    if on := flags.find_training(flags.try_values(trial, as_served)).every():
        model.warnings.append(
            f"the signature uses dropout or a batch's own statistics ({text.quoted(sorted(on), 3)}"
            "), as in training, and so does the frozen graph. To switch that off, pass "
            "--inference (inference=True in Python)"
        )


def _correct_for_untrained_averages(model: Model, trial: Model, found: Flags) -> None:
    """Advise the training value for a flag whose batch norm has untrained averages.

    If that value turns dropout on too, neither value predicts, so the flag gets no advice.
    """
    predicting = flags.try_values(trial, found)
    chosen, _ = _choose_values(trial, found, predicting)
    for name in [name for name in model.training_inputs if chosen[name] != found[name]]:
        model.training_inputs[name] = chosen[name]
        training = flags.try_values(trial, found | {name: chosen[name]})
        if flags.find_training(training).dropouts - flags.find_training(predicting).dropouts:
            del model.training_inputs[name]


def _switch(model: Model) -> None:
    used = live_nodes(model)[model].keys()
    fold_conds(model)
    found, most = flags.find(model)
    pin_values(model, except_for=found)
    found = {name: value for name, value in found.items() if name in model.nodes}
    predicting = flags.try_values(model, found)
    always = flags.find_training(predicting)
    chosen, flagged_averages = _choose_values(model, found, predicting)

    named = _named_by_user(model)
    kept = {name: value for name, value in chosen.items() if name in named}
    model.flags = {name: value for name, value in chosen.items() if name not in named}
    flags.set_values(model, model.flags)

    before = flags.find_training(flags.try_values(model, kept))
    for each in dropout.find(model, live_nodes(model)):
        if each.is_off or each.name in before.dropouts:
            each.remove()
    on_batch = _switch_batch_norms(model, always.batch_norms)
    on_batch |= before.batch_norms - always.batch_norms  # their flags are pinned to training

    _check_result(model, flags.try_values(model, kept), predicting, on_batch)

    live = live_nodes(model)[model]
    model.drop_inputs(used - live.keys() - named)
    averages.turn_off_updates(model, live, flagged_averages)
    model.training_inputs = kept

    if most.dropouts and not kept:
        model.changes.append(f"removed {text.count(len(most.dropouts), 'dropout')}")
    model.changes += [f"{name} = {value}" for name, value in model.flags.items()]
    if (count := len((always if kept else most).batch_norms) - len(on_batch)) > 0:
        use = "uses its" if count == 1 else "use their"
        model.changes.append(f"{text.count(count, 'batch norm')} {use} moving statistics")


def _check_result(model: Model, result: Model, predicting: Model, on_batch: set[str]) -> None:
    """Refuse the training that is left in `result`, a copy in which every flag is pinned.

    A flag that stays in training for its batch norm may also leave noise on. That shows as random
    nodes that the model doesn't have when it is `predicting`.
    """
    off = [each for each in dropout.find(result, live_nodes(result)) if each.is_off]
    for each in off:
        each.remove()
    left, drawn = flags.find_training(result), _random_nodes(result)
    # A random op in a scope like `dropout_1/` is dropout of an unknown form, and not sampling.
    if all(each.x for each in off):
        left.dropouts.update(filter(_IN_DROPOUT.search, drawn))
    if stuck := left.dropouts or drawn - _random_nodes(predicting):
        raise _cannot_switch(min(stuck), "is dropout or noise of a kind that can't be removed")
    if stuck := left.batch_norms - on_batch:
        raise _cannot_switch(min(stuck), "is batch norm of a kind that can't be switched")
    _warn(model, on_batch, drawn)


def _named_by_user(model: Model) -> set[str]:
    names = *model.request.inputs, *(name for name, _ in model.request.values)
    return {placeholder_name(model.graph, find_input(model, name)) for name in names}


def _choose_values(model: Model, found: Flags, predicting: Model) -> tuple[Flags, set[str]]:
    """The flags' values, and the moving averages that the flags switch to.

    A flag whose averages were never updated stays in training, unless its default uses them.
    """
    chosen, every = dict(found), set[str]()
    always, stored = flags.find_training(predicting).batch_norms, _stored_vectors(predicting)
    for name, value in found.items():
        opposite = type(value)(not value)
        training = flags.try_values(model, found | {name: opposite})
        if flags.find_training(training).batch_norms - always:
            own = stored - _stored_vectors(training)
            every |= own
            nodes = [predicting.nodes[each] for each in sorted(own)]
            if flags.default_of(model, name) != value and averages.were_never_updated(model, nodes):
                chosen[name] = opposite
    return chosen, every


def _stored_vectors(model: Model) -> set[str]:
    """The variables and constants that the outputs' values depend on, and that may be averages."""
    live, variable = live_nodes(model)[model], Origins(model.nodes, READS)
    fused = (node for node in live.values() if node.op in FUSED and is_training(node))
    ignored = {variable(ref).node for node in fused for ref in node.inputs[3:]}

    def is_vector(node: Node) -> bool:
        shape = model.graph.ops.shape(node, 0) or ()
        is_stored = node.op in VARIABLES or (node.op == "Const" and shape != () and all(shape))
        return is_stored and dtypes.by_number(node.attr("dtype").type).kind == "float"

    return {name for name, node in live.items() if is_vector(node)} - ignored


def _switch_batch_norms(model: Model, wanted: Container[str]) -> set[str]:
    """Returns those of them that have no trained averages, and so keep the batch's statistics."""
    on_batch, switched, origin = set(), [], OuterOrigins(model, READS)
    for subgraph, live in live_nodes(model).items():
        statistics = Statistics(model.graph, subgraph, live)
        if not (batch_norms := statistics.batch_norms()):
            continue
        moving, kept = averages.Averages(model, subgraph, statistics), []
        for each in batch_norms:
            name, variables = qualified_name(subgraph, each.name), moving.variables(each)
            places = (origin(subgraph, ref) for ref in variables)
            nodes = [model.nodes[ref.node] for outer, ref in places if outer is model]
            if name not in wanted:
                kept.append(each)
            elif not variables or averages.were_never_updated(model, nodes):
                kept.append(each)
                on_batch.add(name)
            else:
                switched.append((subgraph, each))
        moving.switch(kept)

    # With only its mean or its variance switched, a batch norm no longer looks like one.
    used = live_nodes(model)
    after = {subgraph: Statistics(model.graph, subgraph, used[subgraph]) for subgraph in used}
    for subgraph, each in switched:
        if after[subgraph].is_used(each):
            name = qualified_name(subgraph, each.name)
            raise _cannot_switch(name, "is batch norm of a kind that can't be switched")
    return on_batch


def _random_nodes(model: Model) -> set[str]:
    return {
        qualified_name(subgraph, name)
        for subgraph, live in live_nodes(model).items()
        for name, node in live.items()
        if RANDOM.fullmatch(node.op)
    }


def _cannot_switch(node: str, problem: str) -> CheckpointError:
    return InvalidError(
        f"the graph can't be switched to predictions: the node '{text.shorten(node)}' {problem}. "
        "Freeze a graph of the model that was built for predictions, with --graph, or keep the "
        "training behaviour with --no-inference (graph= and inference=False in Python)."
    )


def _warn(model: Model, on_batch: set[str], drawn: set[str]) -> None:
    if on_batch:
        model.warnings.append(
            f"the batch norm at {text.quoted(sorted(on_batch), 3)} keeps using each batch's own "
            "statistics, as the model was trained and used: its moving averages were never saved "
            "or never updated. Feed batches like those of training"
        )
    if drawn:
        model.warnings.append(
            f"the model samples: its outputs depend on the random numbers of "
            f"{text.quoted(sorted(drawn), 3)}. To choose them yourself, name that node with "
            "--input-node (inputs= in Python)"
        )
