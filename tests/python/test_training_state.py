"""What `run --steps` holds between steps: running statistics, and the optimizer's moments."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from command import Word, figures, plan_file, run
from onnx import numpy_helper
from onnx_models import Array, model, node, normal
from tensor_files import read_tensors, write_inputs

CHANNELS, STEPS = 5, 3
BATCHES = [3 + normal(6, CHANNELS, 4, seed=seed) for seed in (1, 2)]
STORED = {name: 1 + normal(CHANNELS, seed=i) ** 2 for i, name in enumerate(["g", "b", "m", "v"])}
STORED["w"] = normal(4, 4)


def normalised(x: str, statistics: str, outputs: str) -> onnx.NodeProto:
    inputs = f"{x},g,b,{statistics}"
    return node("BatchNormalization", inputs, outputs, training_mode=1, momentum=0.8)


def network(outputs: list[str], stored: dict[str, Array]) -> onnx.ModelProto:
    """One normalisation, called twice."""
    nodes = [node("MatMul", "x,w", "p"), normalised("p", "m,v", "n,m1,v1"), node("Relu", "n", "r")]
    nodes += [normalised("r", "m1,v1", "y,m2,v2")]
    return model(nodes, {"x": BATCHES[0].shape}, stored, outputs)


def running_statistics() -> dict[str, Array]:
    stored = dict(STORED)
    for step in range(STEPS):
        session = onnxruntime.InferenceSession(network(["m2", "v2"], stored).SerializeToString())
        stored["m"], stored["v"] = session.run(None, {"x": BATCHES[step % 2]})
    return {name: stored[name] for name in "mv"}


def initializers(path: Path) -> dict[str, Array]:
    return {t.name: numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


@pytest.mark.parametrize(
    ("job", "stages", "outputs"),
    [
        ("", 1, ["y"]),
        ("", 1, ["y", "m2", "v2"]),
        ("--seed 1", 1, ["y"]),
        ("--seed 2", 1, ["y", "m2", "v2"]),
        ("--seed 3 --dtype bf16", 1, ["y"]),
        ("--seed 4", 2, ["y"]),
    ],
)
def test_running_statistics_follow_onnx_runtime(
    job: str, stages: int, outputs: list[str], tmp_path: Path
) -> None:
    path, plan_path, out = tmp_path / "model.onnx", tmp_path / "plan.json", tmp_path / "out"
    onnx.save(network(outputs, STORED), path)
    for number, batch in enumerate(BATCHES):
        write_inputs(tmp_path / "in" / f"test_data_set_{number}", batch)
    words: list[Word] = ["run", path, "--train --inputs", tmp_path / "in", "--outputs", out]
    if job:
        plan = plan_file(
            plan_path, path, f"--train --cluster cpu:{4 // stages} --search random", job
        )
        if stages > 1:
            plan["cluster"] = plan_file(plan_path, path, "--train --cluster cpu:4")["cluster"]
            plan["pipeline"] = {"stages": 2, "cuts": [list(plan["operators"])[2]]}
            plan_path.write_text(json.dumps(plan))
        run("verify", path, "--plan", plan_path)
        words += ["--plan", plan_path]
    figures(*words, f"--steps {STEPS} --learning-rate 1e-12")
    saved, written = initializers(out / "trained.onnx"), read_tensors(out, "output")
    for name, want in running_statistics().items():
        assert saved[name].dtype == np.float32
        np.testing.assert_allclose(saved[name], want, rtol=2e-2 if "bf16" in job else 1e-5)
        if len(outputs) > 1:
            np.testing.assert_allclose(written[f"{name}2"], want, rtol=1e-5)


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_sgd_holds_no_moments(dtype: str, planned: bool, tmp_path: Path) -> None:
    path, plan, out = tmp_path / "model.onnx", tmp_path / "plan.json", tmp_path / "out"
    x, w = normal(2, 128), normal(128, 256)
    onnx.save(model([node("MatMul", "x,w")], {"x": x.shape}, {"w": w}), path)
    words: list[Word] = ["run", path, f"--train --dtype {dtype} --steps 2 --learning-rate 0.5"]
    words += ["--inputs", write_inputs(tmp_path / "in", x), "--outputs", out]
    if planned:
        plan_file(plan, path, f"--train --dtype {dtype} --cluster cpu:2 --mesh x=2 --pin w=_,x")
        words += ["--plan", plan]
    adamw, sgd = (figures(*words, "--optimizer", name) for name in ("adamw", "sgd"))
    moments = 2 * w.nbytes // sgd["devices"]
    assert adamw["peak_memory_bytes"] - sgd["peak_memory_bytes"] == pytest.approx(moments, rel=0.01)
    want = w.astype(np.float64)
    for _ in range(2):
        want -= 0.5 * x.T @ (x @ want) / (len(x) * w.shape[1])
    got = initializers(out / "trained.onnx")["w"]
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 if dtype == "f32" else 5e-3)
