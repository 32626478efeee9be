"""`verify` on every operator, and on whole models."""

import itertools
import re
import subprocess
from pathlib import Path

import onnx
import pytest
from command import EXAMPLES, LLAMA, MLP, refused, run, verified
from evaluate_tool import ROOT, TOOL
from mutants import MUTANTS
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


def test_without_a_compiler_the_kernels_are_said_to_be_unchecked(monkeypatch) -> None:
    assert "fused, compiled and run" in verified(MLP, "--devices 2 --train", compiles=True)
    monkeypatch.setenv("CC", "no-such-compiler")
    report = run("verify", MLP, "--devices 2 --train --optimizer sgd")
    assert "not checked: cannot find the C compiler" in report and "two steps of sgd" in report
    monkeypatch.setenv("CC", "false")
    assert "not checked: the C compiler" in run("verify", MLP, "--devices 2")


def test_a_plan_of_real_size_is_proved_whole_and_computed_shrunken(tmp_path: Path) -> None:
    model, path = EXAMPLES / "llama-3-8b.onnx.gz", tmp_path / "plan.json"
    job = "--cluster h100:64x8 --dim batch=512 --dim sequence=8192 --dtype bf16 --train"
    run("plan", model, job, "--recipe dp=64,tp=4,pp=2,sp=1,zero=1 -o", path)
    report = verified(model, "--plan", path)
    assert "instructions at full size" in report
    assert re.search(r"shrunken to [\d.]+K random parameters on the mesh pp=2,dp=\d,tp=\d", report)


@pytest.mark.parametrize("name", ["bert", "llama-dynamic", "resnet"])
def test_the_unsplit_model_is_compared_with_another_runtime(name: str, tmp_path: Path) -> None:
    folder = EXAMPLES / "tiny" / name
    sizes = "--dim batch=2 --dim sequence=4" * (name == "llama-dynamic")
    run("plan", folder / "model.onnx", sizes, "--cluster cpu:2 -o", plan := tmp_path / "plan.json")
    words = [folder / "model.onnx", "--plan", plan, "--inputs", folder / "test_data_set_0"]
    assert "gives your" in verified(*words)

    for path in (folder / "test_data_set_0").glob("output_*.pb"):
        values = onnx.numpy_helper.to_array(onnx.load_tensor(path)).copy()
        values.flat[-1] += 0.05 * abs(values).max()
        onnx.save_tensor(onnx.numpy_helper.from_array(values), tmp_path / path.name)
    assert "is wrong" in refused("verify", *words, "--expect", tmp_path, status=1)
    (tmp_path / "output_0.pb").unlink()
    assert "output_0.pb" in refused("verify", *words, "--expect", tmp_path)


def test_expected_outputs_need_their_inputs(tmp_path: Path) -> None:
    assert "--expect needs --inputs" in refused("verify", MLP, "--devices 2 --expect", tmp_path)


def test_each_mutant_still_has_its_place_in_the_source() -> None:
    for mutant in itertools.chain(*MUTANTS.values()):
        assert (ROOT / "src" / mutant.file).read_text().count(mutant.right) == 1, mutant.name
