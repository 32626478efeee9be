"""Windows, chunks, soft caps, sinks and unequal widths, against PyTorch's eager attention."""

import json

import numpy as np
import onnx
import pytest
import torch
import transformers
from installed import SHARDWRIGHT, output
from onnx import numpy_helper
from test_programs import check_gradients, feed, results

import shardwright
from shardwright import _attention, _models, _pretrained

BATCH, SEQUENCE, WINDOW = 2, 12, 5
SIZES = {
    "vocab_size": 31,
    "hidden_size": 16,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 4,
    "pad_token_id": None,
}
SERVICE = "--cluster cpu:1 --dim batch=1 --dim sequence=500 --json"
LOCAL = {"sliding_window": WINDOW}
# Its rotary embedding is complex, which PyTorch cannot export to ONNX.
CHUNKED = {
    "attention_chunk_size": WINDOW,
    "layer_types": ["chunked_attention"],
    "no_rope_layers": [0],
}
LATENT = {"q_lora_rank": 6, "kv_lora_rank": 6, "qk_rope_head_dim": 4, "qk_nope_head_dim": 4}
FAMILIES = {
    "mistral": LOCAL,
    "gemma2": LOCAL | {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 2},
    "gemma3_text": LOCAL
    | {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]},
    "gpt_oss": LOCAL | {"num_local_experts": 2, "num_experts_per_tok": 2},
    "deepseek_v3": LATENT | {"v_head_dim": 6, "num_key_value_heads": 4},
    "llama4_text": CHUNKED | {"moe_layers": [], "intermediate_size_mlp": 8},
}


def build(family, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    if family == "gpt_oss":  # only its attention is at issue
        model.model.layers[0].mlp = NoExperts()
    return model.eval()


class NoExperts(torch.nn.Module):
    def forward(self, x):
        return x.tanh(), None


def save_with_weights(proto, model, path):
    weights = dict(model.named_parameters(remove_duplicate=False))
    for value in [value for value in proto.graph.input if value.name in weights]:
        stored = numpy_helper.from_array(weights[value.name].detach().numpy(), value.name)
        proto.graph.initializer.append(stored)
        proto.graph.value_info.append(value)
        proto.graph.input.remove(value)
    onnx.save(proto, path)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_gradients_match_eager_attention(family, tmp_path):
    model = build(family, **FAMILIES[family], tie_word_embeddings=False)
    inputs = {"input_ids": torch.randint(31, (BATCH, SEQUENCE))}
    labels = torch.randint(31, (BATCH, SEQUENCE))
    if family != "llama4_text":
        inputs["attention_mask"] = torch.ones(BATCH, SEQUENCE, dtype=torch.long)
        inputs["attention_mask"][0, 3] = inputs["attention_mask"][1, -2:] = 0
    proto = _pretrained.trace(model, inputs)
    assert not [entry for entry in proto.graph.metadata_props if "warning" in entry.key]
    assert "Softmax" not in {node.op_type for node in proto.graph.node}
    path, out = tmp_path / "model.onnx", tmp_path / "out"
    save_with_weights(proto, model, path)
    for i, tensor in enumerate([*inputs.values(), labels]):
        onnx.save_tensor(numpy_helper.from_array(tensor.numpy()), tmp_path / f"input_{i}.pb")
    job = "--train --loss cross-entropy"
    output(*SHARDWRIGHT, "run", path, "--inputs", tmp_path, "--outputs", out, job)

    logits = model(**inputs, use_cache=False).logits
    torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten()).backward()
    found = numpy_helper.to_array(onnx.load_tensor(out / "output_0.pb"))
    np.testing.assert_allclose(found, logits.detach(), atol=1e-4)
    gradients = {one.name: one for one in map(onnx.load_tensor, out.glob("grad_*.pb"))}
    for name, weight in model.named_parameters():
        if weight.grad is not None:
            found = numpy_helper.to_array(gradients[name])
            np.testing.assert_allclose(found, weight.grad, atol=1e-4, err_msg=name)
    with _attention.fused(model), torch.no_grad():
        traced = model(**inputs, use_cache=False).logits
    torch.testing.assert_close(traced, logits, atol=1e-4, rtol=0)


def test_packed_documents_train_as_each_would_alone(tmp_path):
    model = build("gemma3_text", **FAMILIES["gemma3_text"] | {"sliding_window": 3})
    ids, labels = torch.randint(31, (2, BATCH, SEQUENCE))
    file, plan = _models.as_file(model, (ids,), with_weights=True), tmp_path / "plan.json"
    job = "--cluster cpu:2 --train --loss cross-entropy --document 5 --recipe cp=2 -o"
    output(*SHARDWRIGHT, "plan", file.path, job, plan)
    output(*SHARDWRIGHT, "run", file.path, "--plan", plan, *feed(tmp_path, (ids, labels)))
    logits = torch.cat([model(part, use_cache=False).logits for part in ids.split(5, 1)], 1)
    torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten()).backward()
    torch.testing.assert_close(results(tmp_path, "output")["logits"], logits, atol=1e-4, rtol=0)
    check_gradients(tmp_path, model)


def test_padded_chunks_keep_their_mask_and_say_so():
    model = build("llama4_text", **FAMILIES["llama4_text"])
    ids, mask = torch.randint(31, (BATCH, SEQUENCE)), torch.ones(BATCH, SEQUENCE, dtype=torch.long)
    plan = shardwright.plan(model, {"input_ids": ids, "attention_mask": mask}, cluster="cpu:1")
    assert "attention_chunk_size=5 is estimated as full attention" in " ".join(plan.warnings)


def test_a_padding_mask_takes_no_memory_for_each_pair():
    model, sizes = build("llama"), {0: "batch", 1: "sequence"}
    inputs = {name: torch.ones(3, 7, dtype=torch.long) for name in ("input_ids", "attention_mask")}
    plan = shardwright.plan(
        model,
        inputs,
        dynamic_shapes=dict.fromkeys(inputs, sizes),
        cluster="cpu:1",
        dim={"batch": 1, "sequence": 8192},
        train=True,
    )
    assert plan.peak_memory_bytes < 8192**2


def test_a_window_bounds_flops_memory_and_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_CACHE", str(tmp_path / "cache"))
    window, heads, width = 64, SIZES["num_attention_heads"], SIZES["head_dim"]
    transformers.MistralConfig(**SIZES, sliding_window=window).save_pretrained(tmp_path)
    lengths = 4096, 8192
    jobs = [{"cluster": "cpu:1", "dim": {"batch": 1, "sequence": length}} for length in lengths]
    short, long = (shardwright.plan(tmp_path, train=True, **job) for job in jobs)
    assert not long.warnings
    assert long.peak_memory_bytes <= 2 * short.peak_memory_bytes
    # All else grows with the length, but the first window's rows see half as many keys.
    assert long.flops - 2 * short.flops == pytest.approx(6 * heads * 2 * width * window**2 / 2)
    served = json.loads(output(*SHARDWRIGHT, "serve", tmp_path, SERVICE))
    assert served["cache_bytes"] == 2 * window * SIZES["num_key_value_heads"] * width * 4


def test_serving_caches_only_the_latents(tmp_path):
    transformers.AutoConfig.for_model(
        "deepseek_v3", **SIZES | FAMILIES["deepseek_v3"]
    ).save_pretrained(tmp_path)
    served = json.loads(output(*SHARDWRIGHT, "serve", tmp_path, SERVICE, "--generate 12"))
    assert not served["warnings"]
    assert served["cache_bytes"] == 512 * (LATENT["kv_lora_rank"] + LATENT["qk_rope_head_dim"]) * 4


def test_serving_warns_of_a_latent_cache_that_it_counts_whole(tmp_path):
    """An export to ONNX writes the keys' two parts by scatters."""
    model = build("deepseek_v3", **FAMILIES["deepseek_v3"])
    onnx.save(_pretrained.trace(model), path := tmp_path / "model.onnx")
    (warning,) = json.loads(output(*SHARDWRIGHT, "serve", path, SERVICE))["warnings"]
    assert "looks latent" in warning
