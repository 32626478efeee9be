"""Named operators, from the public builder through a saved file to a run."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from command import EXAMPLES, plan_file, refused, run, verified
from evaluate_tool import ROOT, TOOL, evaluate
from named_cases import CASES, Case, case, floats
from onnx_models import Array
from tensor_files import read_tensors, write_inputs


def call(*lines: str) -> list[str]:
    """Fields are separated by '|'."""
    text = "".join(line.replace("|", "\t") + "\n" for line in lines)
    tool = TOOL.with_name("assemble")
    done = subprocess.run([tool], input=text, capture_output=True, encoding="utf-8", check=True)
    return done.stdout.splitlines()


def declare(name: str, value: Array, folder: Path | None) -> str:
    """An input; or with a folder for its elements, a parameter or a constant."""
    dtype = "bool" if value.dtype == bool else f"{value.dtype.kind}{8 * value.itemsize}"
    fields = f"{name}|{dtype}|{','.join(map(str, value.shape))}"
    if not folder:
        return f"tensor|input|{fields}"
    (folder / name).write_bytes(value.tobytes())
    return (
        f"tensor|{'parameter' if value.dtype.kind == 'f' else 'constant'}|{fields}|{folder / name}"
    )


def build(folder: Path, cases: Sequence[Case], trains: bool = False) -> Path:
    lines, outputs, terms = [], [], []
    for number, one in enumerate(cases):
        inputs = [f"x{number}.{i}" for i in range(len(one.inputs))]
        results = [f"{one.type}{number}.{i}" for i in range(len(one.results))]
        lines += [
            declare(*pair, folder if trains else None)
            for pair in zip(inputs, one.inputs, strict=True)
        ]
        lines.append(f"operator|{one.type}|{','.join(results)}|{','.join(inputs)}|{one.settings}")
        outputs += results
        if trains and one.results[0].dtype.kind == "f":
            lines.append(f"operator|Tanh|t{number}|{results[0]}")
            lines.append(f"operator|ReduceSum|s{number}|t{number}")
            terms.append(f"s{number}")
    if trains:
        lines.append(f"operator|AddN|loss|{','.join(terms)}")
        outputs.insert(0, "loss")
    assert set(call(*lines, f"save|{','.join(outputs)}|{folder / 'built.onnx'}")) == {"ok"}
    return folder / "built.onnx"


def inputs_of(cases: Sequence[Case]) -> list[Array]:
    return [value.copy() for one in cases for value in one.inputs]


def compare(cases: Sequence[Case], outputs: Sequence[Array]) -> None:
    wanted = [(one, result) for one in cases for result in one.results]
    for (one, want), got in zip(wanted, outputs, strict=True):
        assert (got.shape, got.dtype.kind) == (want.shape, want.dtype.kind), one.type
        exact = want.dtype.kind != "f"
        np.testing.assert_allclose(
            got,
            want,
            0 if exact else 5e-5,
            0 if exact else 5e-6,
            err_msg=f"{one.type} {one.settings}",
        )


def compiled(folder: Path, cases: Sequence[Case]) -> list[Array]:
    inputs = write_inputs(folder / "in", *inputs_of(cases))
    run("run", build(folder, cases), "--inputs", inputs, "--outputs", folder / "out")
    return list(read_tensors(folder / "out", "output").values())


def verify_random_plans(model: Path, flags: str) -> None:
    for seed, devices in enumerate([4, 6]):
        plan = model.with_name("plan.json")
        run(
            "plan", model, f"--cluster cpu:{devices} --search random --seed {seed} {flags} -o", plan
        )
        verified(model, "--plan", plan)


def special_cases() -> list[Case]:
    columns: dict[str, list[list[float]]] = {}
    for line in (ROOT / "tests" / "data" / "special.txt").read_text().splitlines():
        if not line.startswith("#"):
            name, *numbers = line.split()
            columns.setdefault(name, []).append([float(number) for number in numbers])
    tables = {name: np.array(rows).T for name, rows in columns.items()}
    return [case(name, [*table[:-1]], "", table[-1]) for name, table in tables.items()]


COUNT = 4000
MASK = np.arange(12).reshape(3, 4) % 3 == 0
RANDOM_CASES = [
    case("RandomDistribute", [], f"shape={COUNT}", 0.0),
    case("RandomDistribute", [], f"shape={COUNT} distribution=normal", 0.0),
    case("Dropout", [np.ones(COUNT, np.float32)], "keep_prob=0.8", 0.0, True),
    case("Gamma", [floats(0.3, 40), floats(2, 0.5)], f"shape={COUNT},1", 0.0),
    case("RandomChoiceWithMask", [MASK], "count=5", 0, True),
    case(
        "UniformCandidateSampler", [np.array([[1]])], "num_sampled=6 range_max=8 unique=1", 0, 0.0
    ),
    case("UniformCandidateSampler", [np.array([[1]])], f"num_sampled={COUNT} range_max=4", 0),
]
NEXT = case(
    "NextAfter", [floats(1, 0), floats(2, -1)], "", np.nextafter(floats(1, 0), floats(2, -1))
)


def test_every_operator_has_a_case() -> None:
    listed = set(re.findall(r"^(\w+)\(", run("ops"), re.MULTILINE))
    assert len(listed) > 180
    assert listed <= {one.type for one in [*CASES, *RANDOM_CASES, NEXT, *special_cases()]}


def test_the_reference_matches_numpy(tmp_path: Path) -> None:
    compare(CASES, evaluate(tmp_path, build(tmp_path, CASES), inputs_of(CASES)))


def test_compiled_code_matches_numpy(tmp_path: Path) -> None:
    *outputs, following = compiled(tmp_path, [*CASES, NEXT])
    compare(CASES, outputs)
    assert following.tolist() == NEXT.results[0].tolist()


def test_standard_forms_mean_the_same_to_onnx_runtime(tmp_path: Path) -> None:
    model = onnx.load(build(tmp_path, CASES))
    onnx.checker.check_model(model, full_check=True)
    standard = [one for one, node in zip(CASES, model.graph.node, strict=True) if not node.domain]
    assert len(standard) > 80
    session = onnxruntime.InferenceSession(build(tmp_path, standard))
    names = [value.name for value in session.get_inputs()]
    compare(standard, session.run(None, dict(zip(names, inputs_of(standard), strict=True))))


def test_split_training_matches_one_device(tmp_path: Path) -> None:
    verify_random_plans(build(tmp_path, CASES, trains=True), "--train --loss loss")


def test_special_functions_match_scipy(tmp_path: Path) -> None:
    cases = special_cases()
    for outputs in (
        evaluate(tmp_path, build(tmp_path, cases), inputs_of(cases)),
        compiled(tmp_path, cases),
    ):
        for one, got in zip(cases, outputs, strict=True):
            np.testing.assert_allclose(got, one.results[0], 1e-11, err_msg=one.type)


def test_random_operators_have_their_distributions_under_every_split(tmp_path: Path) -> None:
    uniform, normal, kept, mask, gamma, at, is_real, distinct, expected, drawn = compiled(
        tmp_path, RANDOM_CASES
    )
    for values, mean, variance in [
        (uniform, 0.5, 1 / 12),
        (normal, 0, 1),
        (mask, 0.8, 0.16),
        (gamma[:, 0], 0.6, 1.2),
        (gamma[:, 1], 20, 10),
        (drawn, 1.5, 1.25),
    ]:
        assert abs(values.mean() - mean) < 4 * (variance / COUNT) ** 0.5
        assert values.var() == pytest.approx(variance, rel=0.2)
    assert abs(np.corrcoef(uniform, mask)[0, 1]) < 0.07
    assert kept.tolist() == (mask * 1.25).tolist()
    assert is_real.tolist() == [True] * 4 + [False]
    assert sorted(at[:4].tolist()) == np.argwhere(MASK).tolist()
    assert len(set(distinct) & set(range(8))) == 6 and expected.tolist() == [[0.75]]
    verify_random_plans(tmp_path / "built.onnx", "")


def test_an_id_past_the_count_is_named(tmp_path: Path) -> None:
    one = case("UnsortedSegmentSum", [floats(1, 2), np.array([0, 7])], "num_segments=3", 0.0)
    inputs = write_inputs(tmp_path / "in", *one.inputs)
    message = refused(
        "run", build(tmp_path, [one]), "--inputs", inputs, "--outputs", tmp_path / "out"
    )
    assert "UnsortedSegmentSum0.0" in message and "index 7" in message


def test_a_refused_call_names_its_cause_and_changes_nothing(tmp_path: Path) -> None:
    path = tmp_path / "model.onnx"
    calls = {
        "tensor|input|x|f32|2,3": "ok",
        "tensor|input|i|i64|3": "ok",
        "tensor|input|x|f32|2": "already a tensor 'x'",
        "tensor|weight|w|f32|2": "unknown kind 'weight'",
        "tensor|input|w|f33|2": "unknown type 'f33'",
        "tensor|input|w|f32|2,0": "its shape: '0'",
        "tensor|constant|w|f32|2": "a constant needs elements",
        "tensor|input|a b|f32|2": "a name must be",
        "operator|Sofmax|y|x": "did you mean 'Softmax'?",
        "operator|Add|y|x": "node 'y' (Add): it has 1 inputs, but takes (x, y)",
        "operator|Add|y|x,z": "no tensor 'z'",
        "operator|Add|y|x,i": "its y, 'i', is i64 but must be f32",
        "operator|Exp|y,z|x": "2 results are named, but it gives 1",
        "operator|Split|y,y|x|output_num=2": "two results are named 'y'",
        "operator|Reshape|y|x": "a setting such as shape=",
        "operator|Softmax|y|x|axis=2": "axis: 2 is out of range",
        "operator|Softmax|y|x|dim=1": "no setting 'dim'",
        "operator|Elu|y|x|alpha=big": "alpha: 'big' is not a number",
        "operator|UnsortedSegmentSum|y|x,i|num_segments=2": "does not begin the data's",
        "operator|Exp|y|x": "ok",
        f"save|z|{path}": "no tensor 'z'",
        f"save|y|{path}": "ok",
    }
    for answer, wanted in zip(call(*calls), calls.values(), strict=True):
        assert wanted in answer
    assert [node.op_type for node in onnx.load(path).graph.node] == ["Exp"]


def test_the_example_plans_with_its_edges_split(tmp_path: Path) -> None:
    model, plan = tmp_path / "layer.onnx", tmp_path / "plan.json"
    subprocess.run([TOOL.with_name("example_build"), model], check=True)
    plan_file(plan, model, "--cluster cpu:4 --train --mesh e=4 --pin messages=e,_")
    verified(model, "--plan", plan)


def test_the_operator_page_is_current() -> None:
    page = (ROOT / "docs/reference/operators.md").read_text()
    assert page.endswith(f"```text\n{run('ops')}```\n"), "run: make docs"


def test_ops_reads_an_operator_off_its_rows() -> None:
    assert (
        run("ops BatchMatMul").split()[-9:]
        == "matmul ab,bc->ac splits a b(sum) c keeps #1 #2".split()
    )
    assert "did you mean 'MatMul'?" in refused("ops Matmul")


@pytest.mark.parametrize(
    ("name", "pins", "node", "split"),
    [
        ("gnn", "--pin edges=_,t --pin linear_2=t,_", "node_linear_2", "->  t,_"),
        ("dlrm", "--pin tables.*.weight=t,_", "node_embedding", "t,_  _,_  ->  _,_,_;sum=t"),
        ("dlrm", "--pin tables.*.weight=_,t", "node_embedding", "_,t  _,_  ->  _,_,t"),
    ],
)
def test_edges_and_tables_split(
    name: str, pins: str, node: str, split: str, tmp_path: Path
) -> None:
    model, plan = EXAMPLES / "tiny" / name / "model.onnx", tmp_path / "plan.json"
    plan_file(plan, model, "--cluster cpu:4 --train --mesh t=4", pins)
    assert split in run("explain", plan, node)
    verified(model, "--plan", plan)
