"""The peak memory of a plan's program, counted on fake tensors, with no GPU and no other rank."""

import contextlib
import gc
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import Module, Parameter
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from . import _optimizers
from ._program import Program, Runner, attach
from ._program.adapters import is_adapter
from ._program.description import Function
from ._program.fused import chosen_kernels
from ._program.sharded import Sharded
from ._program.step import Step

INDICES = 2  # any table has this many rows
BLOCK = 512  # bytes, to which CUDA's allocator rounds


def has_shards(types: Any) -> bool:
    return any(issubclass(kind, Sharded) for kind in types)


class Tracker(TorchDispatchMode):  # type: ignore[misc]
    """Counts each storage from the operator that makes it until it is freed."""

    def __init__(self) -> None:
        super().__init__()
        self.live: set[int] = set()
        self.now = self.peak = 0

    def free(self, key: int, size: int) -> None:
        self.live.remove(key)
        self.now -= size

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if has_shards(types):
            return NotImplemented
        if func is torch.ops._c10d_functional.wait_tensor.default:
            return args[0]  # as on real tensors
        result = func(*args, **(kwargs or {}))
        for x in [result] if isinstance(result, Tensor) else tree_leaves(result):
            is_real = isinstance(x, Tensor) and x.device.type != "meta"
            if is_real and id(storage := x.untyped_storage()) not in self.live:
                size = -(-storage.nbytes() // BLOCK) * BLOCK
                weakref.finalize(storage, self.free, id(storage), size)
                self.live.add(id(storage))
                self.now += size
        self.peak = max(self.peak, self.now)
        return result


class Guessing(TorchDispatchMode):  # type: ignore[misc]
    """Some optimizers read numbers from their tensors. Their memory depends on none."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten._local_scalar_dense.default:
            return 1.0
        return NotImplemented if has_shards(types) else func(*args, **(kwargs or {}))


def stand_in(program: Program) -> Module:
    """A module with just the program's parameters and running statistics, on the meta device."""
    model = Module()

    def owner(name: str) -> tuple[Module, str]:
        module, (*path, own) = model, name.split(".")
        for part in path:
            if part not in module._modules:
                module._modules[part] = Module()
            module = module._modules[part]
        return module, own

    for name, weight in program.parameters.items():
        if program.lora and is_adapter(name):
            owner(name.rpartition(".")[0])  # `attach` adds the matrix
            continue
        module, own = owner(name)
        blank = torch.empty(weight.layout.shape, dtype=weight.dtype, device="meta")
        module._parameters[own] = Parameter(blank, weight.role != "frozen")
    return model


@contextlib.contextmanager
def alone(rank: int, ranks: int) -> Iterator[None]:
    """This process as one rank of many. Its collectives return at once, with no real values."""
    dist.init_process_group("fake", rank=rank, world_size=ranks, store=dist.HashStore())
    try:
        yield
    finally:
        dist.destroy_process_group()


def rehearsal(
    program: Program, place: torch.device, kernels: str | None = None
) -> tuple[Runner, Callable[[], Step]]:
    """A stand-in under the program, and a maker of steps on random inputs of small values."""
    runner: Runner = attach(
        stand_in(program), program, place=place, is_stand_in=True, kernels=kernels
    )._shardwright
    inputs = {
        name: torch.randint(INDICES, own.shape).to(own.dtype)
        for name, own in program.inputs.items()
    }
    return runner, lambda: Step(runner.model, runner.rank, runner.planned, inputs, 0)


class Abridged:
    """Runs only the first and last micro-batches. The others repeat their changes of memory, turn
    by turn: a function has one more turn than the times that it yields."""

    def __init__(self, tracker: Tracker, last: int) -> None:
        self.tracker, self.last = tracker, last
        self.events: list[tuple[Function, int, int, int | None]] = []  # see `peak`
        self.changes: dict[Function, dict[int, tuple[int, int]]] = {}  # at the peak and the end

    def __call__(self, function: Function) -> Function:
        def repeat(*_: Any) -> Iterator[None]:
            for turn in range(len(self.changes.get(function, ())) or 1):
                if turn:
                    yield
                self.events.append((function, turn, self.tracker.now, None))

        def measure(step: Step, *arguments: Any) -> Iterator[None]:
            tracker, turns = self.tracker, None
            for turn in itertools.count():
                before, earlier = tracker.now, tracker.peak
                tracker.peak = before
                turns = turns or function(step, *arguments) or iter(())
                is_done = next(turns, True)
                step.finish_sends()
                if is_done:
                    step.let_go()
                self.events.append((function, turn, before, tracker.peak))
                change = tracker.peak - before, tracker.now - before
                self.changes.setdefault(function, {})[turn] = change
                tracker.peak = earlier
                if is_done:
                    return
                yield

        return lambda step, *more: (measure if step.microbatch in (0, self.last) else repeat)(
            step, *more
        )

    def peak(self) -> int:
        peak = skipped = 0
        for function, turn, before, highest in self.events:
            rise, change = self.changes[function][turn]
            peak = max(peak, skipped + (before + rise if highest is None else highest))
            skipped += change if highest is None else 0
        return peak


def stage_peak(program: Program, stage: int, kernels: str | None = None) -> int:
    """Of the stage's first device, whose shards are the largest, in a step with its optimizer. The
    kernels are by default those that a GPU would take."""
    kernels = kernels or chosen_kernels(None, torch.device("cuda"))
    ranks = len(program.stages) * program.devices
    first = stage * (program.stride or program.devices)
    with alone(first, ranks), FakeTensorMode(), Tracker() as tracker:
        runner, new_step = rehearsal(program, torch.device("cpu"), kernels)
        tracker.now -= sum(x.nbytes for x in new_step().inputs.values())  # they stay on the host
        for own in runner.model.parameters():  # the host's update takes nothing of the device
            own.requires_grad_(own.requires_grad and not own.is_meta)
        trained = [own for own in runner.model.parameters() if own.requires_grad]
        with Guessing():
            optimizer = _optimizers.planned(runner) if trained else None
            for own in trained:
                own.grad = torch.empty_like(own)
            if optimizer:
                optimizer.step()
                optimizer.zero_grad()
        runner.wrap = abridged = Abridged(tracker, program.microbatches - 1)
        gc.collect()
        tracker.peak, step = tracker.now, new_step()
        step.wanted = {program.loss.output} if program.loss else set(range(len(program.outputs)))
        runner.run(step, trains=program.loss is not None)
        runner.hand_over(step, None)
        if optimizer:
            with Guessing():
                optimizer.step()
        return max(tracker.peak, abridged.peak())
