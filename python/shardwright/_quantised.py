"""How a quantised model stores each weight, as `storage` in docs/reference/aten.md.

The model is traced as if it were not quantised.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.nn import Linear, Module, Parameter

from ._modules import is_instance
from ._peft import base_name

Storage = dict[str, Any]
Settings = Mapping[str, Any]
Rule = Callable[[str, bool], Storage | None]  # of a module's name, and whether it holds experts
TOPIC = "quantization_config"
PER_ROW = 0


class Unread(Exception):
    """With the setting, and its value."""


def skipping(patterns: list[str] | None, storage: Storage, experts: bool | None = None) -> Rule:
    """`experts` keeps the rule to them, or away from them."""
    from transformers.quantizers.quantizers_utils import should_convert_module

    def rule(name: str, is_experts: bool) -> Storage | None:
        is_wanted = experts in (None, is_experts) and should_convert_module(name, patterns)
        return storage if is_wanted else None

    return rule


def integers(bits: int, group: int | None, has_zero: bool) -> Storage:
    if bits not in (4, 8):
        raise Unread(f"{bits} bits")
    scale_bits = 16 + bits * has_zero
    return {"type": f"int{bits}", "block": max(group or 0, PER_ROW), "scale_bits": scale_bits}


def floats(block: list[int] | None) -> Storage:
    rows, depth = block or (1, PER_ROW)
    return {"type": "fp8", "block": depth, "rows": rows, "scale_bits": 32}


def awq(own: Settings) -> Rule:
    storage = integers(own.get("bits", 4), own.get("group_size", 128), own.get("zero_point", True))
    return skipping(own.get("modules_to_not_convert"), storage)


def gptq(own: Settings) -> Rule:
    storage = integers(own.get("bits", 4), own.get("group_size", 128), has_zero=True)
    overrides = list(own.get("dynamic") or ())
    if any(not pattern.startswith("-:") for pattern in overrides):
        raise Unread("dynamic")
    rule = skipping([pattern[2:] for pattern in overrides], storage)
    only = tuple(name for names in own.get("modules_in_block_to_quantize") or () for name in names)
    return lambda name, experts: (
        rule(name, experts) if experts or name.endswith(only or "") else None
    )


def table(kind: str, is_nested: bool, block: int = 64) -> Storage:
    """Nested scales are in 8 bits, with a float32 one for each 256 of them."""
    return {"type": kind, "block": block, "scale_bits": 8 + 32 / 256 if is_nested else 32}


INT8_ROWS = {"type": "int8", "block": PER_ROW, "scale_bits": 32}


def bitsandbytes(own: Settings) -> Rule:
    storage = INT8_ROWS
    if own.get("load_in_4bit") or own.get("_load_in_4bit"):
        is_nested = bool(own.get("bnb_4bit_use_double_quant"))
        storage = table(own.get("bnb_4bit_quant_type", "fp4"), is_nested)
    return skipping(own.get("llm_int8_skip_modules"), storage, experts=False)


def fp8(own: Settings) -> Rule:
    skipped = own.get("modules_to_not_convert") or own.get("ignored_layers")
    return skipping(skipped, floats(own.get("weight_block_size")))


def mxfp4(own: Settings) -> Rule:
    return skipping(own.get("modules_to_not_convert"), {"type": "mxfp4"}, experts=True)


def scheme(weights: Settings) -> Storage:
    bits, group = weights.get("num_bits", 8), weights.get("group_size")
    if weights.get("type", "int") == "int":
        return integers(bits, group, not weights.get("symmetric", True))
    if bits == 4 and group in (16, 32):
        return {"type": "nvfp4" if group == 16 else "mxfp4"}
    if bits != 8:
        raise Unread(f"floats of {bits} bits")
    if group:
        return {"type": "fp8", "block": group, "scale_bits": 8 if group == 32 else 16}
    return floats(weights.get("block_structure"))


def compressed_tensors(own: Settings) -> Rule:
    """A checkpoint has a linear layer for each expert, where the model has stacks of them."""

    def matches(targets: list[str], name: str, is_experts: bool) -> bool:
        names = [name, f"{name}.0.up_proj"] if is_experts else [name]
        return any(
            re.match(target[3:], own) if target.startswith("re:") else target in (own, "Linear")
            for target in targets
            for own in names
        )

    groups = [group for group in own["config_groups"].values() if group.get("weights")]
    schemes = [(group["targets"], scheme(group["weights"])) for group in groups]
    schemes.sort(key=lambda pair: "Linear" in pair[0])  # a name comes before a class
    schemes.insert(0, (own.get("ignore") or [], {}))
    return lambda *module: next((to for targets, to in schemes if matches(targets, *module)), None)


METHODS: dict[str, Callable[[Settings], Rule]] = {
    **{rule.__name__: rule for rule in (awq, gptq, bitsandbytes, fp8, mxfp4)},
    **{"compressed-tensors": compressed_tensors, "fbgemm_fp8": fp8},
}


def settings_of(model: Module) -> Settings:
    config = getattr(model, "config", None)
    own = getattr(config, TOPIC, None) or getattr(getattr(config, "text_config", None), TOPIC, None)
    return own.to_dict() if hasattr(own, "to_dict") else own or {}  # type: ignore[union-attr]


def configured(model: Module, own: Settings) -> dict[str, Storage]:
    is_legacy = own.get("load_in_4bit") or own.get("load_in_8bit")
    method = own.get("quant_method") or ("bitsandbytes" if is_legacy else "no quant_method")
    if (method := getattr(method, "value", method)) not in METHODS:
        raise Unread(method)
    rule = METHODS[method](own)
    return {
        name: storage
        for name, x in model.named_parameters()
        if x.ndim > 1 and (storage := rule(base_name(name).rpartition(".")[0], x.ndim > 2))
    }


def is_narrow(module: Module) -> bool:
    kinds = ("Linear4bit", "Linear8bitLt")
    return any(is_instance(module, "bitsandbytes.nn", kind) for kind in kinds)


@contextlib.contextmanager
def as_plain(model: Module) -> Iterator[tuple[dict[str, Storage], dict[str, str]]]:
    """Meanwhile bitsandbytes' layers are plain ones, with no values. Yields the storages, by
    parameter; and a warning, by topic, if the configuration was not understood."""
    storages, doubts = {}, {}
    wide = (x.dtype for x in model.parameters() if x.is_floating_point())
    dtype = next(wide, torch.float32)
    with contextlib.ExitStack() as undo:
        for name, module in model.named_modules():
            if not is_narrow(module):
                continue
            old, storage = module.weight, INT8_ROWS
            if hasattr(old, "quant_type"):
                storage = table(old.quant_type, old.compress_statistics, old.blocksize)
            storages[f"{name}.weight".lstrip(".")] = storage
            undo.callback(setattr, module, "__class__", type(module))
            undo.callback(module.register_parameter, "weight", old)
            zero = torch.zeros((), dtype=dtype, device=old.device)
            module.__class__ = Linear
            module.weight = Parameter(zero.expand(module.out_features, module.in_features), False)
        try:
            if not storages and (own := settings_of(model)):
                storages = configured(model, own)
        except (Unread, LookupError, TypeError, ValueError, AttributeError, re.error) as error:
            doubts[TOPIC] = (
                f"The setting {TOPIC} was not read ({error}), so the model is estimated as "
                "unquantised, unless --weights gives a type."
            )
        yield storages, doubts
