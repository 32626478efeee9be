"""A recipe's stack keys, the overheads beside the tensors, and overlap over a whole step.

The expected bytes and seconds are counted here from a small GPT's sizes.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
from command import EXAMPLES, LLAMA, figures, plan_file, refused, run, verified

WIDTH, LAYERS, VOCABULARY, SEQUENCE = 256, 6, 32768, 512
LOGITS = SEQUENCE * VOCABULARY
OVERHEADS = {"workspaces", "communicators", "allocator slack"}


@pytest.fixture(scope="module")
def job(tmp_path_factory: Any) -> tuple[Path, str]:
    model = tmp_path_factory.mktemp("stacks") / "gpt.onnx"
    sizes = f"--width {WIDTH} --layers {LAYERS} --heads 4 --vocabulary {VOCABULARY} --positions 512"
    subprocess.run([sys.executable, EXAMPLES / "gpt.py", model, *sizes.split()], check=True)
    return model, f"--dim sequence={SEQUENCE} --train --loss cross-entropy --time-limit 0.01"


def priced(job: Any, devices: int, batch: int, recipe: str, flags: str = "--dtype bf16") -> Any:
    return figures(
        "plan", *job, f"--cluster h100:{devices} --dim batch={batch}", flags, "--recipe", recipe
    )


def lines(plan: Any, key: str = "peak_memory_by_kind") -> dict[str, int]:
    return {line["kind"]: line["bytes"] for line in plan[key]}


def tensors(plan: Any) -> int:
    return sum(size for kind, size in lines(plan).items() if kind not in OVERHEADS)


@pytest.mark.parametrize(
    ("keys", "gradient", "state", "bucket"),
    [
        ("master=f32", 2, 12, 0),
        ("master=none", 2, 4, 0),
        ("gradients=f32,elementwise=fused", 4, 12, 0),
        ("gradients=f32", 4, 12, 2),
    ],
)
def test_the_state_has_the_bytes_that_the_keys_say(job, keys, gradient, state, bucket):
    plan = priced(job, 1, 2, f"microbatch=1,recompute=none,{keys}")
    held = lines(plan)
    each = [
        held.get(kind, 0) / held["parameters"] * 2
        for kind in ("gradients", "optimizer state", "buckets")
    ]
    assert each == [gradient, state, bucket]
    assert sum(held.values()) == pytest.approx(plan["peak_memory_bytes"], abs=len(held))


def test_a_stacks_pipeline_keeps_its_gradients_whole(job):
    recipe = "dp=2,pp=2,microbatch=1,recompute=none,master=f32"
    one, two = (lines(priced(job, 4, 8, f"{recipe},zero={n}"))["gradients"] for n in (1, 2))
    assert one <= two <= one + 2 * 4 * WIDTH * WIDTH  # a matrix's may be on its way


def test_the_update_widens_narrow_gradients(job):
    plan = figures(
        "plan",
        job[0],
        "--dim sequence=8 --dim batch=1 --train --dtype bf16 --cluster h100:1 --recipe master=f32",
    )
    assert lines(plan)["optimizer temporaries"] == 4 * plan["parameters"]


def test_each_form_of_the_loss_holds_its_share_of_the_logits(job):
    def held(loss: str) -> int:
        recipe = f"tp=2,sp=0,microbatch=4,recompute=none,elementwise=fused,loss={loss}"
        return tensors(priced(job, 2, 4, recipe))

    # For each logit of a device's half: bf16 and its gradient; float32 in place of the first; and
    # both of those for the other half too.
    narrow, shard = held("narrow"), 4 * LOGITS // 2
    assert held("split") - narrow == pytest.approx(2 * shard, rel=0.05)
    assert held("whole") - narrow == pytest.approx(8 * shard, rel=0.05)
    assert narrow - held("chunked") == pytest.approx(4 * shard * 7 / 8, rel=0.1)


def test_a_product_in_fp8_saves_its_input_in_a_byte(job):
    def saved(dtype: str) -> int:
        plan = priced(job, 1, 2, "microbatch=2,recompute=none,loss=split", f"--dtype {dtype}")
        return lines(plan)["kept activations"]

    # Two norms' results, and the MLP's hidden units. Attention needs its own result in full.
    assert saved("bf16") - saved("fp8") == LAYERS * 2 * SEQUENCE * (2 * WIDTH + 4 * WIDTH)


def test_overheads_are_in_a_named_stacks_peak_and_beside_any_other(job):
    recipe = "dp=2,tp=2,zero=1,recompute=none"
    named = priced(job, 4, 4, f"{recipe},loss=split")
    assert OVERHEADS <= set(lines(named)) and not named["uncounted_memory_by_kind"]
    for flags in ("--dtype bf16", "--dtype bf16 --for torch"):
        plain = priced(job, 4, 4, recipe, flags)
        assert set(lines(plain, "uncounted_memory_by_kind")) == OVERHEADS
        assert not OVERHEADS & set(lines(plain))
    assert "communicators" not in lines(priced(job, 1, 1, "loss=split"))


def test_the_screen_has_the_headroom(job):
    words = ("plan", *job, "--cluster h100:1 --dim batch=1 --recipe recompute=none")
    peak = figures(*words)["peak_memory_bytes"]
    screen = run(*words, f"--memory {peak + 2**30}B")
    assert "Headroom: 1 GiB" in screen and "Not in the peak: workspaces" in screen
    assert "Headroom" not in run(*words, f"--memory {peak - 1}B")


@pytest.mark.parametrize(
    ("target", "flag"),
    [
        ("megatron", "--grad-reduce-in-bf16"),
        ("torchtitan", 'mixed_precision_reduce="bfloat16"'),
        ("deepspeed", '"grad_accum_dtype": "bf16"'),
    ],
)
def test_a_framework_has_its_stack_and_its_export_follows_the_recipe(target, flag, tmp_path):
    words = (
        LLAMA,
        f"--cluster h100:2 --dim batch=4 --dim sequence=32 --train --dtype bf16 --for {target}",
    )
    for keys in ("", ",gradients=f32"):
        saved = plan_file(tmp_path / "plan.json", *words, f"--recipe dp=2,zero=1{keys}")
        assert saved["model"]["stack"]["loss"] == ("whole" if target == "deepspeed" else "split")
        assert OVERHEADS <= set(lines(saved["figures"]))
        assert lines(figures("price", tmp_path / "plan.json")) == lines(saved["figures"])
        run("export", tmp_path / "plan.json", f"--to {target} -o", tmp_path / "out")
        assert (flag in (tmp_path / "out").read_text()) == (not keys)
    assert "master=none" in refused("plan", *words, "--recipe dp=2,master=none")


def test_fsdp_holds_a_share_of_all_state_whatever_splits_the_experts():
    plan = figures(
        "plan",
        EXAMPLES / "mixtral-8x7b.onnx.gz",
        "--cluster h100:8 --dim batch=8 --dim sequence=64",
        "--train --dtype bf16 --time-limit 0.01 --for torchtitan",
        "--recipe dp=8,ep=4,zero=3,microbatch=1,recompute=full",
    )
    assert lines(plan)["optimizer state"] == pytest.approx(8 * plan["parameters"] / 8, rel=0.01)


def test_small_kernels_wait_for_a_named_stacks_host(job, tmp_path):
    def step(keys: str, latency: float, sequence: int = 8) -> float:
        cluster = {"format": "shardwright-cluster", "version": 1, "preset": "h100:1"}
        (tmp_path / "c.json").write_text(json.dumps(cluster | {"host_latency_s": latency}))
        flags = f"--dim batch=1 --dim sequence={sequence} --train --recipe recompute=none{keys}"
        return figures("plan", job[0], flags, "--cluster", tmp_path / "c.json")["step_time_s"]

    assert step("", 0.1) == step("", 0)
    launches = (step(",master=f32", 0.2) - step(",master=f32", 0.1)) / 0.1
    assert launches == pytest.approx(round(launches)) and 12 * LAYERS < launches < 60 * LAYERS
    assert step(",master=f32", 1e-7, 512) == step(",master=f32", 0, 512)


def test_a_recipe_keeps_its_experts_weights_where_they_are_read(tmp_path):
    words = (
        EXAMPLES / "mixtral-8x7b.onnx.gz",
        "--cluster h100:2x8 --dim batch=8 --dim sequence=64",
    )
    recipe = "dp=8,tp=2,ep=8,etp=1,zero=1,sp=1,microbatch=1,recompute=none"
    plan_file(tmp_path / "plan.json", *words, "--train --time-limit 0.01 --recipe", recipe)
    explained = run("explain", tmp_path / "plan.json", "'*layers.0.*'")
    assert "dispatch" in explained and not re.search(
        r"(for|back)ward: .*\n.*experts\.\w+_proj:", explained
    )


def test_a_fused_gate_saves_one_tensor_less_and_computes_the_same(tmp_path):
    words = (LLAMA, "--cluster cpu:2 --dim batch=4 --dim sequence=32 --train --recipe")
    recipe = "tp=2,microbatch=4,recompute=none"
    plain = lines(figures("plan", *words, recipe))
    fused = plan_file(tmp_path / "plan.json", *words, f"{recipe},elementwise=fused")["figures"]
    assert lines(fused)["kept activations"] < plain["kept activations"]
    verified(LLAMA, "--plan", tmp_path / "plan.json")


@pytest.mark.parametrize(("stages", "layers"), [(2, [3]), (3, [2, 4]), (4, [1, 3, 5])])
def test_a_named_stack_deals_its_layers_evenly(job, stages, layers, tmp_path):
    def cuts(keys: str) -> list[str]:
        flags = f"--cluster h100:{stages} --dim batch=4 --recipe pp={stages},interleave=1,{keys}"
        return plan_file(tmp_path / "plan.json", *job, flags)["pipeline"]["cuts"]

    even = cuts("loss=split")
    assert [int(re.findall(r"\d+", name)[0]) for name in even] == layers
    assert even == cuts("cuts=even") != cuts("loss=split,cuts=balanced")


def on_links(plan: Path, rate: float, overlap: float) -> float:
    """The step on four devices, whose links have no latency."""
    cluster = {"format": "shardwright-cluster", "version": 1, "preset": "a100:4"}
    level = {"count": 4, "bytes_per_s": rate, "latency_s": 0, "ll_bytes_per_s": 0}
    file = plan.with_name("cluster.json")
    file.write_text(json.dumps(cluster | {"overlap": overlap, "levels": [level]}))
    return figures("price", plan, "--cluster", file)["step_time_s"]


def data_parallel(job: Any, plan: Path, keys: str) -> Any:
    flags = f"--cluster a100:4 --dim batch=32 --dtype bf16 --recipe dp=4,recompute=none,{keys}"
    return plan_file(plan, *job, flags)["figures"]


@pytest.mark.parametrize("zero", [0, 1, 3])
def test_a_step_takes_between_the_longer_and_the_sum_of_kernels_and_links(job, zero, tmp_path):
    plan = tmp_path / "plan.json"
    sent = data_parallel(job, plan, f"microbatch=2,zero={zero}")["comm_bytes"] / 4
    kernels = on_links(plan, 1e20, 1)
    for rate in (1e8, 1e10):
        whole, half, none = (on_links(plan, rate, overlap) for overlap in (1, 0.5, 1e-9))
        assert max(kernels, sent / rate) < whole < half < none
        assert none == pytest.approx(kernels + sent / rate, rel=1e-3)
        assert half == pytest.approx((whole + none) / 2, rel=1e-3)


@pytest.mark.parametrize("samples", [1, 4])
def test_only_the_last_backward_pass_hides_the_updates_reduction(job, samples, tmp_path):
    plan = tmp_path / "plan.json"
    data_parallel(job, plan, f"microbatch={samples},zero=0")
    microbatch = on_links(plan, 1e20, 1) * samples / 8
    assert microbatch / 8 < on_links(plan, 1e7, 1e-9) - on_links(plan, 1e7, 1) < microbatch * 2 / 3
