"""The checkpoints that are timed. TensorFlow writes them, from seeded random values."""

import importlib
import subprocess
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np


class _Module:
    """Imported on use, so that only TensorFlow's process holds TensorFlow."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        return getattr(importlib.import_module(self._name), attribute)


tf, safetensors = _Module("benchmarks.tensorflow_side"), _Module("safetensors.numpy")


def gpt2_shapes(layers: int, width: int, vocabulary: int) -> dict[str, tuple[int, ...]]:
    shapes = {"model/wte": (vocabulary, width), "model/wpe": (1024, width)}
    linear = {
        "attn/c_attn": (1, 3),
        "attn/c_proj": (1, 1),
        "mlp/c_fc": (1, 4),
        "mlp/c_proj": (4, 1),
    }
    for layer in range(layers):
        for name, (inputs, outputs) in linear.items():
            shapes[f"model/h{layer}/{name}/w"] = (1, inputs * width, outputs * width)
            shapes[f"model/h{layer}/{name}/b"] = (outputs * width,)
    for norm in ["ln_f", *(f"h{layer}/ln_{i}" for layer in range(layers) for i in (1, 2))]:
        shapes |= {f"model/{norm}/{name}": (width,) for name in "gb"}
    return dict(sorted(shapes.items()))


def floats(shapes: dict[str, tuple[int, ...]], seed: int = 0) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    return {name: random.random(shape, np.float32) for name, shape in shapes.items()}


def tiny_shapes(count: int) -> dict[str, tuple[int, ...]]:
    return {f"net/block_{i // 100:04}/unit_{i % 100:02}/w": (4, 1 + i % 4) for i in range(count)}


class Inputs:
    """Each method makes its checkpoint on first use, and returns the path."""

    def __init__(self, folder: Path, small: bool) -> None:
        self.folder, self.small = folder, small
        self.scale = 1000 if small else 1

    def _gpt2(self, layers: int) -> dict[str, tuple[int, ...]]:
        return gpt2_shapes(2, 64, 500) if self.small else gpt2_shapes(layers, 1280, 50257)

    def _made(self, name: str, make, write=None) -> str:
        path, done = str(self.folder / name), self.folder / f"{name}.done"
        if not done.exists():
            (write or tf.save_v2)(path, make())
            done.touch()
        return path

    def gpt2(self, seed: int = 0) -> str:
        """3.1 GB, shaped like GPT-2 large."""
        return self._made(f"gpt2-{seed}", lambda: floats(self._gpt2(36), seed))

    def gpt2_copy(self) -> str:
        return self._made("gpt2-copy", lambda: floats(self._gpt2(36)))

    def gpt2_bfloat16(self) -> str:
        def make():
            return {k: v.astype(ml_dtypes.bfloat16) for k, v in floats(self._gpt2(36)).items()}

        return self._made("gpt2-bfloat16", make)

    def archive(self) -> str:
        """A .tar.gz of 500 MB of weights, shaped like GPT-2 small."""

        def make():
            random = np.random.default_rng(0)
            shapes = self._gpt2(12) if self.small else gpt2_shapes(12, 768, 50257)
            return {k: random.standard_normal(v, np.float32) / 50 for k, v in shapes.items()}

        def write(path, tensors):
            with tempfile.TemporaryDirectory(dir=self.folder) as folder:
                tf.save_v2(f"{folder}/model", tensors)
                subprocess.run(["tar", "czf", path, "-C", folder, "."], check=True)

        return self._made("model.tar.gz", make, write)

    def gpt2_safetensors(self) -> str:
        return self._made(
            "gpt2.safetensors",
            lambda: floats(self._gpt2(36)),
            lambda p, t: safetensors.save_file(t, p),
        )

    def weights(self) -> str:
        """100 MB that compress as trained weights do: normal, with a small spread."""
        random, shape = np.random.default_rng(0), (2500 // self.scale, 1000)
        return self._made(
            "weights",
            lambda: {f"w{i}": random.standard_normal(shape, np.float32) / 50 for i in range(10)},
        )

    def with_adam(self) -> str:
        """3.1 GB, two thirds of it Adam's slots."""
        shapes = {
            name + slot: shape
            for name, shape in self._gpt2(10).items()
            for slot in ("", "/Adam", "/Adam_1")
        }
        return self._made("adam", lambda: floats(shapes))

    def _v1(self, name: str, make) -> str:
        return self._made(name, make, lambda path, tensors: tf.save_v1(path, tensors))

    def v1_floats(self) -> str:
        shapes = {f"layer{i:02}/w": (5000 // self.scale, 1000) for i in range(25)}
        return self._v1("v1-floats", lambda: floats(shapes))

    def v1_integers(self) -> str:
        count = 20_000_000 // self.scale
        return self._v1(
            "v1-ints", lambda: {"ids": np.random.default_rng(0).integers(0, 2**31, count)}
        )

    def strings(self) -> str:
        def make():
            random, count = np.random.default_rng(0), 2_000_000 // self.scale
            letters = random.integers(97, 123, count + 20, np.uint8).tobytes()
            sizes = random.integers(3, 16, count).tolist()
            return {"words": np.array([letters[i : i + n] for i, n in enumerate(sizes)], object)}

        return self._made("strings", make)

    def tiny(self) -> str:
        return self._made("tiny", lambda: floats(tiny_shapes(100_000 // self.scale)))

    def partitioned(self) -> str:
        def write(path, tensors):
            tf.save_partitioned(path, "table", tensors["table"], 64)

        shape = (512_000 // self.scale, 1000)
        return self._made("partitioned", lambda: floats({"table": shape}), write)

    def perceptron(self) -> str:
        """1.07 GB, with its graph."""
        width = 128 if self.small else 4096
        return self._made("perceptron", lambda: width, lambda p, w: tf.save_perceptron(p, 16, w))

    def frozen(self) -> str:
        return self._made("frozen.pb", self.perceptron, lambda p, model: tf.freeze(model, p))
