"""What makes a figure doubtful is said, once, on every screen; an ordinary model has no warning."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from command import EXAMPLES, LLAMA, MLP, figures, refused, run
from onnx_models import floats, ints, model, node, normal

TOKENS, WIDTH, EXPERTS = 6, 8, 4
ROUTER = [
    node("MatMul", "x,router", "logits"),
    node("Softmax", "logits", "odds"),
    node("TopK", "odds,two", "gates,chosen", name="choose"),
]
SPREAD = node("ScatterElements", "zeros,chosen,gates", "mask", axis=1)


def warnings_of(proto, folder, flags=""):
    onnx.save(proto, folder / "model.onnx")
    return figures("plan", folder / "model.onnx", "--cluster cpu:2", flags)["warnings"]


@pytest.mark.parametrize("folder", sorted((EXAMPLES / "tiny").iterdir()), ids=lambda f: f.name)
def test_an_example_has_none(folder: Path):
    inputs = onnx.load(folder / "model.onnx").graph.input
    sizes = {d.dim_param for i in inputs for d in i.type.tensor_type.shape.dim} - {""}
    flags = " ".join(f"--dim {size}=4" for size in sizes)
    assert (
        figures("plan", folder / "model.onnx", "--cluster cpu:1 --train", flags)["warnings"] == []
    )


def test_an_unknown_operator_is_named_once_for_all_layers(tmp_path):
    nodes = [node("Odd", f"x{i}", f"x{i + 1}", name=f"odd_{i}", domain="my") for i in range(5)]
    proto = model(nodes, {"x0": (4, 4)}, outputs=["x5"])
    proto.opset_import.add(domain="my", version=1)
    for i in range(1, 5):
        proto.graph.value_info.append(onnx.helper.make_tensor_value_info(f"x{i}", 1, (4, 4)))
    proto.graph.output[0].type.CopyFrom(proto.graph.input[0].type)
    (warning,) = warnings_of(proto, tmp_path)
    assert "Odd" in warning and "'odd_0' (and 4 more)" in warning


def test_a_bound_is_named_once_for_all_layers(tmp_path):
    nodes = [node("NonZero", f"x{i}", f"y{i}", name=f"find_{i}") for i in range(3)]
    proto = model(nodes, {f"x{i}": (5,) for i in range(3)}, outputs=["y0", "y1", "y2"])
    (warning,) = warnings_of(proto, tmp_path)
    assert "upper bound: find_0 (NonZero) at 5 (and 2 more like it)" in warning


@pytest.mark.parametrize(("between", "count"), [("Identity", 0), ("Tanh", 0), ("Relu", 1)])
def test_attention_that_is_not_recognised(between, count, tmp_path):
    nodes = [
        node("MatMul", "q,k", "scores"),
        node(between, "scores", "capped"),
        node("Softmax", "capped", "odds", name="weigh"),
        node("MatMul", "odds,v"),
    ]
    proto = model(nodes, {"q": (2, 6, 4), "k": (2, 4, 6), "v": (2, 6, 4)})
    found = warnings_of(proto, tmp_path)
    assert ["attention at 'weigh'" in warning for warning in found] == [True] * count


def test_scores_that_a_recipe_stores_are_no_surprise():
    job = "--cluster cpu:2 --dim batch=2 --dim sequence=8 --train --recipe dp=2,attention=stored"
    assert figures("plan", LLAMA, job)["warnings"] == []


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        (
            [
                node("Gather", "stack,chosen", "picked", name="pick"),
                node("Einsum", "x,picked", "each", equation="tw,tcwv->tcv"),
                node("Einsum", "each,gates", equation="tcv,tc->tv"),
            ],
            "'pick' were not recognised, so their weights are gathered",
        ),
        (
            [
                node("Einsum", "x,stack", "all", equation="tw,ewv->tev"),
                node("Relu", "all", "active"),
                SPREAD,
                node("Einsum", "active,mask", equation="tev,te->tv"),
            ],
            "every expert runs on every token",
        ),
        (
            [
                SPREAD,
                node("Transpose", "mask", "by_expert"),
                node("Unsqueeze", "by_expert,two", "scales"),
                node("Mul", "scales,x", "scaled"),
                node("MatMul", "scaled,stack"),
            ],
            "every expert runs on every token",
        ),
        (
            [
                SPREAD,
                node("Split", "mask", "m0,m1,m2,m3", axis=1, num_outputs=EXPERTS),
                *(node("MatMul", f"x,w{i}", f"e{i}") for i in range(EXPERTS)),
                *(node("Mul", f"e{i},m{i}", f"t{i}") for i in range(EXPERTS)),
                node("Sum", "t0,t1,t2,t3"),
            ],
            "every expert runs on every token",
        ),
    ],
    ids=["gathered", "masked after", "masked before", "in a loop"],
)
def test_experts_that_are_not_recognised(nodes, words, tmp_path):
    stored = {
        "router": normal(WIDTH, EXPERTS),
        "stack": normal(EXPERTS, WIDTH, WIDTH),
        "two": ints(2),
        "zeros": np.zeros((TOKENS, EXPERTS), np.float32),
        **{f"w{i}": normal(WIDTH, WIDTH, seed=i) for i in range(EXPERTS)},
    }
    nodes = [node("MatMul", "first,w0", "x"), *ROUTER, *nodes]
    (warning,) = warnings_of(model(nodes, {"first": (TOKENS, WIDTH)}, stored), tmp_path)
    assert words in warning


def test_a_classifiers_top_k_is_no_router(tmp_path):
    nodes = [*ROUTER, node("Mul", "gates,half")]
    stored = {"router": normal(WIDTH, EXPERTS), "two": ints(2), "half": floats(0.5)}
    assert warnings_of(model(nodes, {"x": (TOKENS, WIDTH)}, stored), tmp_path) == []


def test_an_exporters_note_reaches_every_command(tmp_path):
    proto = onnx.load(LLAMA)
    proto.graph.metadata_props.add(key="shardwright.warning:a", value="Always\t<b>.")
    proto.graph.metadata_props.add(key="shardwright.warning:b:sequence>200", value="When long.")
    onnx.save(proto, path := tmp_path / "model.onnx")
    job, plan = (path, "--cluster cpu:1 --dim batch=1 --dim sequence=200"), tmp_path / "plan.json"
    always = ["Always%09<b>."]
    assert figures("plan", *job, "-o", plan)["warnings"] == always
    assert figures("price", plan)["warnings"] == figures("sweep", *job)["warnings"] == always
    assert figures("price", plan, "--dim sequence=201")["warnings"] == [*always, "When long."]
    assert figures("serve", *job)["warnings"] == [*always, "When long."]
    for command in ("plan", "serve", "sweep"):
        assert f"\nWarning: {always[0]}\n" in run(command, *job)
        assert f"\nWarning: {always[0]}\n" in refused(command, *job, "--memory 1KiB", status=1)


@pytest.mark.parametrize(
    ("cluster", "advice"),
    [("h100:64", "h100:8x8"), ("a100:2x16", "a100:4x8"), ("h100:2x8", None), ("tpu-v5e:16", None)],
)
def test_a_node_larger_than_any_real_one(cluster, advice, tmp_path):
    found = figures("plan", MLP, "--search recursive --cluster", cluster, "-o", tmp_path / "p")
    assert [f"--cluster {advice};" in text for text in found["warnings"]] == [True] * bool(advice)
    assert figures("price", tmp_path / "p")["warnings"] == found["warnings"]


def test_the_share_of_flops_weighs_a_product_above_the_rest(tmp_path):
    nodes = [node("MatMul", "x,w", "p"), node("Neg", "z", "q")]
    stored = {"w": normal(256, 256)}
    onnx.save(model(nodes, {"x": (64, 256), "z": (1,)}, stored, ["p", "q"]), tmp_path / "m.onnx")
    found = figures("plan", tmp_path / "m.onnx", "--cluster cpu:2")
    product = 2 * 64 * 256 * 256
    assert found["split_share"] == 0.5
    assert found["split_flops_share"] == pytest.approx(product / (product + 1), abs=1e-9)
