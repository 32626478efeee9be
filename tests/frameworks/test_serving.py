"""Caches of today's decoders, beside transformers' own; and launch commands, beside the engines'
definitions of their options."""

import ast
import json
import re
import shlex

import pytest
import torch
from installed import ROOT, SHARDWRIGHT, output
from test_any_plan import DECODERS, pretrained

import shardwright

SOURCES = ROOT / "build/frameworks/engines"
JOB = {"cluster": "h100:1", "concurrency": 1, "generate": 1}


def cached_elements(cache):
    def count(value):
        if isinstance(value, dict):
            return sum(map(count, value.values()))
        return value.numel() if torch.is_tensor(value) and value.ndim > 1 else 0

    return sum(count(vars(layer)) for layer in cache.layers)


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt_oss", "mamba2", "qwen3_next"])
def test_a_cache_is_the_size_of_that_in_transformers(kind):
    """Its windowed layers keep one position fewer, since they add the new one as they read."""
    model = pretrained(kind, **DECODERS[kind]).eval()
    with torch.no_grad():
        result = model(torch.ones(1, 16, dtype=torch.long), use_cache=True)
    cache = result.get("past_key_values", result.get("cache_params"))
    windows = sum(getattr(layer, "is_sliding", False) for layer in cache.layers)
    wanted = 4 * (cached_elements(cache) + windows * 2 * 2 * 8) / 16
    found = shardwright.serve(model, dim={"sequence": 15}, **JOB)
    assert found.cache_bytes_per_token == pytest.approx(wanted, abs=0.5)
    assert found.weight_bytes == 4 * model.num_parameters()


def test_a_latent_cache_is_whole_on_each_device_unless_attention_has_replicas():
    job = {
        "cluster": "h200:8",
        "dim": {"sequence": 4000},
        "concurrency": 64,
        "dtype": "bf16",
        "weights": "fp8",
    }
    split, replicated = (
        shardwright.serve(ROOT / "examples/configs/deepseek-v3", recipe=recipe, **job)
        for recipe in ("tp=8", "dp=8,ep=8")
    )
    assert split.cache_bytes_per_token == 61 * (512 + 64) * 2
    each = [own.cache_bytes / own.largest_batch for own in (split, replicated)]
    assert each[0] == pytest.approx(8 * each[1], rel=0.03)


def vllm_options():
    text = (SOURCES / "vllm/engine/arg_utils.py").read_text()
    return set(re.findall(r'add_argument\(\s*"(--[\w-]+)"', text)), (
        SOURCES / "vllm/config/cache.py"
    ).read_text()


def sglang_options():
    text = "".join(path.read_text() for path in (SOURCES / "sglang/srt/arg_groups").glob("*/*.py"))
    return {
        "--" + name.replace("_", "-") for name in re.findall(r"^    (\w+): A\[", text, re.M)
    }, text


@pytest.mark.parametrize(
    ("engine", "options"), [("vllm", vllm_options), ("sglang", sglang_options)]
)
def test_the_engine_defines_every_flag_of_its_script(engine, options, tmp_path):
    path, (known, choices) = tmp_path / "service.json", options()
    job = {"cluster": "h100:2x8", "dim": {"sequence": 100}, "cache": "fp8", "speculate": "2:0.5"}
    model = ROOT / "examples/mixtral-8x7b.onnx.gz"
    shardwright.serve(model, for_=engine, recipe="dp=2,tp=4,pp=2,ep=8", output=path, **job)
    saved = json.loads(path.read_text())
    saved["pools"] = [saved["pools"][0] | {"role": role} for role in ("prefill", "decode")]
    path.write_text(json.dumps(saved))
    output(*SHARDWRIGHT, "export", path, f"--to {engine} -o", tmp_path / "launch.sh")
    script = (tmp_path / "launch.sh").read_text()
    flags, words = set(re.findall(r"--[\w-]+", script)), shlex.split(script, comments=True)
    assert len(flags) > 12 and flags <= known
    assert f'"{words[words.index("--kv-cache-dtype") + 1]}"' in choices


def sglangs_limits(context, reserved):
    """Its own function, cut out of a module that needs a GPU's packages."""
    tree = ast.parse((SOURCES / "sglang/srt/managers/utils.py").read_text())
    name, scope = "get_request_length_limits", {}
    tree.body = [node for node in tree.body if getattr(node, "name", "") == name]
    exec(compile(tree, name, "exec"), scope)
    return scope[name](context, 10**9, dllm_block_size=0, num_reserved_tokens=reserved)


@pytest.mark.parametrize(("drafting", "reserved"), [({}, 0), ({"speculate": "3:0.5"}, 4)])
def test_sglang_admits_the_planned_prompt_and_no_longer(drafting, reserved, tmp_path):
    (tmp_path / "trace.csv").write_text("input_tokens,output_tokens\n100,1\n")
    path = tmp_path / "service.json"
    job = {"cluster": "h100:1", "concurrency": 1, "trace": tmp_path / "trace.csv"} | drafting
    shardwright.serve(ROOT / "examples/llama-3-8b.onnx.gz", for_="sglang", output=path, **job)
    output(*SHARDWRIGHT, "export", path, "--to sglang -o", tmp_path / "launch.sh")
    context = re.search(r"--context-length (\d+)", (tmp_path / "launch.sh").read_text())[1]
    assert sglangs_limits(int(context), reserved)[1] == 100
