"""A module under a program: its steps, and what must hold on every rank before each."""

import functools
import hashlib
import itertools
import os
import random
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_map_only

from ..._errors import Error, InputError
from . import adapters, saving
from . import weights as stored
from .calls import LABELS, Interface, check_inputs, labels_for, with_all_samples
from .description import Function, Output, Program
from .fused import chosen_kernels
from .kernel import shaped
from .layouts import indices
from .losses import LossFunction, UserLoss, is_plans_own
from .rank import Rank, join
from .sharded import Placement, Sharded
from .step import Bound, Forgotten, Held, Step
from .transfers import identity

ATTRIBUTE = "_shardwright"
Resize = Callable[[Mapping[str, int]], Program]
KEPT_PROGRAMS = 64  # for other sizes than the plan's
LARGE_OUTPUT = 1 << 26  # elements


def agree(rank: Rank, what: str, fact: object, error: Exception | None, seed: int = 0) -> int:
    """Raises on every rank if any has an error or another `fact`. Returns rank 0's `seed`."""
    if dist.get_backend() != "fake" and dist.get_world_size() > 1:
        digest = int.from_bytes(hashlib.sha256(repr(fact).encode()).digest()[:7])
        own = [
            dist.get_rank() + 1 if error else 0,
            digest,
            -digest,
            -1 if dist.get_rank() else seed,
        ]
        found = torch.tensor(own, device=rank.place)
        dist.all_reduce(found, dist.ReduceOp.MAX)
        failed, highest, lowest, seed = found.tolist()
        if failed:
            messages = [str(error)]
            dist.broadcast_object_list(messages, failed - 1)
            error = error or InputError(f"on rank {failed - 1}: {messages[0]}")
        elif highest != -lowest:
            error = InputError(f"the ranks were given different {what}")
    if error:
        raise error
    return seed


def drawn_seed() -> int:
    """From PyTorch's generator, so that its seed and its saved state decide a run."""
    return 0 if dist.get_backend() == "fake" else int(torch.randint(1 << 62, (), device="cpu"))


class Runner:
    def __init__(self, model: Module, program: Program, rank: Rank, resize: Resize | None) -> None:
        self.model, self.program, self.rank, self.resize = model, program, rank, resize
        self.interface = Interface(model, program)
        self.planned = Bound(program, rank)
        kept = functools.lru_cache(KEPT_PROGRAMS)
        self.at_sizes = kept(self.resized)
        self.bound_to = kept(lambda sizes: Bound(self.at_sizes(sizes), rank))
        self.blank: set[str] | None = set()  # tensors to check for values; None after the check
        self.wrap: Callable[[Function], Function] | None = None  # of each action's function
        self.is_compiled = self.has_optimizer = False

    def resized(self, sizes: tuple[tuple[str, int], ...]) -> Program:
        if not self.resize:
            raise InputError(f"an exported program takes only its own sizes, {self.program.sizes}")
        program = self.resize(dict(sizes))
        if program.parameters != self.program.parameters:
            raise InputError(f"the plan's layouts do not carry over to {dict(sizes)}; plan again")
        return program

    def samples(self) -> list[int]:
        program, rank, gathering = self.program, self.rank, self.planned.gathering
        inputs = [own for own in program.inputs.values() if own.has_samples]
        if not inputs:
            return list(range(program.batch()))
        layouts = [layout for own in inputs for stage, layout in own.loads if stage == rank.stage]
        own = {i for layout in layouts for i in indices(layout.runs(0, rank.device))}
        if gathering and program.loss and program.outputs[program.loss.output].stage == rank.stage:
            own.update(gathering.samples(rank.device))
        size = program.batch() // program.microbatches
        return [first + i for first in range(0, program.batch(), size) for i in sorted(own)]

    def check_values(self) -> None:
        if self.blank is None or dist.get_backend() == "fake":
            return
        if blank := stored.still_blank(self.model, self.blank):
            raise InputError(
                f"{blank[0]} has no values: it was on the meta device, and the model does not "
                "initialise it; load it, or give parallelize weights"
            )
        self.interface.check_buffers(
            self.model, {n for own in self.program.tracked for n in own[:2]}
        )

    def prepare(
        self, inputs: Any, target: Any, is_local: bool, loss_fn: LossFunction | None, trains: bool
    ) -> Step:
        """Checks a step's arguments. What is wrong on one rank is an error on all."""
        program, error, bound, own, is_own = self.program, None, {}, self.planned, True
        samples = self.samples() if is_local else []
        complete = functools.partial(with_all_samples, samples=samples, batch=program.batch())
        try:
            self.check_values()
            bound = self.interface.bind(inputs, target)
            if is_local:
                bound = {
                    n: complete(x) if program.inputs[n].has_samples else x for n, x in bound.items()
                }
                target = tree_map_only(Tensor, lambda x: complete(x) if x.ndim else x, target)
            if (sizes := self.interface.sizes(program, bound)) != program.sizes:
                program = self.at_sizes(tuple(sizes.items()))
            if loss_fn:
                is_own = is_plans_own(loss_fn, program, target, self.interface.result)
            if self.interface.adds_labels:
                bound[LABELS] = labels_for(program, target, is_read=trains and is_own)
            check_inputs(program, bound)
        except Error as failure:
            error = failure
        facts = is_own, sorted((name, tuple(x.shape)) for name, x in bound.items())
        seed = drawn_seed() if program.draws else 0
        seed = agree(self.rank, "shapes of inputs, or losses", facts, error, seed)
        self.blank = None
        if program is not self.program:  # only now, since every rank must make its groups
            own = self.bound_to(tuple(sizes.items()))
        for name in (n for n in bound if is_local and is_own and program.inputs[n].is_counted):
            bound[name] = self.completed(bound[name], samples)
        step = Step(self.model, self.rank, own, bound, seed)
        if loss_fn and not is_own:
            step.user_loss = self.user_loss(loss_fn, target, step)
        return step

    def completed(self, x: Tensor, samples: list[int]) -> Tensor:
        whole = torch.full(x.shape, identity("max", x.dtype), dtype=x.dtype, device=self.rank.place)
        whole[samples] = x[samples].to(whole.device)
        dist.all_reduce(whole, dist.ReduceOp.MAX)
        return whole

    def user_loss(self, loss_fn: LossFunction, target: Any, step: Step) -> UserLoss:
        if not (gathering := step.bound.gathering):
            raise InputError(
                "the plan trains on the loss that the model returns; loss_fn must be None, or "
                "return that output as it is"
            )
        if torch.Size(gathering.layout.local_shape(0)).numel() > LARGE_OUTPUT:
            warnings.warn(
                f"loss_fn is not the plan's own loss, so each device gives it whole samples of "
                f"{gathering.scored.name}, which the plan's memory and time do not count; a plain "
                "cross_entropy of that output and the target, or loss_fn=None, needs neither",
                stacklevel=5,
            )
        return UserLoss(loss_fn, target, step.program.batch(), self.interface.result, step)

    def run(self, step: Step, trains: bool) -> None:
        stage, held, step.trains = step.bound.stage, Held(step), trains
        groups = [own if isinstance(own, list) else [own] for own in stage.actions]
        if step.program.loss and not trains:
            forward = (own for own, *_ in groups if own[0].__name__.startswith("forward"))
            groups = [[own] for own in sorted(forward, key=lambda own: (own[2], own[1]))]
        saved: dict[tuple[int, int], dict[str, Any]] = {}

        def turns(function: Function, chunk: int, microbatch: int) -> Iterator[None]:
            own = saved.setdefault((chunk, microbatch), {} if trains else Forgotten())
            return step.turns(self.wrap(function) if self.wrap else function, microbatch, held, own)

        with torch.no_grad(), torch.autocast(self.rank.place.type, enabled=False):
            step.act(stage.begin, 0, held, {})
            if self.is_compiled:
                held.settle()
            for group in groups:  # a pair's backward action takes the first turn
                for _ in itertools.zip_longest(*itertools.starmap(turns, reversed(group))):
                    pass
            held.settle()
            if trains:
                step.act(stage.end, 0, held, {})
            step.finish_sends()

    def total(self, step: Step, number: int) -> Tensor:
        """An output's sum over the micro-batches, on every rank."""
        own = step.program.outputs[number]
        parts = [x.reshape(-1) for (n, _), x in step.outputs.items() if n == number]
        total = (
            torch.stack(parts).sum(0)
            if parts
            else torch.empty(0, dtype=own.dtype, device=self.rank.place)
        )
        return Placement(self.rank, own.stage, own.layout).gather(total).reshape(())

    def hand_over(self, step: Step, scale: Tensor | None) -> None:
        """The weights of this step are gone by now, which makes room for gradients in float32."""
        for name, weight in step.program.parameters.items():
            own, gradient = self.model.get_parameter(name), step.gradients.pop(name, None)
            if weight.role != "trained" or not own.requires_grad:
                continue
            if gradient is None:
                gradient = own.local.new_empty(0)
            elif weight.is_transposed:
                gradient = gradient.reshape(own.local.shape[::-1]).mT
            gradient = shaped(gradient, own.local.shape).to(own.dtype).contiguous()
            if scale is not None:
                gradient.mul_(scale.to(gradient.device))
            own.grad = Sharded(gradient, own.placement)

    def move_statistics(self, step: Step) -> None:
        for number, (mean, variance, rate) in enumerate(step.program.tracked):
            buffers = self.model.get_buffer(mean), self.model.get_buffer(variance)
            moments = step.moments.get(number)
            if moments is None:
                moments = torch.zeros(2, buffers[0].numel(), device=self.rank.place)
            dist.all_reduce(moments)
            for buffer, latest in zip(buffers, moments, strict=True):
                buffer.lerp_(latest.to(buffer.dtype), rate)
            owner = self.model.get_submodule(mean.rpartition(".")[0])
            if getattr(owner, "num_batches_tracked", None) is not None:
                owner.num_batches_tracked += 1

    def train_step(
        self, loss_fn: LossFunction | None, inputs: Any, target: Any, is_local: bool
    ) -> Tensor:
        if not self.program.loss:
            raise InputError("the plan was made without --train; plan again with it")
        if self.program.optimizer not in ("adamw", "adamw-bf16", "sgd") and not self.has_optimizer:
            warnings.warn(
                f"the plan counts the memory of {self.program.optimizer}; make the optimizer with "
                "shardwright.torch.optimizer(model), or it may not fit",
                stacklevel=3,
            )
        step, scale = self.prepare(inputs, target, is_local, loss_fn, trains=True), None
        step.wanted = {self.program.loss.output}
        self.model.zero_grad()
        self.run(step, trains=True)
        if user := step.user_loss:
            dist.all_reduce(user.totals)
            share = torch.where(user.totals[1] > 0, 1 / user.totals[1], 0)
            loss, scale = user.totals[0] * share, share * user.batch
        else:
            loss = self.total(step, self.program.loss.output)
        self.hand_over(step, scale)
        self.move_statistics(step)
        return loss

    def spread(self, step: Step, number: int, own: Output, microbatch: int) -> Tensor:
        placement = Placement(self.rank, own.stage, own.layout)
        local = step.outputs.pop((number, microbatch), None)
        if local is None:
            local = torch.empty(0, dtype=own.dtype, device=self.rank.place)
        local = local.reshape(placement.shape())
        is_plain = own.layout.partial or placement.is_everywhere()
        return placement.gather(local) if is_plain else Sharded(local, placement)

    def outputs(self, inputs: Any, is_local: bool) -> tuple[Program, list[dict[str, Tensor]]]:
        if self.program.loss and (self.program.draws or self.program.tracked):
            raise InputError(
                "the plan has the model's dropout or batch statistics as they are in training; "
                "to evaluate it, plan without --train"
            )
        step = self.prepare(inputs, None, is_local, None, trains=False)
        named = {i: own for i, own in enumerate(step.program.outputs) if own.name}
        step.wanted = set(named)
        self.run(step, trains=False)
        return step.program, [
            {own.name: self.spread(step, i, own, microbatch) for i, own in named.items()}
            for microbatch in range(step.program.microbatches)
        ]

    def infer(self, inputs: Any, is_local: bool) -> list[Any]:
        return [self.interface.result(own) for own in self.outputs(inputs, is_local)[1]]

    def forward(self, *listed: Any, **named: Any) -> Any:
        """The whole batch's outputs, on every rank."""
        if self.program.loss and torch.is_grad_enabled():
            raise InputError(
                "this model's backward pass is a part of its program; call "
                "shardwright.torch.train_step, or call the model under torch.no_grad()"
            )
        given = dict(zip(self.interface.positional, listed, strict=False)) | named
        program, parts = self.outputs(given, is_local=False)
        outputs = {}
        for own in (own for own in program.outputs if own.name):
            pieces = tree_map_only(Sharded, Sharded.full_tensor, [part[own.name] for part in parts])
            outputs[own.name] = sum(pieces) if own.is_term else pieces[0]
            if own.microbatches:
                outputs[own.name] = whole = pieces[0].new_empty(own.microbatches.shape)
                for microbatch, piece in enumerate(pieces):
                    window = own.microbatches.window(whole, microbatch)
                    window.copy_(piece.reshape(window.shape))
        return self.interface.result(outputs)

    def compile(self, **options: Any) -> None:
        """The compiler makes its own kernels, from PyTorch's operators."""
        self.rank.use_kernels("torch")
        self.planned, self.is_compiled = Bound(self.program, self.rank), True
        self.bound_to.cache_clear()
        self.wrap = functools.cache(lambda function: torch.compile(function, **options))

    def clip_grad_norm_(self, limit: float) -> Tensor:
        gradients = [own.grad for own in self.model.parameters() if own.grad is not None]
        counted = [x.local for x in gradients if x.placement.is_first_copy() and x.local.numel()]
        dtype = functools.reduce(torch.promote_types, {x.dtype for x in gradients}, torch.float32)
        square = torch.nn.utils.get_total_norm(counted).to(self.rank.place, dtype).square()
        dist.all_reduce(square)
        scale = (limit / (square.sqrt() + 1e-6)).clamp(max=1)
        for place in {x.device for x in gradients}:  # some may be on the host
            if shards := [x.local for x in gradients if x.device == place and x.local.numel()]:
                torch._foreach_mul_(shards, scale.to(place))
        return square.sqrt()


def warn_of_type(program: Program, place: torch.device) -> None:
    if program.dtype == "fp8":
        warnings.warn(
            "the program's products are in bf16, and slower than --dtype fp8 priced them",
            stacklevel=4,
        )
    if program.dtype == "f16" and program.loss:
        warnings.warn(
            "the loss is not scaled, so small gradients vanish in f16; prefer bf16", stacklevel=4
        )


def warn_of_random_weights(program: Program, blank: set[str]) -> None:
    frozen = (n for n, own in program.parameters.items() if own.role == "frozen" and n in blank)
    if any(map(adapters.is_adapter, program.parameters)) and (name := next(frozen, None)):
        warnings.warn(
            f"{name} is frozen and had no values, so the adapters will train on random weights; "
            "give parallelize weights, or load them first",
            stacklevel=5,
        )


def attach(
    model: Module,
    program: Program,
    weights: str | os.PathLike[str] | None = None,
    resize: Resize | None = None,
    place: torch.device | None = None,
    is_stand_in: bool = False,
    kernels: str | None = None,
) -> Module:
    if hasattr(model, ATTRIBUTE):
        raise InputError(f"this {type(model).__name__} is parallel already")
    place, error = place or join(len(program.stages) * program.devices), None
    rank = Rank(len(program.stages), program.devices, program.stride, place, is_stand_in)
    try:
        rank.use_kernels(chosen_kernels(kernels, place) if program.fused_stages else "torch")
        stored.check_parameters(model, program)
        adapters.check(model, program)
    except InputError as failure:
        error = failure
    facts = program.parameters, program.groups, program.channels, program.inputs, rank.kernels
    rank.seeds = random.Random(agree(rank, "plans", facts, error, drawn_seed()))
    warn_of_type(program, place)
    if program.uses_tf32:
        torch.backends.cuda.matmul.allow_tf32 = True  # as the plan assumes
    runner = Runner(model, program, rank, resize)
    adapters.add(model, program)
    runner.blank = blank = {name for name, x in stored.tensors_of(model).items() if x.is_meta}
    stored.shard_parameters(model, program, rank)
    stored.place_buffers(model, place)
    if blank and not is_stand_in:
        stored.initialise(model, blank, will_load=weights is not None)
        adapters.initialise(model, blank)
    try:
        if weights is not None:
            stored.load(model, os.fspath(weights))
    except InputError as failure:
        error = failure
    agree(rank, "weights", None, error)
    setattr(model, ATTRIBUTE, runner)
    model.forward, model.compile = runner.forward, runner.compile
    model.to_empty = lambda *listed, **named: model  # it has its memory, and buffers to lose
    if hasattr(model, "save_pretrained") or program.lora:
        model.save_pretrained = functools.partial(saving.save_pretrained, model, program)
    if weights is None and not is_stand_in:
        warn_of_random_weights(program, blank)
    return model
