"""Vision-language models, encoder-decoders and diffusion transformers, against PyTorch."""

import json

import pytest
import torch
import transformers
from installed import complaint, output
from test_programs import COMMAND, check_gradients, feed, results
from torch import nn
from torch.nn import functional as F

import shardwright
from shardwright import _models, _modules

BATCH, SEQUENCE, IMAGE = 4, 22, 30
TEXT = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 2, "vocab_size": 32}
TEXT |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}
TEXT |= {"bos_token_id": 0, "eos_token_id": 0}
ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 100, "mrope_section": [2, 1, 1]}}
TOWER = {"hidden_size": 16, "intermediate_size": 8, "patch_size": 2}
PACKED = TOWER | {"depth": 3, "num_heads": 2, "out_hidden_size": 16}
WHOLE = TOWER | {"num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 4}
CONFIGS = {
    "qwen2_5_vl": (ROPE, PACKED | {"window_size": 8, "fullatt_block_indexes": [1]}),
    "qwen3_vl": (ROPE, PACKED | {"deepstack_visual_indexes": [0], "num_position_embeddings": 9}),
    "llava": ({}, WHOLE),
}


def build(kind):
    torch.manual_seed(0)
    text, tower = CONFIGS[kind]
    config = transformers.AutoConfig.for_model(
        kind, text_config=TEXT | text, vision_config=tower, image_token_id=IMAGE
    )
    model = transformers.AutoModelForImageTextToText.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model


def check_split_step(model, file, job, inputs, wanted, folder):
    """The plan has no warning, and on two ranks gives PyTorch's result and gradients."""
    plan = folder / "plan.json"
    figures = output(COMMAND, "plan", file.path, "--cluster cpu:2 --train --json", job, "-o", plan)
    assert json.loads(figures)["warnings"] == []
    output(COMMAND, "run", file.path, "--plan", plan, *feed(folder, inputs))
    (wanted.square().mean() / 2).backward()
    found = next(iter(results(folder, "output").values()))
    torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-4)
    check_gradients(folder, model)


@pytest.mark.parametrize(
    ("kind", "images", "height", "width", "tokens"),
    [("qwen2_5_vl", 1, 8, 16, 8), ("qwen2_5_vl", 2, 8, 12, 12), ("qwen3_vl", 2, 4, 8, 4),
     ("llava", 2, 4, 4, 8)],
)  # fmt: skip
def test_a_tower_is_split_by_sample(kind, images, height, width, tokens, tmp_path):
    model, sizes = build(kind), {"images": images, "image_height": height, "image_width": width}
    purpose = _modules.Purpose.of_job({"train": True, "dim": sizes})
    file = _models.as_file(model, with_weights=True, purpose=purpose)
    ids = torch.randint(IMAGE, (BATCH, SEQUENCE))
    for sample in ids:
        sample[torch.randperm(SEQUENCE)[:tokens]] = IMAGE
    if kind == "llava":
        pixels, grid, more = torch.randn(BATCH, images, 3, height, width), {}, ()
    else:
        pixels = torch.randn(BATCH, images * height * width // 4, 24)
        grid = {"image_grid_thw": torch.tensor([[1, height // 2, width // 2]] * BATCH * images)}
        more = (torch.randint(9, (BATCH, 3, SEQUENCE)),)
        grid["position_ids"] = more[0].transpose(0, 1)
    wanted = model(input_ids=ids, pixel_values=pixels.flatten(0, 1), **grid).logits
    dims = f"--dim batch={BATCH} --dim sequence={SEQUENCE}"
    job = f"{dims} --dim images={images} --recipe dp=2,microbatch=1"
    check_split_step(model, file, job, (ids, pixels, *more), wanted, tmp_path)
    other = f"--cluster cpu:2 {dims} --dim images=7"
    assert f"images={images}" in complaint(COMMAND, "plan", file.path, other, status=2)


def test_a_frozen_tower_costs_only_its_forward_pass_and_a_processors_output_will_do():
    model = build("qwen2_5_vl")
    inputs = {
        "input_ids": torch.ones(2, 9, dtype=torch.long),
        "pixel_values": torch.ones(2 * 16, 24),
        "image_grid_thw": torch.tensor([[1, 4, 4]] * 2),
    }
    dims = {"batch": 2, "sequence": 3, "image_height": 8, "image_width": 8}
    (short,) = shardwright.plan(model, cluster="cpu:1", dim=dims).warnings
    assert "images make 4 tokens" in short
    trained = shardwright.plan(model, inputs, cluster="cpu:1", train=True)
    model.model.visual.requires_grad_(False)
    frozen = shardwright.plan(model, inputs, cluster="cpu:1", train=True)
    # The gradient of each block's weights, and of its input, is a product over the 32 patches.
    weights = sum(p.numel() for p in model.model.visual.blocks.parameters() if p.dim() == 2)
    assert 1 < (trained.flops - frozen.flops) / (4 * 32 * weights) < 3
    inputs["image_grid_thw"][1] = torch.tensor([1, 2, 8])
    with pytest.raises(shardwright.InputError, match="same sizes"):
        shardwright.plan(model, inputs, cluster="cpu:1")


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_an_encoder_decoder_has_two_lengths(kind, tmp_path):
    torch.manual_seed(0)
    sizes = {"vocab_size": 20, "d_model": 8}
    if kind == "t5":
        sizes |= {"d_kv": 4, "d_ff": 8, "num_layers": 3, "num_heads": 2, "dropout_rate": 0}
    for side in ("encoder", "decoder") if kind == "bart" else ():
        sizes |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 8}
        sizes |= {"dropout": 0, "init_std": 0.3}
    config = transformers.AutoConfig.for_model(kind, **sizes)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    file = _models.as_file(model, with_weights=True, purpose=_modules.Purpose(train=True))
    source, target = torch.randint(20, (4, 6)), torch.randint(20, (4, 5))
    wanted = model(input_ids=source, decoder_input_ids=target).logits
    job = "--dim batch=4 --dim sequence=6 --dim decoder_sequence=5 --search random"
    check_split_step(model, file, job, (source, target), wanted, tmp_path)


class Modulated(nn.Module):
    """A block whose norms are scaled, shifted and gated by the condition."""

    def __init__(self):
        super().__init__()
        self.condition, self.qkv, self.out = nn.Linear(8, 48), nn.Linear(8, 24), nn.Linear(8, 8)
        self.mlp = nn.Sequential(nn.Linear(8, 16), nn.GELU("tanh"), nn.Linear(16, 8))

    def attend(self, x):
        q, k, v = self.qkv(x).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        return self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))

    def forward(self, x, condition):
        six = self.condition(F.silu(condition))[:, None].chunk(6, 2)
        for part, (shift, scale, gate) in (self.attend, six[:3]), (self.mlp, six[3:]):
            x = x + gate * part(F.layer_norm(x, (8,)) * (1 + scale) + shift)
        return x


class Diffusion(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.classes = nn.Conv2d(3, 8, 2, 2), nn.Embedding(5, 8)
        self.time, self.last = nn.Linear(8, 8), nn.Linear(8, 12)
        self.blocks = nn.ModuleList(Modulated() for _ in range(3))

    def forward(self, latents, steps, labels):
        angles = steps[:, None] * torch.exp(-torch.arange(4, device=steps.device))
        condition = self.time(torch.cat([angles.cos(), angles.sin()], 1)) + self.classes(labels)
        grid = self.patches(latents)
        x = grid.flatten(2).mT
        for block in self.blocks:
            x = block(x, condition)
        patches = self.last(x).reshape(-1, *grid.shape[2:], 2, 2, 3)
        return torch.einsum("nhwpqc->nchpwq", patches).reshape(latents.shape)


@pytest.mark.parametrize("search", ["--search random", "--recipe pp=2,microbatch=2"])
def test_a_diffusion_transformer_has_named_sizes(search, tmp_path):
    def examples(batch, height, width):
        return torch.randn(batch, 3, height, width), torch.rand(batch), torch.randint(5, (batch,))

    torch.manual_seed(0)
    shapes = {0: "batch", 2: "height", 3: "width"}, {0: "batch"}, {0: "batch"}
    model, inputs = Diffusion(), examples(4, 4, 8)
    file = _models.as_file(model, examples(3, 10, 14), shapes, with_weights=True)
    job = f"--dim batch=4 --dim height=4 --dim width=8 {search}"
    check_split_step(model, file, job, inputs, model(*inputs), tmp_path)
