"""The names of ops that do the same job, in TensorFlow's versions and variants."""

import re

VARIABLES = frozenset({"Variable", "VariableV2", "VarHandleOp", "AutoReloadVariable"})
PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
SWITCHES = frozenset({"Switch", "RefSwitch"})
MERGES = frozenset({"Merge", "RefMerge"})
ENTERS = frozenset({"Enter", "RefEnter"})
SELECTS = frozenset({"Select", "SelectV2"})
EXITS = frozenset({"Exit", "RefExit"})
BACK_EDGES = frozenset({"NextIteration", "RefNextIteration"})
PASSES_ON = SWITCHES | ENTERS | {"Identity", "RefIdentity"}  # a variable's handle, unchanged
WRITES = frozenset(
    f"Assign{how}{kind}" for how in ("", "Add", "Sub") for kind in ("", "VariableOp")
)
RANDOM = re.compile(
    r"(Stateless|Stateful)?(Random(?!Get|ShuffleQueue|Dataset)\w+|\w*TruncatedNormal\w*|Multinomial)"
)
SHAPES = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "VariableShape"})
# The ops through which an input pipeline hands its batches to the model.
QUEUES = re.compile(
    r"QueueDequeue\w*|IteratorGetNext\w*|MultiDeviceIteratorGetNextFromShard|BarrierTakeMany"
    r"|(Ordered)?(Map)?(Unstage|Peek)\w*|StagePeek|InfeedDequeue\w*|ReaderRead\w*"
    r"|(Experimental)?FunctionBufferingResourceGetNext"
)
