"""The two models whose layers the Triton kernels are measured on. A layer's figure is that of two
layers less that of one, which leaves out the embedding and the loss."""

from typing import Any

import torch
import transformers

import shardwright
from shardwright.torch import _plans
from shardwright.torch._program import Program

COMMON = {"hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
SIZES = {"llama": {"intermediate_size": 14336}, "qwen3": {"intermediate_size": 12288}}  # both 8B
TINY = {"hidden_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
VOCABULARY = 256


def causal_attention(module: Any, q: Any, k: Any, v: Any, mask: Any, **named: Any) -> Any:
    """What transformers calls on a GPU. A trace would build a mask and repeat the heads."""
    y = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    return y.transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register("causal", causal_attention)


def build(kind: str, layers: int, is_tiny: bool = False) -> Any:
    sizes = TINY | {"intermediate_size": 48} if is_tiny else COMMON | SIZES[kind]
    config = transformers.AutoConfig.for_model(
        kind, num_hidden_layers=layers, vocab_size=VOCABULARY, use_cache=False, **sizes
    )
    dtype = torch.float32 if is_tiny else torch.bfloat16
    return transformers.AutoModelForCausalLM.from_config(
        config, dtype=dtype, attn_implementation="causal"
    )


def plan(model: Any, batch: int, length: int) -> shardwright.Plan:
    return shardwright.plan(
        model,
        cluster="h100:1",
        dim={"batch": batch, "sequence": length},
        train=True,
        loss="cross-entropy",
        recipe=f"microbatch={batch},recompute=none",
    )


def program(kind: str, layers: int, batch: int, length: int, is_tiny: bool = False) -> Program:
    with torch.device("meta"):
        return _plans.program_of(plan(build(kind, layers, is_tiny), batch, length))


def eager_step(model: Any, tokens: torch.Tensor) -> None:
    for own in model.parameters():
        own.grad = None
    logits = model(tokens).logits
    torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten()).backward()
