"""Every operator's translation, against ONNX Runtime."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pytest
from case_parts import Case, Stored, case, scalar
from evaluate_tool import ROOT, evaluate
from onnx.reference import ReferenceEvaluator
from operator_cases import CASES


def expected_of(one: Case) -> Any:
    if not one.is_in_runtime:
        return ReferenceEvaluator(one.model).run(None, one.inputs)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(one.model.SerializeToString(), options).run(
        None, one.inputs
    )


@pytest.mark.parametrize("name", CASES)
def test_operator_matches_onnx_runtime(name: str, tmp_path: Path) -> None:
    model, inputs, expected = CASES[name].model, CASES[name].inputs, expected_of(CASES[name])
    for flags in ((), ("--prepare",)):
        for got, want in zip(
            evaluate(tmp_path, model, list(inputs.values()), *flags), expected, strict=True
        ):
            widened = want.astype(np.float64) if want.dtype.kind == "f" else want
            assert (got.dtype, got.shape) == (widened.dtype, widened.shape)
            np.testing.assert_allclose(got, widened, rtol=1e-5, atol=1e-5)


def test_every_row_has_a_case_and_is_in_the_manual() -> None:
    sources = "".join(path.read_text() for path in (ROOT / "src/import/onnx/ops").glob("*.c"))
    rows = set(re.findall(r'^    \{"(\w+)",', sources, re.MULTILINE))
    drawn = {row for row in rows if re.match("Random|Bernoulli", row)}  # Tested by their moments.
    used = {node.op_type for one in CASES.values() for node in one.model.graph.node}
    assert rows - drawn == used
    assert rows <= set(re.findall(r"\w+", (ROOT / "docs/guides/models.md").read_text()))


def test_dropout_in_training_drops_its_ratio_and_rescales(tmp_path: Path) -> None:
    x = np.ones((100, 100), np.float32)
    dropout = case("Dropout", x, scalar(0.25), scalar(True, bool), outputs=2)
    y, kept = evaluate(tmp_path, dropout.model, [x])
    assert kept.mean() == pytest.approx(0.75, abs=0.02)
    np.testing.assert_allclose(y, kept / 0.75)


def test_a_negative_index_lights_nothing_before_opset_11(tmp_path: Path) -> None:
    """The oracle here is the specification of opset 9."""
    at, values = np.array([-1, 2]), Stored(np.array([0, 1], np.float32))
    [y] = evaluate(tmp_path, case("OneHot", at, scalar(3), values, opset=9).model, [at])
    assert y.tolist() == [[0, 0, 0], [0, 0, 1]]
