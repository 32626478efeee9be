"""Expert and context parallelism, and the loss split by vocabulary."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from command import EXAMPLES, LLAMA, figures, plan_file, refused, run, verified
from onnx_models import floats, ints, model, node, normal
from tensor_files import read_tensors, write_inputs

MIXTRALS = [EXAMPLES / "tiny" / name / "model.onnx" for name in ("mixtral", "mixtral-dense")]
ATTENTION = "node_scaled_dot_product_attention"
PLAIN = "recompute=none,zero=0"


def test_both_exports_cost_the_chosen_experts_only() -> None:
    tokens, width = 8 * 24, 64
    projections = 2 * width * (2 * 64 + 2 * 32 + 8)  # attention's four, and the router
    attention = 2 * 24 * 2 * width / 2  # causal
    chosen = 2 * 2 * 3 * width * 48
    for path in MIXTRALS:
        (row,) = figures("sweep", path, "--cluster cpu:1")["rows"]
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
    ("recipe", "words"),
    [
        ("dp=4,tp=4,ep=8,etp=4", "does not divide"),
        ("dp=16,ep=16", "only 8 experts"),
    ],
)
def test_an_impossible_ep_is_refused(recipe: str, words: str) -> None:
    assert words in refused("plan", MIXTRALS[0], "--cluster cpu:16 --recipe", recipe)


def test_groups_that_do_not_nest_are_refused() -> None:
    recipe = "--cluster cpu:6 --recipe dp=2,tp=3,ep=2,etp=1"
    assert "do not nest" in refused("plan", MIXTRALS[0], recipe)


@pytest.mark.parametrize(
    ("recipe", "layout"),
    [
        ("dp=2,tp=2,ep=2", "dp,_,tp"),
        ("dp=2,tp=2,ep=4,etp=1", "dp+tp,_,_"),
        ("dp=2,tp=2,ep=2,etp=1", "tp,_,_"),
        ("dp=2,tp=2,etp=1", "_,_,_"),
        ("dp=2,cp=2,ep=4", "dp+cp,_,_"),
        ("dp=4,ep=2,etp=2", "dp(1)2,_,dp(2)2"),
    ],
)
def test_experts_have_their_own_degrees(recipe: str, layout: str, tmp_path: Path) -> None:
    path = tmp_path / "plan.json"
    job = f"--cluster cpu:4 --train --recipe {recipe},microbatch=2,recompute=full,zero=0"
    tensors = plan_file(path, MIXTRALS[0], job)["tensors"]
    assert tensors["model.layers.1.mlp.experts.down_proj"]["layout"] == layout
    assert ("tp" in tensors["lm_head.weight"]["layout"]) == (",tp" in recipe)
    verified(MIXTRALS[0], "--plan", path)


def picked(stack: str, equation: str, source: str, result: str) -> list[onnx.NodeProto]:
    return [
        node("Gather", f"{stack},chosen", f"{stack}_picked"),
        node("Einsum", f"{source},{stack}_picked", result, equation=equation),
    ]


def biased(bias: str, source: str, result: str) -> list[onnx.NodeProto]:
    return [
        node("Gather", f"{bias},chosen", f"{bias}_picked"),
        node("Add", f"{source},{bias}_picked", result),
    ]


# Each makes `each` [tokens, choices, width] from `x`. A weight's letters are its dimensions.
FORMS = {
    "separate": [
        *picked("ehw", "tw,tchw->tch", "x", "a"),
        *picked("ewh", "tw,tcwh->tch", "x", "b"),
        node("Gelu", "b", "open"),
        node("Mul", "a,open", "hidden"),
        *picked("ewh2", "tch,tcwh->tcw", "hidden", "each"),
    ],
    "interleaved": [
        *picked("ewd", "tw,tcwd->tcd", "x", "product"),
        *biased("ed", "product", "both"),
        node("Slice", "both,zero,end,two,two", "a"),
        node("Slice", "both,one,end,two,two", "b"),
        node("Clip", "a,,limit", "low"),
        node("Sigmoid", "low", "open"),
        node("Sub", "b,limit", "shifted"),
        node("Mul", "open,shifted", "hidden"),
        *picked("ehw", "tch,tchw->tcw", "hidden", "plain"),
        *biased("ew", "plain", "each"),
    ],
    "halves": [
        *picked("edw", "tw,tcdw->tcd", "x", "both"),
        node("Split", "both", "a,b", axis=2, num_outputs=2),
        node("Tanh", "b", "open"),
        node("Mul", "open,a", "hidden"),
        *picked("ewh", "tch,tcwh->tcw", "hidden", "each"),
    ],
    "ungated": [
        *picked("ehw", "tw,tchw->tch", "x", "product"),
        *biased("eh", "product", "a"),
        node("Relu", "a", "open"),
        node("Mul", "open,open", "hidden"),
        *picked("ewh", "tch,tcwh->tcw", "hidden", "each"),
    ],
}
SMALL = {"t": 12, "c": 2, "e": 4, "w": 6, "h": 6}  # square, so that no size tells the order
LARGE = {"t": 65536, "c": 4, "e": 64, "w": 2048, "h": 1024}


def mixture(folder: Path, nodes: list[onnx.NodeProto], sizes: dict[str, int]) -> Path:
    """Only small weights have values."""
    sizes = sizes | {"d": 2 * sizes["h"]}
    names = {"we", *(n.input[0] for n in nodes if n.op_type == "Gather")}
    shapes = {name: [sizes[letter] for letter in name.rstrip("2")] for name in sorted(names)}
    stored = {"choices": ints(sizes["c"]), "limit": floats(0.5)[0], "end": ints(sizes["d"])}
    stored |= {"zero": ints(0), "one": ints(1), "two": ints(2), "ww": normal(*2 * [sizes["w"]])}
    router = [
        node("MatMul", "first,ww", "x"),
        node("MatMul", "x,we", "logits"),
        node("Sigmoid", "logits", "odds"),
        node("TopK", "odds,choices", "gates,chosen"),
    ]
    total = node("Einsum", "each,gates", equation="tcw,tc->tw", name="total")
    proto = model([*router, *nodes, total], {"first": (sizes["t"], sizes["w"])}, stored)
    for seed, (name, shape) in enumerate(shapes.items()):
        if sizes["t"] < 100:
            weight = onnx.numpy_helper.from_array(normal(*shape, seed=seed) / 2, name)
        else:
            weight = onnx.TensorProto(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT)
            weight.data_location = onnx.TensorProto.EXTERNAL
            weight.external_data.add(key="location", value="absent")
        proto.graph.initializer.append(weight)
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"


def check_outputs(path: Path, sizes: dict[str, int] = SMALL, spread: float = 1 / 3) -> None:
    first = normal(sizes["t"], sizes["w"]) * spread
    write_inputs(path.parent, first)
    run("run", path, "--inputs", path.parent, "--outputs", path.parent / "out")
    (got,) = read_tensors(path.parent / "out", "output").values()
    (want,) = onnxruntime.InferenceSession(path).run(None, {"first": first})
    np.testing.assert_allclose(got, want, atol=1e-4)


@pytest.mark.parametrize(("form", "choices"), [*((form, 2) for form in FORMS), ("interleaved", 1)])
def test_any_form_of_experts_is_one_operator(form: str, choices: int, tmp_path: Path) -> None:
    path = mixture(tmp_path, FORMS[form], SMALL | {"c": choices})
    assert not plan_file(tmp_path / "plan.json", path, "--cluster cpu:2")["figures"]["warnings"]
    assert run("explain", tmp_path / "plan.json").count(": routed_mlp") == 1
    check_outputs(path)
    verified(path, "--devices 4 --train")


@pytest.mark.parametrize("form", FORMS)
def test_experts_of_many_tiles_run_on_the_matrix_routine(form: str, tmp_path: Path) -> None:
    sizes = {"t": 99, "c": 2, "e": 5, "w": 70, "h": 140}
    path = mixture(tmp_path, FORMS[form], sizes)
    products = 3 if form == "separate" else 2
    assert run("kernels", path).count(", grouped: ") == products
    assert run("kernels", path, "--train").count(", grouped: ") >= 3 * products
    check_outputs(path, sizes, 0.002)
    for dtype in "f32", "bf16":
        verified(path, "--devices 3 --train --dtype", dtype, compiles=True)


@pytest.mark.parametrize(
    "change",
    [
        node("Softmax", "b", "open"),  # not elementwise
        node("Gather", "ewh,others", "ewh_picked"),  # other experts for the second product
    ],
    ids=lambda change: change.op_type,
)
def test_a_near_miss_stays_as_it_is(change: onnx.NodeProto, tmp_path: Path) -> None:
    nodes = [change if n.output == change.output else n for n in FORMS["halves"]]
    path = mixture(tmp_path, [node("Neg", "chosen", "others"), *nodes], SMALL)
    assert "were not recognised" in figures("plan", path, "--cluster cpu:2")["warnings"][0]
    check_outputs(path)


def test_a_device_computes_and_saves_only_its_own_tokens(tmp_path: Path) -> None:
    path, saved = mixture(tmp_path, FORMS["separate"], LARGE), tmp_path / "plan.json"
    job = "--cluster h100:8 --dtype bf16 --train"
    t, c, e, w, h = LARGE.values()
    (row,) = figures("sweep", path, job.replace(":8", ":1"))["rows"]
    flops = 2 * t * (2 * w * w + 3 * (w * e + c * 3 * w * h))
    assert row["device_flops_per_s"] * row["step_time_s"] == pytest.approx(flops)

    def activations(screen: str) -> float:
        return float(re.findall(r"kept activations +([\d.]+) MiB", screen)[0]) * 2**20

    recipe = f"--recipe dp=8,ep=8,microbatch={t // 8},{PLAIN}"
    even = activations(run("plan", path, job, recipe, "-o", saved))
    projections, around = (2 * t // 8 * elements for elements in (c * 2 * h, 3 * w))
    assert projections <= even <= projections + around
    uneven = run("price", saved, "--imbalance 1.5 -o", tmp_path / "uneven.json")
    assert "1.50x the mean load" in uneven
    assert activations(uneven) - even == pytest.approx(projections / 2, rel=0.02)
    before, after = (figures("price", tmp_path / name) for name in ("plan.json", "uneven.json"))
    assert (before["imbalance"], after["imbalance"]) == (1, 1.5)
    assert 1.2 < after["step_time_s"] / before["step_time_s"] < 1.5
    assert after["comm_bytes"] == before["comm_bytes"]
    assert "shrunken" in verified(path, "--plan", saved)


def test_an_imbalance_below_one_is_refused() -> None:
    assert "at least 1" in refused("plan", MIXTRALS[0], "--cluster cpu:2 --imbalance 0.5")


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
