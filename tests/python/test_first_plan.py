"""A plan from a model and a cluster alone, and the head of its screen."""

import re
import subprocess

import pytest
from command import COMMAND, EXAMPLES, LLAMA, MLP, figures, plan_file, refused, run

GPT2, LLAMA_8B = EXAMPLES / "gpt2-124m.onnx", EXAMPLES / "llama-3-8b.onnx.gz"
MIXTRAL = EXAMPLES / "mixtral-8x7b.onnx.gz"
TRAINING = "--train --loss cross-entropy"


@pytest.mark.parametrize(
    ("given", "assumed"),
    [
        ("--cluster h100:2", f"--dim batch=16 --dim sequence=1024 --dtype bf16 {TRAINING}"),
        ("--cluster v100:1 --dim sequence=512", f"--dim batch=16 --dtype f16 {TRAINING}"),
        ("--cluster cpu:1 --lora 4", f"--dim batch=8 --dim sequence=1024 {TRAINING}"),
        (f"--cluster h100:1 --dtype f32 {TRAINING}", "--dim batch=8 --dim sequence=1024"),
        ("--cluster h100:2 --dim batch=2", "--dim sequence=1024"),
    ],
)
def test_the_assumed_flags_give_the_same_plan(given, assumed, tmp_path):
    first = plan_file(tmp_path / "first.json", GPT2, given)
    assert first["figures"].pop("assumed") == assumed
    assert first == plan_file(tmp_path / "second.json", GPT2, given, assumed)


def test_a_refusal_says_what_was_assumed():
    said = refused("plan", GPT2, "--cluster h100:1 --pin nothing=_ --mesh dp=1")
    assert "assuming --dim batch=8 --dim sequence=1024" in said


def test_a_model_of_fixed_sizes_is_planned_as_it_is():
    found = figures("plan", MLP, "--cluster h100:2")
    assert "assumed" not in found and not found["trainable_parameters"]


def test_a_service_assumes_a_prompt_and_says_so():
    for load in "", "--concurrency 2":
        found = figures("serve", GPT2, "--cluster h100:1", load)
        assert "assumed to have 768 tokens" in found["warnings"].pop()
        assert found == figures("serve", GPT2, "--cluster h100:1 --dim sequence=768", load)


def test_bf16_on_a_device_without_it_is_a_warning():
    job = "plan", MLP, "--cluster t4:1 --dtype"
    assert "no matrix unit for bf16" in run(*job, "bf16") and "Warning" not in run(*job, "f16")


@pytest.mark.parametrize(
    ("model", "recipe", "lines"),
    [
        (LLAMA_8B, "dp=8,zero=0", ["data 8"]),
        (LLAMA_8B, "dp=8,zero=2", ["data 8, with ZeRO-2"]),
        (LLAMA_8B, "dp=4,tp=2,zero=3", ["data 4 x tensor 2, with ZeRO-3 (FSDP)"]),
        (LLAMA_8B, "dp=2,tp=2,pp=2,zero=1", ["pipeline 2 x data 2 x tensor 2, with ZeRO-1"]),
        (
            LLAMA_8B,
            "dp=2,cp=4,zero=0,context=ring",
            ["data 2 x sequence 4", "In attention: data 2 x sequence 4 in a ring"],
        ),
        (
            LLAMA_8B,
            "cp=8,zero=0,context=all-to-all",
            ["sequence 8", "In attention: heads 8"],
        ),
        (MIXTRAL, "dp=8,ep=4,zero=0", ["data 8", "In experts: data 2 x expert 4"]),
    ],
)
def test_the_degrees_of_a_recipe_are_its_own(model, recipe, lines):
    job = "--cluster h100:8 --memory 4000GiB --dim batch=16 --dim sequence=512 --time-limit 0.01"
    screen = run("plan", model, job, TRAINING, f"--recipe {recipe},microbatch=2")
    assert re.search(r"^On 8 h100: (.*?)\nRecipe", screen, re.M | re.S)[1].splitlines() == lines
    assert screen.index("Headroom") < screen.index("Next") < screen.index("Stored")


def test_the_next_command_runs_whatever_the_file_is_called(tmp_path):
    path = tmp_path / "it's $(touch ran) a plan.json"
    job = "--cluster cpu:2 --dim batch=2 --dim sequence=4 -o"
    line = re.search(r"^Next: shardwright(.*)", run("plan", LLAMA, job, path), re.M)[1]
    done = subprocess.run(f"{COMMAND}{line}", shell=True, cwd=tmp_path, capture_output=True)
    assert b"Verified" in done.stdout and not (tmp_path / "ran").exists()
