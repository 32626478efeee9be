"""Stored weights: what the program packs, and what a configuration says that it stores."""

import json

import bitsandbytes
import peft
import pytest
import torch
import transformers
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor

import shardwright
from shardwright.torch._program import Storage, kernel

# A block, its bytes, and the largest error as a share of the block's largest weight.
TYPES = {
    "fp8": (128, 130, 1 / 16),
    "int8": (128, 130, 1 / 120),
    "int4": (128, 68, 1 / 14),
    "nf4": (64, 36, 0.16),
    "mxfp4": (32, 17, 1 / 4),
    "nvfp4": (16, 9, 0.19),
}
HIDDEN, FFN, VOCABULARY = 256, 512, 64
ATTENTION, MLP = 4 * HIDDEN**2, 3 * HIDDEN * FFN
SIZES = {"hidden_size": HIDDEN, "intermediate_size": FFN, "vocab_size": VOCABULARY}
SIZES |= {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 4}
JOB = {"cluster": "h100:1", "dim": {"batch": 1, "sequence": 8}, "dtype": "bf16"}


def round_trip(name, x, dim):
    storage = Storage(name, TYPES[name][0], dim)
    packed = torch.empty(storage.packed_shape(x.shape), dtype=torch.uint8)
    storage.pack(x, packed, x.device)
    assert packed.numel() * storage.block == x.numel() * TYPES[name][1]
    return storage.widen(packed, x.shape, x.dtype)


def weights():
    x = 0.03 * torch.randn(6, 384, generator=torch.Generator().manual_seed(0))
    x[1] = 0
    return x


@pytest.mark.parametrize("name", TYPES)
def test_a_block_comes_back_within_its_types_error_along_any_dimension(name, monkeypatch):
    x, (block, _, error) = weights(), TYPES[name]
    found = round_trip(name, x, 1)
    errors, largest = (own.view(-1, block).abs().amax(1) for own in (found - x, x))
    assert errors.any() and (errors <= error * largest).all()
    monkeypatch.setattr(kernel, "TILE", 500)
    turned = round_trip(name, x.view(2, 3, -1).mT, 1)
    assert torch.equal(turned.mT.flatten(0, 1), found)


def test_values_are_those_of_the_libraries_own_tensors():
    x = weights().bfloat16()
    layer = bitsandbytes.nn.Params4bit(x, False, compress_statistics=False, quant_type="nf4").to(
        "cpu"
    )
    wanted = {
        "nf4": bitsandbytes.functional.dequantize_4bit(layer.data, layer.quant_state),
        "mxfp4": MXTensor.to_mx(x, torch.float4_e2m1fn_x2, 32).dequantize(x.dtype),
        "nvfp4": NVFP4Tensor.to_nvfp4(x, per_tensor_scale=torch.tensor(2.0**-6)).dequantize(
            x.dtype
        ),
    }
    for name, values in wanted.items():
        assert torch.equal(round_trip(name, x, 1), values), name


def group(targets, **weights):
    return {"targets": targets, "weights": weights}


def compressed(*groups, **more):
    named = {f"group_{i}": own for i, own in enumerate(groups)}
    return {"quant_method": "compressed-tensors", "config_groups": named, **more}


def folder_of(path, kind="llama", **settings):
    path.mkdir(exist_ok=True)
    (path / "config.json").write_text(json.dumps({"model_type": kind, **SIZES, **settings}))
    return path


def weight_bytes(plan):
    return next(line.bytes for line in plan.peak_memory_by_kind if line.kind == "parameters")


# With the bits of each weight of attention, and of the MLP, as their checkpoints have them.
@pytest.mark.parametrize(
    ("settings", "attention", "mlp"),
    [
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, 4 + 20 / 128, 4 + 20 / 128),
        (
            {
                "quant_method": "awq",
                "group_size": 64,
                "modules_to_not_convert": ["down_proj", "up_proj", "gate_proj"],
            },
            4 + 20 / 64,
            16,
        ),
        ({"quant_method": "gptq", "bits": 8, "dynamic": {"-:.*attn.*": {}}}, 16, 8 + 24 / 128),
        ({"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}, 4.5, 4.5),
        (
            {
                "quant_method": "bitsandbytes",
                "load_in_4bit": True,
                "bnb_4bit_use_double_quant": True,
            },
            4.127,
            4.127,
        ),
        (
            {"quant_method": "fp8", "weight_block_size": [128, 128]},
            8 + 32 / 128**2,
            8 + 32 / 128**2,
        ),
        (
            compressed(
                group(["Linear"], num_bits=4, type="float", group_size=16), ignore=["re:.*mlp"]
            ),
            4.5,
            16,
        ),
        (
            compressed(
                group(["Linear"], num_bits=4, group_size=128), group(["re:.*attn"], num_bits=8)
            ),
            8 + 16 / HIDDEN,
            4.125,
        ),
    ],
)
def test_a_quantization_config_is_obeyed(settings, attention, mlp, tmp_path):
    plan = shardwright.plan(folder_of(tmp_path, quantization_config=settings), **JOB)
    wide = 2 * (2 * VOCABULARY + 3) * HIDDEN
    assert not plan.warnings
    assert weight_bytes(plan) == pytest.approx(
        wide + (ATTENTION * attention + MLP * mlp) / 8, rel=1e-3
    )


def test_mxfp4_is_for_the_experts_alone(tmp_path):
    sizes = {"num_local_experts": 4, "num_experts_per_tok": 2}
    plain, narrow = (
        shardwright.plan(folder_of(tmp_path, "gpt_oss", **sizes, **more), **JOB)
        for more in ({}, {"quantization_config": {"quant_method": "mxfp4"}})
    )
    assert weight_bytes(plain) - weight_bytes(narrow) == pytest.approx(4 * MLP * (16 - 4.25) / 8)


def test_a_program_refuses_a_way_of_storing_that_it_would_price_wrongly(tmp_path):
    folder = folder_of(tmp_path, quantization_config={"quant_method": "awq"})
    job = JOB | {"train": True, "loss": "cross-entropy", "lora": 4}
    with pytest.raises(shardwright.UnmetError, match="with a --weights"):
        shardwright.plan(folder, **job).export("torch-program", tmp_path / "program.py")
    shardwright.plan(folder, **job, weights="int4").export("torch-program", tmp_path / "program.py")


def test_a_folder_of_adapters_is_read_with_the_model_that_it_names(tmp_path):
    base = folder_of(tmp_path / "base")
    config = peft.LoraConfig(r=4, target_modules=["v_proj", "up_proj"], rank_pattern={"up_proj": 2})
    model = transformers.LlamaForCausalLM(transformers.AutoConfig.from_pretrained(base))
    model = peft.get_peft_model(model, config)
    model.save_pretrained(tmp_path / "adapters")
    job = JOB | {"train": True, "loss": "cross-entropy"}
    plan = shardwright.plan(tmp_path / "adapters", **job)
    assert (plan.trainable_parameters, plan.parameters) == model.get_nb_trainable_parameters()
    with pytest.raises(shardwright.InputError, match="has adapters already"):
        shardwright.plan(tmp_path / "adapters", lora=4, **job)
