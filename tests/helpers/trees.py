"""Object-based checkpoints built by hand, and TensorFlow's way of finding values in them."""

import numpy as np

import tfckpt
from tfckpt.messages import TrackableObjectGraph

GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
V = "/.ATTRIBUTES/VARIABLE_VALUE"


def slot_key(variable, optimizer="opt", name="m"):
    return f"{variable}/.OPTIMIZER_SLOT/{optimizer}/{name}{V}"


def objects(values, ties=(), slots=(), tables=(), names=()):
    """Tensors with a graph. `ties` maps more paths to existing ones; `names` gives full names."""
    graph, ids, tensors = TrackableObjectGraph(), {"": 0}, {}
    graph.nodes.add()

    def new():
        graph.nodes.add()
        return len(graph.nodes) - 1

    def node(path, target=None):
        if path not in ids:
            parent, _, name = path.rpartition("/")
            parent = node(parent)
            ids[path] = new() if target is None else target
            graph.nodes[parent].children.add(node_id=ids[path], local_name=name)
        return ids[path]

    def variable(number, key, value, name=""):
        graph.nodes[number].attributes.add(
            name="VARIABLE_VALUE", checkpoint_key=key, full_name=name
        )
        tensors[key] = np.float32(value)

    for path, value in values.items():
        variable(node(path), path + V, value, dict(names).get(path, ""))
    for path in tables:
        key = f"{path}/.ATTRIBUTES/table"
        graph.nodes[node(path)].attributes.add(name="table", checkpoint_key=key)
        tensors |= {f"{key}-keys": np.int64([1]), f"{key}-values": np.float32([2])}
    for (path, optimizer, name), value in dict(slots).items():
        holder, number = node(optimizer), new()
        variable(number, slot_key(path, optimizer, name), value)
        graph.nodes[holder].slot_variables.add(
            original_variable_node_id=ids[path], slot_name=name, slot_variable_node_id=number
        )
    for path, target in dict(ties).items():
        node(path, node(target))
    return tensors | {GRAPH: graph.SerializeToString()}


def opened(folder, tensors):
    return tfckpt.open(tfckpt.save(folder / f"ckpt{len(list(folder.iterdir()))}", tensors))


def node_at(checkpoint, path):
    """The graph's nodes, and the number of the one that a path leads to."""
    nodes, number = TrackableObjectGraph.FromString(checkpoint[GRAPH].item()).nodes, 0
    for name in path.split("/"):
        edges = [] if number is None else nodes[number].children
        number = next((edge.node_id for edge in edges if edge.local_name == name), None)
    return nodes, number


def restored(checkpoint, path, optimizer=None, slot="m"):
    """What a variable at this path, or its slot, would get. None if it would get nothing."""
    nodes, number = node_at(checkpoint, path)
    if optimizer:
        holder = node_at(checkpoint, optimizer)[1]
        slots = [] if holder is None else nodes[holder].slot_variables
        found = {(s.original_variable_node_id, s.slot_name): s.slot_variable_node_id for s in slots}
        number = found.get((number, slot))
    if number is None or not nodes[number].attributes:
        return None
    return checkpoint[nodes[number].attributes[0].checkpoint_key].tolist()


def random_path(rng):
    return "/".join(rng.choices("abcd", k=rng.randint(1, 3)))


def is_tree(paths):
    return all(
        i == j or not f"{b}/".startswith(f"{a}/")
        for i, a in enumerate(paths)
        for j, b in enumerate(paths)
    )


def random_tree(rng):
    """The paths of some variables, and more paths to some of them, by number."""
    paths = []
    for _ in range(9):
        if is_tree([*paths, path := random_path(rng)]):
            paths.append(path)
    count = max(1, len(paths) - rng.randint(0, 2))
    return paths[:count], {path: rng.randrange(count) for path in paths[count:]}


def random_rename(rng, paths):
    """Replaces the starts of names: moves, swaps, and scopes that come or go."""

    def scope():
        parts = rng.choice(paths).split("/")
        return "/".join(parts[: rng.randint(1, len(parts))]) + "/"

    first, second = scope(), scope()
    fresh = [random_path(rng) + "/", f"x/{random_path(rng)}/", first + "y/"]
    rules = rng.choice(
        [
            {first: second, second: first},
            {first: rng.choice(fresh)},
            {first: rng.choice(fresh), second: rng.choice([first, *fresh])},
            {first: ""} if first[:-1] not in paths else {first: "z/"},
        ]
    )

    def rename(name):
        old = next((old for old in rules if name.startswith(old)), None)
        return name if old is None else rules[old] + name[len(old) :]

    return rename
