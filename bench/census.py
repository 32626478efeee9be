"""Every causal language model type of the installed transformers, tiny, through torch.export.

For each type that PyTorch can trace, it asks whether the program imports with no warning, gives
PyTorch's logits and gradients in `run`, and verifies under a random plan. The run's sizes differ
from the traced ones. The status is 1 if any result is wrong with no warning.

    python bench/census.py [TYPE ...] [--every N]
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

sys.path.pop(0)  # transformers would take our kernels.py for the package of that name

import onnx
import torch
import transformers
from onnx import numpy_helper
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import shardwright
from shardwright import _models, _native

VOCABULARY, TRACED, RUN = 96, (3, 13), (2, 10)
LARGEST = 20_000_000  # parameters of a model that still counts as tiny
TOLERANCE = 2e-3  # of a tensor's largest element
TINY = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input",
    64: "max_position_embeddings n_positions max_seq_len max_target_positions",
    48: "intermediate_size ffn_dim n_inner decoder_ffn_dim encoder_ffn_dim ffn_hidden_size d_ff "
    "dff d_inner intermediate_size_mlp dense_intermediate_size",
    32: "hidden_size d_model n_embd embed_dim emb_dim word_embed_proj_dim embedding_size",
    16: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "q_lora_rank kv_lora_rank expert_ffn_hidden_size",
    8: "head_dim v_head_dim qk_rope_head_dim qk_nope_head_dim kv_channels d_kv d_head state_size "
    "linear_key_head_dim linear_value_head_dim mamba_d_state hidden_size_per_layer_input",
    6: "sliding_window attention_chunk_size",
    4: "num_attention_heads n_head n_heads num_heads decoder_attention_heads attention_heads "
    "encoder_attention_heads num_experts num_local_experts n_routed_experts moe_num_experts "
    "rotary_dim linear_num_key_heads linear_num_value_heads",
    2: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers "
    "num_key_value_heads num_experts_per_tok moe_k moe_topk",
    1: "n_group topk_group first_k_dense_replace pad_token_id bos_token_id eos_token_id",
}
SIZES = {name: size for size, names in TINY.items() for name in names.split()}


def shrunk(config: Any) -> Any:
    settings = {}
    for name, value in config.to_dict().items():
        if name in config.sub_configs and value:
            settings[name] = shrunk(getattr(config, name)).to_dict()
        elif name in SIZES and (type(value) is int or name == "num_key_value_heads"):
            settings[name] = SIZES[name]
    if "kv_lora_rank" in settings:  # latent attention has a key for each head
        settings["num_key_value_heads"] = SIZES["num_attention_heads"]
    if hasattr(config, "is_decoder"):
        settings["is_decoder"] = True
    return type(config)(**settings)


class Logits(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> Any:
        mask = torch.ones_like(input_ids)
        return self.model(input_ids=input_ids, attention_mask=mask, use_cache=False).logits


def build(kind: str) -> Any:
    config = shrunk(transformers.AutoConfig.for_model(kind))
    with torch.device("meta"):
        if transformers.AutoModelForCausalLM.from_config(config).num_parameters() > LARGEST:
            raise ValueError("it does not shrink")
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    with contextlib.suppress(ValueError):  # it has no other form
        model.set_experts_implementation("batched_mm")
    with torch.no_grad():  # zeros and ones would hide a misplaced weight
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    return Logits(model).eval()


def expected(model: Any, ids: torch.Tensor) -> tuple[torch.Tensor, dict[str, Any]]:
    """The logits, and the gradients of the loss that `--train` adds to them."""
    logits = model(ids)
    (logits.square().mean() / 2).backward()
    return logits.detach(), {name: p.grad for name, p in model.named_parameters()}


def trace(model: Any) -> tuple[Any, bool]:
    """With symbolic sizes if PyTorch can, and else for those of the run."""
    free = torch.export.Dim.DYNAMIC
    with contextlib.suppress(Exception):
        ids = torch.ones(TRACED, dtype=torch.long)
        return torch.export.export(model, (ids,), dynamic_shapes=({0: free, 1: free},)), True
    return torch.export.export(model, (torch.ones(RUN, dtype=torch.long),)), False


def command(*words: str | Path) -> str:
    done = subprocess.run([_native.find("shardwright"), *words], capture_output=True, text=True)
    if done.returncode:
        raise shardwright.Error(f"{words[0]}: {done.stderr.replace(str(words[1]), '')}")
    return done.stdout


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
    stage = "not built"
    try:
        model = build(kind)
        logits, gradients = expected(model, ids)
        stage = "not traced"
        program, is_symbolic = trace(model)
    except Exception as error:  # transformers and PyTorch can fail in any way
        return stage, repr(error)
    onnx.save_tensor(numpy_helper.from_array(ids.numpy()), folder / "input_0.pb")
    dims = ["--dim", f"batch={RUN[0]}", "--dim", f"sequence={RUN[1]}"] if is_symbolic else []
    plan = folder / "plan.json"
    try:
        file = _models.as_file(program, with_weights=True)
        random = ["--cluster", "cpu:2", "--search", "random", "--json", "-o", str(plan)]
        doubts = json.loads(command("plan", file.path, *dims, "--train", *random))["warnings"]
        command("run", file.path, "--train", "--inputs", folder, "--outputs", folder / "out")
        if wrong := differences(folder / "out", logits, gradients):
            return "warned" if doubts else "WRONG", f"{len(wrong)} differ, as {wrong[0]}"
        command("verify", file.path, "--plan", plan)
    except shardwright.Error as error:
        return "refused", str(error)
    return ("warned", f"right, but: {doubts[0]}") if doubts else ("passed", "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("types", nargs="*", default=sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES))
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take each Nth type")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    outcomes = []
    for kind in options.types[:: options.every]:
        with tempfile.TemporaryDirectory() as folder:
            outcome, cause = examine(kind, Path(folder))
        outcomes.append(outcome)
        print(f"{kind:28}{outcome:12}{' '.join(cause.split())[:200]}", flush=True)
    traced = sum(not outcome.startswith("not ") for outcome in outcomes)
    print(", ".join(f"{outcomes.count(o)} {o}" for o in sorted(set(outcomes))))
    print(f"{outcomes.count('passed')} passed of the {traced} that PyTorch traced")
    return int("WRONG" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
