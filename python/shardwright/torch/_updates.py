"""An optimizer's step in the memory that the plan counts.

On an accelerator, PyTorch's Adam and AdamW by default make a temporary as large as all of a
device's weights. Their fused kernels make none, and compute the same update.
"""

import weakref
from typing import Any

from torch.nn import Module
from torch.optim import Adam, AdamW, Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook


def fuse_updates(model: Module) -> None:
    """While the model lives, an Adam over its parameters that names no implementation is fused."""
    reference = weakref.ref(model)

    def before_step(optimizer: Optimizer, *_: Any) -> None:
        if type(optimizer) not in (Adam, AdamW) or (model := reference()) is None:
            return
        for group in optimizer.param_groups:
            if group["foreach"] is None and group["fused"] is None and can_fuse(group, model):
                group["fused"] = True
                for parameter in group["params"]:
                    if state := optimizer.state.get(parameter):  # it was loaded
                        state["step"] = state["step"].float().to(parameter.device)

    weakref.finalize(model, register_optimizer_step_pre_hook(before_step).remove)


def can_fuse(group: dict[str, Any], model: Module) -> bool:
    own, parameters = {id(parameter) for parameter in model.parameters()}, group["params"]
    return (
        not group["differentiable"]
        and len({getattr(p, "device_mesh", None) for p in parameters}) == 1
        and all(id(p) in own and p.is_floating_point() for p in parameters)
        and all(p.device.type in ("cpu", "cuda") for p in parameters)
        and not any(p.grad is not None and p.grad.is_sparse for p in parameters)
    )
