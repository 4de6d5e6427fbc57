"""List the outputs of each op of the installed TensorFlow; with --check, only compare.

A graph file defines few of the ops that it uses, or none. Freezing needs to know of each op its
outputs, their dtypes, whether it has state, and which inputs it changes in place.
"""

import sys
from pathlib import Path

from tensorflow.core.framework.op_def_pb2 import OpDef, OpList
from tensorflow.python.client import pywrap_tf_session

TARGET = Path(__file__).parent.parent / "tfckpt" / "messages" / "ops.binpb"


def essentials(op: OpDef) -> OpDef:
    kept = OpDef(name=op.name, is_stateful=op.is_stateful)
    if any(arg.is_ref for arg in op.input_arg):
        kept.input_arg.extend(OpDef.ArgDef(is_ref=arg.is_ref) for arg in op.input_arg)
    used = set()
    for arg in op.output_arg:
        attrs = {key: getattr(arg, key) for key in ("type_attr", "number_attr", "type_list_attr")}
        kept.output_arg.add(name=arg.name, type=arg.type, is_ref=arg.is_ref, **attrs)
        used.update(attrs.values())
    for attr in op.attr:
        if attr.name in used and attr.HasField("default_value"):
            kept.attr.add(name=attr.name, default_value=attr.default_value)
    return kept


if __name__ == "__main__":
    every = OpList.FromString(pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList()))
    # Ops that start with an underscore are made at run time, and vary with the build.
    public = sorted((op for op in every.op if op.name[0] != "_"), key=lambda op: op.name)
    content = OpList(op=map(essentials, public)).SerializeToString()
    if "--check" not in sys.argv:
        TARGET.write_bytes(content)
    elif TARGET.read_bytes() != content:
        sys.exit(f"{TARGET} is out of date: run `python proto/list_ops.py`")
