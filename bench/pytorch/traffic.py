"""Counts a layer's launches and bytes in a training step, outside products and attention.

It needs no GPU: the step runs on fake tensors, and a kernel moves each of its operands once. The
status is 1 unless the generated kernels make at most half of eager PyTorch's of both.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import layers
import torch
from torch import Tensor
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import detect_fake_mode
from torch._inductor.compile_fx import compile_fx, record_original_output_strides
from torch._inductor.debug import DebugContext
from torch._inductor.fx_passes.post_grad import post_grad_passes, view_to_reshape
from torch._inductor.graph import GraphLowering
from torch._inductor.scheduler import FusedSchedulerNode, Scheduler, SchedulerNode
from torch._inductor.virtualized import V
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from shardwright.torch import _memory
from shardwright.torch._triton import launch

BATCH, LENGTH = 2, 4096
LIBRARIES = "mm", "addmm", "bmm", "baddbmm", "_scaled_dot_product", "_flash_attention"
FREE = "empty", "new_empty", "_unsafe_view", "lift_fresh", "detach", "_local_scalar", "device"
Count = tuple[int, int]  # launches, and bytes


def bytes_of(operands: Any) -> int:
    tensors = (x for x in tree_leaves(operands) if isinstance(x, Tensor))
    sizes = (
        (x.itemsize, *(n for n, s in zip(x.shape, x.stride(), strict=True) if s)) for x in tensors
    )
    return sum(torch.Size(own).numel() for own in sizes)


class Counter(TorchDispatchMode):  # type: ignore[misc]
    launches = moved = 0

    def note(self, operands: Any) -> None:
        self.launches, self.moved = self.launches + 1, self.moved + bytes_of(operands)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _memory.has_shards(types):
            return NotImplemented
        result = func(*args, **(kwargs or {}))
        if not func.is_view and not func.__name__.startswith(LIBRARIES + FREE):
            self.note([args, result])
        return result


class Launches:
    """Stands in for a Triton kernel. A second launch reads only the partial sums."""

    def __init__(self, counter: Counter) -> None:
        self.counter = counter

    def __call__(self, kernel: Any, grid: Any, *arguments: Any, **settings: Any) -> None:
        self.counter.note(arguments[-3:] if settings.get("READS_PARTS") else arguments)


def eager(kind: str, count: int) -> Count:
    with FakeTensorMode(allow_non_fake_inputs=True):
        model, tokens = fake_model(kind, count)
        with Counter() as counter:
            layers.eager_step(model, tokens)
    return counter.launches, counter.moved


def fake_model(kind: str, count: int) -> tuple[Any, Tensor]:
    return layers.build(kind, count), torch.zeros(BATCH, LENGTH, dtype=torch.int64)


def inductor(kind: str, count: int) -> Count:
    """Its fusion for Triton, on the graphs that it would compile, with its own count of bytes."""
    groups: list[int] = []

    def schedule(graph: Any, inputs: Any, **settings: Any) -> Any:
        fake = detect_fake_mode(inputs)
        with V.set_fake_mode(fake), DebugContext():
            record_original_output_strides(graph)
            view_to_reshape(graph)
            post_grad_passes(graph, is_inference=False)
            lowering = GraphLowering(graph, inputs, shape_env=fake.shape_env)
            with V.set_graph_handler(lowering), V.set_extern_kernel_nodes([]):
                lowering.run(*inputs)
                lowering.init_wrapper_code()
                nodes = Scheduler(lowering.operations).nodes
                kernels = (n for n in nodes if isinstance(n, SchedulerNode | FusedSchedulerNode))
                groups.extend(node.get_read_write_buffers_sizes() for node in kernels)
        return make_boxed_func(graph.forward)

    torch.compiler.reset()
    settings = {"cpu_backend": "triton", "force_disable_caches": True}
    backend = functools.partial(compile_fx, inner_compile=schedule)
    with torch._inductor.config.patch(settings), FakeTensorMode(allow_non_fake_inputs=True):
        model, tokens = fake_model(kind, count)
        model.model.compile(backend=backend, fullgraph=True)
        layers.eager_step(model, tokens)
    return len(groups), sum(groups)


def program(kernels: str, kind: str, count: int) -> Count:
    own = layers.program(kind, count, BATCH, LENGTH)
    with _memory.alone(0, 1), FakeTensorMode():
        runner, new_step = _memory.rehearsal(own, torch.device("cpu"), kernels)
        counter = Counter()

        def counted(function: Callable[..., Any]) -> Callable[..., None]:
            def run(*arguments: Any) -> None:
                with counter, mock.patch.object(launch, "launch", Launches(counter)):
                    function(*arguments)

            return run

        runner.wrap = counted
        runner.run(new_step(), trains=True)
    return counter.launches, counter.moved


def main() -> int:
    ways: dict[str, Callable[[str, int], Any]] = {
        "eager": eager,
        "Inductor": inductor,
        "our program, plain": functools.partial(program, "torch"),
        "our program, Triton": functools.partial(program, "triton"),
    }
    print("| Layer | Kernels | Launches | MiB | Of eager's |\n|---|---|---|---|---|")
    is_met = True
    for kind in layers.SIZES:
        base = None
        for name, way in ways.items():
            launches, moved = (b - a for a, b in zip(way(kind, 1), way(kind, 2), strict=True))
            base = base or (launches, moved)
            shares = launches / base[0], moved / base[1]
            print(
                f"| {kind} | {name} | {launches} | {moved >> 20:,} | "
                f"{shares[0]:.2f}, {shares[1]:.2f} |",
                flush=True,
            )
        is_met &= max(shares) <= 0.5
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
