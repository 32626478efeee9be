"""A plan's program beside FSDP2 and DTensor, for the same layouts. It needs no GPU.

usage: steps.py [gloo] [host] [ready]

gloo   a real step of a small Llama on two processes
host   what a step of Llama 3 8B costs the host, on fake tensors and a fake process group
ready  the time from `parallelize` to a model that can step, for Llama 3 70B on fake tensors
"""

import functools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import transformers
from dtensor_memory import apart, build, without_values
from torch._subclasses import FakeTensorMode

import shardwright
import shardwright.torch as st
from shardwright.torch import _memory

SMALL = transformers.LlamaConfig(
    **{"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 4, "vocab_size": 4096},
    **{"num_attention_heads": 8, "num_key_value_heads": 4, "use_cache": False},
)
ON_GLOO = ["dp=2,zero=3,microbatch=4", "dp=2,zero=1,microbatch=2", "tp=2,sp=1,microbatch=8"]
ON_HOST = ["dp=8,zero=3,microbatch=1", "dp=4,tp=2,sp=1,zero=3,microbatch=2"]
TARGETS = (None, "torch")


def loss_fn(output: Any, labels: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(output.logits.flatten(0, 1), labels.flatten())


def planned(model: Any, cluster: str, batch: int, sequence: int, **more: Any) -> Any:
    sizes = {"batch": batch, "sequence": sequence}
    return shardwright.plan(
        model, cluster=cluster, dim=sizes, train=True, loss="cross-entropy", **more
    )


def stepper(model: Any, tokens: torch.Tensor, clock: Callable[[], float]) -> Callable[[], float]:
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def seconds() -> float:
        start = clock()
        st.train_step(model, loss_fn, tokens, tokens)
        optimizer.step()
        return clock() - start

    seconds()
    return seconds


def show(what: str, recipe: str, program: float, dtensor: float) -> None:
    print(f"| {what} | `{recipe}` | {program:.3f} | {dtensor:.3f} | {program / dtensor:.2f} |")


def gloo_rank(rank: int, store: str, recipe: str, plans: list[Any]) -> None:
    """The two take turns, so that a busy machine slows both."""
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    tokens = torch.randint(SMALL.vocab_size, (8, 128))
    models = [st.parallelize(transformers.LlamaForCausalLM(SMALL), plan) for plan in plans]
    steps = [stepper(model, tokens, time.perf_counter) for model in models]
    times = [[step() for step in steps] for _ in range(9)]
    if not rank:
        show("gloo", recipe, *map(statistics.median, zip(*times, strict=True)))
    dist.destroy_process_group()


def gloo() -> None:
    for recipe in ON_GLOO:
        model, whole = transformers.LlamaForCausalLM(SMALL), f"{recipe},recompute=none"
        plans = [planned(model, "cpu:2", 8, 128, recipe=whole, for_=own) for own in TARGETS]
        with tempfile.TemporaryDirectory() as folder:
            given = os.path.join(folder, "store"), recipe, plans
            torch.multiprocessing.start_processes(gloo_rank, given, 2, start_method="fork")


def host_seconds(plan: Any) -> float:
    model = build("llama-8b")
    with _memory.alone(0, plan.devices):
        model = st.parallelize(model, plan) if plan._target else model
        with FakeTensorMode(allow_non_fake_inputs=True), without_values(lambda: torch.empty(0)):
            model = model.to_empty(device="cpu") if plan._target else st.parallelize(model, plan)
            return stepper(model, torch.zeros(8, 4096, dtype=torch.int64), time.process_time)()


def host() -> None:
    for recipe in ON_HOST:
        job = {"dtype": "bf16", "recipe": f"{recipe},recompute=none"}
        plans = [planned(build("llama-8b"), "h100:8", 8, 4096, for_=own, **job) for own in TARGETS]
        show("host", recipe, *(apart(functools.partial(host_seconds, plan)) for plan in plans))


def ready() -> None:
    plan = planned(model := build("llama-70b"), "h100:8x8", 128, 4096, dtype="bf16")
    with _memory.alone(0, plan.devices), FakeTensorMode(allow_non_fake_inputs=True):
        start = time.perf_counter()
        st.parallelize(model, plan)
        print(f"| ready | searched: `{plan.mesh}` | {time.perf_counter() - start:.1f} | | |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(
        "| Measure | Layout | Program, s | DTensor, s | Ratio |\n|---|---|---|---|---|", flush=True
    )
    for measure in gloo, host, ready:
        if measure.__name__ in (sys.argv[1:] or [measure.__name__]):
            measure()
            sys.stdout.flush()
