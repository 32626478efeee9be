"""Releases that are too old, and the table of those that are supported."""

import importlib.metadata
import os
import re
import sys

import peft
import pytest
import torch
import transformers
from installed import ROOT, SHARDWRIGHT, complaint

import shardwright
from shardwright import _peft, _versions
from shardwright.torch._program.fused import chosen_kernels

GPU = torch.device("cuda")
JOB = {"cluster": "cpu:2", "example_inputs": (torch.ones(2, 4),)}
OLDEST = _versions.oldest()


def refusal(package, found):
    return f"needs {package} {OLDEST[package]} or later, but {found} is installed"


def gpt2():
    sizes = {"n_embd": 8, "n_head": 2, "vocab_size": 8, "bos_token_id": 0, "eos_token_id": 0}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, **sizes))


def adapted():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4))
    return peft.get_peft_model(model, peft.LoraConfig(target_modules=["0"]))


@pytest.mark.parametrize("package", ["torch", "transformers"])
def test_the_command_names_both_releases(package, tmp_path):
    (info := tmp_path / f"{package}-2.9.1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {package}\nVersion: 2.9.1\n")
    (tmp_path / "config.json").write_text("{}")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path}
    message = complaint(*SHARDWRIGHT, "plan --cluster cpu:2", tmp_path, status=3, env=environment)
    assert refusal(package, "2.9.1") in message


@pytest.mark.parametrize(
    ("package", "make"), [("torch", gpt2), ("transformers", gpt2), ("peft", adapted)]
)
def test_a_module_of_an_old_library_is_refused(package, make, monkeypatch):
    model = make()
    monkeypatch.setattr(sys.modules[package], "__version__", "0.9.0")
    with pytest.raises(shardwright.MissingExtraError, match=refusal(package, "0.9.0")):
        shardwright.plan(model, **JOB)
    with pytest.raises(shardwright.MissingExtraError, match=refusal(package, "0.9.0")):
        shardwright.torch.parallelize(model, "plan.json")


def test_an_old_library_that_a_module_does_not_use_is_no_obstacle(monkeypatch):
    for package in "transformers", "peft":
        monkeypatch.setattr(sys.modules[package], "__version__", "0.9.0")
    assert shardwright.plan(torch.nn.Linear(4, 4), **JOB).step_time_s > 0


def test_an_old_pytorch_is_refused_before_its_modules_are_missed(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.1+cu128")
    monkeypatch.delitem(sys.modules, "shardwright.torch")
    with pytest.raises(ImportError, match=re.escape(refusal("torch", "2.9.1+cu128"))):
        importlib.import_module("shardwright.torch")


def test_an_old_peft_reads_no_adapter(monkeypatch, tmp_path):
    monkeypatch.setattr(peft, "__version__", "0.9.0")
    with pytest.raises(shardwright.MissingExtraError, match=refusal("peft", "0.9.0")):
        _peft.wrap(torch.nn.Linear(4, 4), tmp_path / "adapter_config.json")


@pytest.mark.parametrize("version", ["{}.0a0+git1234", "{}.0.dev1+rocm7.0", "100.0", "unknown"])
def test_other_builds_are_accepted(version, monkeypatch):
    monkeypatch.setattr(torch, "__version__", version.format(OLDEST["torch"]))
    assert _versions.shortfall("torch") is None


def test_an_old_or_absent_triton_leaves_pytorchs_kernels(monkeypatch):
    assert chosen_kernels(None, GPU) == "triton"
    monkeypatch.setattr(sys.modules["triton"], "__version__", "3.1.0")
    assert chosen_kernels(None, GPU) == chosen_kernels("torch", GPU) == "torch"
    with pytest.raises(shardwright.InputError, match=refusal("triton", "3.1.0")):
        chosen_kernels("tuned", GPU)
    monkeypatch.setitem(sys.modules, "triton", None)
    assert chosen_kernels(None, GPU) == "torch"
    with pytest.raises(shardwright.InputError, match="needs Triton"):
        chosen_kernels("triton", GPU)


def test_the_documented_releases_are_the_required_and_the_tested():
    text = (ROOT / "docs/start/installing.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| ([\d.]+) \| ([\d.]+) \|", text, re.M)
    exports = re.findall(r"^\| `\w+` \| `([\w-]+)` \| ([\d.]+) \|", text, re.M)
    assert (len(rows), len(exports)) == (5, 6)
    for package, oldest, tested in rows:
        assert (oldest, tested) == (OLDEST[package], importlib.metadata.version(package))
        assert tested.startswith(f"{oldest}."), "the oldest needs a run of its own"
    pins = " ".join(path.read_text() for path in ROOT.glob("tests/frameworks/requirements*.txt"))
    assert {"==".join(row) for row in exports} <= set(pins.split())
