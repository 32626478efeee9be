"""Runs one rank of several plans on a GPU, and prints its time and memory beside the plan's.

The other ranks are a fake process group, so collectives take no time, and the plan's figure is that
of its kernels alone. `make gpu` runs this. Each argument is a saved plan to take instead.
"""

import gc
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import shardwright
from shardwright.torch import _memory, _plans

MODEL = Path(__file__).resolve().parents[2] / "examples/llama-3-8b.onnx.gz"
JOBS = [
    (8, 16, 8192, None),
    (8, 16, 4096, "dp=8,zero=3,microbatch=2,recompute=full"),
    (8, 4, 8192, "tp=8,sp=1,microbatch=2,recompute=none"),
    (16, 4, 32768, "cp=8,dp=2,zero=3,microbatch=1,recompute=selective"),
]
GIB = 2**30


def usual_plans() -> Iterator[tuple[str, shardwright.Plan]]:
    """For an H100. On a smaller GPU, pass plans that fit it."""
    for devices, batch, length, recipe in JOBS:
        cluster, sizes = f"h100:{devices // 8}x8", {"batch": batch, "sequence": length}
        job: dict[str, Any] = {"dtype": "bf16", "train": True, "loss": "cross-entropy"}
        yield (
            f"Llama 3 8B, {batch} x {length}, {recipe or 'searched'}",
            shardwright.plan(MODEL, cluster=cluster, dim=sizes, recipe=recipe, **job),
        )


def kernel_seconds(plan: shardwright.Plan) -> float:
    """The step on links that take none."""
    with tempfile.TemporaryDirectory() as folder:
        plan.save(saved := Path(folder, "plan.json"))
        cluster = json.loads(saved.read_text())["cluster"]
        for level in cluster["levels"]:
            level |= {key: 1e18 for key in level if key.endswith("bytes_per_s")}
            level |= {key: 0 for key in level if key.endswith("latency_s")}
        (free := Path(folder, "cluster.json")).write_text(json.dumps(cluster))
        return shardwright.load(saved, cluster=free).step_time_s


def measure(program: Any, stage: int) -> tuple[float, int, int]:
    """The third step's seconds, with AdamW; and the most bytes in use, and taken from the GPU."""
    with _memory.alone(stage * program.devices, len(program.stages) * program.devices):
        runner, new_step = _memory.rehearsal(program, torch.device("cuda", 0))
        for own in runner.model.parameters():  # a GPU is faster on zeros
            own.local.normal_(std=0.02)
        trained = [own for own in runner.model.parameters() if own.requires_grad]
        optimizer = torch.optim.AdamW(trained, lr=0, fused=True)
        begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for _ in range(3):
            torch.cuda.reset_peak_memory_stats()
            begin.record()
            optimizer.zero_grad()
            runner.run(step := new_step(), trains=True)
            runner.hand_over(step, None)
            optimizer.step()
            end.record()
            end.synchronize()
        memory = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
        return begin.elapsed_time(end) / 1000, *memory


def main() -> None:
    given = ((Path(path).stem, shardwright.load(path)) for path in sys.argv[1:])
    print(f"{'':56}{'seconds':^16}{'GiB':^24}\n{'':56}    plan     ran    plan  in use   taken")
    for name, plan in given if sys.argv[1:] else usual_plans():
        planned = kernel_seconds(plan), plan.peak_memory_bytes / GIB
        try:
            seconds, used, taken = measure(_plans.program_of(plan), 0)
            figures = planned[0], seconds, planned[1], used / GIB, taken / GIB
            print(f"{name[:56]:56}" + "".join(f"{figure:8.3f}" for figure in figures))
        except torch.OutOfMemoryError:
            print(f"{name[:56]:56}out of memory; the plan has {planned[1]:.1f} GiB")
        gc.collect()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
