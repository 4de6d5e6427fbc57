"""The pass that inlines calls, in the main graph and in each function that has to stay."""

from tfckpt.errors import InvalidError
from tfckpt.graphdef.inline import inline
from tfckpt.graphdef.nodes import Nodes, upstream, walk
from tfckpt.graphs.freeze import averages, startup, state
from tfckpt.graphs.freeze.model import Model

MAX_DEPTH = 64  # of functions inside functions, not counting those that are inlined


def inline_calls(model: Model) -> None:
    graph, library = model.graph, model.graph.library
    # Keep what loading the model runs, until `keep_tables` has taken its part of that.
    loading = startup.init_ops(graph, model.nodes) + startup.table_fillers(graph, model.nodes)
    # Likewise keep the updates that show which variables are moving averages, and which are state.
    updates = []
    if model.request.inference is not False:
        needed = upstream(model.nodes, model.roots())
        updates = [write.name for write in state.find_separate_updates(model, needed)]
        if model.predicts:
            updates += averages.find_updates(model.nodes, needed)
    model.nodes = upstream(model.nodes, model.roots() + loading + updates)
    graph.ops.require_outputs(model.nodes)
    inline(graph, model, model.budget)

    def callees(nodes: Nodes) -> list[str]:
        named = (name for node in nodes.values() for name in library.called_by(node))
        return [name for name in named if not library.is_template(name)]

    def add_function(name: str) -> list[str]:
        function = model.functions[name] = library.function(name).copy(name)
        inline(graph, function, model.budget)
        return callees(function.nodes)

    walk(callees(model.nodes), add_function)
    _refuse_deep_nesting(model)


def _refuse_deep_nesting(model: Model) -> None:
    """Later passes go into functions by recursion, which must stay within Python's limit."""
    if not model.functions:
        return
    depths: dict[str, int] = {}
    for name in model.graph.library.reached(model.nodes.values()):
        if function := model.functions.get(name):
            inner = [depths[callee] for callee in model.called_by(function.nodes)]
            depths[name] = 1 + max(inner, default=0)
            if depths[name] > MAX_DEPTH:
                raise InvalidError(
                    f"its functions nest more than {MAX_DEPTH} branches or loops, which is the "
                    "limit. Freeze a smaller part of the graph."
                )
