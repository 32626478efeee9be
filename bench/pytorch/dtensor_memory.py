#!/usr/bin/env python3
"""The peak memory of `--for torch` plans at full size, beside their estimates.

Each stage's first rank takes two steps with AdamW, on fake tensors and a fake process group, so
this needs no GPU. It fails if an estimate is off by more than 5%, or if a plan that is said to fit
does not. It needs the Python package with its torch extra.
"""

import argparse
import contextlib
import functools
import gc
import multiprocessing
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch.distributed as dist
import transformers
from torch._subclasses import FakeTensorMode
from torch.distributed.pipelining import PipelineStage, schedules, stage
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor._sharding_prop import ShardingPropagator
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import shardwright
import shardwright.torch

GIB, TOLERANCE = 2**30, 0.05


def llama(width: int, inner: int, layers: int, heads: int, **more: Any) -> Any:
    return transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=8,
        vocab_size=128256,
        use_cache=False,
        **more,
    )


MODELS = {
    "llama-1b": llama(2048, 8192, 16, 32, tie_word_embeddings=True),
    "llama-8b": llama(4096, 14336, 32, 32),
    "llama-70b": llama(8192, 28672, 80, 64),
    "qwen3-4b": transformers.Qwen3Config(
        hidden_size=2560,
        intermediate_size=9728,
        num_hidden_layers=36,
        num_key_value_heads=8,
        tie_word_embeddings=True,
        use_cache=False,
    ),
    "gpt2-xl": transformers.GPT2Config(
        n_embd=1600, n_layer=48, n_head=25, attn_pdrop=0, resid_pdrop=0, embd_pdrop=0
    ),
}


class Job(NamedTuple):
    model: str
    cluster: str
    batch: int
    sequence: int
    recipe: str | None = None
    widens: bool = False  # the loss function calls float() on the logits


JOBS = [
    Job("llama-8b", "h100:8", 16, 8192),
    Job("llama-8b", "h100:8", 16, 8192, "dp=8,zero=1,microbatch=1"),
    Job("llama-8b", "h100:8", 16, 8192, "dp=8,zero=2,microbatch=1,recompute=selective"),
    Job("llama-8b", "h100:8", 8, 8192, "dp=8,zero=3,recompute=none"),
    Job("llama-8b", "h100:8", 16, 8192, "dp=8,zero=3,microbatch=2,recompute=full"),
    Job("llama-8b", "h100:8", 16, 8192, "dp=8,zero=3,microbatch=2,recompute=full", widens=True),
    Job("llama-8b", "h100:8", 8, 512, "dp=8,zero=3,recompute=none"),
    Job("llama-8b", "h100:8", 2, 8192, "tp=8,sp=0,microbatch=1,recompute=none"),
    Job("llama-8b", "h100:8", 8, 8192, "tp=8,sp=1,microbatch=4,recompute=none"),
    Job("llama-8b", "h100:8", 8, 8192, "dp=4,tp=2,sp=1,zero=3,microbatch=2,recompute=selective"),
    Job("llama-8b", "h100:8", 16, 4096, "dp=2,pp=4,zero=1,microbatch=1,interleave=1"),
    Job("llama-8b", "h100:8", 8, 8192, "tp=2,pp=4,sp=1,microbatch=1,interleave=2,recompute=full"),
    Job("llama-8b", "h100:8", 16, 4096, "dp=8,zero=1,microbatch=1,gradients=f32,recompute=full"),
    Job("llama-8b", "h100:8", 8, 4096, "dp=8,zero=3,master=none,recompute=none"),
    Job("llama-70b", "h100:8x8", 64, 8192),
    Job("llama-70b", "h100:8x8", 64, 8192, "dp=64,zero=3,recompute=full"),
    Job("llama-70b", "h100:8x8", 16, 8192, "dp=8,tp=8,sp=1,zero=3,microbatch=1,recompute=none"),
    Job("llama-1b", "h100:8", 32, 2048, "dp=8,zero=0,microbatch=2,recompute=none"),
    Job("llama-1b", "h100:1", 1, 1024),
    Job("qwen3-4b", "h100:8", 32, 4096),
    Job("gpt2-xl", "h100:8", 64, 1024, "dp=8,zero=2,microbatch=4,recompute=none"),
]


class Peak(TorchDispatchMode):  # type: ignore[misc]
    """Counts each storage from the operator that returns it until it is freed."""

    def __init__(self) -> None:
        super().__init__()
        self.live: dict[int, int] = {}
        self.now = self.peak = 0
        self.is_paused = False

    def count(self, storage: Any) -> None:
        if (key := id(storage)) not in self.live:
            weakref.finalize(storage, self.free, key)
        self.now += storage.nbytes() - self.live.get(key, 0)
        self.live[key] = storage.nbytes()
        self.peak = max(self.peak, self.now)

    def free(self, key: int) -> None:
        self.now -= self.live.pop(key)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if DTensor in types:
            return NotImplemented  # so that its operators on shards come here
        if func is torch.ops._c10d_functional.wait_tensor.default:
            return args[0]  # as on real tensors
        result = func(*args, **kwargs or {})
        for tensor in () if self.is_paused else tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
                self.count(getattr(tensor, "_local_tensor", tensor).untyped_storage())
        return result

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """FSDP resizes storages, which is no operator. DTensor finds shapes by running operators
        on whole fake tensors, which take no memory."""
        resize, propagate = (
            torch.UntypedStorage.resize_,
            ShardingPropagator._propagate_tensor_meta_non_cached,
        )

        def resized(storage: Any, size: int) -> None:
            resize(storage, size)
            self.count(storage)

        def paused(*args: Any) -> Any:
            with mock.patch.object(self, "is_paused", True):
                return propagate(*args)

        with (
            mock.patch.object(torch.UntypedStorage, "resize_", resized),
            mock.patch.object(ShardingPropagator, "_propagate_tensor_meta_non_cached", paused),
            self,
        ):
            yield


@contextlib.contextmanager
def without_values(boundary: Callable[[], torch.Tensor]) -> Iterator[None]:
    """Stands in for what needs values: the shapes that stages tell each other, and transformers'
    look at the positions, from which it learns that a causal mask need not be made."""

    def receive(self: Any, source: int) -> Any:
        shapes = stage.extract_tensor_metas((boundary().requires_grad_(source < self.stage_index),))
        kind = stage._StageForwardMeta if source < self.stage_index else stage._StageBackwardMeta
        return kind(shapes)

    def start(_: Any, stages: Any, *__: Any) -> None:
        for each in stages:
            each._inference_mode = stage.InferenceMode.DYNAMIC

    with (
        mock.patch.multiple(PipelineStage, _recv_meta=receive, _send_meta=lambda *_: None),
        mock.patch.object(
            schedules._PipelineSchedule, "_initialize_pipeline_distributed_state", start
        ),
        mock.patch.object(transformers.masking_utils, "is_tracing", lambda *_: False),
        mock.patch.object(
            transformers.masking_utils, "find_packed_sequence_indices", lambda _: None
        ),
    ):
        yield


def build(name: str) -> Any:
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(MODELS[name])


def measure(job: Job, plan: Any, rank: int, tracker: Peak) -> int:
    def loss_fn(output: Any, labels: torch.Tensor) -> torch.Tensor:
        logits = output.logits.float() if job.widens else output.logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

    def boundary() -> torch.Tensor:
        mesh = parallel._mesh
        samples = job.batch // parallel._microbatches // mesh["dp"].size() // mesh["fsdp"].size()
        x = torch.empty(samples, job.sequence, model.config.hidden_size, dtype=torch.bfloat16)
        return parallel._axis.move(x, Shard(1)) if splits_sequence else x

    with tempfile.TemporaryDirectory() as folder:
        plan.export("torch", script := Path(folder, "parallel.py"))
        splits_sequence = "output=Shard(-2)" in script.read_text()
    dist.init_process_group("fake", rank=rank, world_size=plan.devices, store=dist.HashStore())
    model = shardwright.torch.parallelize(build(job.model), plan)
    parallel = model._shardwright
    gc.collect()
    gc.disable()  # so that the answer does not depend on when cycles are collected
    with FakeTensorMode(allow_non_fake_inputs=True), tracker.watching(), without_values(boundary):
        model.to_empty(device="cpu")
        optimizer = torch.optim.AdamW(model.parameters())
        tokens = torch.zeros(job.batch, job.sequence, dtype=torch.int64)
        for _ in range(2):
            shardwright.torch.train_step(model, loss_fn, tokens, tokens)
            shardwright.torch.clip_grad_norm_(model, 1.0)
            optimizer.step()
    gc.enable()
    dist.destroy_process_group()
    return tracker.peak


def apart(function: Callable[[], Any]) -> Any:
    """In a process of its own, since DTensor's caches outlive a process group."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=lambda: writer.send(function()))
    process.start()
    writer.close()
    try:
        return reader.recv()
    finally:
        process.join()


def plan_of(job: Job, model: Any) -> Any:
    return shardwright.plan(
        model,
        cluster=job.cluster,
        dim={"batch": job.batch, "sequence": job.sequence},
        dtype="bf16",
        train=True,
        loss="cross-entropy",
        for_="torch",
        recipe=job.recipe,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, help="of the table; by default all")
    is_right = True
    print("| Model | Cluster | Batch | Plan | Estimate, GiB | Peak, GiB | Error |")
    print("|---|---|---|---|---|---|---|")
    for job in [JOBS[row] for row in parser.parse_args().rows] or JOBS:
        plan = plan_of(job, build(job.model))
        stages = dict(axis.split("=") for axis in plan.mesh.split(",")).get("pp", 1)
        ranks = range(0, plan.devices, plan.devices // int(stages))
        peak = max(apart(functools.partial(measure, job, plan, rank, Peak())) for rank in ranks)
        estimate, limit = plan.peak_memory_bytes, plan.memory_limit_bytes
        is_right &= abs(estimate / peak - 1) <= TOLERANCE and not estimate <= limit < peak
        how = f"`{job.recipe}`" if job.recipe else f"searched: `{plan.mesh}`"
        print(
            f"| {job.model} | `{job.cluster}` | {job.batch} x {job.sequence} "
            f"| {how}{', logits widened' * job.widens} | {estimate / GIB:.1f} | {peak / GIB:.1f} "
            f"| {estimate / peak - 1:+.1%} |",
            flush=True,
        )
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
