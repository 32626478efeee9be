"""`verify` on every operator, and on whole models."""

import subprocess
from pathlib import Path

import onnx
import pytest
from command import EXAMPLES, LLAMA, verified
from evaluate_tool import TOOL
from operator_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_every_operator_verifies(name: str, tmp_path: Path) -> None:
    onnx.save(CASES[name].model, path := tmp_path / "model.onnx")
    verified(path, "--devices 6")


@pytest.mark.parametrize("name", ["dlrm", "gnn", "mlp"])
def test_a_model_verifies_in_training(name: str) -> None:
    report = verified(EXAMPLES / "tiny" / name / "model.onnx", "--devices 4 --train")
    assert report.count("random, seed") == 4 and "gradient and update matches" in report


@pytest.mark.parametrize("job", ["--loss cross-entropy", "--freeze '*.mlp.*' --dtype bf16"])
def test_sizes_smaller_than_the_mesh_verify(job: str) -> None:
    sizes = "--dim batch=2 --dim sequence=3"
    verified(LLAMA, sizes, "--devices 5 --train", job)


def test_random_graphs_verify_under_random_plans() -> None:
    done = subprocess.run([TOOL.with_name("soak"), "300", "0"], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("300 graphs, 0 wrong"), done.stdout


def test_random_values_stand_in_for_absent_weights(tmp_path: Path) -> None:
    path = tmp_path / "model.onnx"
    stored = onnx.load(EXAMPLES / "tiny" / "mlp" / "model.onnx")
    onnx.save(stored, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert "Random values" not in verified(path, "--devices 2")
    (tmp_path / "weights").unlink()
    assert "Random values stood in for 6 tensors" in verified(path, "--devices 2")
