"""Store what TensorFlow computes for published cases: python reference.py OUT CASE...

It runs in an environment with TensorFlow, and uses the judge.py in the folder TFCKPT_GRAPHS.
"""

import importlib
import os
import sys
from pathlib import Path

import numpy as np

sys.dont_write_bytecode = True
sys.path.insert(0, os.environ["TFCKPT_GRAPHS"])
judge = importlib.import_module("judge")

for folder in map(Path, sys.argv[2:]):
    case, [feed, *_], [results, *_], _ = judge.reference(str(folder))
    arrays = {f"in {name.removesuffix(':0')}": value for name, value in feed.items()}
    arrays |= {f"out {name}": value for name, value in zip(case["outputs"], results, strict=True)}
    np.savez(Path(sys.argv[1], folder.name), **arrays)
