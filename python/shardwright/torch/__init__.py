"""Runs a plan in PyTorch. In each process of torchrun:

model = shardwright.torch.parallelize(model, "plan.json")
optimizer = shardwright.torch.optimizer(model, lr=1e-4)
loss = shardwright.torch.train_step(model, loss_fn, inputs, target)
optimizer.step()
"""

from collections.abc import Callable
from os import PathLike
from typing import Any

from .._errors import InputError, needs_extra, needs_recent_for
from .._plan import Plan

with needs_extra("torch", "shardwright.torch"):
    from torch import Tensor
    from torch.nn import Module
    from torch.optim import Optimizer

from . import _optimizers, _plans, _steps
from ._checkpoints import Checkpoints
from ._parallel import ATTRIBUTE, Parallel, device_mesh, parallel_of
from ._program import Runner
from ._program.weights import fixed_names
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
    "optimizer",
    "parallelize",
    "samples",
    "save_checkpoint",
    "train_step",
]


def _runner(model: Module) -> Runner | None:
    """None for a model on DTensor and FSDP."""
    found = getattr(model, ATTRIBUTE, None)
    return found if isinstance(found, Runner) else None


def _program_only(model: Module, what: str) -> Runner:
    if not (runner := _runner(model)):
        raise InputError(f"{what} needs a model from parallelize, with a plan made without --for")
    return runner


def _state(model: Module) -> Checkpoints:
    if _runner(model):
        names = {name: name for name, _ in model.named_parameters()}
        return Checkpoints(model, names, fixed_names(model))
    return parallel_of(model)._state


def parallelize(
    model: Module,
    plan: Plan | str | PathLike[str],
    *,
    weights: str | PathLike[str] | None = None,
    kernels: str | None = None,
) -> Module:
    """Splits `model` in place as the plan says, and returns it.

    Parameters keep their names and shapes. Every process must hold the same weights, or none, on
    the meta device. `weights` names safetensors to read instead: a file, a folder or "hf:NAME".
    `kernels` is "triton", the default on a GPU; "tuned", to time their tiles first; or "torch".
    InputError if the plan is for another model or number of processes.
    """
    needs_recent_for(model)
    return _plans.parallelize(model, plan, weights, kernels)


def optimizer(model: Module, **settings: Any) -> Optimizer:
    """The optimizer that the plan was priced with, over the trained parameters. `settings`, such as
    `lr`, go to its constructor. Every process must call it."""
    return _optimizers.planned(_program_only(model, "optimizer"), **settings)


def train_step(
    model: Module,
    loss_fn: Callable[[Any, Any], Tensor] | None,
    inputs: Any,
    target: Any = None,
    *,
    local: bool = False,
) -> Tensor:
    """Replaces the gradients by those of the mean of `loss_fn(model(inputs), target)`, and returns
    that mean. With `loss_fn=None`, it is the plan's own loss.

    `inputs` is a tensor, a tuple, or a dict of keyword arguments. Every process passes the whole
    batch; or, with `local`, only its `samples`.
    """
    if _runner(model) or local or loss_fn is None:
        runner = _program_only(model, "local=True" if local else "loss_fn=None")
        return runner.train_step(loss_fn, inputs, target, local)
    return _steps.train_step(model, loss_fn, inputs, target)


def infer(model: Module, inputs: Any, *, local: bool = False) -> list[Any]:
    """The output for each micro-batch."""
    if _runner(model) or local:
        return _program_only(model, "local=True").infer(inputs, local)
    return _steps.infer(model, inputs)


def samples(model: Module) -> list[int]:
    """The places, in each batch, of the samples that this process reads."""
    return _program_only(model, "samples").samples()


def clip_grad_norm_(model: Module, max_norm: float) -> Tensor:
    """Scales the gradients so that the whole model's norm is at most `max_norm`, and returns the
    norm that they had. Every process must call it."""
    runner = _runner(model)
    return runner.clip_grad_norm_(max_norm) if runner else _steps.clip_grad_norm_(model, max_norm)


def save_checkpoint(
    folder: str | PathLike[str], model: Module, optimizer: Optimizer | None = None
) -> None:
    """Writes a distributed checkpoint, which any plan for the model can load. Every process must
    call it. One that is in the folder stays until the new one is whole. MachineError if the folder
    cannot be written."""
    _state(model).save(folder, optimizer)


def load_checkpoint(
    folder: str | PathLike[str], model: Module, optimizer: Optimizer | None = None
) -> None:
    """Reads what `save_checkpoint` wrote, under any plan. Every process must call it."""
    _state(model).load(folder, optimizer)


def full_state_dict(model: Module) -> dict[str, Tensor]:
    """The unsplit model's `state_dict`, in rank 0's CPU memory. Every process must call it, and
    the others get an empty one."""
    return _state(model).full()
