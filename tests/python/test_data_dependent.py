"""Results whose size depends on data, and random numbers."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from case_parts import Case, case, scalar, whole
from command import figures, refused, run, verified
from evaluate_tool import evaluate
from onnx_models import model, node, normal
from tensor_files import read_tensors, write_inputs

FEW = whole(0, 4, 3, 5).astype(np.float32)
SELECTIONS = {
    "NonZero": case("NonZero", FEW),
    "Unique": case("Unique", FEW, outputs=4),
    "Unique, unsorted": case("Unique", FEW, outputs=4, sorted=0),
    "Compress": case("Compress", FEW, FEW[0] > 1, axis=1),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_a_size_is_exact_when_fed_and_else_at_its_bound(name: str, tmp_path: Path) -> None:
    one = SELECTIONS[name]
    wanted = onnxruntime.InferenceSession(one.model.SerializeToString()).run(None, one.inputs)
    folder = write_inputs(tmp_path / "in", *one.inputs.values())
    exact = evaluate(tmp_path, one.model, [], "--feed", str(folder))
    padded = evaluate(tmp_path, one.model, list(one.inputs.values()))
    bound = 5 if name == "Compress" else FEW.size
    for want, got, longer in zip(wanted, exact, padded, strict=True):
        np.testing.assert_array_equal(got, want)
        assert longer.shape[-1] == bound
        np.testing.assert_array_equal(longer[..., : want.shape[-1]], want)

    path, plan = tmp_path / "model.onnx", tmp_path / "plan.json"
    stated = f"y0 ({one.model.graph.node[0].op_type}) at {bound}"
    assert stated in run("plan", path, "--cluster cpu:2 -o", plan)
    verified(path, "--devices 4")
    assert stated in refused("run", path, "--plan", plan, "--inputs", folder, "--outputs", tmp_path)


ONES = np.ones((100, 100), np.float32)


@pytest.mark.parametrize(
    ("one", "mean", "deviation"),
    [
        (case("RandomUniform", shape=[100, 100], low=1.0, high=4.0), 2.5, 0.75**0.5),
        (case("RandomUniformLike", ONES, seed=3.0), 0.5, 12**-0.5),
        (case("RandomNormal", shape=[100, 100], mean=-1.0, scale=0.5), -1, 0.5),
        (case("RandomNormalLike", ONES), 0, 1),
        (case("Bernoulli", ONES / 5), 0.2, 0.4),
        (case("Dropout", ONES, scalar(0.2), scalar(True, bool)), 1, 0.5),
    ],
)
def test_random_numbers_have_their_moments_under_every_split(
    one: Case, mean: float, deviation: float, tmp_path: Path
) -> None:
    (y,) = evaluate(tmp_path, one.model, list(one.inputs.values()))
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.03)
    assert abs(np.corrcoef(y[1:].ravel(), y[:-1].ravel())[0, 1]) < 0.04
    verified(tmp_path / "model.onnx", "--devices 3")


def test_dropout_draws_a_mask_for_each_step_under_any_plan(tmp_path: Path) -> None:
    nodes = [node("MatMul", "x,w", "h"), node("Dropout", "h,ratio,on", "y,kept")]
    stored = {"w": normal(8, 64), "ratio": np.array(0.5, np.float32), "on": np.array(True)}
    onnx.save(model(nodes, {"x": [16, 8]}, stored, ["y", "kept"]), path := tmp_path / "m.onnx")
    folder, plan = write_inputs(tmp_path / "in", normal(16, 8)), tmp_path / "plan.json"

    def mask(*flags: str | Path) -> np.ndarray:
        run("run", path, *flags, "--inputs", folder, "--outputs", tmp_path / "out")
        return read_tensors(tmp_path / "out", "output")["kept"]

    first, third = mask("--train --steps 1"), mask("--train --steps 3")
    assert (first == third).mean() == pytest.approx(0.5, abs=0.06)
    np.testing.assert_array_equal(mask("--train --repeat 3"), first)
    figures("plan", path, "--cluster cpu:2 --train --recipe dp=2,microbatch=2 -o", plan)
    np.testing.assert_array_equal(mask("--plan", plan, "--steps 3"), third)
