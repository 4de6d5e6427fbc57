"""Warn if a frozen graph computes as in training, with dropout or with each batch's statistics.

An Estimator saves its training graph. Freezing keeps what that computes, which is not a prediction.
"""

import re
from collections.abc import Iterator

from tfckpt.graphdef.flow import ControlFlow, has_branches
from tfckpt.graphdef.nodes import PLACEHOLDERS, SWITCHES, Node, Nodes, consumers, reachable
from tfckpt.util import text

_DROPOUT = re.compile(r"(^|/)dropout(_\d+)?/[^/]*\Z")
_MOMENTS = re.compile(r"batch_?norm[^/]*/(.*/)?moments(_\d+)?/mean\Z", re.I)
_CHOICES = PLACEHOLDERS | SWITCHES | {"Select", "SelectV2", "If", "StatelessIf"}


def warnings(nodes: Nodes, in_functions: list[Node]) -> Iterator[str]:
    found = [node for node in nodes.values() if _is_dropout(node) or _uses_the_batch(node)]
    if always := _unconditional(nodes, found):
        yield (
            f"the outputs use dropout or a batch's own statistics ({text.quoted(always, 3)}), as "
            "in training. For predictions, build the model with training=False, write it with "
            "tf.train.write_graph, and pass that file as --graph (graph= in Python)"
        )
    if found or any(_is_dropout(node) or _uses_the_batch(node) for node in in_functions):
        for node in nodes.values():
            if node.op == "PlaceholderWithDefault" and _is_true(nodes[node.input(0).node]):
                yield (
                    f"the input '{text.shorten(node.name)}' is True by default, and the graph has "
                    "dropout or batch norm. If it means training, feed False for predictions"
                )


def _unconditional(nodes: Nodes, found: list[Node]) -> list[str]:
    """The names of those nodes that no cond or fed rate can turn off."""
    if not found:
        return []
    if has_branches(nodes):
        contexts = ControlFlow(nodes).contexts
        found = [node for node in found if not contexts[node.name].guards]
    # A dropout mask takes only its shape from the data. Whatever else it takes is the rate.
    users = {
        name: [user for user in used if nodes[user].op != "Shape"]
        for name, used in consumers(nodes, controls=False).items()
    }
    adjustable = reachable(users, [name for name, node in nodes.items() if node.op in _CHOICES])
    return [node.name for node in found if _uses_the_batch(node) or node.name not in adjustable]


def _is_dropout(node: Node) -> bool:
    """Whether a node makes the mask of `tf.nn.dropout`."""
    return node.op in ("Floor", "GreaterEqual") and bool(_DROPOUT.search(node.name))


def _uses_the_batch(node: Node) -> bool:
    if node.op.startswith("FusedBatchNorm"):
        # Layer norm uses the same op, and always with its input's own statistics.
        is_training = "is_training" not in node.attrs or node.attr("is_training").b
        return is_training and not re.search("layer_?norm", node.name, re.I)
    return node.op == "Mean" and bool(_MOMENTS.search(node.name))


def _is_true(node: Node) -> bool:
    return node.op == "Const" and list(node.attr("value").tensor.bool_val) == [True]
