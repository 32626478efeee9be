"""Prices published fine-tuning runs. It needs the package, with its torch extra.

docs/accuracy/finetuning.md has the method. The status is 1 if a mean error misses its target.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import shardwright

CONFIG = Path(__file__).resolve().parents[2] / "examples/configs/llama-3.1-8b/config.json"
MOST_STEP_ERROR, MOST_MEMORY_ERROR = 0.15, 0.10
KEYS = """num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads
    vocab_size tie_word_embeddings""".split()
MODELS = {
    "3B": (28, 3072, 8192, 24, 8, 128256, True),
    "8B": (32, 4096, 14336, 32, 8, 128256, False),
    "70B": (80, 8192, 28672, 64, 8, 128256, False),
    "405B": (126, 16384, 53248, 128, 8, 128256, False),
    "2-7B": (32, 4096, 11008, 32, 32, 32000, False),
    "2-70B": (80, 8192, 28672, 64, 8, 32000, False),
}


class Run(NamedTuple):
    name: str  # its first word is the model
    cluster: str
    samples: int  # on each device
    sequence: int
    recipe: str
    job: dict[str, Any]
    gibibytes: float
    tokens_per_s: float


def lora(rank: int, third: str = "o", **more: str) -> dict[str, Any]:
    layers = ",".join(f"{name}_proj" for name in ("q", "v", third, "gate", "up", "down"))
    return {"lora": f"{rank}:{layers}", **more}


def torchtune() -> list[Run]:
    whole, chunked = "elementwise=fused,loss=whole", "elementwise=fused,loss=chunked"
    full, saved, nf4 = f"{chunked},recompute=full", {"offload": "activations"}, {"weights": "nf4"}
    small, consumer, node = ("a100:1", 2, 4096), ("rtx-4090:1", 2, 2048), ("a100:8", 2, 2048)
    return [
        Run("3B eager", *small, "elementwise=eager,loss=whole", {}, 60.0, 7075),
        Run("3B compiled", *small, whole, {}, 51.0, 8998),
        Run("3B chunked loss", *small, chunked, {}, 42.9, 9174),
        Run("3B recomputed", *small, full, {}, 24.9, 7210),
        Run("3B LoRA", *small, full, lora(64, **saved), 8.5, 8210),
        Run("3B QLoRA", *small, full, lora(64, **saved, **nf4), 4.6, 8035),
        Run("8B LoRA", *consumer, full, lora(8), 16.2, 3083),
        Run("8B QLoRA", *consumer, full, lora(8, **nf4), 7.4, 2413),
        Run("70B LoRA", *node, f"{full},zero=3", lora(16), 27.6, 3497),
        Run("70B offloaded", *node, f"{full},zero=3", {"offload": "parameters"}, 13.9, 1568),
        Run("405B QLoRA", *node, f"{full},zero=3", lora(16, **nf4), 44.8e9 / 2**30, 653),
    ]


def answer_ai() -> list[Run]:
    """Each time is that of 1,024 samples."""
    wide, narrow = lora(64, "k"), lora(64, "k", weights="nf4")
    rows = [
        ("2-7B LoRA", 4, 0, wide, 22.04, 437),
        ("2-7B LoRA, FSDP", 6, 3, wide, 21.35, 481),
        ("2-7B QLoRA", 8, 0, narrow, 20.94, 450),
        ("2-7B QLoRA, FSDP", 10, 3, narrow, 20.97, 466),
        ("2-70B QLoRA, offloaded", 2, 3, narrow | {"offload": "parameters"}, 14.92, 4399),
    ]
    stack = "elementwise=eager,loss=whole,recompute=full"
    return [
        Run(name, "rtx-4090:2", samples, 2048, f"{stack},zero={zero}", job, peak, 2**21 / seconds)
        for name, samples, zero, job, peak, seconds in rows
    ]


def priced(run: Run, folder: Path) -> shardwright.Plan:
    sizes = dict(zip(KEYS, MODELS[run.name.split()[0]], strict=True))
    (folder / "config.json").write_text(json.dumps(json.loads(CONFIG.read_text()) | sizes))
    devices = int(run.cluster.partition(":")[2])
    return shardwright.plan(
        folder,
        cluster=run.cluster,
        dim={"batch": run.samples * devices, "sequence": run.sequence},
        dtype="bf16",
        train=True,
        loss="cross-entropy",
        recipe=f"dp={devices},microbatch={run.samples},master=none,{run.recipe}",
        time_limit=0.01,  # of the search that the recipe is compared with
        **run.job,
    )


def report(source: str, runs: list[Run]) -> bool:
    errors = []
    for run in runs:
        with tempfile.TemporaryDirectory() as folder:
            plan = priced(run, Path(folder))
        gibibytes, rate = plan.peak_memory_bytes / 2**30, plan.tokens_per_s or 0
        errors.append((gibibytes / run.gibibytes - 1, run.tokens_per_s / rate - 1))
        print(
            f"| {source} | {run.name} | {run.cluster} | {run.gibibytes:.1f} | {errors[-1][0]:+.0%} "
            f"| {run.tokens_per_s:,.0f} | {errors[-1][1]:+.0%} |",
            flush=True,
        )
    memory, step = (statistics.mean(map(abs, column)) for column in zip(*errors, strict=True))
    print(f"| {source} | mean error | | | {memory:.1%} | | {step:.1%} |")
    return bool(memory <= MOST_MEMORY_ERROR and step <= MOST_STEP_ERROR)


def main() -> int:
    print("| Source | Run | Devices | Peak, GiB | Error | Tokens a second | Error of the step |")
    print("|---" * 7 + "|")
    return int(not all([report("torchtune", torchtune()), report("Answer.AI", answer_ai())]))


if __name__ == "__main__":
    sys.exit(main())
