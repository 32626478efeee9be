"""The state of one step on one rank: the `s` and `held` of a program's functions."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Module

from .chunks import in_chunks
from .description import Constant, Function, Program
from .host import Copy, Copying
from .kernel import Kernel
from .layouts import Layout, indices
from .losses import Gathering, Splice, UserLoss
from .moves import Move
from .rank import Rank
from .rows import IGNORED_LABEL


class Held(dict[str, Tensor]):
    """What outlives a micro-batch. Weights that are still on their way are waited for when read."""

    def __init__(self, step: "Step") -> None:
        self.step = step
        self.expected: dict[str, tuple[Move | Copy | None, Any]] = {}

    def expect(self, name: str, move: Move | Copy | None, flight: Any) -> None:
        self.expected[name] = move, flight

    def __missing__(self, name: str) -> Tensor:
        move, flight = self.expected.pop(name)
        self[name] = move.finish(flight) if move else flight
        if isinstance(move, Move):
            self.step.share_memory(name, self[name], move.target)
        return self[name]

    def settle(self) -> None:
        for name in list(self.expected):
            self.__missing__(name)


class Forgotten(dict[str, Any]):
    """In place of `saved`, when no backward pass will follow."""

    def __setitem__(self, name: str, value: Any) -> None:
        pass


class Bound:
    """A program on this rank, with what it keeps from step to step."""

    def __init__(self, program: Program, rank: Rank) -> None:
        self.program, self.links = program, program.links()
        self.gathering = Gathering(program) if program.loss and program.loss.split else None
        for axes in [*program.groups, *([self.gathering.axes] if self.gathering else [])]:
            rank.make_group(axes)
        for link in self.links:
            rank.make_channel(link)
        stages = program.stages if rank.kernels == "torch" else program.fused_stages
        self.stage = stages[rank.stage](rank)
        self.constants: dict[Constant, Tensor] = {}
        self.splice: Splice | None = None
        self.chunked: dict[Kernel, Any] = {}


class Step:
    def __init__(
        self, model: Module, rank: Rank, bound: Bound, inputs: Mapping[str, Tensor], seed: int
    ) -> None:
        self.model, self.rank, self.bound, self.program = model, rank, bound, bound.program
        self.inputs, self.seed = inputs, torch.full((), seed, device=rank.place)
        self.plain_seed, self.microbatch = seed, 0
        self.index = torch.zeros(
            1, dtype=torch.int64
        )  # the same, in a form that is not compiled in
        self.user_loss: UserLoss | None = None
        self.trains = False
        self.leaving: Copying | None = None  # the last saved tensor to be offloaded
        self.wanted: set[int] = set()  # of the outputs
        self.outputs: dict[tuple[int, int], Tensor] = {}  # by number and micro-batch
        self.made: dict[int, Tensor] = {}  # those of the running action
        self.gradients: dict[str, Tensor] = {}
        self.moments: dict[int, Tensor] = {}
        self.sending: deque[tuple[Any, Tensor]] = deque()
        self.arriving: dict[int, dict[int, tuple[Any, Tensor]]] = {}  # by channel and place
        self.kept: dict[int, deque[Tensor]] = {}  # messages to this same stage

    def act(self, function: Function, microbatch: int, held: Held, saved: dict[str, Any]) -> None:
        for _ in self.turns(function, microbatch, held, saved):
            pass

    def turns(
        self, function: Function, microbatch: int, held: Held, saved: dict[str, Any]
    ) -> Iterator[None]:
        """Runs an action. Wherever this yields, another action may run for a while."""
        state: tuple[int, Tensor, dict[int, Tensor]] = microbatch, torch.full((1,), microbatch), {}

        def resume() -> None:
            self.microbatch, self.index, self.made = state
            self.rank.action = self.plain_seed, microbatch

        resume()
        for _ in function(self, held, saved) or ():
            yield
            resume()
        self.let_go()
        self.outputs |= {(number, microbatch): x for number, x in self.made.items()}

    def part(self, whole: Tensor, microbatches: Layout) -> Tensor:
        if not torch.compiler.is_compiling():
            return microbatches.shard(whole, self.microbatch)
        ((dim, (_, count), stride, extent, _, _),) = microbatches.cuts
        parts = whole.unflatten(dim, (-1, count, extent // count * stride))
        return parts.index_select(dim + 1, self.index.to(whole.device))

    def parameter(self, name: str) -> Tensor:
        weight = self.program.parameters[name]
        local = self.model.get_parameter(name).local
        if not weight.storage and local.dtype != weight.dtype:
            cast = self.rank.host.empty if weight.is_on_host else local.new_empty
            local = cast(local.shape, dtype=weight.dtype).copy_(local)
        return local.mT if weight.is_transposed else local

    def share_memory(self, name: str, weights: Tensor, layout: Layout) -> None:
        """Float32 weights need no master copy, so the optimizer's shard becomes a part of them."""
        own, weight = self.model.get_parameter(name), self.program.parameters[name]
        is_apart = own.dtype != weights.dtype or weight.is_transposed or weight.is_on_host
        if is_apart or not own.local.numel():
            return
        dims, device = range(own.ndim), self.rank.device
        held = weight.layout.flat_runs(dims[:1], device), layout.flat_runs(dims[:1], device)
        shape, rows = layout.local_shape(device), indices(held[1])
        is_a_block = len(held[0]) == 1 and shape[1:] == own.local.shape[1:]
        if is_a_block and all(
            weight.layout.runs(d, device) == layout.runs(d, device) for d in dims[1:]
        ):
            first, end = held[0][0]
            if first in rows and rows[rows.index(first) :][: end - first] == list(
                range(first, end)
            ):
                own.local.set_(weights.view(shape).narrow(0, rows.index(first), end - first))

    def deliver(self, name: str, gradient: Tensor) -> None:
        self.gradients[name] = gradient

    def constant(self, constant: Constant) -> Tensor:
        try:
            own = attrgetter(constant.name)(self.model)
        except AttributeError:
            own = None
        if isinstance(own, Tensor) and own.shape == constant.shape and not own.is_meta:
            return own.to(self.rank.place, constant.dtype)
        if self.rank.is_stand_in and constant.packed is None:
            return torch.zeros(constant.shape, dtype=constant.dtype, device=self.rank.place)
        if constant not in self.bound.constants:
            self.bound.constants[constant] = constant.values(self.rank.place)
        return self.bound.constants[constant]

    def whole_input(self, name: str) -> Tensor:
        return self.inputs[name].to(self.rank.place, self.program.inputs[name].dtype)

    def label_weight(self) -> Tensor:
        count = (self.inputs["labels"] != IGNORED_LABEL).sum().to(self.rank.place)
        return torch.where(count > 0, 1 / count.float(), 0)

    def load(
        self, whole: Tensor, layout: Layout, dtype: torch.dtype, microbatches: Layout | None
    ) -> Tensor:
        if microbatches:
            whole = self.part(whole.reshape(microbatches.shape), microbatches)
        own = layout.shard(whole.reshape(layout.shape), self.rank.device)
        return own.to(self.rank.place, dtype, non_blocking=True).contiguous()

    def loss(self, kernel: Kernel) -> Any:
        if not self.user_loss:
            return kernel
        assert self.bound.gathering
        self.bound.splice = self.bound.splice or Splice(kernel, self.bound.gathering, self.rank)
        self.user_loss.splice = self.bound.splice
        return self.user_loss

    def chunked(self, kernel: Kernel, wanted: Sequence[int] = ()) -> Any:
        """The logits are whole after all for the user's own loss, and for evaluation."""
        if self.user_loss or not self.trains:
            return self.loss(kernel) if kernel.row == "cross_entropy" else kernel
        if kernel not in self.bound.chunked:
            self.bound.chunked[kernel] = in_chunks(kernel, wanted)
        return self.bound.chunked[kernel]

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def offload(self, x: Tensor) -> Tensor | None:
        """A saved tensor. Its memory is free once the next one leaves, or the action ends."""
        self.let_go()
        self.leaving = self.rank.host.offload.start(x) if self.trains else None
        return self.leaving.result if self.leaving else None

    def let_go(self) -> None:
        if self.leaving:
            self.rank.host.offload.finish(self.leaving, host_reads=False)
        self.leaving = None

    def output(self, number: int, x: Tensor) -> None:
        if number in self.wanted:
            self.made[number] = x

    def track(self, number: int, norm: Kernel, statistics: tuple[Tensor, Tensor]) -> None:
        """Notes a batch's mean and unbiased variance, for the channels that this device reports."""
        channels, count = norm.loop(0), norm.whole_size(norm.loop(1))
        mean, inverse = (x.flatten().float() for x in statistics)
        variance = (inverse.pow(-2) - norm.attributes.epsilon) * count / max(count - 1, 1)
        own = Layout(norm.split.shape, tuple(c for c in norm.split.cuts if c.dim in channels))
        self.moments[number] = mean.new_zeros(2, norm.whole_size(channels))
        if own.is_first_copy(self.rank.device):
            self.moments[number][:, indices(norm.runs(channels))] = torch.stack([mean, variance])

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def send(self, number: int, x: Tensor) -> None:
        source, target, _ = link = self.bound.links[number]
        if source == target:
            self.kept.setdefault(number, deque()).append(x)
            return
        while self.sending and self.sending[0][0].is_completed():
            self.sending.popleft()[0].wait()
        if x.numel():
            x = x.contiguous()
            self.sending.append(
                (dist.isend(x, self.rank.peer(target), self.rank.channels[link]), x)
            )

    def post(self, number: int, layout: Layout, dtype: torch.dtype) -> tuple[Any, Tensor]:
        source, target, _ = link = self.bound.links[number]
        if source == target:
            return None, self.kept[number].popleft()
        x = torch.empty(layout.local_shape(self.rank.device), dtype=dtype, device=self.rank.place)
        peer, group = self.rank.peer(source), self.rank.channels[link]
        return dist.irecv(x, peer, group) if x.numel() else None, x

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def receive(self, number: int, place: int) -> Tensor:
        """A channel's messages come in the sender's order, so the first call asks for them all."""
        if not self.arriving.get(number):
            messages = self.program.channels[number].messages
            self.arriving[number] = {i: self.post(number, *own) for i, own in enumerate(messages)}
        work, x = self.arriving[number].pop(place)
        if work:
            work.wait()
        return x

    def finish_sends(self) -> None:
        while self.sending:
            self.sending.popleft()[0].wait()
