"""What counts as a parameter, what is refused, and what may depend on a run's inputs."""

import json
import shutil
from pathlib import Path
from typing import Any

import import_cases as cases
import numpy as np
import onnx
import onnxruntime
import pytest
from command import ROOT, Word, figures, plan_file, refused, run, verified
from import_cases import LEVELS, SCALES, B, W, branch, constant
from onnx import TensorProto, helper
from onnx_models import Array, declare, floats, ints, model, node, normal
from tensor_files import read_tensors, write_inputs

X = normal(4, 8)


def saved(folder: Path, source: onnx.ModelProto) -> Path:
    onnx.save(source, folder / "model.onnx")
    return folder / "model.onnx"


def reference(path: Path, *inputs: Array) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {i.name: x for i, x in zip(session.get_inputs(), inputs, strict=True)})


def feeding(path: Path, *inputs: Array) -> list[Word]:
    folder = write_inputs(path.parent / "in", *inputs)
    return ["run", path, "--inputs", folder, "--outputs", path.parent / "out"]


def outputs(path: Path, inputs: list[Array], *flags: Word) -> list[Array]:
    run(*feeding(path, *inputs), *flags)
    return list(read_tensors(path.parent / "out", "output").values())


def assert_agrees(path: Path, inputs: list[Array], *flags: Word) -> None:
    for got, want in zip(outputs(path, inputs, *flags), reference(path, *inputs), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)


def parameters(path: Path) -> Any:
    return figures("plan", path, "--cluster cpu:2")["parameters"]


def test_weights_in_constant_nodes_are_counted_trained_and_saved(tmp_path: Path) -> None:
    path = saved(tmp_path, cases.in_constants())
    assert parameters(path) == W.size + B.size
    (y,) = outputs(path, [X], "--train")
    slope = 0.5 * y / y.size
    wanted = {"fc.w_0": X.T @ slope, "fc.b_0": slope.sum(0)}
    found = read_tensors(tmp_path / "out", "grad")
    assert found.keys() == wanted.keys()
    for name, gradient in wanted.items():
        np.testing.assert_allclose(found[name], gradient, atol=1e-6)

    outputs(path, [X], "--train --steps 1 --optimizer sgd --learning-rate 1 --freeze fc.b_0")
    trained = tmp_path / "out" / "trained.onnx"
    after = 0.5 * (X @ (W - wanted["fc.w_0"]) + B)
    np.testing.assert_allclose(reference(trained, X)[0], after, atol=1e-5)
    assert parameters(trained) == W.size + B.size


def test_a_weight_in_a_loop_is_one_parameter_and_is_saved(tmp_path: Path) -> None:
    gain, kinds = normal(8), [declare("i", [], np.int64), declare("go", [], bool)]
    body = helper.make_graph(
        [constant("gain", gain), node("Mul", "h,gain", "next"), node("Identity", "go", "on")],
        "body",
        [*kinds, declare("h", [4, 8])],
        [declare("on", [], bool), declare("next", [4, 8])],
    )
    loop = node("Loop", "twice,,x", body=body)
    path = saved(tmp_path, model([loop], {"x": [4, 8]}, {"twice": np.array(2)}))
    assert parameters(path) == 8
    outputs(path, [X], "--train --steps 1 --optimizer sgd --learning-rate 1")
    after = gain - (2 * X * X * gain**3).sum(0) / X.size
    found = reference(tmp_path / "out" / "trained.onnx", X)[0]
    np.testing.assert_allclose(found, X * after**2, rtol=1e-4, atol=1e-5)


def test_pytorch_keeps_no_parameter_in_a_constant_node(tmp_path: Path) -> None:
    source = cases.in_constants()
    source.producer_name = "pytorch"
    assert parameters(saved(tmp_path, source)) == 0


def of_x(nodes: list[onnx.NodeProto], **stored: Any) -> onnx.ModelProto:
    source = model(nodes, {"x": [4, 8]}, stored)
    source.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return source


PRODUCT = node("MatMul", "x,f")
STEP, ZERO = np.array(0.05, np.float32), np.array(128, np.uint8)
NIBBLES = helper.make_tensor("w", TensorProto.INT4, [8, 6], (LEVELS % 7).flatten())
QUANTISED = {
    "MatMulInteger": (cases.dynamically_quantised(), 48 + 6),
    "DequantizeLinear": (
        of_x([node("DequantizeLinear", "w,s", "f"), PRODUCT], w=LEVELS, s=SCALES),
        48,
    ),
    "in a Constant": (
        of_x([constant("w", LEVELS), node("DequantizeLinear", "w,s", "f"), PRODUCT], s=SCALES),
        48,
    ),
    "four bits": (of_x([node("DequantizeLinear", "w,s", "f"), PRODUCT], w=NIBBLES, s=SCALES), 48),
    "a cast and a scale": (
        of_x([node("Cast", "w", "c", to=1), node("Mul", "s,c", "f"), PRODUCT], w=LEVELS, s=SCALES),
        48,
    ),
    "a table": (
        of_x(
            [node("Gather", "w,rows", "g"), node("DequantizeLinear", "g,s", "f"), PRODUCT],
            w=LEVELS,
            rows=ints(*range(7, -1, -1)),
            s=SCALES,
        ),
        48,
    ),
    "QLinearMatMul": (
        of_x(
            [
                node("QuantizeLinear", "x,step,zero", "q"),
                node("QLinearMatMul", "q,step,zero,w,s,z,wide,zero"),
            ],
            step=STEP,
            wide=np.array(0.37, np.float32),
            zero=ZERO,
            w=LEVELS.astype(np.uint8),
            s=SCALES,
            z=np.full(6, 20, np.uint8),
        ),
        48,
    ),
    "MatMulNBits": (
        of_x(
            [node("MatMulNBits", "x,w,s", domain="com.microsoft", K=8, N=6, block_size=16)],
            w=LEVELS.astype(np.uint8).reshape(6, 1, 8),
            s=SCALES,
        ),
        48,
    ),
}


@pytest.mark.parametrize("name", QUANTISED)
def test_quantised_weights_count_and_their_scales_do_not(name: str, tmp_path: Path) -> None:
    source, count = QUANTISED[name]
    path, plan = saved(tmp_path, source), tmp_path / "plan.json"
    assert figures("plan", path, "--cluster cpu:2 --search random -o", plan)["parameters"] == count
    assert_agrees(path, [X], "--plan", plan)


def test_merged_weights_train_apart_and_a_detach_stops_the_gradient(tmp_path: Path) -> None:
    path = saved(tmp_path, cases.optimised_export())
    assert parameters(path) == 16
    outputs(path, [X], "--train --steps 1 --optimizer sgd --learning-rate 0.1")
    each = 1 - 0.1 * (X**4).sum(0) / X.size
    trained = tmp_path / "out" / "trained.onnx"
    np.testing.assert_allclose(reference(trained, X)[0], X * X * each**3, rtol=1e-4, atol=1e-6)
    assert parameters(trained) == 16
    verified(path, "--devices 4 --train")


@pytest.mark.parametrize(("offset", "longest"), [(0, 16), (2, 14), (-16, 32)])
def test_positions_end_with_their_table(offset: int, longest: int, tmp_path: Path) -> None:
    path = saved(tmp_path, cases.positions(offset))
    assert_agrees(path, [normal(longest, 4)])
    with pytest.raises(Exception, match="out of data bounds"):
        reference(path, normal(longest + 1, 4))
    for length in longest + 1, 10**9:
        message = refused("plan", path, f"--cluster cpu:2 --dim sequence={length}")
        assert "node 'lookup' (Gather)" in message
        assert f"index {length - 1 + offset} is out of range for a size of 16 in 'table'" in message


def test_a_slice_past_its_table_is_named(tmp_path: Path) -> None:
    path = saved(tmp_path, cases.sliced_positions())
    message = refused("plan", path, "--cluster cpu:2 --dim sequence=17")
    assert "node 'first_rows' (Slice) asks for 17 of 'table', whose limit is 16" in message


def test_an_empty_batch_gives_empty_results(tmp_path: Path) -> None:
    steps = [
        node("MatMul", "x,w", "p"),
        node("Softmax", "p"),
        node("ReduceSum", "p,first", "total"),
    ]
    source = model(steps, {"x": ["batch", 8]}, {"w": W, "first": ints(0)}, ["y", "total"])
    path, none = saved(tmp_path, source), np.zeros((0, 8), np.float32)
    assert_agrees(path, [none])
    assert "no elements to train on" in refused(*feeding(path, none), "--train")


@pytest.mark.parametrize("rate", [16000, 8000])
def test_an_if_on_an_input_computes_both_branches(rate: int, tmp_path: Path) -> None:
    path, plan = saved(tmp_path, cases.by_rate()), tmp_path / "plan.json"
    found = figures("plan", path, "--cluster cpu:2 --search random -o", plan)
    assert found["unruled_nodes"] == []
    assert_agrees(path, [X, np.array(rate)], "--plan", plan)


def test_a_value_picks_the_branch_and_a_run_must_feed_it(tmp_path: Path) -> None:
    source = cases.by_rate(node("Transpose", "x", "low"))
    source.graph.output[0].CopyFrom(declare("y", None))
    path, plan = saved(tmp_path, source), tmp_path / "plan.json"
    message = refused("plan", path, "--cluster cpu:2")
    assert "add --value rate=NUMBER" in message
    assert "f32 [4,8] and f32 [8,4]" in message
    written = plan_file(plan, path, "--cluster cpu:2 --search random --value rate=8000")
    assert written["model"]["values"] == {"rate": 8000}
    assert_agrees(path, [X, np.array(8000)], "--plan", plan)
    verified(path, "--plan", plan)
    other = refused(*feeding(path, X, np.array(16000)), "--plan", plan)
    assert "holds 16000, but the plan was made with --value rate=8000" in other
    assert "not made for --value rate=1" in refused("verify", path, "--value rate=1 --plan", plan)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--value rate", "write NAME=NUMBER"),
        ("--value rte=1", "unknown input 'rte'"),
        ("--value x=1", "'x' is f32 [4,8]"),
        ("--value rate=0.5", "cannot hold 0.5"),
        ("--value rate=1e17", "less than 2^53"),
        ("--value rate=1 --value rate=2", "'rate' is already 1"),
    ],
)
def test_a_bad_value_is_refused(flags: str, cause: str, tmp_path: Path) -> None:
    assert cause in refused("plan", saved(tmp_path, cases.by_rate()), "--cluster cpu:2", flags)


def test_a_run_works_out_a_size_from_weights_and_inputs(tmp_path: Path) -> None:
    path = saved(tmp_path, cases.durations())
    assert_agrees(path, [X])
    assert "`run` without --plan" in refused("plan", path, "--cluster cpu:2")


def test_a_run_works_out_selections_and_branches_from_weights(tmp_path: Path) -> None:
    paths = {
        "then_branch": branch(node("Identity", "p", "same")),
        "else_branch": branch(node("Transpose", "p", "turned")),
    }
    steps = [
        node("MatMul", "x,w", "p"),
        node("ReduceSum", "p", "total", keepdims=0),
        node("Less", "total,zero", "is_low"),
        node("If", "is_low", "picked", **paths),
        node("Relu", "picked", "kept"),
        node("NonZero", "kept"),
    ]
    path = saved(tmp_path, model(steps, {"x": [4, 8]}, {"w": W, "zero": np.array(0, np.float32)}))
    assert_agrees(path, [X])
    assert_agrees(path, [-X])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_quantising_divides_in_the_given_precision(dtype: Any, tmp_path: Path) -> None:
    x, scale = np.linspace(-3000, 3000, 999, dtype=np.float32), np.array(0.13, np.float32)
    precision = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    quantise = node("QuantizeLinear", "x,scale,zero", precision=precision)
    stored = {"scale": scale, "zero": np.array(3, np.int16)}
    (found,) = outputs(saved(tmp_path, model([quantise], {"x": [999]}, stored, opset=23)), [x])
    wanted = np.rint(x.astype(dtype) / scale.astype(dtype)).astype(np.int16) + 3
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("inputs", ["x", "x,one", "x,,one"])
def test_clip_keeps_to_finite_numbers(inputs: str, dtype: Any, tmp_path: Path) -> None:
    x, largest = np.array([-np.inf, -2, 2, np.inf], dtype), np.finfo(dtype).max
    kinds = {"x": declare("x", [4], dtype)}
    source = model([node("Clip", inputs)], kinds, {"one": np.array(1, dtype)})
    wanted = x.clip(1 if inputs == "x,one" else -largest, 1 if inputs == "x,,one" else largest)
    np.testing.assert_array_equal(outputs(saved(tmp_path, source), [x])[0], wanted)


def test_an_old_clip_keeps_to_finite_numbers(tmp_path: Path) -> None:
    source = model([node("Clip", "x", min=0.0)], {"x": [2]}, opset=9)
    assert_agrees(saved(tmp_path, source), [floats(-np.inf, np.inf)])


@pytest.mark.parametrize("name", cases.RELEASED)
def test_a_released_plan_keeps_its_graph(name: str, tmp_path: Path) -> None:
    saved(tmp_path, cases.RELEASED[name][0])
    plan = Path(shutil.copy(ROOT / "tests/data/small-plans-v1" / f"{name}.json", tmp_path))
    before, after = json.loads(plan.read_text())["figures"], figures("price", plan)
    for key in "parameters", "unruled_nodes", "comm_bytes":
        assert after[key] == before[key]
