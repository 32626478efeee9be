"""LoRA's matrices in a module, under the names that PEFT gives them, and in its files."""

import json
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from ..._errors import InputError
from ..._peft import PREFIX
from .description import Program

DOWN, UP = ".lora_A.", ".lora_B."


def is_adapter(name: str) -> bool:
    return ".lora_" in name


def check(model: Module, program: Program) -> None:
    """Whether the model has a place for each matrix that --lora added."""
    modules = dict(model.named_modules(remove_duplicate=False))
    for layer in layers(program) if program.lora else ():
        if layer not in modules:
            raise InputError(
                f"the plan has an adapter for {layer}, and this {type(model).__name__} has no "
                "such module"
            )


def layers(program: Program) -> list[str]:
    return [name.partition(DOWN)[0] for name in program.parameters if DOWN in name]


def add(model: Module, program: Program) -> None:
    """On the meta device. Their modules are of no class that a model's initialisation knows."""
    for name, weight in program.parameters.items():
        if program.lora and is_adapter(name):
            layer, part, own = name.rsplit(".", 2)
            blank = torch.empty(weight.layout.shape, dtype=weight.dtype, device="meta")
            model.get_submodule(layer).add_module(part, matrix := Module())
            matrix.register_parameter(own, Parameter(blank))


@torch.no_grad()  # type: ignore[untyped-decorator]
def initialise(model: Module, blank: Collection[str]) -> None:
    """As PEFT does, so that at first the model computes what it did without them."""
    for name, x in model.named_parameters():
        if name in blank and UP in name:
            x.zero_()
        elif name in blank and DOWN in name:
            bound = 1 / math.sqrt(math.prod(x.shape[1:]))
            x.uniform_(-bound, bound)


def write(model: Module, program: Program, trained: Mapping[str, Tensor], folder: Path) -> None:
    """What PeftModel.from_pretrained reads."""
    from safetensors.torch import save_file

    settings: dict[str, Any] = {
        "peft_type": "LORA",
        "r": program.lora,
        "lora_alpha": program.lora,
        "target_modules": layers(program),
        "base_model_name_or_path": getattr(model, "name_or_path", None) or None,
    }
    if type(model).__name__.endswith(("ForCausalLM", "LMHeadModel")):
        settings["task_type"] = "CAUSAL_LM"
    path = folder / "adapter_model.safetensors"
    save_file({PREFIX + name: x for name, x in trained.items()}, path, {"format": "pt"})
    (folder / "adapter_config.json").write_text(json.dumps(settings, indent=2) + "\n")
