"""The data of a graph's summary. read_graph.py fills it in, and view.py lays it out."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from tfckpt.graphdef.nodes import PartialShape
from tfckpt.graphs.forward import NodeInfo
from tfckpt.graphs.signatures import Signature, TensorInfo


class VariableInfo(NamedTuple):
    name: str  # of its node
    key: str | None  # in the checkpoint; None if no key is simply its value
    dtype: str | None
    shape: PartialShape
    role: str


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    path: str  # of the graph's file, without credentials
    tensorflow_version: str | None  # bare graphs and those before TF 0.12 record none
    producer: int  # the version of the graph format, or 0
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    signatures: dict[str, Signature]
    ops: dict[str, int]  # how many nodes have each op, those of functions included
    variables: list[VariableInfo]
    missing: list[str]  # the variables' keys that the checkpoint lacks
    checkpoint: str | None  # its path; None for a lone graph, which then lacks nothing
    nodes: list[NodeInfo] = dataclasses.field(default_factory=list)  # the forward pass, in order
    _parameters: dict[str, int] = dataclasses.field(default_factory=dict)  # by their first user
    _training_inputs: dict[str, bool | float] = dataclasses.field(default_factory=dict)
    _features: dict[str, str] = dataclasses.field(default_factory=dict)  # by their inputs
