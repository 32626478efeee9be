"""The attention of a transformers model as one operator, `shardwright::attention`.

1. While `fused(model)` lasts, the model makes its usual masks, and each is noted with the rule that
   it follows. An attention that gets such a mask, unchanged, calls the operator with the rule and
   the padding instead, so the mask of every query against every key is never read.
2. An attention with a setting that the operator lacks runs as it would have.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from transformers import PreTrainedModel, masking_utils, modeling_utils

# What the mask already says, or what changes no result.
IDLE_SETTINGS = frozenset(
    ("sliding_window", "is_causal", "position_ids", "cache_position", "use_cache", "return_dict")
)
BACKENDS = (
    "_supports_sdpa",
    "_supports_flash_attn",
    "_supports_flex_attn",
    "_supports_attention_backend",
)


def with_stored_scores(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    scale: float,
    causal: bool,
    sliding_window: int,
    chunk: int,
    soft_cap: float,
    dropout: float = 0.0,
) -> Tensor:
    """Over [batch, heads, sequence, width]; consecutive query heads share a key head.

    `mask` is added to the scores, or is true where a key is seen. `sinks` has a score for each
    query head. A setting of zero is left out. A row that sees no key gives zeros.
    """
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query @ key.mT * scale
    if soft_cap:
        scores = soft_cap * torch.tanh(scores / soft_cap)
    if mask is not None:
        scores = scores.where(mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
    rows, keys = (torch.arange(size, device=query.device) for size in scores.shape[-2:])
    behind = rows[:, None] - keys
    if causal:
        scores = scores.where(behind >= 0, -torch.inf)
    if sliding_window:
        scores = scores.where(behind < sliding_window, -torch.inf)
    if chunk:
        scores = scores.where(behind <= rows[:, None] % chunk, -torch.inf)
    total = scores.logsumexp(-1, keepdim=True)
    if sinks is not None:
        total = total.logaddexp(sinks[:, None, None])
    weights = (scores - total.nan_to_num(neginf=0)).exp().to(value.dtype)
    return torch.nn.functional.dropout(weights, dropout) @ value


def result_like(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Tensor:
    return query.new_empty((*query.shape[:-1], value.shape[-1]))


attention = torch.library.custom_op("shardwright::attention", with_stored_scores, mutates_args=())
attention.register_fake(result_like)


def own_attention() -> Any:
    """The Attention of the library's own ONNX domain."""
    from onnx.defs import OpSchema
    from onnxscript import values

    formal, kinds = OpSchema.FormalParameter, OpSchema.AttrType
    optional = OpSchema.FormalParameterOption.Optional
    floats = [f"tensor({name})" for name in ("float", "double", "float16", "bfloat16")]
    attributes = dict.fromkeys(("scale", "softcap"), kinds.FLOAT)
    attributes |= dict.fromkeys(("is_causal", "left_window_size", "chunk_size"), kinds.INT)
    schema = OpSchema(
        "Attention",
        "shardwright",
        1,
        inputs=[
            *(formal(name, "T") for name in ("query", "key", "value")),
            formal("mask", "M", param_option=optional),
            formal("sinks", "S", param_option=optional),
        ],
        outputs=[formal("result", "T")],
        type_constraints=[
            ("T", floats, ""),
            ("M", [*floats, "tensor(bool)"], ""),
            ("S", floats, ""),
        ],
        attributes=[OpSchema.Attribute(name, kind, "") for name, kind in attributes.items()],
    )
    return values.Op(values.Opset(schema.domain, schema.since_version), schema.name, schema)


def as_onnx(
    query: Any,
    key: Any,
    value: Any,
    mask: Any,
    sinks: Any,
    scale: float,
    causal: bool,
    sliding_window: int,
    chunk: int,
    soft_cap: float,
    dropout: float = 0.0,
) -> Any:
    """ONNX's own Attention where that can say it, so that other tools can read the file."""
    from onnxscript import opset23

    settings = {"scale": scale, "is_causal": int(causal), "softcap": soft_cap}
    if sinks is None and not sliding_window and not chunk:
        if mask is not None:  # ONNX Runtime does not broadcast it over the queries
            rows = opset23.Shape(query, start=2, end=3)
            mask = opset23.Expand(
                mask, opset23.Concat(rows, opset23.Constant(value_ints=[1]), axis=0)
            )
        return opset23.Attention(query, key, value, mask, **settings)[0]
    settings |= {"left_window_size": sliding_window - 1, "chunk_size": chunk}
    return own_attention()(query, key, value, mask, sinks, **settings)


TRANSLATIONS = {torch.ops.shardwright.attention.default: as_onnx}


@dataclass(frozen=True)
class Rule:
    """Which keys a query sees."""

    mask: Tensor | None = None
    causal: bool = False
    sliding_window: int = 0
    chunk: int = 0


def closure(function: Any, like: Any) -> dict[str, Any]:
    """The variables that `function` holds, if it has the code of `like`."""
    is_alike = getattr(function, "__code__", None) is like.__code__
    return dict(inspect.getclosurevars(function).nonlocals) if is_alike else {}


def causal_rule(function: Any) -> Rule | None:
    """What one of transformers' mask functions computes, if it is causal and no more than local."""
    if function is masking_utils.causal_mask_function:
        return Rule(causal=True)
    parts = closure(function, masking_utils.and_masks()).get("mask_functions", ())
    if len(parts) != 2 or parts[1] is not masking_utils.causal_mask_function:
        return None
    if held := closure(parts[0], masking_utils.sliding_window_overlay(1)):
        return Rule(causal=True, sliding_window=held["sliding_window"])
    if held := closure(parts[0], masking_utils.chunked_overlay(1, None)):
        return Rule(causal=True, chunk=held["chunk_size"])
    return None


def plain_modules(model: torch.nn.Module) -> set[torch.nn.Module]:
    """Those of models that support some fused kernel, and so pass all of attention's settings."""
    found: set[torch.nn.Module] = set()
    for part in model.modules():  # an inner model comes later, and overrules
        if isinstance(part, PreTrainedModel):
            is_plain = any(getattr(part, backend, False) for backend in BACKENDS)
            found = found | set(part.modules()) if is_plain else found - set(part.modules())
    return found


@dataclass
class Fuser:
    modules: set[torch.nn.Module]
    may_be_padded: bool = True
    masks: list[tuple[Tensor, int, Rule]] = field(default_factory=list)  # with their versions
    local_sizes: set[int] = field(default_factory=set)

    def start(self, model: Any, positional: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        given = dict(zip(inspect.signature(model.forward).parameters, positional, strict=False))
        self.may_be_padded = (given | keywords).get("attention_mask") is not None

    def make_mask(self, usual: Callable[..., Any], *positional: Any, **given: Any) -> Any:
        mask = usual(*positional, **given)
        rule = causal_rule(given.get("mask_function"))
        offsets = given.get("q_offset"), given.get("kv_offset")
        if mask is None or rule is None or not all(type(at) is int and not at for at in offsets):
            return mask
        if rule.chunk and self.may_be_padded:  # chunks then start after each sample's padding
            return mask
        if (padding := given.get("attention_mask")) is not None:
            if padding.dim() != 2 or padding.dtype != torch.bool:
                return mask
            zero = torch.zeros((), dtype=given.get("dtype"), device=padding.device)
            rule = replace(rule, mask=zero.where(padding[:, None, None, :], -torch.inf))
        self.masks.append((mask, mask._version, rule))
        return mask

    def rule_of(self, mask: Tensor | None) -> Rule:
        known = (rule for made, age, rule in self.masks if made._version == age and made is mask)
        return next(known, Rule(mask))

    def attend(self, usual: Callable[..., Any], *positional: Any, **given: Any) -> Any:
        names = ("module", "query", "key", "value", "attention_mask")
        settings = dict(zip(names, positional, strict=False)) | given
        module, query, key, value, mask = (settings.pop(name, None) for name in names)
        scale, cap, sinks = (settings.pop(name, None) for name in ("scaling", "softcap", "s_aux"))
        rule, dropout = self.rule_of(mask), float(settings.pop("dropout", 0) or 0)
        bias = settings.pop("position_bias", None)
        others = {name for name, one in settings.items() if isinstance(one, Tensor) or one}
        if (
            module not in self.modules
            or len(positional) > len(names)
            or others - IDLE_SETTINGS
            or not isinstance(scale, int | float)
            or not all(isinstance(x, Tensor) and x.dim() == 4 for x in (query, key, value, mask))
            or (sinks is not None and sinks.shape != query.shape[1:2])
            or not (rule.causal or cap or sinks is not None)  # the usual export is as good
        ):
            return usual(*positional, **given)
        self.local_sizes |= {rule.sliding_window, rule.chunk} - {0}
        local = rule.causal, rule.sliding_window, rule.chunk
        mask = rule.mask
        if bias is not None and mask is not None and mask.dtype == torch.bool:
            mask = bias.where(mask, -torch.inf)
        elif bias is not None:
            mask = bias if mask is None else bias + mask
        if mask is not None and mask.is_floating_point() and mask.dtype != query.dtype:
            mask = mask.to(query.dtype)
        numbers = float(scale), *local, float(cap or 0), dropout
        mixed = attention(query, key, value, mask, sinks, *numbers)
        return mixed.transpose(1, 2).contiguous(), None


@contextlib.contextmanager
def fused(model: torch.nn.Module) -> Iterator[set[int]]:
    """Yields a set that gains the size of each window and chunk that the operator is given.

    The implementations are wrapped under their own names, since models test for those.
    """
    fuser = Fuser(plain_modules(model))
    attentions = modeling_utils.ALL_ATTENTION_FUNCTIONS
    masks = masking_utils.ALL_MASK_ATTENTION_FUNCTIONS
    find_usual = attentions.get_interface

    def find(name: str, default: Callable[..., Any]) -> Callable[..., Any]:
        return partial(fuser.attend, find_usual(name, default))

    makers = {name: partial(fuser.make_mask, masks[name]) for name in ("sdpa", "eager")}
    with (
        mock.patch.object(attentions, "get_interface", find),
        mock.patch.dict(masks._local_mapping, makers),
        model.register_forward_pre_hook(fuser.start, with_kwargs=True, prepend=True),
    ):
        yield fuser.local_sizes
