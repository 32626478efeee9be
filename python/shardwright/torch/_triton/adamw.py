"""AdamW's update of large shards. PyTorch's own takes the small ones, many to a launch."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import functions as sw
from .functions import Scalar, Tile, jit
from .launch import TILE, launch

LARGE = 1 << 20  # elements


@jit
def adamw(
    weights: Tile,
    gradients: Tile,
    means: Tile,
    squares: Tile,
    steps: Tile,
    count: Scalar,
    rate: Scalar,
    first_share: Scalar,
    second_share: Scalar,
    epsilon: Scalar,
    decay: Scalar,
    BLOCK: tl.constexpr,
) -> None:
    """A share is 1 - beta, which float32 holds far better than beta."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask, step, one = at < count, tl.load(steps).to(tl.float32), tl.full((), 1, tl.float32)
    gradient = tl.load(gradients + at, mask, 0).to(tl.float32)
    mean = tl.load(means + at, mask, 0).to(tl.float32)
    square = tl.load(squares + at, mask, 0).to(tl.float32)
    weight = tl.load(weights + at, mask, 0).to(tl.float32)
    mean += (gradient - mean) * first_share
    square += (gradient * gradient - square) * second_share
    first_bias = -sw.expm1(step * sw.log1p(-one * first_share))
    second_bias = -sw.expm1(step * sw.log1p(-one * second_share))
    update = mean / first_bias / (tl.sqrt(square / second_bias) + epsilon)
    tl.store(weights + at, weight - rate * (decay * weight + update), mask)
    tl.store(means + at, mean, mask)
    tl.store(squares + at, square, mask)


class AdamW(torch.optim.AdamW):  # type: ignore[misc]
    """Its state is that of PyTorch's, with `fused=True`."""

    def __init__(self, parameters: list[Any], place: torch.device, **settings: Any) -> None:
        super().__init__(parameters, **{"fused": True} | settings)
        self.place = place

    def takes(self, group: dict[str, Any], p: Any) -> bool:
        numbers = group["lr"], *group["betas"]
        return bool(
            p.grad is not None
            and p.local.numel() >= LARGE
            and (p.local.device, p.dtype.itemsize <= 4) == (self.place, True)
            and p.local.is_contiguous()
            and (group["fused"], group["amsgrad"], group["maximize"]) == (True, False, False)
            and not any(isinstance(x, Tensor) for x in numbers)
        )

    def update(self, group: dict[str, Any], p: Any) -> None:
        state, count = self.state[p], p.local.numel()
        if not state:
            state["step"] = torch.zeros((), device=self.place)
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(p), torch.zeros_like(p)
        state["step"] += 1
        tensors = (
            p.local,
            p.grad.local.contiguous(),
            state["exp_avg"].local,
            state["exp_avg_sq"].local,
        )
        numbers = group["lr"], *(1 - x for x in group["betas"]), group["eps"], group["weight_decay"]
        grid = (triton.cdiv(count, TILE),)
        launch(adamw, grid, *tensors, state["step"], count, *map(float, numbers), TILE)

    def _init_group(self, group: dict[str, Any], *lists: Any) -> Any:
        """PyTorch's step calls this to list each group's tensors, and gets those that are left."""
        left = []
        for p in group["params"]:
            if self.takes(group, p):
                self.update(group, p)
            else:
                left.append(p)
        return super()._init_group(group | {"params": left}, *lists)
