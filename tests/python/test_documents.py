"""Packed documents, and windows that are only a mask."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from command import EXAMPLES, LLAMA, figures, plan_file, refused, run, verified
from onnx_models import Array, model, node, normal
from tensor_files import read_tensors, write_inputs


def test_each_document_gives_the_logits_that_it_gives_alone(tmp_path: Path) -> None:
    ids = np.random.default_rng(0).integers(0, 50, (2, 14))
    data = write_inputs(tmp_path / "in", ids, np.ones_like(ids))
    run("run", LLAMA, "--document 6 --inputs", data, "--outputs", tmp_path / "out")
    session = onnxruntime.InferenceSession(LLAMA)
    alone = [
        session.run(None, {"input_ids": part, "attention_mask": np.ones_like(part)})[0]
        for part in np.split(ids, [6, 12], axis=1)
    ]
    (packed,) = read_tensors(tmp_path / "out", "output").values()
    np.testing.assert_allclose(packed, np.concatenate(alone, axis=1), atol=1e-4)


def test_a_packed_sequence_has_the_flops_of_its_documents(tmp_path: Path) -> None:
    job, plan = "--cluster cpu:2 --train --dim", tmp_path / "plan.json"
    apart = figures("plan", LLAMA, job, "batch=8 --dim sequence=512")
    packed = plan_file(plan, LLAMA, job, "batch=1 --dim sequence=4096 --document 512")
    assert packed["figures"]["flops"] == pytest.approx(apart["flops"], rel=1e-5)  # the rotary table
    assert figures("price", plan)["flops"] == packed["figures"]["flops"]
    assert "shrunken" in verified(LLAMA, "--plan", plan)
    assert "without that --document" in refused("verify", LLAMA, "--plan", plan, "--document 8")


def test_random_plans_of_packed_documents_verify() -> None:
    verified(LLAMA, "--devices 4 --dim batch=2 --dim sequence=12 --document 5 --train")


def test_documents_need_causal_attention() -> None:
    bert = EXAMPLES / "tiny/bert/model.onnx"
    assert "needs causal attention" in refused("plan", bert, "--cluster cpu:1 --document 4")


BEHIND = np.arange(64)[:, None] - np.arange(64)


@pytest.mark.parametrize(
    ("mask", "keys"),
    [
        (np.where((BEHIND >= 0) & (BEHIND < 10), 0, -np.inf), 10),
        (np.where(abs(BEHIND) <= 4, 0, -1e9), 5),
        (np.where(BEHIND >= 0, 0, -np.inf), None),
        (np.where(BEHIND >= 0, -300 * BEHIND, -np.inf), None),  # a steep ALiBi
    ],
)
def test_a_window_in_a_mask_gets_a_warning(mask: Array, keys: int | None, tmp_path: Path) -> None:
    nodes = [node("MatMul", "x,w", "q"), node("Attention", "q,x,x,mask", "y")]
    stored = {"w": normal(8, 8), "mask": mask.astype(np.float32)}
    onnx.save(model(nodes, {"x": [1, 2, 64, 8]}, stored, opset=23), tmp_path / "model.onnx")
    warnings = figures("plan", tmp_path / "model.onnx", "--cluster cpu:1")["warnings"]
    assert [f"only {keys} keys" in warning for warning in warnings] == [True] * bool(keys)
