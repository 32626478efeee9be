"""Models that PEFT has wrapped."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from ._errors import InputError, first_line, needs_extra, needs_recent

PREFIX = "base_model.model."


def base_name(name: str) -> str:
    """Of a tensor, in the model that is wrapped."""
    wrappers = ("base_layer", "original_module")
    parts = [part for part in name.removeprefix(PREFIX).split(".") if part not in wrappers]
    if "modules_to_save" in parts:
        at = parts.index("modules_to_save")
        del parts[at : at + 2]  # with the adapter's name
    return ".".join(parts)


@contextlib.contextmanager
def with_signature(model: Any) -> Iterator[None]:
    """A wrapper that has no task takes any arguments, and a trace needs their names."""
    if type(model).__name__ != "PeftModel":
        yield
        return
    own = model.forward
    named = functools.wraps(model.get_base_model().forward)(lambda *a, **k: own(*a, **k))
    with mock.patch.object(model, "forward", named):
        yield


def wrap(model: Any, adapter_file: Path) -> Any:
    """On the meta device, and ready to train."""
    import torch

    needs_recent(adapter_file.name, "peft")
    with needs_extra("finetune", adapter_file.name):
        import peft
    try:
        config = peft.PeftConfig.from_pretrained(str(adapter_file.parent))
        config.inference_mode = False
        if hasattr(config, "init_lora_weights"):  # other ways read the weights' values
            config.init_lora_weights = True
        if hasattr(config, "prompt_tuning_init"):  # other ways load a tokenizer or a file
            config.prompt_tuning_init = "RANDOM"
        config.base_model_name_or_path = None
        with torch.device("meta"):
            return peft.get_peft_model(model, config)
    except Exception as error:  # a wrong setting can fail in any way
        raise InputError(f"PEFT cannot add its adapters: {first_line(error)}") from error
