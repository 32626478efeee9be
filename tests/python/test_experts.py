"""Expert and context parallelism, and the loss split by vocabulary."""

import re
from pathlib import Path

import pytest
from command import EXAMPLES, LLAMA, figures, plan_file, refused, run, verified

MIXTRALS = [EXAMPLES / "tiny" / name / "model.onnx" for name in ("mixtral", "mixtral-dense")]
ATTENTION = "node_scaled_dot_product_attention"
PLAIN = "recompute=none,zero=0"


def test_both_exports_cost_the_chosen_experts_only() -> None:
    tokens, width = 8 * 24, 64
    projections = 2 * width * (2 * 64 + 2 * 32 + 8)  # attention's four, and the router
    attention = 2 * 24 * 2 * width / 2  # causal
    chosen = 2 * 2 * 3 * width * 48
    for model in MIXTRALS:
        (row,) = figures("sweep", model, "--cluster cpu:1")["rows"]
        layers = 2 * (projections + attention + chosen)
        vocabulary = (205_504 - width - 2 * (projections / 2 + 8 * 3 * width * 48 + 2 * width)) / 2
        flops = row["device_flops_per_s"] * row["step_time_s"]
        assert flops == pytest.approx(tokens * (layers + 2 * vocabulary))


@pytest.mark.parametrize(
    ("model", "ep", "axis"), [(MIXTRALS[0], 4, "dp"), (MIXTRALS[1], 2, "dp(2)2")]
)
def test_ep_splits_the_weights_by_expert(model: Path, ep: int, axis: str, tmp_path: Path) -> None:
    path = tmp_path / "plan.json"
    job = f"--cluster cpu:4 --train --recipe dp=4,ep={ep},microbatch=2,{PLAIN}"
    plan = plan_file(path, model, job)
    layouts = [entry["layout"] for name, entry in plan["tensors"].items() if ".experts." in name]
    assert layouts == 4 * [f"{axis},_,_"]
    assert plan["tensors"]["lm_head.weight"]["layout"] == "_,_"
    verified(model, "--plan", path, compiles=True)


@pytest.mark.parametrize(
    ("recipe", "words"), [("dp=4,tp=4,ep=8", "does not divide"), ("dp=16,ep=16", "only 8 experts")]
)
def test_an_impossible_ep_is_refused(recipe: str, words: str) -> None:
    assert words in refused("plan", MIXTRALS[0], "--cluster cpu:16 --recipe", recipe)


def check_attention(path: Path, flags: str, output: str, collectives: list[str]) -> None:
    job = "--cluster cpu:2 --dim batch=1 --dim sequence=96 --train"
    assert plan_file(path, LLAMA, job, flags)["operators"][ATTENTION]["output"] == output
    moves = run("explain", path, ATTENTION)
    assert re.findall(r"forward: (\S+) over", moves) == collectives
    verified(LLAMA, "--plan", path)


def test_cp_stripes_queries_and_gathers_keys_and_values(tmp_path: Path) -> None:
    moves = ["all-to-all", "all-gather", "all-gather"]
    check_attention(tmp_path / "plan.json", f"--recipe cp=2,{PLAIN}", "_,_,8*cp:12,_", moves)


def test_the_search_trades_the_sequence_for_heads(tmp_path: Path) -> None:
    query, key, value = "node_add_208=_,_,cp,_", "node_add_244=_,_,cp,_", "node_linear_2=_,cp,_"
    pins = " --pin ".join(["--mesh cp=2", query, key, value, f"{ATTENTION}=_,_,cp,_"])
    check_attention(tmp_path / "plan.json", pins, "_,cp,_,_", ["all-to-all"] * 4)


def test_the_loss_splits_by_vocabulary_without_gathering_the_logits(tmp_path: Path) -> None:
    path = tmp_path / "plan.json"
    job = "--cluster cpu:4 --dim batch=2 --dim sequence=64 --train --loss cross-entropy"
    plan = plan_file(path, LLAMA, job, f"--recipe tp=4,sp=0,microbatch=2,{PLAIN}")
    assert plan["operators"]["loss"]["inputs"][0] == "_,_,tp"
    moves = run("explain", path, "loss")
    assert "all-reduce" in moves and "all-gather" not in moves
    verified(LLAMA, "--plan", path)
