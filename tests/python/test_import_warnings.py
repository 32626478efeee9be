"""The importer says when a figure or a gradient may be wrong."""

import shutil
from pathlib import Path

import import_cases as cases
import onnx
import pytest
from command import ROOT, figures
from onnx_models import model, node


def with_stack(line: str) -> onnx.ModelProto:
    source = cases.optimised_export()
    source.graph.node[1].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=line)
    return source


def without_calls() -> onnx.ModelProto:
    source = cases.optimised_export()
    for step, module in zip(source.graph.node, "abb", strict=True):
        del step.metadata_props[:]
        step.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(["", module, "mul"]))
    return source


DOUBTFUL = {
    "Node 'pick' (If) depends on data": (cases.by_rate(), ""),
    "Node 'node_g' seems to be under torch.no_grad()": (
        with_stack('File "<eval_with_key>.3", line 5, in forward\n    mul = mul(h, w)'),
        "--train",
    ),
    "node 'node_g' has a detach() that the export has lost": (
        with_stack('File "model.py", line 5, in forward\n    g = h.detach().clone() * w'),
        "--train",
    ),
    "'a.weight' is trained as a tie of 'a' and 'b'": (without_calls(), "--train"),
    "Opset 40 is read as 29": (model([node("Relu", "x")], {"x": [4]}, opset=40), ""),
}


def warnings(folder: Path, source: onnx.ModelProto, flags: str) -> list[str]:
    onnx.save(source, folder / "model.onnx")
    return list(figures("plan", folder / "model.onnx", "--cluster cpu:2", flags)["warnings"])


@pytest.mark.parametrize("words", DOUBTFUL)
def test_a_doubt_is_a_warning(words: str, tmp_path: Path) -> None:
    (warning,) = warnings(tmp_path, *DOUBTFUL[words])
    assert words in warning


def test_what_is_recovered_or_fixed_is_no_doubt(tmp_path: Path) -> None:
    assert warnings(tmp_path, cases.optimised_export(), "--train") == []
    assert warnings(tmp_path, cases.by_rate(), "--value rate=1") == []
    assert warnings(tmp_path, cases.in_constants(), "") == []


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("constants", "'fc.w_0' are not taken as parameters"),
        ("quantised", "'w' are not taken as parameters"),
        ("optimised", "'b.weight' is counted and trained as a tie of 'a.weight'"),
        ("optimised", "Gradients flow through the detach() at node 'node_y'"),
        ("positions", "index 19 is out of range for a size of 16"),
    ],
)
def test_a_released_plan_that_is_wrong_says_so(name: str, words: str, tmp_path: Path) -> None:
    onnx.save(cases.RELEASED[name][0], tmp_path / "model.onnx")
    plan = Path(shutil.copy(ROOT / "tests/data/small-plans-v1" / f"{name}.json", tmp_path))
    (warning,) = (w for w in figures("price", plan)["warnings"] if words in w)
    assert "plan again" in warning
