"""The peak of each plan's PyTorch program on fake tensors, beside the plan's own figure.

usage: memory.py [WORD...]      (only the jobs that have all the words)

It fails if any is over 3% off, or over the limit of a plan that fits. Needs the torch extra.
"""

import sys
from pathlib import Path
from typing import Any

import shardwright
from shardwright.torch import _memory, _plans

CONFIGS = Path(__file__).resolve().parents[2] / "examples/configs"
TOLERANCE = 0.03

# By model: the cluster, the batch, the sequence, a recipe if the plan is not searched, and options.
JOBS = {
    "llama-3.1-8b": """
        h100:8 16 8192
        h100:8 8 4096
        a100:2x8 4 32768
        h200:8 64 2048
        h100:8 16 8192 dp=8,zero=1,microbatch=1
        h100:8 16 4096 dp=8,zero=3,microbatch=2,recompute=full
        h100:8 32 4096 dp=8,zero=2,microbatch=1,recompute=selective
        h100:8 4 8192 tp=8,sp=1,microbatch=2,recompute=none
        h100:8 8 4096 tp=4,dp=2,sp=0,zero=0,microbatch=2
        h100:8 16 4096 pp=4,dp=2,microbatch=1
        h100:8 16 4096 pp=4,dp=2,microbatch=1,interleave=2,zero=1
        h100:2x8 4 32768 cp=8,dp=2,zero=3,microbatch=1,recompute=selective
        h100:2x8 2 65536 cp=8,dp=2,zero=3,microbatch=1,context=ring
        h100:2x8 2 65536 cp=8,dp=2,zero=3,microbatch=1,context=all-to-all
        rtx-4090:1 8 2048 --lora=16
        rtx-4090:1 8 8192 --lora=16 --weights=nf4
        rtx-4090:4 16 2048 --offload=optimizer,parameters,activations
        a100:2 8 8192 --optimizer=adamw-8bit""",
    "llama-3.1-70b": """
        h100:8x8 128 4096
        h100:8x8 64 8192 dp=64,zero=3,microbatch=1,recompute=full
        h100:8x8 64 8192 dp=8,tp=8,sp=1,zero=3,microbatch=1
        h100:16x8 128 4096 pp=4,dp=4,tp=8,sp=1,zero=1,microbatch=1
        a100:8 8 16384 --lora=16
        rtx-4090:4 16 2048 --lora=16 --weights=nf4""",
    "gemma-3-27b-text": """
        h100:2x8 32 4096
        h100:4x8 32 8192 dp=8,tp=4,sp=1,zero=3,microbatch=1,recompute=full""",
    "gpt-oss-20b": """
        h100:8 8 4096
        h100:2x8 32 4096 dp=16,ep=8,zero=3,microbatch=1
        h100:8 16 8192 dp=8,zero=3,microbatch=1,recompute=full""",
    "qwen3-30b-a3b": """
        h100:2x8 32 4096
        h100:4x8 64 4096 dp=32,ep=8,zero=1,microbatch=1
        h100:4x8 64 4096 pp=4,dp=8,ep=8,zero=1,microbatch=1,recompute=selective
        h100:2x8 16 8192 dp=8,tp=2,ep=4,etp=2,zero=3,microbatch=1,recompute=full""",
    "deepseek-v3": """
        h100:128x8 4096 4096
        h100:256x8 8192 4096 pp=16,dp=128,ep=64,zero=1,microbatch=1,recompute=selective
        h200:64x8 1024 4096 dp=512,ep=64,zero=3,microbatch=1,recompute=full""",
}


def is_true(model: str, job: str) -> bool:
    words, *options = job.split(" --")
    cluster, batch, sequence, *recipe = words.split()
    settings: dict[str, Any] = {"dtype": "bf16", "train": True, "loss": "cross-entropy"}
    settings |= dict(option.split("=") for option in options)
    sizes = {"batch": int(batch), "sequence": int(sequence)}
    plan = shardwright.plan(
        CONFIGS / model, cluster=cluster, dim=sizes, recipe="".join(recipe) or None, **settings
    )
    program = _plans.program_of(plan)
    peak = max(_memory.stage_peak(program, stage) for stage in range(plan.stages))
    error, overflows = (
        peak / plan.peak_memory_bytes - 1,
        plan.fits and peak > plan.memory_limit_bytes,
    )
    figures = f"{plan.peak_memory_bytes / 2**30:.2f} | {peak / 2**30:.2f} | {error:+.1%}"
    print(f"| {model} | {job} | {figures}{' over the limit' * overflows} |", flush=True)
    return abs(error) <= TOLERANCE and not overflows


def main() -> int:
    jobs = [(model, job.strip()) for model, own in JOBS.items() for job in own.strip().splitlines()]
    print("| Model | Job | Plan, GiB | Program, GiB | Error |\n|---|---|---|---|---|")
    chosen = [job for job in jobs if all(word in " ".join(job) for word in sys.argv[1:])]
    return 0 if all([is_true(*job) for job in chosen]) else 1


if __name__ == "__main__":
    sys.exit(main())
