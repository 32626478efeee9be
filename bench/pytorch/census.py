"""Every causal language model type of the installed transformers, tiny, as a module for training.

For each type that PyTorch can trace, it asks whether the module imports with no warning, gives
PyTorch's logits and gradients in `run`, and verifies under a random plan. The run's sizes differ
from the traced ones, unless PyTorch can trace only fixed ones. The status is 1 if any result is
wrong with no warning.

    python bench/pytorch/census.py [TYPE ...] [--every N] [--results FILE]
"""

import argparse
import contextlib
import gc
import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers
from onnx import numpy_helper
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import shardwright
from shardwright import _export, _models, _native, _pretrained
from shardwright._modules import Purpose

VOCABULARY, RUN = 96, (2, 10)
# Example inputs and their dynamic shapes. A model with a tower would otherwise be given images.
TEXT_ALONE = (
    {"input_ids": torch.ones(3, 13, dtype=torch.long)},
    {"input_ids": {0: "batch", 1: "sequence"}},
)
LARGEST = 20_000_000  # parameters of a model that still counts as tiny
TOLERANCE = 2e-3  # of a tensor's largest element
QUICK_COMPILER = Path(__file__).resolve().with_name("quick-cc")
TINY = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input unpadded_vocab_size ngram_vocab_size_base "
    "encoder_hash_byte_group_vocab audio_vocab_size",
    64: "max_position_embeddings n_positions max_seq_len max_target_positions mamba_d_ssm",
    48: "intermediate_size ffn_dim n_inner decoder_ffn_dim encoder_ffn_dim ffn_hidden_size d_ff "
    "dff d_inner intermediate_size_mlp dense_intermediate_size dim_ff feed_forward_size "
    "first_dense_intermediate_size mlp_only_intermediate_size",
    32: "hidden_size d_model n_embd embed_dim emb_dim word_embed_proj_dim embedding_size "
    "embedding_dim lru_width attention_hidden_size hidden_size_global ple_embed_dim "
    "input_embedding_size output_embedding_size pronunciation_embed_dim shape_embed_dim",
    16: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "q_lora_rank kv_lora_rank expert_ffn_hidden_size moe_shared_expert_intermediate_size "
    "shared_experts_intermediate_size o_lora_rank hc_lowrank router_hidden_size index_head_dim "
    "indexer_head_dim mamba_d_head mamba_head_dim adapter_rank prompt_mid_dim "
    "index_n_heads indexer_n_heads",  # with fewer, scores tie at zero, and a top-k is arbitrary
    8: "head_dim v_head_dim qk_rope_head_dim qk_nope_head_dim kv_channels d_kv d_head state_size "
    "linear_key_head_dim linear_value_head_dim mamba_d_state hidden_size_per_layer_input "
    "linear_head_dim ssm_state_size swa_head_dim dim_head attention_head_size",
    6: "sliding_window attention_chunk_size sliding_window_size attention_window_size window_size",
    4: "num_attention_heads n_head n_heads num_heads decoder_attention_heads attention_heads "
    "encoder_attention_heads num_experts num_local_experts n_routed_experts moe_num_experts "
    "rotary_dim linear_num_key_heads linear_num_value_heads linear_num_heads mamba_n_heads "
    "mamba_num_heads swa_num_attention_heads num_decoder_attention_heads num_kv_heads "
    "num_encoder_attention_heads chunk_size mamba_chunk_size mamba_dt_rank time_step_rank "
    "zero_expert_num index_topk",
    2: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers "
    "num_key_value_heads num_experts_per_tok moe_k moe_topk num_experts_per_token n_groups "
    "swa_num_key_value_heads num_decoder_layers num_encoder_layers num_blocks o_groups "
    "n_mamba_heads hc_sinkhorn_iters num_layers_per_stack",
    1: "n_group topk_group first_k_dense_replace pad_token_id bos_token_id eos_token_id "
    "num_expert_group n_input_layers n_recurrent_layers n_output_layers",
    0: "num_kv_shared_layers",
}
SIZES = {name: size for size, names in TINY.items() for name in names.split()}
OFTEN_UNSET = "num_key_value_heads head_dim num_experts_per_tok n_routed_experts".split()
# What the table cannot say: sizes that must agree, and layers of each kind.
OWN_SETTINGS: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mamba2": {"head_dim": 16},
    "cohere_compass_text": {
        "rope_parameters": {
            "full_attention": {
                "rope_type": "default",
                "rope_theta": 1e4,
                "mrope_section": [1, 1, 2],
            }
        }
    },
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0}},
    "dory": {"num_hidden_layers": 3, "layer_types": None},
    "dots1": {"n_shared_experts": 1},
    "dots3_note_text": {
        "per_layer_config": {},
        "layer_types": ["indexed_attention"] * 2,
        "mlp_layer_types": None,
        "num_hidden_layers": 2,
    },
    "dots3_note_vision_encoder": {"adapter_in_dim": 32, "per_layer_config": {}},
    "dots3_note_audio_encoder": {"adapter_input_size": 32, "downsample_hidden_size": 8},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "kolibri1_1": {
        "num_hidden_layers": 2,
        "layer_types": ["sliding_attention", "indexed_attention"],
        "kv_source_layers": None,
        "head_dim": 16,
        "index_num_heads": 2,
    },
    "qwen4_exp_text": {
        **{"indexer_n_heads": 16, "indexer_kv_heads": 1, "indexer_head_dim": 8},
        **{"indexer_budget": 4, "indexer_compress_ratio": 2},
    },
    "reformer": {
        "axial_pos_embds_dim": [16, 16],
        "axial_pos_shape": [2, 5],
        "attn_layers": ["local", "local"],
        "local_attn_chunk_length": 5,
    },
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "num_hidden_layers": 3,
        "layers_block_type": ["mamba", "hybrid", "hybrid"],
        "attention_hidden_size": None,
    },
    "zamba2": {"attention_hidden_size": 64},
    "zaya": {"num_experts_per_tok": 1},
}


def layers_of_each_kind(given: dict[str, Any]) -> dict[str, Any]:
    """Of the settings that list something for each layer: the first layer of each kind."""
    count = given.get("num_hidden_layers")
    lists = {n: v for n, v in given.items() if isinstance(v, list) and len(v) == count}
    named = [values for values in lists.values() if isinstance(values[0], str)]
    kinds = list(zip(*named, strict=True))
    kept = sorted({0, 1} | {kinds.index(kind) for kind in kinds})
    if not named or len(kinds) < 2:
        return {}
    return {"num_hidden_layers": len(kept)} | {n: [v[i] for i in kept] for n, v in lists.items()}


def shrunk(config: Any) -> Any:
    settings, given = {}, config.to_dict()
    for name, value in given.items():
        if name in config.sub_configs and value:
            settings[name] = shrunk(getattr(config, name)).to_dict()
        elif name in SIZES and (type(value) is int or name in OFTEN_UNSET):
            settings[name] = SIZES[name]
        elif isinstance(value, float) and ("drop" in name or "jitter" in name):
            settings[name] = 0.0  # a run draws its own random numbers
    if "kv_lora_rank" in settings:  # latent attention has a key for each head
        settings["num_key_value_heads"] = SIZES["num_attention_heads"]
    if hasattr(config, "is_decoder"):
        settings["is_decoder"] = True
    settings |= layers_of_each_kind(given) | OWN_SETTINGS.get(config.model_type, {})
    return type(config)(**settings)


def build(kind: str) -> Any:
    config = shrunk(transformers.AutoConfig.for_model(kind))
    with torch.device("meta"):
        if transformers.AutoModelForCausalLM.from_config(config).num_parameters() > LARGEST:
            raise ValueError("it does not shrink")
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    with torch.no_grad():  # zeros and ones would hide a misplaced weight
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    return model.train()


def expected(model: Any, ids: torch.Tensor) -> tuple[torch.Tensor, dict[str, Any]]:
    """The logits, and the gradients of the loss that `--train` adds to them."""
    logits = model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits
    (logits.square().mean() / 2).backward()
    return logits.detach(), {name: p.grad for name, p in model.named_parameters()}


def can_be_traced(model: Any, ids: torch.Tensor) -> bool:
    """By PyTorch alone, at fixed sizes and in evaluation mode, which is the least to ask."""
    with contextlib.suppress(ValueError):  # it has no other form
        model.set_experts_implementation("batched_mm")
    with contextlib.suppress(Exception), _export.quiet():
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}
        return bool(torch.export.export(model.eval(), (), inputs))
    return False


def command(*words: str | Path, compiler: str | Path = QUICK_COMPILER) -> str:
    line, settings = [_native.find("shardwright"), *words], os.environ | {"CC": str(compiler)}
    done = subprocess.run(line, capture_output=True, text=True, env=settings)
    if done.returncode:
        said = done.stderr or done.stdout
        raise shardwright.Error(f"{words[0]}: {said.replace(str(words[1]), '')}")
    return done.stdout


def planned(model: Any, inputs: Any, shapes: Any, plan: Path) -> tuple[_models.File, list[str]]:
    """As `shardwright.plan` reads a module, but with its weights. Also gives the warnings."""
    written = _pretrained.write(model, inputs, shapes, Purpose(train=True), with_weights=True)
    file = _models.program_file("model", *written)
    dims = ["--dim", f"batch={RUN[0]}", "--dim", f"sequence={RUN[1]}"] if shapes else []
    random = ["--cluster", "cpu:2", "--search", "random", "--json", "-o", str(plan)]
    return file, json.loads(command("plan", file.path, *dims, "--train", *random))["warnings"]


def read(path: Path) -> tuple[str, torch.Tensor]:
    tensor = onnx.load_tensor(path)
    return tensor.name, torch.tensor(numpy_helper.to_array(tensor))


def differences(folder: Path, logits: torch.Tensor, gradients: dict[str, Any]) -> list[str]:
    """The names of the results that are not PyTorch's."""
    found = dict(map(read, folder.glob("grad_*.pb"))) | {"logits": read(folder / "output_0.pb")[1]}
    wanted = {name: g for name, g in gradients.items() if g is not None} | {"logits": logits}
    # A gradient that is zero in theory, as a key's bias has, is only rounding.
    floor = 1e-4 * max(g.abs().max() for g in gradients.values() if g is not None)
    return [
        name
        for name in sorted(found.keys() | wanted.keys())
        for want in [wanted.get(name, torch.zeros(()))]
        if name not in found
        or not (found[name] - want).abs().max() <= TOLERANCE * max(want.abs().max(), floor)
    ]


def examine(kind: str, folder: Path) -> tuple[str, str]:
    """An outcome, and its cause."""
    ids = torch.randint(VOCABULARY, RUN, generator=torch.Generator().manual_seed(0))
    ids[0, 3] = SIZES["pad_token_id"]
    try:
        model = build(kind)
        logits, gradients = expected(model, ids)
    except Exception as error:  # transformers can fail in any way
        return "not built", repr(error)
    onnx.save_tensor(numpy_helper.from_array(ids.numpy()), folder / "input_0.pb")
    plan, note, doubts = folder / "plan.json", "", None
    try:
        try:
            file, doubts = planned(model, *TEXT_ALONE, plan)
        except shardwright.Error as error:
            note = f"at fixed sizes only: {error}"
            file, doubts = planned(model, {"input_ids": ids}, None, plan)
        command("run", file.path, "--train", "--inputs", folder, "--outputs", folder / "out")
        if wrong := differences(folder / "out", logits, gradients):
            cause = f"{len(wrong)} differ, as {wrong[0]}"
            told = [doubt for doubt in doubts if "gradient" in doubt]
            return ("warned", f"{cause}: {told[0]}") if told else ("WRONG", cause)
        command("verify", file.path, "--plan", plan, compiler="none")  # the run had the kernels
    except shardwright.Error as error:
        is_traced = doubts is not None or can_be_traced(model, ids)
        return "refused" if is_traced else "not traced", str(error)
    return ("warned", f"right, but: {doubts[0]}") if doubts else ("passed", note)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("types", nargs="*", default=sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES))
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take each Nth type")
    parser.add_argument(
        "--results",
        type=Path,
        metavar="FILE",
        help="keep outcomes in this JSON file, and skip the types that it has",
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)
    gc.freeze()  # each collection would walk all that was imported
    known = {}
    if options.results and options.results.exists():
        known = json.loads(options.results.read_text())
    outcomes = []
    for kind in options.types[:: options.every]:
        if kind not in known:
            with tempfile.TemporaryDirectory() as folder:
                known[kind] = examine(kind, Path(folder))
            if options.results:
                options.results.write_text(json.dumps(known, indent=1))
        outcome, cause = known[kind]
        outcomes.append(outcome)
        print(f"{kind:28}{outcome:12}{' '.join(cause.split())[:200]}", flush=True)
    gc.unfreeze()
    traced = sum(not outcome.startswith("not ") for outcome in outcomes)
    print(", ".join(f"{outcomes.count(o)} {o}" for o in sorted(set(outcomes))))
    print(f"{outcomes.count('passed')} passed of the {traced} that PyTorch traced")
    return int("WRONG" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
