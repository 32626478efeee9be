"""Adapters, stored weights, optimizers and offloading, as the command plans them."""

import json

import pytest
from command import EXAMPLES, LLAMA, advice, figures, plan_file, refused, run, verified

LARGE = EXAMPLES / "llama-3-8b.onnx.gz"
JOB = "--dim batch=8 --dim sequence=2048 --dtype bf16 --train --loss cross-entropy"
SMALL = "--dim batch=4 --dim sequence=8 --train --loss cross-entropy"
ALL = "--offload optimizer,parameters,activations"
# Llama 3 8B: each layer's matrices, as rows and columns; and all its other weights.
MATRICES = [(4096, 4096)] * 2 + [(1024, 4096)] * 2 + [(14336, 4096)] * 3
HIDDEN = 32 * sum(rows * columns for rows, columns in MATRICES)
OTHERS = 2 * 128256 * 4096 + 65 * 4096
ADAPTERS = 32 * 16 * sum(map(sum, MATRICES))


def lines_of(*flags):
    alone = "--cluster h100:1 --memory 900GiB --recipe dp=1 --time-limit 0.01"
    found = figures("plan", LARGE, JOB, alone, *flags)
    return {line["kind"]: line["bytes"] for line in found["peak_memory_by_kind"]} | found


@pytest.mark.parametrize(
    ("kind", "bits"),
    [("bf16", 16), ("fp8", 8.125), ("int4", 4.25), ("nf4", 4.5), ("mxfp4", 4.25), ("nvfp4", 4.5)],
)
def test_frozen_weights_take_their_bits_and_only_adapters_have_state(kind, bits):
    found = lines_of(f"--lora 16 --weights {kind}")
    kinds = {line["kind"]: line["bytes"] for line in found["peak_memory_by_kind"]}
    assert found["trainable_parameters"] == ADAPTERS
    assert kinds["parameters"] == pytest.approx(HIDDEN * bits / 8 + 2 * (OTHERS + ADAPTERS))
    assert kinds["optimizer state"] == 12 * ADAPTERS


@pytest.mark.parametrize(
    ("name", "hidden", "others"),
    [
        ("adamw-bf16", 4, 4),
        ("adamw-8bit", 6.03, 6.03),
        ("sgd", 4, 4),
        ("adafactor", 4, 4),
        ("muon", 8, 12),
    ],
)
def test_each_optimizer_has_its_own_bytes(name, hidden, others):
    state = lines_of(f"--optimizer {name}")["optimizer state"]
    assert state == pytest.approx(HIDDEN * hidden + OTHERS * others, rel=1e-3)


@pytest.mark.parametrize("flags", ["--lora 2", ALL, f"--lora 3:q_proj,down_proj {ALL}"])
def test_random_plans_compute_what_one_device_does(flags):
    verified(LLAMA, SMALL, "--cluster a100:4", flags)


@pytest.mark.parametrize(
    "flags", [f"{ALL} --memory 12GiB", "--lora 8 --weights nf4 --optimizer muon --memory 7GiB"]
)
def test_a_saved_plan_keeps_its_choices_and_its_price(flags, tmp_path):
    first = plan_file(tmp_path / "a.json", LARGE, JOB, "--cluster h100:2", flags)
    run("price", tmp_path / "a.json", "-o", tmp_path / "b.json")
    second = json.loads((tmp_path / "b.json").read_text())
    old, new = first.pop("figures"), second.pop("figures")
    assert first == second and old["fits"]
    for key in "step_time_s", "peak_memory_bytes", "host_memory_bytes", "trainable_parameters":
        assert old.get(key) == new.get(key)


def test_nothing_is_offloaded_while_it_fits_and_the_host_has_a_limit():
    job = ("plan", LARGE, JOB, "--offload optimizer --cluster")
    assert "host_memory_bytes" not in figures(*job, "h100:8")
    assert "--host-memory" in refused(*job, "h100:1 --host-memory 8GiB", status=1)


def test_no_split_cuts_a_block():
    job = ("plan", LARGE, JOB, "--lora 8 --cluster h100:16x8 --mesh tp=128 --search random")
    pin = "--pin model.layers.0.self_attn.q_proj=_,tp"  # 32 weights of each row
    assert figures(*job, pin, "--weights mxfp4")["devices"] == 128
    assert "block" in refused(*job, pin, "--weights nf4")


def test_advice_gives_the_time_of_the_plan_that_follows_it():
    job = ("plan", LARGE, JOB, "--cluster h100:1")
    offered = {change: rest for change, *rest in advice(refused(*job, status=1))}
    for change, alters in ("--offload optimizer", False), ("--lora 16", True):
        seconds = figures(*job, change)["step_time_s"]
        assert offered[change][1] == alters
        assert offered[change][0] in (f"{seconds:.2f} s", f"{1000 * seconds:.0f} ms")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--lora 0", "--lora"),
        ("--lora 4:q_porj", "'q_porj' matches no linear layer"),
        ("--weights nf4", "add --lora or --freeze"),
        ("--lora 4 --weights nf3", "unknown stored type"),
        ("--optimizer muon --offload optimizer", "cannot run on the host"),
        ("--lora 4 --for megatron", "no export to megatron carries --lora"),
        ("--optimizer muon --for deepspeed", "needs whole matrices"),
        ("--lora 4 --weights int4 --for accelerate", "only in nf4 or fp4"),
    ],
)
def test_a_mistake_is_named(flags, words):
    assert words in refused("plan", LLAMA, SMALL, "--cluster a100:2", flags)
