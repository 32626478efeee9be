"""Times kernels and whole steps on this machine's GPU, beside the predictions. `make gpu` runs it.

Without a GPU it says so, and passes.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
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
    status = status or python(ROOT / "bench/pytorch/gpu_steps.py")
    with tempfile.TemporaryDirectory() as folder:  # so that start-up times include compiling
        os.environ |= dict.fromkeys(("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), folder)
        return python(ROOT / "bench/pytorch/gpu_kernels.py") or status


if __name__ == "__main__":
    sys.exit(main())
