"""State-space layers and the gated delta rule: whole in a plan, and with transformers' results."""

from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from installed import output
from test_programs import COMMAND, check_gradients, feed, results
from torch import Tensor, nn

import shardwright
from shardwright import _mixers, _models, _scans
from shardwright._modules import Purpose

SHARED = {"vocab_size": 20, "hidden_size": 16, "num_hidden_layers": 1}
ATTENTION = {"num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 24}
DELTA = {"linear_key_head_dim": 4, "linear_value_head_dim": 6, "linear_num_key_heads": 2}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "mamba": ("selective_scan", {"state_size": 4}),
    "mamba2": (
        "state_space",
        {"state_size": 4, "num_heads": 4, "head_dim": 8, "n_groups": 2, "chunk_size": 4},
    ),
    "qwen3_5_text": (
        "delta_rule",
        {**ATTENTION, **DELTA, "linear_num_value_heads": 4, "layer_types": ["linear_attention"]},
    ),
}
TRAINING = {"cluster": "cpu:2", "dim": {"batch": 2, "sequence": 10}, "train": True}


def tiny(kind: str) -> Any:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SHARED, **MODELS[kind][1], use_cache=False)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
    return model


def position_by_position(is_delta: bool, *inputs: Tensor) -> Tensor:
    query, key, value, step, decay = inputs
    decay = decay.expand(*decay.shape[:-2], value.shape[-2], -1)
    state, found = torch.zeros(()), []
    for t in range(value.shape[-2]):
        q, k, v, s, d = (x[..., t : t + 1, :] for x in (query, key, value, step, decay))
        state = state * (d if is_delta else d * s).exp().mT
        state = state + k.mT * s * (v - is_delta * (k.mT * state).sum(-2, keepdim=True))
        found.append(q @ state)
    return torch.cat(found, -2)


@pytest.mark.parametrize("is_delta", [False, True])
@pytest.mark.parametrize("decays", [(3, 1, 1), (3, 1, 4), (2, 3, 7, 1), (2, 3, 7, 4)])
def test_chunks_match_the_recurrence(is_delta: bool, decays: tuple[int, ...]) -> None:
    torch.manual_seed(0)
    shapes = (2, 1, 7, 4), (2, 1, 7, 4), (2, 3, 7, 5), (2, 3, 7, 1), decays
    inputs = [torch.rand(shape, dtype=torch.double) for shape in shapes]
    inputs = [x.requires_grad_() for x in (*inputs[:-1], -inputs[-1])]
    found = (_scans.delta_rule if is_delta else _scans.state_space)(*inputs, 3)
    wanted, seed = position_by_position(is_delta, *inputs), torch.randn_like(found)
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, seed) for y in (found, wanted)))


@pytest.mark.parametrize("kind", MODELS)
def test_a_split_model_gives_transformers_results(kind: str, tmp_path: Path) -> None:
    model, ids = tiny(kind), torch.randint(20, (2, 10))
    file, saved = (
        _models.as_file(model, purpose=Purpose(train=True), with_weights=True),
        tmp_path / "plan.json",
    )
    plan = shardwright.plan(file.path, search="random", **TRAINING)
    assert plan.to_dict()["warnings"] == []
    assert all(row in plan.explain("*") for row in (MODELS[kind][0], "short_conv"))
    plan.verify()
    plan.save(saved)
    output(COMMAND, "run", file.path, "--plan", saved, *feed(tmp_path, (ids,)))
    logits = model(ids).logits
    (logits.square().mean() / 2).backward()
    torch.testing.assert_close(
        results(tmp_path, "output"), {"logits": logits}, rtol=1e-3, atol=1e-4
    )
    check_gradients(tmp_path, model)


class Layer(nn.Module):
    def __init__(self, scan: Any, *shapes: tuple[int, ...]) -> None:
        super().__init__()
        self.scan = scan
        self.weights = nn.ParameterList(torch.empty(shape, device="meta") for shape in shapes)

    def forward(self, x: Tensor) -> Any:
        return self.scan(*self.weights[:2], x * self.weights[2], *self.weights[3:], 64)


def test_flops_are_those_of_the_chunks_products() -> None:
    heads, length, depth, width, chunk = 8, 512, 32, 16, 64
    keys, values = (1, length, depth), (heads, length, width)
    layer = Layer(_scans.whole_state_space, keys, keys, (), (heads, length, 1), (heads, 1, 1))
    x = torch.empty(values, device="meta")
    plan = shardwright.plan(layer, example_inputs=x, cluster="h100:1", train=True)
    within = chunk * chunk * (depth + heads * width)  # the causal half of two products
    across = 2 * 2 * chunk * heads * depth * width  # into the state, and out of it
    assert plan.to_dict()["flops"] == 3 * (length // chunk) * (within + across)


@pytest.mark.parametrize("kind", ["mamba", "mamba2"])
def test_a_scan_that_is_written_out_is_warned_of(kind: str) -> None:
    program = torch.export.export(tiny(kind), (torch.ones(2, 12, dtype=torch.long),))
    (warning,) = shardwright.plan(program, cluster="cpu:1").to_dict()["warnings"]
    assert warning.startswith("The scan at")


def test_only_a_function_with_the_same_results_is_replaced() -> None:
    usual = transformers.models.mamba2.modeling_mamba2.causal_conv1d_fn

    def same(hidden_states: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Any:
        return usual(hidden_states, weight, bias, activation)

    def backwards(hidden_states: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Any:
        return usual(hidden_states, weight.flip(1), bias, activation)

    assert _mixers.replacement_of(same) is _mixers.short_conv
    assert _mixers.replacement_of(backwards) is None


def test_serving_refuses_a_scan() -> None:
    with pytest.raises(shardwright.InputError, match="carries a state along the sequence"):
        shardwright.serve(tiny("mamba2"), cluster="h100:1", dim={"batch": 1, "sequence": 8})
