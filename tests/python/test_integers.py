"""`run` on integers that float64 cannot hold, against NumPy."""

from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnx
import pytest
from command import Word, figures, plan_file
from onnx import TensorProto, numpy_helper
from onnx_models import Array, declare, ints, model, node
from tensor_files import read_tensors, write_inputs

MULTIPLIER = 0x2545F4914F6CDD1D
Cases = dict[str, tuple[onnx.NodeProto, Array]]


def run_cases(
    folder: Path, cases: Cases, inputs: dict[str, Array], stored: dict[str, Array], job: str = ""
) -> None:
    declared = {name: declare(name, x.shape, x.dtype) for name, x in inputs.items()}
    nodes = [made for made, _ in cases.values()]
    onnx.save(model(nodes, declared, stored, list(cases)), folder / "model.onnx")
    if job:
        plan_file(folder / "plan.json", folder / "model.onnx", job)
    data = write_inputs(folder / "in", *inputs.values())
    plan: list[Word] = ["--plan", folder / "plan.json"] if job else []
    figures("run", folder / "model.onnx", "--inputs", data, "--outputs", folder / "out", *plan)
    got = read_tensors(folder / "out", "output")
    assert list(got) == list(cases)
    for name, (_, want) in cases.items():
        np.testing.assert_array_equal(got[name], want, name, strict=True)


def case(op: str, inputs: str, name: str, want: npt.ArrayLike, **attributes: object) -> Cases:
    return {name: (node(op, inputs, name, **attributes), np.asarray(want))}


def operands(dtype: type) -> dict[str, Array]:
    """Neighbours that float64 takes for equal, the type's limits, and divisors of 0 and -1."""
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    a, b = random.integers(limits.min, limits.max, (2, 4, 5), dtype)
    a[0] = limits.max - np.array([3, 1, 4, 0, 2], dtype)
    b[0] = limits.max - np.array([2, 1, 5, 1, 0], dtype)
    a[1, :2], b[1] = limits.min, ints(-1, 0, 3, 1_000_003, -7).astype(dtype)
    return {"a": a, "b": b, "small": random.integers(0, 9, a.shape, dtype)}


@np.errstate(all="ignore")
def operator_cases(a: Array, b: Array, small: Array, rows: Array) -> Cases:
    cases: Cases = {}
    functions = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Mod": np.mod}
    functions |= {"Max": np.maximum, "Min": np.minimum, "Less": np.less, "Equal": np.equal}
    for op, function in (functions | {"BitwiseXor": np.bitwise_xor}).items():
        cases |= case(op, "a,b", op, function(a, b))
    cases |= case("Div", "a,b", "Div", (a - np.fmod(a, b)) // b)
    cases |= case("Mod", "a,b", "fmod", np.fmod(a, b), fmod=1)
    cases |= case("Pow", "a,small", "Pow", a**small)
    for op, unary in {"Abs": np.abs, "Sign": np.sign, "BitwiseNot": np.invert}.items():
        cases |= case(op, "a", op, unary(a))
    cases |= case("Clip", "a,low,high", "Clip", np.clip(a, a[0, 0], a[0, 1]))
    cases |= case("Where", "Less,a,b", "Where", np.where(a < b, a, b))
    cases |= case("Cast", "a", "narrow", a.astype(np.int16), to=TensorProto.INT16)
    cases |= case("Cast", "a", "unsigned", a.astype(np.uint64), to=TensorProto.UINT64)
    reducers = {"Sum": np.add, "Prod": np.multiply, "Max": np.maximum, "Min": np.minimum}
    for op, reducer in reducers.items():
        want = reducer.reduce(a, 1, a.dtype, keepdims=True)
        cases |= case(f"Reduce{op}", "a,second", f"Reduce{op}", want)
    cases |= case("ArgMax", "a", "ArgMax", a.argmax(1), axis=1, keepdims=0)
    cases |= case("ArgMin", "a", "ArgMin", a.argmin(1), axis=1, keepdims=0)
    cases["TopK"] = node("TopK", "a,two", "TopK,places"), np.sort(a)[:, :-3:-1]
    cases |= case("CumSum", "a,second", "CumSum", a.cumsum(1, a.dtype))
    cases |= case("Transpose", "b", "turned", b.T)
    if a.itemsize == 8:
        cases |= case("MatMul", "a,turned", "MatMul", a @ b.T)
    cases |= case("Gather", "a,rows", "Gather", a[rows[:, 0]][:, None])
    cases |= case("Pad", "a,pads,low", "Pad", np.pad(a, [(0, 0), (1, 2)]))
    cases["Pad"][1][:, [0, -2, -1]] = a[0, 0]
    for name, reducer in zip(["add", "mul", "max", "min"], reducers.values(), strict=True):
        want = a.copy()
        reducer.at(want, rows[:, 0], b)
        cases |= case("ScatterND", "a,rows,b", f"scatter_{name}", want, reduction=name)
    want = a.copy()
    want[rows[:, 0]] = b
    return cases | case("ScatterND", "a,rows,b", "scatter", want)


@pytest.mark.parametrize(
    ("dtype", "job"),
    [
        (np.int64, ""),
        (np.int64, "--cluster cpu:3 --search random --seed 1"),
        (np.uint64, "--cluster cpu:3 --search random --seed 2"),
        (np.int32, "--cluster cpu:3 --search random --seed 3"),
    ],
)
def test_operators_keep_every_bit(dtype: type, job: str, tmp_path: Path) -> None:
    inputs = operands(dtype) | {"rows": ints(2, 0, 2, 3)[:, None]}
    stored = {"second": ints(1), "two": ints(2), "pads": ints(0, 1, 0, 2)}
    stored |= {"low": np.array(inputs["a"][0, 0]), "high": np.array(inputs["a"][0, 1])}
    run_cases(tmp_path, operator_cases(**inputs), inputs, stored, job)


def test_constants_keep_every_bit(tmp_path: Path) -> None:
    ids, big = ints(2**62 + 1, 5, 2**62, 2**62 + 1), ints(2**62 + 1, 2**53 + 1)
    stored = {"big": big, "prime": ints(1_000_003), "half": ints(2**31 + 1), "sizes": ints(2, 2)}
    stored |= {"start": np.array(2**62 + 7), "limit": np.array(2**62), "delta": np.array(-2)}
    filler = numpy_helper.from_array(ints(MULTIPLIER))
    cases = case("Constant", "", "one", MULTIPLIER, value_int=MULTIPLIER)
    cases |= case("Constant", "", "some", big, value_ints=big.tolist())
    cases |= case("Mul", "ids,one", "hashed", ids * MULTIPLIER)
    cases |= case("Mod", "hashed,prime", "bucket", ids * MULTIPLIER % 1_000_003)
    cases |= case("Mod", "big,prime", "folded", big % 1_000_003)
    cases |= case("Mul", "half,half", "square", ints((2**31 + 1) ** 2))
    cases |= case("Concat", "big,square", "joined", ints(*big, (2**31 + 1) ** 2), axis=0)
    cases |= case("ConstantOfShape", "sizes", "filled", np.full((2, 2), MULTIPLIER), value=filler)
    cases |= case("Range", "start,limit,delta", "range", 2**62 + ints(7, 5, 3, 1))
    cases |= case("Unique", "ids", "unique", np.unique(ids))
    run_cases(tmp_path, cases, {"ids": ids}, stored)
