"""Each job as a TensorFlow user would script it. Eager ops on NumPy arrays are its fastest way."""

import os

import numpy as np
import tensorflow as tf
from tensorflow.python.tools import freeze_graph

v1 = tf.compat.v1


def save_v2(path, tensors):
    names = list(tensors)
    values = list(tensors.values())
    tf.raw_ops.SaveV2(
        prefix=path, tensor_names=names, shape_and_slices=[""] * len(names), tensors=values
    )
    return path


def save_v1(path, tensors):
    names = list(tensors)
    values = list(tensors.values())
    tf.raw_ops.SaveSlices(
        filename=path, tensor_names=names, shapes_and_slices=[""] * len(names), data=values
    )
    return path


def save_partitioned(path, name, matrix, count):
    (rows, width), step = matrix.shape, len(matrix) // count
    specs = [f"{rows} {width} {i * step},{step}:0,{width}" for i in range(count)]
    parts = np.split(matrix, count)
    tf.raw_ops.SaveV2(
        prefix=path, tensor_names=[name] * count, shape_and_slices=specs, tensors=parts
    )


def as_tensors(arrays):
    return {name: tf.convert_to_tensor(array) for name, array in arrays.items()}


def get_tensor(path, wanted=lambda name: True):
    reader = tf.train.load_checkpoint(path)
    names = sorted(filter(wanted, reader.get_variable_to_shape_map()))
    return {name: reader.get_tensor(name) for name in names}


def restore_op(path, wanted=lambda name: True):
    """Gives TensorFlow's own tensors; making arrays of them is not counted against it."""
    dtypes = tf.train.load_checkpoint(path).get_variable_to_dtype_map()
    names = sorted(filter(wanted, dtypes))
    values = tf.raw_ops.RestoreV2(
        prefix=path,
        tensor_names=names,
        shape_and_slices=[""] * len(names),
        dtypes=[dtypes[name] for name in names],
    )
    return dict(zip(names, values, strict=True))


def restore_arrays(path):
    """Strings are of use to Python only as objects, so here the conversion counts."""
    return {name: tensor.numpy() for name, tensor in restore_op(path).items()}


def row_by_get_tensor(path, name, row):
    return {name: tf.train.load_checkpoint(path).get_tensor(name)[row]}


def row_by_restore_op(path, name, row):
    rows, width = tf.train.load_checkpoint(path).get_variable_to_shape_map()[name]
    spec = f"{rows} {width} {row},1:-"
    [value] = tf.raw_ops.RestoreV2(
        prefix=path, tensor_names=[name], shape_and_slices=[spec], dtypes=[tf.float32]
    )
    return {name: value[0]}


def listing(path):
    return tf.train.load_checkpoint(path).get_variable_to_shape_map()


def to_npz(path, out, save=np.savez):
    save(out, **get_tensor(path))
    return out


def stats(path):
    reader, found = tf.train.load_checkpoint(path), {}
    for name in reader.get_variable_to_shape_map():
        values = reader.get_tensor(name).astype(np.float32, copy=False)  # bfloat16 can't sum
        masks = {"zeros": values == 0, "nan": np.isnan(values), "inf": np.isinf(values)}
        figures = {each: float(getattr(values, each)()) for each in ("min", "max", "mean", "std")}
        found[name] = figures | {each: np.count_nonzero(mask) for each, mask in masks.items()}
    return found


def strip(path, out):
    return save_v2(out, restore_op(path, lambda name: "/Adam" not in name))


def cast(path, out):
    return save_v2(out, {name: tf.cast(t, tf.float16) for name, t in restore_op(path).items()})


def average(paths, out):
    readers = [tf.train.load_checkpoint(path) for path in paths]
    means = {}
    for name in sorted(readers[0].get_variable_to_shape_map()):
        total = readers[0].get_tensor(name).astype(np.float64)
        for reader in readers[1:]:
            total += reader.get_tensor(name)
        means[name] = (total / len(paths)).astype(np.float32)
    return save_v2(out, means)


def transpose(path, out):
    def turned(tensor):
        return tf.linalg.matrix_transpose(tensor) if tensor.ndim > 1 else tensor

    return save_v2(out, {name: turned(tensor) for name, tensor in restore_op(path).items()})


def are_equal(a, b):
    first, second = map(tf.train.load_checkpoint, (a, b))
    names = first.get_variable_to_shape_map()
    return all(np.array_equal(first.get_tensor(name), second.get_tensor(name)) for name in names)


def compare(a, b):
    first, second = map(tf.train.load_checkpoint, (a, b))
    names = first.get_variable_to_shape_map()
    gaps = {name: np.abs(first.get_tensor(name) - second.get_tensor(name)).max() for name in names}
    return {name: np.float32(gap) for name, gap in gaps.items() if gap}


def save_perceptron(prefix, layers, width):
    """A TF1 graph and checkpoint of square dense layers, from `x` to `logits`."""
    with tf.Graph().as_default(), v1.Session() as session:
        v1.set_random_seed(0)
        x = v1.placeholder(tf.float32, [None, width], "x")
        for layer in range(layers):
            kernel = v1.get_variable(f"layer{layer}/kernel", [width, width], use_resource=False)
            bias = v1.get_variable(f"layer{layer}/bias", [width], use_resource=False)
            x = tf.nn.relu(x @ kernel + bias)
        tf.identity(x, "logits")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, prefix, write_state=False)


def freeze(prefix, out):
    with tf.Graph().as_default():
        freeze_graph.freeze_graph(
            input_graph="",
            input_saver="",
            input_binary=True,
            input_checkpoint=prefix,
            output_node_names="logits",
            restore_op_name="",
            filename_tensor_name="",
            output_graph=out,
            clear_devices=True,
            initializer_nodes="",
            input_meta_graph=prefix + ".meta",
        )
    assert os.path.exists(out), "freeze_graph reports some failures only by printing them"
    return out


def constants(path):
    with open(path, "rb") as file:
        graph = v1.GraphDef.FromString(file.read())
    return {n.name: tf.make_ndarray(n.attr["value"].tensor) for n in graph.node if n.op == "Const"}
