"""Times kernels and whole steps on this machine's GPU, beside the predictions. `make gpu` runs it.

Without a GPU it says so, and passes.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CLUSTER = ROOT / "build" / "gpu.json"


def why_not() -> str | None:
    if not importlib.util.find_spec("torch"):
        return f"{sys.executable} has no PyTorch"
    import torch

    return None if torch.cuda.is_available() else "PyTorch finds no GPU"


def python(*words: str | Path) -> int:
    paths = os.pathsep.join(filter(None, [str(ROOT / "python"), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, check=False).returncode


def main() -> int:
    if reason := why_not():
        print(f"Nothing was measured: {reason}.")
        return 0
    status = python("-m", "shardwright", "calibrate", "--gpu", "-o", CLUSTER, *sys.argv[1:])
    return status or python(ROOT / "bench/pytorch/gpu_steps.py")


if __name__ == "__main__":
    sys.exit(main())
