"""`run --train`, against gradients and optimizers written out in NumPy."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from command import EXAMPLES, Word, figures, plan_file, refused
from onnx import numpy_helper
from onnx_models import Array, declare, model, node, normal
from tensor_files import read_tensors, write_inputs

Weights = dict[str, Array]

# The matrix is tied: the file stores it twice, once transposed.
WEIGHTS = {"w": normal(6, 10), "turned": normal(6, 10).T.copy(), "b": normal(10), "idle": normal(3)}
NETWORK = model(
    [
        node("MatMul", "x,w", "product"),
        node("Add", "product,b", "sum"),
        node("Tanh", "sum", "hidden"),
        node("MatMul", "hidden,turned"),
    ],
    {"x": [5, 6]},
    WEIGHTS,
)
BATCHES = [normal(5, 6, seed=seed) for seed in (1, 2)]


def loss_and_gradients(weights: Weights, x: Array) -> tuple[float, Weights]:
    hidden = np.tanh(x.astype(np.float64) @ weights["w"] + weights["b"])
    y = hidden @ weights["turned"]
    inner = y / y.size @ weights["turned"].T * (1 - hidden**2)
    gradients = {"w": x.T @ inner, "turned": hidden.T @ y / y.size, "b": inner.sum(0)}
    return float(np.mean(y**2) / 2), gradients | {"idle": np.zeros(3)}


def train(optimizer: str, rate: float, steps: int) -> tuple[list[float], Weights]:
    weights = {name: WEIGHTS[name].astype(np.float64) for name in ("w", "turned", "b")}
    means, squares = ({name: np.zeros_like(w) for name, w in weights.items()} for _ in range(2))
    losses = []
    for step in range(1, steps + 1):
        loss, own = loss_and_gradients(weights, BATCHES[(step - 1) % len(BATCHES)])
        losses.append(loss)
        tied = own["w"] + own["turned"].T
        for name, gradient in {"w": tied, "turned": tied.T, "b": own["b"]}.items():
            means[name] = 0.9 * means[name] + 0.1 * gradient
            squares[name] = 0.999 * squares[name] + 0.001 * gradient**2
            spread = np.sqrt(squares[name] / (1 - 0.999**step)) + 1e-8
            adamw = means[name] / (1 - 0.9**step) / spread + 0.01 * weights[name]
            weights[name] = weights[name] - rate * (gradient if optimizer == "sgd" else adamw)
    return losses, weights


def network_run(folder: Path, job: str = "", external: bool = False) -> list[Word]:
    path, plan = folder / "model.onnx", folder / "plan.json"
    copy = onnx.load_from_string(NETWORK.SerializeToString())
    onnx.save(copy, path, save_as_external_data=external, location="weights", size_threshold=0)
    plan_file(plan, path, "--train --cluster cpu:4 --search random --seed 3", job)
    return ["run", path, "--plan", plan, "--train --outputs", folder / "out", "--inputs"]


def test_each_initializer_gets_its_own_gradient(tmp_path: Path) -> None:
    ran = figures(*network_run(tmp_path), write_inputs(tmp_path / "in", BATCHES[0]), "--repeat 2")
    loss, want = loss_and_gradients(WEIGHTS, BATCHES[0])
    got = read_tensors(tmp_path / "out", "grad")
    assert ran["loss"] == pytest.approx(loss, rel=1e-5)
    assert got.keys() == want.keys() and list(read_tensors(tmp_path / "out", "output")) == ["y"]
    for name, gradient in want.items():
        np.testing.assert_allclose(got[name], gradient, rtol=1e-4, atol=1e-5)


def test_a_gradient_has_its_initializers_name_whatever_the_length(tmp_path: Path) -> None:
    names = ["w" * length for length in (15, 16, 17, 32, 64)]
    nodes = [node("Sum", ",".join(["x", *names]))]
    onnx.save(model(nodes, {"x": [5, 6]}, {n: normal(6) for n in names}), tmp_path / "model.onnx")
    inputs = write_inputs(tmp_path / "in", BATCHES[0])
    figures(
        "run", tmp_path / "model.onnx", "--train --inputs", inputs, "--outputs", tmp_path / "out"
    )
    assert sorted(read_tensors(tmp_path / "out", "grad")) == names


@pytest.mark.parametrize(
    ("optimizer", "job", "tolerance"),
    [("sgd", "", 1e-4), ("adamw", "", 1e-4), ("sgd", "--dtype bf16", 3e-2)],
)
def test_training_follows_the_optimizer_and_saves_a_model(
    optimizer: str, job: str, tolerance: float, tmp_path: Path
) -> None:
    for number, batch in enumerate(BATCHES):
        write_inputs(tmp_path / "in" / f"test_data_set_{number}", batch)
    words = network_run(tmp_path, job, external=optimizer == "adamw")
    flags = f"--steps 5 --optimizer {optimizer} --learning-rate 0.05"
    ran = figures(*words, tmp_path / "in", flags)
    losses, want = train(optimizer, 0.05, 5)
    assert ran["losses"] == pytest.approx(losses, rel=tolerance)
    (tmp_path / "weights").unlink(missing_ok=True)
    saved = onnx.load(tmp_path / "out" / "trained.onnx")
    got = {tensor.name: numpy_helper.to_array(tensor) for tensor in saved.graph.initializer}
    assert saved.graph.node == NETWORK.graph.node and got["w"].dtype == np.float32
    for name, weights in want.items():
        np.testing.assert_allclose(got[name], weights, rtol=0, atol=tolerance)
    np.testing.assert_array_equal(got["w"], got["turned"].T)


@pytest.mark.parametrize(
    ("name", "job"),
    [
        ("mlp", "--recipe dp=2,zero=0"),
        ("llama", "--recipe dp=2,zero=3,microbatch=1"),
        ("gpt2", "--recipe dp=2,pp=2,zero=1,microbatch=1"),
        *(("mixtral", f"--search random --seed {seed}") for seed in (1, 2)),
    ],
)
def test_overlapping_collectives_change_no_bit(name: str, job: str, tmp_path: Path) -> None:
    path, plan = EXAMPLES / "tiny" / name / "model.onnx", tmp_path / "plan.json"
    plan_file(
        plan, path, f"--train --cluster cpu:{2 if 'zero' in job and 'pp' not in job else 4}", job
    )
    words = (
        "run",
        path,
        "--plan",
        plan,
        "--train --steps 3 --inputs",
        path.with_name("test_data_set_0"),
    )
    plain, beside = (figures(*words, "--outputs", tmp_path, flag) for flag in ("", "--overlap"))
    assert beside["losses"] == plain["losses"] and plain["losses"][2] < plain["losses"][0]
    assert beside["comm_bytes"] == plain["comm_bytes"] > 0


def test_twenty_steps_on_four_ranks_follow_one_rank(tmp_path: Path) -> None:
    path, plan = EXAMPLES / "tiny" / "gpt2" / "model.onnx", tmp_path / "plan.json"
    data = path.with_name("test_data_set_0")
    priced = plan_file(plan, path, "--train --cluster cpu:4 --search random")["figures"]
    words = ("run", path, "--train --inputs", data, "--outputs", tmp_path)
    alone, shared = figures(*words, "--steps 21"), figures(*words, "--steps 20 --plan", plan)
    assert shared["losses"] == pytest.approx(alone["losses"][:20], rel=1e-3)
    assert shared["loss"] < 0.8 * shared["losses"][0]
    assert shared["comm_bytes"] == priced["comm_bytes"]
    assert shared["peak_memory_bytes"] == pytest.approx(priced["peak_memory_bytes"], rel=0.05)

    trained = tmp_path / "trained.onnx"
    onnx.checker.check_model(trained)
    session = onnxruntime.InferenceSession(trained)
    names = [value.name for value in session.get_inputs()]
    feed = dict(zip(names, read_tensors(data, "input").values(), strict=True))
    assert np.mean(session.run(None, feed)[0] ** 2) / 2 == pytest.approx(alone["loss"], rel=1e-3)
    assert "would write over" in refused("run", trained, *words[2:], "--steps 1")


def test_parameters_stored_once_share_a_gradient_but_train_apart(tmp_path: Path) -> None:
    nodes = [node("Identity", "a", "b"), node("Mul", "x,a", "scaled"), node("Add", "scaled,b")]
    proto = model(nodes, {"x": [4]}, {"a": np.ones(4, np.float32)})
    proto.graph.output[0].CopyFrom(declare("y", [4]))
    onnx.save(proto, tmp_path / "model.onnx")
    x, out = normal(4), tmp_path / "out"
    words = ("run", tmp_path / "model.onnx", "--train --inputs", write_inputs(tmp_path, x))
    figures(*words, "--outputs", out)
    assert read_tensors(out, "grad") == {"a": pytest.approx((x + 1) * (x + 1) / 4, rel=1e-5)}
    figures(*words, "--outputs", out, "--steps 1 --optimizer sgd --learning-rate 1")
    onnx.checker.check_model(out / "trained.onnx")
    stored = onnx.load(out / "trained.onnx").graph.initializer
    assert {tensor.name: numpy_helper.to_array(tensor) for tensor in stored} == {
        "a": pytest.approx(1 - (x + 1) * x / 4, abs=1e-6),
        "b": pytest.approx(1 - (x + 1) / 4, abs=1e-6),
    }
