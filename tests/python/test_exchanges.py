"""Halos, routed tokens, striped attention and rings, on real processes."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from command import EXAMPLES, LLAMA, figures, plan_file, refused, run, verified
from onnx.reference import ReferenceEvaluator
from onnx_models import model, node, normal
from tensor_files import read_tensors, write_inputs

PLAIN = "recompute=none,zero=0"


def train_split_and_whole(folder: Path, path: Path, data: Path) -> Any:
    """Runs the folder's plan.json, and gives its figures once its gradients match one device's."""
    words = ("run", path, "--train --inputs", data, "--outputs")
    ran = figures(*words, folder / "split", "--plan", folder / "plan.json")
    figures(*words, folder / "whole")
    split, whole = (read_tensors(folder / name, "grad") for name in ("split", "whole"))
    assert list(split) == list(whole) and whole
    for name, want in whole.items():
        np.testing.assert_allclose(split[name], want, atol=1e-4 * np.abs(want).max() + 1e-12)
    return ran


def test_an_image_splits_by_rows_and_columns(tmp_path: Path) -> None:
    image, path = normal(1, 3, 21, 18), tmp_path / "model.onnx"
    network = model(
        [
            node("Conv", "x,first", "wide", pads=[1, 1, 1, 1]),
            node("MaxPool", "wide", "pooled", kernel_shape=[3, 3], strides=[2, 2], pads=4 * [1]),
            node("ConvTranspose", "pooled,second", "y", strides=[2, 2]),
        ],
        {"x": list(image.shape)},
        {"first": normal(4, 3, 3, 3), "second": normal(4, 2, 3, 3)},
    )
    onnx.save(network, path)
    pins = " ".join(f"--pin {name}=_,_,rows,columns" for name in ("wide", "pooled", "y"))
    job = f"--cluster cpu:4 --train --mesh rows=2,columns=2 --search propagate {pins}"
    priced = plan_file(tmp_path / "plan.json", path, job)["figures"]
    moves = run("explain", tmp_path / "plan.json")
    assert "forward: halo-exchange over rows+columns" in moves and "backward: halo-sum" in moves
    ran = train_split_and_whole(tmp_path, path, write_inputs(tmp_path / "in", image))
    assert ran["comm_bytes"] == priced["comm_bytes"]
    (want,) = onnxruntime.InferenceSession(path).run(None, {"x": image})
    np.testing.assert_allclose(read_tensors(tmp_path / "split", "output")["y"], want, atol=1e-4)


def test_tokens_go_only_to_their_experts(tmp_path: Path) -> None:
    path = EXAMPLES / "tiny" / "mixtral" / "model.onnx"
    job = f"--cluster cpu:4 --train --recipe dp=4,ep=4,microbatch=2,{PLAIN}"
    priced = plan_file(tmp_path / "plan.json", path, job)["figures"]
    moves = run("explain", tmp_path / "plan.json")
    for step in ("forward", "backward"):
        assert f"{step}: all-to-all dispatch" in moves and f"{step}: all-to-all combine" in moves
    ran = train_split_and_whole(tmp_path, path, path.with_name("test_data_set_0"))
    assert abs(ran["comm_bytes"] / priced["comm_bytes"] - 1) < 0.05  # a real router is uneven


def test_stripes_even_out_causal_attention(tmp_path: Path) -> None:
    job = "--cluster cpu:4 --dim batch=1 --train --dim"
    long = plan_file(tmp_path / "plan.json", LLAMA, job, f"sequence=4096 --recipe cp=4,{PLAIN}")
    operators = long["operators"]
    assert operators["node_scaled_dot_product_attention"]["output"] == "_,_,32*cp:128,_"
    assert operators["node_linear"]["output"] == "_,32*cp:128,_"
    alone = figures("plan", LLAMA, job.replace(":4", ":1"), f"sequence=4096 --recipe {PLAIN}")
    # With consecutive rows, the last device would have 7/16 of the attention.
    assert long["figures"]["step_time_s"] < 0.3 * alone["step_time_s"]


def masked_attention(folder: Path) -> tuple[Path, Path, Any]:
    """Grouped, capped and causal attention with a trained mask; its data, and its output."""
    shapes = {"q": (2, 4, 24, 8), "k": (2, 2, 24, 8), "v": (2, 2, 24, 6), "mask": (24, 24)}
    weights = {name: normal(*shape) for name, shape in shapes.items()}
    x = normal(2, 4, 24, 8)
    nodes = [
        node("Mul", "x,q", "query"),
        node("Attention", "query,k,v,mask", "y", is_causal=1, softcap=3.0),
    ]
    network = model(nodes, {"x": list(x.shape)}, weights, opset=23)
    onnx.save(network, folder / "model.onnx")
    (want,) = ReferenceEvaluator(network).run(None, {"x": x})
    return folder / "model.onnx", write_inputs(folder / "in", x), want


@pytest.mark.parametrize(("devices", "rows"), [(2, "cp"), (4, "3*cp:8")])
def test_a_ring_passes_keys_and_their_gradients(devices: int, rows: str, tmp_path: Path) -> None:
    path, data, want = masked_attention(tmp_path)
    plan = tmp_path / "plan.json"
    saved = plan_file(plan, path, f"--cluster cpu:{devices} --train --recipe cp={devices},{PLAIN}")
    name = next(name for name, entry in saved["operators"].items() if len(entry["inputs"]) == 4)
    output = saved["operators"][name]["output"].split(",")
    output = ["_"] * (len(output) - 2) + [rows, "_"]
    saved["operators"][name] = {"output": ",".join(output), "ring": True}
    plan.write_text(json.dumps(saved))
    priced = figures("price", plan)
    assert "backward: ring over cp" in run("explain", plan)
    ran = train_split_and_whole(tmp_path, path, data)
    assert ran["comm_bytes"] == priced["comm_bytes"]
    np.testing.assert_allclose(read_tensors(tmp_path / "split", "output")["y"], want, atol=1e-4)


def test_a_ring_runs_within_a_pipeline(tmp_path: Path) -> None:
    path = EXAMPLES / "tiny" / "llama" / "model.onnx"
    job = "--cluster cpu:4 --train --recipe pp=2,cp=2,context=ring,microbatch=1,recompute=full"
    saved = plan_file(tmp_path / "plan.json", path, job)
    assert sum(entry.get("ring", False) for entry in saved["operators"].values()) == 2
    ran = train_split_and_whole(tmp_path, path, path.with_name("test_data_set_0"))
    assert ran["comm_bytes"] == saved["figures"]["comm_bytes"]


def test_a_long_ring_verifies_when_shrunken(tmp_path: Path) -> None:
    job = "--cluster h100:8 --dim batch=1 --dim sequence=65536 --train --recipe cp=8,context=ring"
    plan_file(tmp_path / "plan.json", LLAMA, job)
    assert "shrunken" in verified(LLAMA, "--plan", tmp_path / "plan.json")


def test_a_ring_that_cannot_be_is_refused(tmp_path: Path) -> None:
    job = "--cluster cpu:4 --dim batch=1 --dim sequence=30 --recipe cp=4"
    assert "must divide the sequence" in refused("plan", LLAMA, f"{job},context=ring")
    saved = plan_file(tmp_path / "plan.json", LLAMA, job)
    saved["operators"]["node_linear"]["ring"] = True
    (tmp_path / "plan.json").write_text(json.dumps(saved))
    assert "only attention has a ring" in refused("price", tmp_path / "plan.json")


@pytest.mark.parametrize("target", ["onnx", "torchtitan"])
def test_a_target_without_a_ring_refuses_one(target: str, tmp_path: Path) -> None:
    job = "--cluster h100:2 --dim batch=1 --dim sequence=32 --train"
    plan_file(tmp_path / "plan.json", LLAMA, f"{job} --recipe cp=2,zero=1,context=ring")
    assert " ring" in refused(
        "export", tmp_path / "plan.json", "--to", target, "-o", tmp_path / "x"
    )
