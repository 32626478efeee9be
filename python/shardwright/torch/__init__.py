"""Runs a plan in PyTorch. In each process of torchrun:

model = shardwright.torch.parallelize(model, "plan.json")
optimizer = torch.optim.AdamW(model.parameters())
loss = shardwright.torch.train_step(model, loss_fn, inputs, target)
optimizer.step()
"""

from os import PathLike

from .._errors import needs_extra
from .._plan import Plan
from .._scripts import run_export

with needs_extra("torch", "shardwright.torch"):
    from torch import Tensor
    from torch.nn import Module
    from torch.optim import Optimizer

from ._parallel import Parallel, device_mesh, parallel_of
from ._steps import clip_grad_norm_, infer, train_step
from ._styles import ColwiseParallel, EmbeddingParallel, ReplicatedLinear, RowwiseParallel

__all__ = [
    "ColwiseParallel",
    "EmbeddingParallel",
    "Parallel",
    "ReplicatedLinear",
    "RowwiseParallel",
    "clip_grad_norm_",
    "device_mesh",
    "full_state_dict",
    "infer",
    "load_checkpoint",
    "parallelize",
    "save_checkpoint",
    "train_step",
]


def parallelize(model: Module, plan: Plan | str | PathLike[str]) -> Module:
    """Splits `model` in place as the plan says, and returns it.

    Every process must hold the same weights, or none, on the meta device. Parameters keep their
    names and shapes, and become DTensors. InputError if PyTorch cannot express the plan, or if the
    plan is for another model or number of processes.
    """
    return run_export(plan, "torch")["parallelize"](model)


def save_checkpoint(
    folder: str | PathLike[str], model: Module, optimizer: Optimizer | None = None
) -> None:
    """Writes a distributed checkpoint, which any plan for the model can load. Every process must
    call it."""
    parallel_of(model)._state.save(folder, optimizer)


def load_checkpoint(
    folder: str | PathLike[str], model: Module, optimizer: Optimizer | None = None
) -> None:
    """Reads what `save_checkpoint` wrote, under any plan. Every process must call it."""
    parallel_of(model)._state.load(folder, optimizer)


def full_state_dict(model: Module) -> dict[str, Tensor]:
    """The unsplit model's `state_dict`, in rank 0's CPU memory. Every process must call it, and
    the others get an empty one."""
    return parallel_of(model)._state.full()
