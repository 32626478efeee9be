"""A plan's peak memory, beside what its program takes on fake tensors."""

import json

import pytest
import torch
import transformers
from installed import ROOT, SHARDWRIGHT, attempt, complaint
from test_programs import COMMAND
from torch import nn

import shardwright
from shardwright.torch import _memory, _plans

JOB = {"cluster": "h100:8", "dtype": "bf16", "train": True, "loss": "cross-entropy"}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Two layers of each, at full width."""
    folder = tmp_path_factory.mktemp("models")
    for name in "llama-3.1-8b", "qwen3-30b-a3b":
        config = json.loads((ROOT / "examples/configs" / name / "config.json").read_text())
        config |= {"num_hidden_layers": 2}
        transformers.AutoConfig.for_model(**config).save_pretrained(folder / name)
    return folder


def counted(plan, kernels):
    program = _plans.program_of(plan)
    return max(_memory.stage_peak(program, stage, kernels) for stage in range(plan.stages))


def assert_as_planned(plan):
    """The plan counts PyTorch's kernels, which a job may fall back on."""
    assert 0.97 * plan.peak_memory_bytes <= counted(plan, "torch") <= plan.peak_memory_bytes
    assert counted(plan, "triton") <= plan.peak_memory_bytes


def test_a_norm_of_groups_stays_within_the_plan():
    with torch.device("meta"):
        layers = [nn.Conv2d(3, 64, 3), nn.GroupNorm(8, 64), nn.SiLU(), nn.Conv2d(64, 8, 3)]
        images = (torch.empty(1, 3, 1024, 1024),)
    job = {"cluster": "h100:1", "train": True, "dtype": "bf16"}
    plan = shardwright.plan(nn.Sequential(*layers), example_inputs=images, **job)
    assert 0.8 * plan.peak_memory_bytes <= counted(plan, "torch") <= plan.peak_memory_bytes


@pytest.mark.parametrize(
    "job",
    [
        "llama-3.1-8b dp=8,zero=3,microbatch=1,recompute=full",
        "llama-3.1-8b dp=2,tp=4,sp=1,zero=1,microbatch=2",
        "llama-3.1-8b pp=2,dp=2,cp=2,zero=2,microbatch=1,context=ring",
        "qwen3-30b-a3b dp=8,ep=4,zero=3,microbatch=2",
        "qwen3-30b-a3b pp=2,dp=4,ep=4,microbatch=1,interleave=2,cuts=even,schedule=dualpipe-v",
    ],
)
def test_the_program_takes_what_the_plan_says_and_no_more(job, folders):
    name, recipe = job.split()
    plan = shardwright.plan(
        folders / name, dim={"batch": 16, "sequence": 4096}, recipe=recipe, **JOB
    )
    assert_as_planned(plan)


FSDP, ALL = "dp=8,zero=3,microbatch=1,recompute=full", "optimizer,parameters,activations"


@pytest.mark.parametrize(
    "job",
    [
        *({"lora": 16, "weights": kind, "recipe": FSDP} for kind in ("nf4", "int4", "mxfp4")),
        *(
            {"optimizer": k, "recipe": FSDP}
            for k in ("adamw-bf16", "adamw-8bit", "adafactor", "muon")
        ),
        {"offload": "parameters", "recipe": FSDP},
        {
            "offload": "optimizer,activations",
            "recipe": "pp=2,dp=4,zero=1,microbatch=1,recompute=full",
        },
        {"lora": 8, "cluster": "h100:1", "memory": "5GiB"},
        {"offload": ALL, "cluster": "h100:2", "memory": "8GiB"},
    ],
    ids=str,
)
def test_fine_tuning_takes_what_the_plan_says_and_no_more(job, folders):
    sizes = {"batch": 16, "sequence": 4096}
    plan = shardwright.plan(folders / "llama-3.1-8b", dim=sizes, **JOB | job)
    assert_as_planned(plan)
    assert "memory" not in job or "in chunks" in str(plan)


def test_the_command_prints_both_figures_and_fails_over_the_limit(folders, tmp_path):
    sizes, path = {"batch": 8, "sequence": 2048}, tmp_path / "plan.json"
    plan = shardwright.plan(
        folders / "llama-3.1-8b", dim=sizes, recipe="dp=8", memory="1GiB", **JOB
    )
    plan.save(path)
    done = attempt(*SHARDWRIGHT, "check-memory --json", path)
    figures = json.loads(done.stdout)
    assert done.returncode == 1 and "over the limit" in done.stderr and not figures["fits"]
    assert figures["counted_peak_bytes"] == counted(plan, "triton")
    assert_as_planned(plan)
    assert "pip install" in complaint(COMMAND, "check-memory", path, status=2)
