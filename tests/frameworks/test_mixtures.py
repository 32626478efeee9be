"""The mixtures of experts of transformers, split by expert, give PyTorch's logits and gradients."""

import numpy as np
import onnx
import pytest
import torch
import transformers
from installed import SHARDWRIGHT, output
from onnx import numpy_helper
from test_programs import check_gradients, feed, results

import shardwright
from shardwright import _experts, _models, _modules, _pretrained

SIZES = {
    "vocab_size": 48,
    "hidden_size": 16,
    "intermediate_size": 12,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_experts_per_tok": 2,
    "initializer_range": 0.3,
}
CONFIGS = {
    "mixtral": transformers.MixtralConfig(
        **SIZES,
        num_local_experts=4,
        hidden_act="gelu",
        output_router_logits=True,
        router_aux_loss_coef=0.5,
    ),
    "qwen3": transformers.Qwen3MoeConfig(
        **SIZES, num_experts=4, moe_intermediate_size=6, norm_topk_prob=True, head_dim=8
    ),
    "deepseek": transformers.DeepseekV3Config(
        **SIZES | {"num_hidden_layers": 2},
        first_k_dense_replace=1,
        n_routed_experts=8,
        n_group=2,
        topk_group=1,
        moe_intermediate_size=6,
        q_lora_rank=8,
        kv_lora_rank=8,
        qk_rope_head_dim=4,
        qk_nope_head_dim=4,
        v_head_dim=8,
    ),
    "gpt-oss": transformers.GptOssConfig(
        **SIZES, num_local_experts=4, head_dim=8, swiglu_limit=1.0
    ),
}


def read(folder, kind):
    tensors = map(onnx.load_tensor, sorted(folder.glob(f"{kind}_*.pb")))
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}


@pytest.mark.parametrize("name", CONFIGS)
def test_logits_and_gradients_are_pytorchs(name, tmp_path):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        CONFIGS[name], experts_implementation="eager"
    ).eval()
    for key, tensor in model.state_dict().items():
        if "bias" in key:
            tensor.normal_(std=0.3)
    tokens, parameters = torch.randint(48, (4, 6)), dict(model.named_parameters())
    is_balanced = name == "mixtral"  # it trains on its own loss, with the load-balancing term
    inputs = {"input_ids": tokens} | ({"labels": tokens.flip(0)} if is_balanced else {})
    proto = _pretrained.trace(model, inputs)
    assert model.config._experts_implementation == "eager"
    for weight in (value for value in proto.graph.input if value.name in parameters):
        values = parameters[weight.name].detach().numpy()
        proto.graph.initializer.append(numpy_helper.from_array(values, weight.name))
    path, plan = tmp_path / "model.onnx", tmp_path / "plan.json"
    onnx.save(proto, path)
    for i, tensor in enumerate(inputs.values()):
        onnx.save_tensor(numpy_helper.from_array(tensor.numpy()), tmp_path / f"input_{i}.pb")

    job = "--cluster cpu:2 --train --recipe dp=2,ep=2,microbatch=2 -o"
    assert "Warning" not in output(*SHARDWRIGHT, "plan", path, job, plan)
    assert output(*SHARDWRIGHT, "explain", plan).count(": routed_mlp") == 1
    folders = ["--inputs", tmp_path, "--outputs", tmp_path]
    output(*SHARDWRIGHT, "run", path, "--plan", plan, *folders)

    result = model(**inputs)
    (result.loss if is_balanced else result.logits.square().mean() / 2).backward()
    logits = [*read(tmp_path, "output").values()][2 if is_balanced else 0]  # after the two losses
    np.testing.assert_allclose(logits, result.logits.detach(), atol=1e-4)
    gradients = read(tmp_path, "grad")
    assert gradients.keys() == parameters.keys()
    for key, parameter in parameters.items():
        np.testing.assert_allclose(gradients[key], parameter.grad, atol=2e-5, err_msg=key)


def test_without_labels_the_load_balancing_loss_is_left_out_with_a_warning():
    model = transformers.MixtralForCausalLM(CONFIGS["mixtral"])
    with _experts.logits_first(model, has_labels=False) as warnings:
        assert next(iter(model(torch.ones(1, 2, dtype=torch.long)))) == "logits"
    assert "load-balancing" in warnings["output_router_logits"]
    assert model.config.output_router_logits


def balanced(name):
    """Between them: a shared expert with a gate, a dense layer, and grouped sigmoid routing."""
    torch.manual_seed(0)
    balance = {"output_router_logits": True, "router_aux_loss_coef": 0.5, "use_cache": False}
    config = CONFIGS.get(name) or transformers.Qwen2MoeConfig(
        **SIZES | {"num_hidden_layers": 2} | balance,
        mlp_only_layers=[0],
        num_experts=4,
        moe_intermediate_size=6,
        shared_expert_intermediate_size=10,
    )
    return transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")


@pytest.mark.parametrize("name", ["qwen2", "deepseek"])
def test_a_modules_own_loss_trains_as_in_pytorch(name, tmp_path):
    model, tokens = balanced(name), torch.randint(48, (4, 6))
    mask = torch.arange(6) < torch.tensor([[6], [2], [5], [6]])  # the balance counts only these
    labels = tokens.masked_fill(~mask, -100)
    inputs = {"input_ids": tokens, "attention_mask": mask.long(), "labels": labels}
    file = _models.as_file(model, inputs, None, True, _modules.Purpose(train=True))
    job = "--cluster cpu:2 --train --recipe dp=2,ep=2,microbatch=2 -o"
    assert "Warning" not in output(*SHARDWRIGHT, "plan", file.path, job, tmp_path / "plan.json")
    folders = feed(tmp_path, tuple(inputs.values()))
    output(*SHARDWRIGHT, "run", file.path, "--plan", tmp_path / "plan.json", *folders)
    result = model(**inputs)
    result.loss.backward()
    assert name == "deepseek" or result.aux_loss > 1
    torch.testing.assert_close(results(tmp_path, "output")["loss"], result.loss)
    check_gradients(tmp_path, model)
    with pytest.raises(shardwright.InputError, match="one number and no logits"):
        shardwright.plan(file.path, cluster="cpu:1", train=True, loss="cross-entropy")


class LeavesTheSumToItsCaller(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = balanced("mixtral")
        self.inner.set_experts_implementation("batched_mm")

    def forward(self, tokens):
        result = self.inner(tokens, use_cache=False)
        return result.logits, result.aux_loss


def test_a_balancing_term_apart_from_the_loss_gets_a_warning():
    tokens = torch.randint(48, (2, 6))
    file = _models.as_file(LeavesTheSumToItsCaller(), (tokens,))
    for loss, cause in ((None, "is taken for the loss"), ("cross-entropy", "no part of the loss")):
        (warning,) = shardwright.plan(file.path, cluster="cpu:1", train=True, loss=loss).warnings
        assert cause in warning
    plan = shardwright.plan(balanced("mixtral"), (tokens,), cluster="cpu:1", train=True)
    assert "no load-balancing loss" in " ".join(plan.warnings)
