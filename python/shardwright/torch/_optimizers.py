"""The optimizer that a plan was priced with, over a program's shards. The arithmetic is that of
PyTorch or bitsandbytes."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, AdamW, Optimizer, _muon

from .._errors import needs_extra
from ._program import Layout, Move, Runner
from ._program.sharded import Sharded


class Gatherer:
    """Makes whole matrices among the devices of their own stage. Every rank must make it alike."""

    def __init__(self, parameters: list[Sharded]) -> None:
        self.moves: dict[Layout, Move] = {}
        for placement in (own.placement for own in parameters):
            layout, axes = placement.layout, [cut.axis for cut in placement.layout.cuts]
            if axes and layout not in self.moves:
                placement.rank.make_group(axes)
                whole = Layout(layout.shape)
                self.moves[layout] = Move(placement.rank, "all_gather", layout, whole, axes)

    def __call__(self, shard: Tensor, like: Sharded) -> Tensor:
        move = self.moves.get(like.placement.layout)
        return move(shard).view(like.shape) if move else shard


def stepped(optimizer: Optimizer) -> Iterator[tuple[dict[str, Any], Sharded]]:
    for group in optimizer.param_groups:
        yield from ((group, p) for p in group["params"] if p.grad is not None)


def settings_for(kind: type, group: dict[str, Any]) -> dict[str, Any]:
    formals = inspect.signature(kind).parameters
    return {key: value for key, value in group.items() if key in formals and key != "params"}


class Adafactor(torch.optim.Adafactor):  # type: ignore[misc]
    """Each device of a stage updates the whole of one tensor at a time, and keeps its shard."""

    def __init__(self, parameters: list[Sharded], **settings: Any) -> None:
        super().__init__(parameters, **settings)
        self.gather = Gatherer(parameters)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def step(self) -> None:
        for group, p in stepped(self):
            if not p.placement.is_here():
                continue
            whole, state = self.gather(p.local, p), self.state[p]
            whole.grad = self.gather(p.grad.local, p)
            for key, x in state.items():  # a checkpoint deals out what has its parameter's shape
                state[key] = self.gather(x.local, p) if isinstance(x, Sharded) else x
            alone = torch.optim.Adafactor([whole], **settings_for(torch.optim.Adafactor, group))
            alone.state[whole] = state
            alone.step()
            whole.grad = None
            p.local.copy_(p.placement.shard(whole))


class Muon(AdamW):  # type: ignore[misc]
    """For the hidden matrices, with AdamW for the rest. Its updates are scaled to the size of
    AdamW's, so that one rate and one decay serve both."""

    param_groups: list[dict[str, Any]]

    def __init__(
        self, hidden: list[Sharded], others: list[Sharded], momentum: float = 0.95, **settings: Any
    ) -> None:
        groups: list[dict[str, Any]] = [
            {"params": hidden, "muon": True, "muon_momentum": momentum},
            {"params": others},
        ]
        super().__init__([own for own in groups if own["params"]], **{"fused": True} | settings)
        self.gather = Gatherer(hidden)

    def orthogonalised(self, update: Tensor, p: Sharded) -> Tensor:
        steps = (_muon.DEFAULT_A, _muon.DEFAULT_B, _muon.DEFAULT_C), _muon.DEFAULT_NS_STEPS
        whole = self.gather(update.bfloat16(), p)
        return p.placement.shard(_muon._zeropower_via_newtonschulz(whole, *steps, _muon.EPS))

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def step(self) -> None:
        for group, p in (pair for pair in stepped(self) if pair[0].get("muon")):
            if not self.state[p]:
                self.state[p]["momentum_buffer"] = torch.zeros_like(p)
            if not p.placement.is_here():
                continue
            gradient, rate, momentum = p.grad.local, group["lr"], group["muon_momentum"]
            mean = self.state[p]["momentum_buffer"].local.lerp_(gradient, 1 - momentum)
            p.local.mul_(1 - rate * group["weight_decay"]).add_(
                self.orthogonalised(gradient.lerp(mean, momentum), p),
                alpha=-_muon._adjust_lr(rate, "match_rms_adamw", p.shape),
            )
        groups = self.param_groups
        try:
            self.param_groups = [own for own in groups if not own.get("muon")]
            super().step()
        finally:
            self.param_groups = groups


class AdamW8bit(Optimizer):  # type: ignore[misc]
    """bitsandbytes' optimizer on the shards, whose blocks then depend on the plan."""

    MOMENTS = {"exp_avg": "1", "exp_avg_sq": "2"}  # and the numbers that bitsandbytes gives them
    BLOCK = 256
    state: dict[Tensor, dict[str, Any]]

    def __init__(self, parameters: list[Sharded], **settings: Any) -> None:
        with needs_extra("finetune", "adamw-8bit"):
            import bitsandbytes
        self.library = bitsandbytes.functional
        self.inner = bitsandbytes.optim.AdamW8bit([p.local for p in parameters], **settings)
        self.inner.check_overrides()  # it does so on its first step, which `portable` may precede
        super().__init__(parameters, dict(self.inner.defaults))
        self.state.update({p: self.inner.state[p.local] for p in parameters})

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def step(self) -> None:
        for group, p in stepped(self):
            self.inner.param_groups = [group | {"params": [p.local]}]
            self.inner.state[p.local] = self.state[p]
            if p.local.numel():
                p.local.grad = p.grad.local
                self.inner.step()
                p.local.grad = None

    def widened(self, p: Sharded) -> dict[str, Any]:
        state, found = self.state[p], {}
        for name, n in self.MOMENTS.items():
            x = state.get(f"state{n}", torch.zeros_like(p.local))
            if x.dtype == torch.uint8:
                scales, code = state[f"absmax{n}"], state[f"qmap{n}"]
                x = self.library.dequantize_blockwise(x, None, scales, code, blocksize=self.BLOCK)
            found[name] = Sharded(x.cpu(), p.placement)
        return found | ({"step": torch.tensor(float(state["step"]))} if state else {})

    def narrowed(self, p: Sharded, wide: dict[str, Any]) -> dict[str, Any]:
        self.inner.state.pop(p.local, None)
        self.inner.init_state(self.inner.param_groups[0], p.local, 0, 0)
        state: dict[str, Any] = self.inner.state[p.local] | {"step": int(wide["step"])}
        for name, n in self.MOMENTS.items():
            x = wide[name].local.to(p.device)
            if state[f"state{n}"].dtype == torch.uint8:
                x, scales = self.library.quantize_blockwise(
                    x, state[f"qmap{n}"], blocksize=self.BLOCK
                )
                state[f"absmax{n}"] = scales.absmax
            state[f"state{n}"] = x
        return state

    @contextlib.contextmanager
    def portable(self, is_loading: bool) -> Iterator[None]:
        """Meanwhile the state is AdamW's, in the host's memory, which any plan can load."""
        own, parameters = self.state, [p for g in self.param_groups for p in g["params"]]
        self.state = {p: {} if is_loading else self.widened(p) for p in parameters}
        try:
            yield
            loaded = [p for p in parameters if is_loading and "step" in self.state[p]]
            own.update({p: self.narrowed(p, self.state[p]) for p in loaded if p.local.numel()})
        finally:
            self.state = own


def planned(runner: Runner, **settings: Any) -> Optimizer:
    program, runner.has_optimizer = runner.program, True
    hidden = {
        id(runner.model.get_parameter(name))
        for name, own in program.parameters.items()
        if own.is_orthogonalised
    }
    trained = [p for p in runner.model.parameters() if p.requires_grad]
    if program.optimizer == "muon":
        parts = ([p for p in trained if (id(p) in hidden) == wanted] for wanted in (True, False))
        return Muon(next(parts), next(parts), **settings)
    kinds = {"sgd": SGD, "adafactor": Adafactor, "adamw-8bit": AdamW8bit}
    if program.optimizer in kinds:
        return kinds[program.optimizer](trained, **settings)
    if runner.rank.kernels != "torch":
        from ._triton import adamw

        return adamw.AdamW(trained, runner.rank.place, **settings)
    return AdamW(trained, **{"fused": True} | settings)
