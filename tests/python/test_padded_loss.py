"""A loss over padded labels is the mean over the whole batch's counted ones, against NumPy."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from command import EXAMPLES, Word, figures, plan_file, refused, run
from evaluate_tool import ROOT
from onnx_models import Array, declare, model, node, normal
from tensor_files import read_tensors, write_inputs

BATCH, WIDTH, CLASSES, PADDING = 12, 6, 7, -100
X, CLASS_WEIGHTS = normal(BATCH, WIDTH), np.abs(normal(CLASSES))
WEIGHTS = {"u": normal(WIDTH, WIDTH), "w": normal(WIDTH, CLASSES)}
# Whole micro-batches are padding, and the second batch counts another number.
LABELS = [np.array([PADDING] * 7 + [1, PADDING, 6, 0, 3]), np.array([2] + [PADDING] * 10 + [5])]
IGNORING: dict[str, Any] = {"ignore_index": PADDING}
LOSSES = {
    "built in": [],
    "own": [node("SoftmaxCrossEntropyLoss", "scores,labels", "loss", **IGNORING)],
    "weighted": [
        node("LogSoftmax", "scores", "logs"),
        node("NegativeLogLikelihoodLoss", "logs,labels,classes", "loss", **IGNORING),
    ],
    "masked": [
        node("SoftmaxCrossEntropyLoss", "scores,labels", "each", reduction="none"),
        node("Mul", "each,mask", "kept"),
        node("ReduceSum", "kept", "total", keepdims=0),
        node("ReduceSum", "mask", "count", keepdims=0),
        node("Div", "total,count", "loss"),
    ],
}


def loss_and_gradients(kind: str, labels: Array) -> tuple[float, dict[str, Array]]:
    named = np.maximum(labels, 0)
    share = (labels != PADDING) * (CLASS_WEIGHTS[named] if kind == "weighted" else 1.0)
    share /= share.sum()
    hidden = np.tanh(X.astype(np.float64) @ WEIGHTS["u"])
    chances = np.exp(hidden @ WEIGHTS["w"])
    chances /= chances.sum(1, keepdims=True)
    back = (chances - np.eye(CLASSES)[named]) * share[:, None]
    gradients = {"u": X.T @ (back @ WEIGHTS["w"].T * (1 - hidden**2)), "w": hidden.T @ back}
    return float(-share @ np.log(chances[range(BATCH), named])), gradients


def save(folder: Path, kind: str) -> list[Word]:
    """Writes the model and its batches; returns the words of its job."""
    nodes = [node("MatMul", "x,u", "p"), node("Tanh", "p", "h"), node("MatMul", "h,w", "scores")]
    inputs: dict[str, Any] = {"x": X.shape}
    inputs |= {} if kind == "built in" else {"labels": declare("labels", [BATCH], np.int64)}
    inputs |= {"mask": [BATCH]} if kind == "masked" else {}
    stored = WEIGHTS | ({"classes": CLASS_WEIGHTS} if kind == "weighted" else {})
    outputs = ["scores" if kind == "built in" else "loss"]
    onnx.save(model(nodes + LOSSES[kind], inputs, stored, outputs), folder / "model.onnx")
    for number, labels in enumerate(LABELS):
        mask = (labels != PADDING).astype(np.float32)
        rest = [np.maximum(labels, 0), mask] if kind == "masked" else [labels]
        write_inputs(folder / "in" / f"test_data_set_{number}", X, *rest)
    return [folder / "model.onnx", "--train", "--loss cross-entropy" * (kind == "built in")]


def draw_plan(folder: Path, job: list[Word], stages: int, first_seed: int) -> None:
    """Random layouts on two devices a stage, with several micro-batches."""
    path = folder / "plan.json"
    flags = "--cluster cpu:2 --mesh x=2 --search random --seed"
    plans = (plan_file(path, *job, f"{flags} {seed}") for seed in range(first_seed, 200))
    plan = next(plan for plan in plans if plan.get("microbatches", 1) > 2)
    plan["cluster"] = plan_file(path, *job, f"--cluster cpu:{2 * stages}")["cluster"]
    cuts = list(plan["operators"])[2:][: stages - 1]
    plan["pipeline"] = {"stages": stages, "schedule": "1f1b", "cuts": cuts}
    path.write_text(json.dumps(plan))


def assert_trains(folder: Path, kind: str, *words: Word) -> None:
    words = ("run", *words, "--outputs", folder / "out", "--inputs")
    ran = figures(*words, folder / "in" / "test_data_set_0")
    loss, want = loss_and_gradients(kind, LABELS[0])
    got = read_tensors(folder / "out", "grad")
    assert ran["loss"] == pytest.approx(loss, rel=1e-5) and got.keys() == want.keys()
    for name, gradient in want.items():
        np.testing.assert_allclose(got[name], gradient, rtol=1e-4, atol=1e-5)
    ran = figures(*words, folder / "in", "--steps 2 --learning-rate 1e-12")
    assert ran["losses"] == pytest.approx([loss_and_gradients(kind, y)[0] for y in LABELS], 1e-5)


@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize("kind", LOSSES)
def test_the_mean_is_the_whole_batchs(kind: str, stages: int, tmp_path: Path) -> None:
    job = save(tmp_path, kind)
    draw_plan(tmp_path, job, stages, first_seed=20 * stages)
    assert_trains(tmp_path, kind, job[0], "--plan", tmp_path / "plan.json")
    run("verify", job[0], "--plan", tmp_path / "plan.json")


def test_a_released_plan_ignores_padding(tmp_path: Path) -> None:
    path = ROOT / "tests" / "data" / "plans-v1" / "gpt2.json"
    source = EXAMPLES / "tiny" / "gpt2" / "model.onnx"
    data = source.with_name("test_data_set_0")
    (scores,) = read_tensors(data, "output").values()
    labels = np.full(scores.shape[:-1], PADDING)
    labels[0, 0], labels[-1, 1:] = 3, 5
    rows = scores[labels != PADDING]
    want = np.log(np.exp(rows).sum(1)) - rows[range(len(rows)), labels[labels != PADDING]]
    write_inputs(tmp_path, *read_tensors(data, "input").values(), labels)
    ran = figures("run", source, "--plan", path, "--inputs", tmp_path, "--outputs", tmp_path)
    assert ran["loss"] == pytest.approx(want.mean(), rel=1e-4)


def test_a_plan_of_the_first_set_of_passes_ignores_padding(tmp_path: Path) -> None:
    job = save(tmp_path, "built in")
    draw_plan(tmp_path, job, stages=1, first_seed=0)
    plan = json.loads((tmp_path / "plan.json").read_text())
    plan["model"].pop("passes", None)
    assert len(plan["operators"]["loss"]["inputs"]) == 2
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    assert_trains(tmp_path, "built in", job[0], "--plan", tmp_path / "plan.json")


def test_only_the_mark_for_padding_is_ignored(tmp_path: Path) -> None:
    words = ("run", *save(tmp_path, "built in"), "--outputs", tmp_path / "out", "--inputs")
    assert figures(*words, write_inputs(tmp_path, X, np.full(BATCH, PADDING)))["loss"] == 0
    assert not any(gradient.any() for gradient in read_tensors(tmp_path / "out", "grad").values())
    assert "-1 is out of range" in refused(*words, write_inputs(tmp_path, X, np.full(BATCH, -1)))


@pytest.mark.parametrize(
    "ending",
    [
        node("Sqrt", "total", "loss"),
        node("Div", "count,total", "loss"),
        node("Mul", "total,total", "loss"),
        node("Add", "total,count", "loss"),
    ],
)
def test_a_loss_that_is_not_linear_has_no_micro_batches(
    ending: onnx.NodeProto, tmp_path: Path
) -> None:
    job = save(tmp_path, "masked")
    proto = onnx.load(tmp_path / "model.onnx")
    proto.graph.node[-1].CopyFrom(ending)
    onnx.save(proto, tmp_path / "model.onnx")
    assert "micro-batches" in refused("plan", *job, "--cluster cpu:1 --recipe microbatch=3")
