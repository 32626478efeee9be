"""Checks and times the Triton kernels of a Llama and a Qwen3 layer on a GPU. `make gpu` runs this.

Each kernel's results are held to the same variables of the plain program, and its bandwidth is set
beside a copy's. Then a layer's step is timed beside eager PyTorch, `torch.compile`, and Liger if
that is installed. The status is 1 on a wrong result. `--tiny` tries it under the interpreter.
"""

import functools
import importlib.util
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

import layers
import torch
from torch import Tensor

import shardwright
from shardwright.torch import _memory, _plans
from shardwright.torch._program import Fused, Program, attach

IS_TINY = "--tiny" in sys.argv
PLACE = torch.device("cpu") if IS_TINY else torch.device("cuda", 0)
BATCH, LENGTH, REPEATS = (2, 6, 1) if IS_TINY else (2, 4096, 20)
TOLERANCE = 1e-4 if IS_TINY else 3e-2  # of a tensor's norm
TINY_MODELS = Path(__file__).resolve().parents[2] / "examples/tiny"
EXAMPLES = "llama gpt2 bert t5 vit mixtral resnet unet gnn dlrm mlp".split()
LEAST_BANDWIDTH, MOST_START_UP = 0.85, 0.1  # of a copy's; and of torch.compile's


def seconds(work: Callable[[], Any], repeats: int = REPEATS) -> float:
    wait = (lambda: None) if IS_TINY else torch.cuda.synchronize
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    wait()
    return (time.perf_counter() - start) / repeats


def kernel_seconds(work: Callable[[], Any]) -> float:
    """With a cold cache, and without the host's time."""
    import triton.testing

    return seconds(work) if IS_TINY else float(triton.testing.do_bench(work)) / 1000


def variables(program: Program, place: torch.device, kernels: str) -> dict[str, Tensor]:
    """Every tensor that a step names, and the parameters' gradients."""
    found: dict[str, Tensor] = {}
    seen: dict[str, Tensor] = {}

    def note(frame: FrameType, *_: Any) -> Any:
        if frame.f_code.co_varnames[:3] != ("s", "held", "saved"):
            return None
        for name, x in frame.f_locals.items():
            if isinstance(x, Tensor) and seen.get(name) is not x:
                seen[name], found[name] = x, x.flatten().clone()
        return note

    with _memory.alone(0, 1):
        torch.manual_seed(0)
        runner, new_step = _memory.rehearsal(program, place, kernels)
        for own in runner.model.parameters():
            own.local.normal_(own.ndim == 1, 0.02 if place.type == "cuda" else 0.2)
        step, tracer = new_step(), sys.gettrace()
        sys.settrace(note)
        try:
            runner.run(step, trains=program.loss is not None)
        finally:
            sys.settrace(tracer)
    return found | {f"{name}.grad": x.flatten() for name, x in step.gradients.items()}


def errors(program: Program, place: torch.device) -> dict[str, float]:
    """Of each variable that both programs have. A gradient that cancels has no scale of its own."""
    plain, fused = (variables(program, place, kernels) for kernels in ("torch", "triton"))
    norms, misses = {}, {}
    for name in fused.keys() & plain.keys():
        x, right = fused.pop(name).double(), plain.pop(name).double()
        norms[name] = float(right.nan_to_num(0, 0, 0).norm())
        misses[name] = float((x - right)[x != right].norm())
    least = 0.01 * statistics.median(norms.values())
    return {name: miss / max(norms[name], least) for name, miss in misses.items()}


def is_right(name: str, program: Program) -> bool:
    found = errors(program, PLACE)
    wrong = {name: error for name, error in found.items() if not error <= TOLERANCE}
    print(f"  {name}: {len(found)} tensors are checked; wrong: {wrong or 'none'}")
    return not wrong


def check_examples() -> list[bool]:
    """These have the scatters, the experts and the convolutions that the layers lack."""
    paths = [TINY_MODELS / name / "model.onnx" for name in (["gnn"] if IS_TINY else EXAMPLES)]
    plans = {path: shardwright.plan(path, cluster="h100:1", train=True) for path in paths}
    return [is_right(path.parent.name, _plans.program_of(plan)) for path, plan in plans.items()]


def time_kernels(program: Program) -> None:
    calls: dict[Fused, Callable[[], Any]] = {}
    moved, call = {}, Fused.__call__

    def record(kernel: Fused, *inputs: Tensor, **named: Any) -> list[Tensor]:
        results = call(kernel, *inputs, **named)
        calls[kernel] = functools.partial(call, kernel, *inputs, **named)
        moved[kernel] = sum(x.nbytes for x in (*inputs, *results, *named.get("into", {}).values()))
        return results

    with mock.patch.object(Fused, "__call__", record):
        variables(program, PLACE, "triton")
    for kernel, work in calls.items():
        source = torch.empty(moved[kernel] // 2, dtype=torch.uint8, device=PLACE)
        own, copy = kernel_seconds(work), kernel_seconds(source.clone)
        verdict = ", under the target" if copy / own < LEAST_BANDWIDTH else ""
        name = kernel.launcher.source.text.split()[2].rstrip("(")
        print(f"  {name:44}{own * 1e6:9.1f} us, {copy / own:5.0%} of a copy's bandwidth{verdict}")


def eager(model: Any, tokens: Tensor) -> Callable[[], Any]:
    return functools.partial(layers.eager_step, model, tokens)


def compiled(model: Any, tokens: Tensor) -> Callable[[], Any]:
    torch.compiler.reset()
    model.model.compile(backend="aot_eager" if IS_TINY else "inductor")
    return eager(model, tokens)


def ours(model: Any, tokens: Tensor) -> Callable[[], Any]:
    """The program's step alone, without the masters' casts, which eager PyTorch does not have."""
    program = layers.program(
        model.config.model_type, len(model.model.layers), BATCH, LENGTH, IS_TINY
    )
    runner = attach(model, program, place=PLACE, kernels="triton")._shardwright
    for own in model.parameters():
        own.local = own.local.to(model.config.dtype)
    return lambda: runner.run(runner.prepare(tokens, tokens, False, None, True), trains=True)


def liger(model: Any, tokens: Tensor) -> Callable[[], Any]:
    from liger_kernel.transformers import _apply_liger_kernel_to_instance

    _apply_liger_kernel_to_instance(model, fused_linear_cross_entropy=False)
    return eager(model, tokens)


def time_layer(kind: str) -> None:
    ways = {"eager": eager, "torch.compile": compiled, "ours": ours}
    if importlib.util.find_spec("liger_kernel"):
        ways["Liger"] = liger  # the last, since it changes transformers' own functions
    tokens, found = torch.randint(layers.VOCABULARY, (BATCH, LENGTH), device=PLACE), {}
    for name, way in ways.items():
        starts, steps = [], []
        for count in 1, 2:
            with _memory.alone(0, 1), PLACE:
                step = way(layers.build(kind, count, IS_TINY), tokens)
                starts.append(seconds(step, 1))
                steps.append(seconds(step))
        found[name] = steps[1] - steps[0], starts[0]
        layer = f"a layer in {found[name][0] * 1e3:.2f} ms"
        print(f"  {name:14} {layer}; a first step in {starts[0]:.1f} s")
    step_share, start_share = (
        a / b for a, b in zip(found["ours"], found["torch.compile"], strict=True)
    )
    print(
        f"  Of torch.compile's: the step {step_share:.2f} (the target is 1), "
        f"the start {start_share:.2f} ({MOST_START_UP})"
    )


def main() -> int:
    verdicts = []
    for kind in layers.SIZES:
        print(kind)
        time_layer(kind)  # first, while no kernel is compiled
        program = layers.program(kind, 2, BATCH, LENGTH, IS_TINY)
        verdicts.append(is_right("two layers", program))
        time_kernels(program)
    print("examples")
    return int(not all(verdicts + check_examples()))


if __name__ == "__main__":
    sys.exit(main())
