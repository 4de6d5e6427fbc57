"""Call attention layers so that a row with no unmasked step gives what it gave in Keras 2.

Keras 2 subtracted a huge number from each masked score. In a row where all are masked, as at a
padded step, that leaves equal weights, and so the mean of all values. Keras 3 gives zeros there, or
whatever the backend's attention gives.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from keras import ops, tree

from tfckpt.keras.metadata import Config, Unsupported

Run = Callable[..., Any]


def multi_head(run: Run, query: Any, options: Config, masks: list[Any]) -> list[Any]:
    """`masks` has those of the query, the value and the key, which may be None."""
    parts = [
        ops.expand_dims(mask, axis)
        for mask, axis in zip(masks, (2, 1, 1), strict=True)
        if mask is not None
    ]
    if "attention_mask" in options:
        given = ops.cast(options["attention_mask"], "bool")
        if given.ndim == 4 and given.shape[1] == 1:
            given = given[:, 0]
        parts.append(given)
    if not parts:
        return list(tree.flatten(run(query, **options)))
    mask = functools.reduce(ops.logical_and, parts)
    if mask.ndim > 3 or query.ndim > 3:
        raise Unsupported("has a mask for each head, or attends over several axes with a mask")
    outputs = tree.flatten(run(query, **options | {"attention_mask": mask}))
    # Equal weights give the mean of the projected values. As the projections are linear, a second
    # call on the mean of the values gives the same.
    mean = {key: _mean(options[key]) for key in ("value", "key") if key in options}
    return _fill_empty_rows(outputs, run(query, **mean), mask, query, options["value"], options)


def dot_product(run: Run, inputs: Any, options: Config, masks: list[Any]) -> list[Any]:
    """For `Attention` and `AdditiveAttention`. `masks` has one for each input, or None."""
    outputs = list(tree.flatten(run(inputs, **options)))
    (query, value, *_), (query_mask, value_mask, *_) = inputs, masks
    if value_mask is None:
        return outputs
    mean = _mean(value)
    if query_mask is not None:
        mean = ops.where(ops.expand_dims(query_mask, -1), mean, 0)
    return _fill_empty_rows(outputs, mean, ops.expand_dims(value_mask, -2), query, value, options)


def softmax(run: Run, scores: Any, mask: Any) -> list[Any]:
    huge = 32752.0 if scores.dtype == "float16" else 1e9
    return [run(scores - huge * (1 - ops.cast(mask, scores.dtype)))]


def _fill_empty_rows(
    outputs: list[Any], filling: Any, mask: Any, query: Any, value: Any, options: Config
) -> list[Any]:
    """The result and any attention scores, with Keras 2's values in the wholly masked rows."""
    if outputs[0].dtype == "float64":  # Keras 2's masked scores then stayed unequal
        raise Unsupported("applies a mask in float64")
    if options.get("use_causal_mask"):
        earlier = ops.greater_equal(_positions(query), ops.swapaxes(_positions(value), -1, -2))
        mask = ops.logical_and(mask, earlier)
    has_steps = ops.any(mask, -1, keepdims=True)
    filled = [ops.where(has_steps, outputs[0], ops.cast(filling, outputs[0].dtype))]
    for scores in outputs[1:]:
        if scores.ndim > has_steps.ndim:  # an axis for the heads
            has_steps = ops.expand_dims(has_steps, -3)
        filled.append(ops.where(has_steps, scores, ops.softmax(ops.zeros_like(scores))))
    return filled


def _mean(steps: Any) -> Any:
    return ops.mean(steps, -2, keepdims=True)


def _positions(steps: Any) -> Any:
    """1, 2, 3 and so on along the axis of steps, whose length may be open."""
    return ops.cumsum(ops.ones_like(steps[..., :1], "int32"), -2)
