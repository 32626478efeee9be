"""Types of 8, 4 and 2 bits, against the ml_dtypes package that onnx reads them with."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from command import figures, run, verified
from evaluate_tool import evaluate, refusal
from onnx import TensorProto, helper
from onnx_models import Array, declare, model, node, normal
from tensor_files import read_tensors, write_inputs

FLOATS = [
    np.dtype(getattr(ml_dtypes, f"float{name}"))
    for name in ("8_e4m3fn", "8_e4m3fnuz", "8_e5m2", "8_e5m2fnuz", "4_e2m1fn")
]
INTEGERS = [np.dtype(getattr(ml_dtypes, name)) for name in ("int4", "uint4", "int2", "uint2")]
POWERS = np.dtype(ml_dtypes.float8_e8m0fnu)


def every_code(dtype: np.dtype) -> Array:
    info = ml_dtypes.iinfo(dtype) if dtype in INTEGERS else ml_dtypes.finfo(dtype)
    return np.arange(2**info.bits, dtype=np.uint8).view(dtype)


def hard_numbers(dtype: np.dtype) -> Array:
    """Each value, each midpoint, their neighbours in float32, and what is out of range."""
    values = every_code(dtype).astype(np.float32)
    values = np.sort(values[np.isfinite(values)])
    values = np.r_[2 * values[0] - values[1], values, 2 * values[-1] - values[-2]]
    values = np.r_[values, (values[1:] + values[:-1]) / 2]
    odd = [np.inf, -np.inf, 1e30, -0.0] + [np.nan] * (dtype != FLOATS[-1])
    return np.r_[values, np.nextafter(values, 1e9), np.nextafter(values, -1e9), odd].astype("f4")


def test_casts_are_exact_when_compiled(tmp_path: Path) -> None:
    casts: list[tuple[Array, Array, dict[str, int]]] = []
    for dtype in [*FLOATS, *INTEGERS, POWERS]:
        for codes in (every_code(dtype).reshape(-1, 4), every_code(dtype)[1:].reshape(-1, 1)):
            casts.append((codes, codes.astype(np.float32), {}))
    for dtype in FLOATS:
        x, most = hard_numbers(dtype), float(ml_dtypes.finfo(dtype).max)
        casts.append((x, np.clip(x, -most, most).astype(dtype), {}))
        casts.append((x, x.astype(dtype), {"saturate": 0}))
    for dtype in INTEGERS:
        casts.append((x := np.arange(-20, 21, dtype=np.int32), x.astype(dtype), {}))
        with np.errstate(invalid="ignore"):  # most are out of range
            casts.append((x := x.astype(np.float32), x.astype(dtype), {}))
    nodes = [
        node("Cast", f"x{i}", f"y{i}", to=helper.np_dtype_to_tensor_dtype(y.dtype), **settings)
        for i, (_, y, settings) in enumerate(casts)
    ]
    inputs = {f"x{i}": declare(f"x{i}", x.shape, x.dtype) for i, (x, _, _) in enumerate(casts)}
    source = model(nodes, inputs, outputs=[], opset=25)
    source.graph.output.extend(declare(f"y{i}", None, y.dtype) for i, (_, y, _) in enumerate(casts))
    onnx.save(source, path := tmp_path / "model.onnx")
    folder = write_inputs(tmp_path / "in", *(x for x, _, _ in casts))
    run("run", path, "--inputs", folder, "--outputs", tmp_path / "out")
    results = read_tensors(tmp_path / "out", "output").values()
    for got, (_, want, _) in zip(results, casts, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        got, want = got.astype(np.float32), want.astype(np.float32)
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def quantised_layer(dtype: np.dtype, size: int) -> onnx.ModelProto:
    nodes = [
        node("QuantizeLinear", "x,step,zero", "levels"),
        node("Transpose", "levels", "turned"),
        node("DequantizeLinear", "turned,step,zero", "rounded"),
        node("DequantizeLinear", "w,scales", "weights", axis=0, block_size=4),
        node("MatMul", "rounded,weights"),
    ]
    stored = {
        "step": np.array(0.25, np.float32),
        "zero": np.array(dtype in INTEGERS).astype(np.int8).astype(dtype),
        "w": np.clip(3 * normal(size, size), -7, 7).astype(dtype),
        "scales": normal(size // 4, size),
    }
    return model(nodes, {"x": [size, 3]}, stored)


@pytest.mark.parametrize("dtype", [FLOATS[0], INTEGERS[0]], ids=str)
def test_a_quantised_layer_matches_onnx_runtime_and_verifies(
    dtype: np.dtype, tmp_path: Path
) -> None:
    source, x = quantised_layer(dtype, 8), normal(8, 3)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    want = onnxruntime.InferenceSession(source.SerializeToString(), options).run(None, {"x": x})
    np.testing.assert_allclose(evaluate(tmp_path, source, [x]), want, rtol=1e-5, atol=1e-5)
    verified(tmp_path / "model.onnx", "--devices 6")


def test_four_bit_weights_are_held_packed(tmp_path: Path) -> None:
    peaks = []
    for dtype in (np.dtype(np.int8), INTEGERS[0]):
        onnx.save(quantised_layer(dtype, 256), path := tmp_path / "model.onnx")
        peaks.append(figures("plan", path, "--cluster cpu:1")["peak_memory_bytes"])
    assert peaks[0] - peaks[1] == pytest.approx(256 * 256 / 2, rel=0.05)


def test_codes_are_never_taken_for_numbers(tmp_path: Path) -> None:
    coded = {"x": declare("x", [4], INTEGERS[0])}
    assert "input of type i4 is not" in refusal(tmp_path, model([node("Add", "x,x")], coded))
    undeclared = model([node("Cast", "x", to=TensorProto.INT4)], {"x": [4]})
    assert "it is i4, but the file does not declare" in refusal(tmp_path, undeclared)
