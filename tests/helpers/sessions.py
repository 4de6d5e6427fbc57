"""Run a frozen graph in a live TensorFlow."""

from pathlib import Path

import tensorflow as tf

v1 = tf.compat.v1


def run(path, outputs, feed, optimize=True):
    graph = v1.GraphDef.FromString(Path(path).read_bytes())
    names, config = {node.name for node in graph.node}, v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = not optimize
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        tf.import_graph_def(graph, name="")
        if "init_all_tables" in names:
            session.run("init_all_tables")
        # A tensor of a node that was cut away has become a placeholder.
        cut = {n: n if n.split(":")[0] in names else n.replace(":", "_") + ":0" for n in feed}
        feed = {cut[name]: value for name, value in feed.items() if cut[name][:-2] in names}
        return session.run([name if ":" in name else f"{name}:0" for name in outputs], feed)
