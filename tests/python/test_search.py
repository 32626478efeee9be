"""The default search against what a user could have typed, and what else it offers."""

import json

import onnx
import pytest
from command import EXAMPLES, LLAMA, MLP, figures, plan_file, refused, run, verified
from onnx_models import model, node

GPT2 = EXAMPLES / "gpt2-124m.onnx"
MIXTRAL = EXAMPLES / "tiny/mixtral/model.onnx"
TRAINING = "--dim sequence=1024 --dtype bf16 --train --loss cross-entropy"
TINY = "--dim batch=8 --dim sequence=8 --train"
ALLOWANCE = 0.02
BRIEFLY = "--time-limit 0.001"  # for the search that a recipe is compared with


@pytest.mark.parametrize(
    ("job", "choices"),
    [
        (
            "--cluster b200:6x8 --dim batch=48",
            ["--mesh dp=48", "--mesh dp=6,tp=8", "--search recursive", "--recipe dp=48"],
        ),
        (
            "--cluster a100:8x8 --dim batch=16",
            ["--mesh dp=8,tp=8", "--recipe dp=16,cp=4", "--recipe dp=8,tp=2,pp=4"],
        ),
        (
            "--cluster l40s:2x4 --dim batch=64",
            ["--mesh dp=2,pp=4", "--recipe dp=2,pp=4,schedule=zero-bubble-v", "--recipe dp=8"],
        ),
    ],
)
def test_no_hand_choice_beats_the_plan_or_its_bound(job, choices):
    plan = figures("plan", GPT2, TRAINING, job)
    step, bound = plan["step_time_s"], plan["search"]["lower_bound"]
    assert 0.95 * step <= bound <= step
    for choice in choices:
        by_hand = figures("plan", GPT2, TRAINING, job, choice, BRIEFLY * ("recipe" in choice))
        assert by_hand["step_time_s"] >= max(bound, step / 1.01), choice


def test_the_best_recipe_is_near_the_best_of_those_typed():
    job = f"{TRAINING} --cluster b200:6x8 --dim batch=48"
    found = [own for own in figures("plan", GPT2, job)["baselines"] if "recipe" in own["name"]]
    typed = figures("plan", GPT2, job, "--recipe dp=48", BRIEFLY)
    assert found[0]["step_time_s"] <= 1.02 * typed["step_time_s"]


def test_the_best_recipe_is_data_parallel_even_if_others_spend_the_budget(tmp_path):
    """No two blocks are alike, so each recipe's tables take long to make."""
    nodes, inputs = [], {"x0": ["batch", 512]}
    for i in range(150):
        inputs |= {f"u{i}.weight": [512, 1024 + 56 * i], f"d{i}.weight": [1024 + 56 * i, 512]}
        nodes += [
            node("MatMul", f"x0,u{i}.weight", f"a{i}"),
            node("Relu", f"a{i}", f"b{i}"),
            node("MatMul", f"b{i},d{i}.weight", f"c{i}"),
            node("Add", f"x{i},c{i}", f"x{i + 1}"),
        ]
    onnx.save(model(nodes, inputs, {}, ["x150"]), path := tmp_path / "model.onnx")
    baselines = figures("plan", path, "--train --cluster h100:4 --dim batch=4096")["baselines"]
    steps = {own["name"].split(":")[0]: own["step_time_s"] for own in baselines}
    assert steps["best recipe"] <= 1.001 * steps["ZeRO-1"]


@pytest.mark.parametrize(
    "keys",
    [
        "dp=16,zero=3,microbatch=1,recompute=none",
        "dp=4,tp=4,zero=2,sp=1,microbatch=2,recompute=none",
        "dp=4,pp=4,zero=1,microbatch=1,interleave=1,recompute=selective",
        "dp=8,pp=2,zero=1,microbatch=1,recompute=none,schedule=dualpipe-v",
    ],
)
def test_a_large_models_forecast_gives_a_true_bound_and_a_gap_under_5_percent(keys):
    job = "--cluster a100:2x8 --dim batch=64 --dim sequence=4096 --dtype bf16 --train --recipe"
    plan = figures("plan", EXAMPLES / "llama-3-8b.onnx.gz", job, keys, BRIEFLY)
    bound = (1 - ALLOWANCE) * plan["search"]["cost"]
    assert 0.95 * plan["step_time_s"] <= bound <= plan["step_time_s"]


def test_a_finer_mesh_is_no_worse_than_a_coarser_one():
    job = f"{TRAINING} --cluster a100:16x8 --dim batch=128"
    coarse, fine = (
        figures("plan", GPT2, job, "--mesh", mesh)["step_time_s"]
        for mesh in ("dp=16,tp=8", "dp=4,fsdp=4,tp=8")
    )
    assert fine <= 1.006 * coarse


@pytest.mark.parametrize("keys", ["dp=8,cp=8,zero=3", "dp=2,tp=4,cp=2,pp=4,zero=3,microbatch=1"])
def test_a_limit_that_a_recipe_fits_in_is_not_refused(keys):
    job = f"{TRAINING} --cluster a100:8x8 --dim batch=8"
    recipe = figures("plan", GPT2, job, f"--recipe {keys},recompute=full", BRIEFLY)
    plan = figures("plan", GPT2, job, f"--memory {recipe['peak_memory_bytes']}")
    assert plan["fits"] and plan["step_time_s"] <= 1.01 * recipe["step_time_s"]


def test_top_lists_distinct_meshes_that_give_their_steps():
    job = f"{TRAINING} --cluster a100:2x4 --dim batch=64"
    plan = figures("plan", GPT2, job, "--top 3")
    steps = [own["step_time_s"] for own in plan["top"]]
    assert len({own["mesh"] for own in plan["top"]}) == 3 and steps == sorted(steps)
    assert steps[0] <= plan["step_time_s"] <= 1.005 * steps[0]
    for own in plan["top"]:
        again = figures("plan", GPT2, job, "--mesh", own["mesh"])
        assert again["step_time_s"] <= 1.01 * own["step_time_s"]
    assert plan["top"][1]["mesh"] in run("plan", GPT2, job, "--top 3")
    assert "--top compares meshes" in refused("plan", GPT2, job, "--top 3 --mesh dp=8")


def test_a_head_gets_a_split_of_its_own(tmp_path):
    """Splitting the vocabulary saves reducing the table's gradient, which only the head can do."""
    plan = plan_file(tmp_path / "p.json", GPT2, TRAINING, "--cluster b200:6x8 --dim batch=48")
    (table,) = (own for name, own in plan["tensors"].items() if name.startswith("lm_head"))
    layers = [own for name, own in plan["tensors"].items() if name.endswith("c_fc.weight")]
    assert {own["layout"] for own in layers} == {"_,_"}
    assert table["layout"] != "_,_"


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        (LLAMA, f"{TINY} --cluster cpu:8 --mesh dp=2,pp=2,tp=2"),
        (LLAMA, f"{TINY} --cluster cpu:4 --mesh dp=2,pp=2 --search random --seed 3"),
        (LLAMA, f"{TINY} --cluster cpu:16 --mesh a=2,b=2,c=2,d=2"),
        (MIXTRAL, f"--train --cluster cpu:16 {BRIEFLY} --recipe dp=2,cp=4,tp=2,ep=4,etp=1"),
    ],
)
def test_plans_with_stages_inside_or_many_axes_verify(tmp_path, model, flags):
    plan = plan_file(path := tmp_path / "plan.json", model, flags)
    assert ("stride" in plan.get("pipeline", {})) == ("pp=" in flags)
    assert figures("price", path)["step_time_s"] == plan["figures"]["step_time_s"]
    verified(model, "--plan", path)


@pytest.mark.parametrize("method", ["best", "random", "recursive"])
@pytest.mark.parametrize("axes", [4, 6])
def test_every_search_takes_a_mesh_of_many_axes(method, axes):
    mesh = ",".join(f"{name}=2" for name in "abcdef"[:axes])
    plan = figures("plan", MLP, f"--cluster cpu:{2**axes} --train --mesh {mesh} --search {method}")
    assert plan["mesh"] == mesh


def test_stages_inside_a_node_send_over_its_links(tmp_path):
    job = f"{TRAINING} --cluster l40s:2x4 --dim batch=64 --mesh"
    outer = plan_file(path := tmp_path / "plan.json", GPT2, job, "pp=2,dp=4")
    path.write_text(json.dumps(outer | {"pipeline": outer["pipeline"] | {"stride": 1}}))
    inner = figures("price", path)
    assert (inner["mesh"], inner["comm_bytes"]) == ("dp=4,pp=2", outer["figures"]["comm_bytes"])
    assert inner["step_time_s"] != outer["figures"]["step_time_s"]
    path.write_text(json.dumps(outer | {"pipeline": outer["pipeline"] | {"stride": 3}}))
    assert "stride" in refused("price", path)


def test_products_stay_in_bf16_where_quantising_costs_more(tmp_path):
    job = "--cluster h100:1 --dim batch=1 --dim sequence=128 --train --dtype"
    wide = plan_file(path := tmp_path / "plan.json", GPT2, job, "fp8 --allow-bf16")
    step = wide["figures"]["step_time_s"]
    assert any(own.get("bf16") for own in wide["operators"].values())
    assert figures("price", path)["step_time_s"] == step
    assert step < figures("plan", GPT2, job, "fp8")["step_time_s"]
    assert step <= 1.005 * figures("plan", GPT2, job, "bf16")["step_time_s"]
    assert "needs --dtype fp8" in refused("plan", GPT2, job, "bf16 --allow-bf16")
    norm = next(name for name in wide["operators"] if "norm" in name)
    wide["operators"][norm]["bf16"] = True
    path.write_text(json.dumps(wide))
    assert "only for a product in fp8" in refused("price", path)


def test_an_operator_to_recompute_must_be_of_its_layer(tmp_path):
    path, job = tmp_path / "plan.json", f"{TINY} --cluster cpu:1 --recipe recompute=full"
    plan = plan_file(path, LLAMA, job)
    layer, last = next(iter(plan["recompute"])), list(plan["operators"])[-1]
    path.write_text(json.dumps(plan | {"recompute": {layer: [last]}}))
    assert f"'{last}' is not one of the layer's" in refused("price", path)
