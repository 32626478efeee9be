"""Every kernel that a step launches compiles for an H100 and an MI300X, with no GPU.

The steps run on fake tensors at full size, so the tiles are those of a real job.
"""

import re
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import test_any_plan as any_plan
import test_triton
import torch
import triton
from installed import ROOT
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas
from triton.runtime.jit import JITFunction, MockTensor

import shardwright
from shardwright.torch import _memory, _plans
from shardwright.torch._program.fused import chosen_kernels
from shardwright.torch._triton import functions, launch

TARGETS = {"sm_90": GPUTarget("cuda", 90, 32), "gfx942": GPUTarget("hip", "gfx942", 64)}
JOB = {"train": True, "loss": "cross-entropy", "dtype": "bf16", "time_limit": 0.1}


def full_size(name, length, recipe):
    sizes = {"batch": 8, "sequence": length}
    return shardwright.plan(ROOT / name, cluster="h100:8", dim=sizes, recipe=recipe, **JOB)


def small(name):
    model, inputs, labels = any_plan.build(name)
    loss = None if labels is None else "cross-entropy"
    return test_triton.planned(model, inputs, 3, search="random", loss=loss)


PLANS = {
    "Llama 3 8B": lambda: full_size("examples/llama-3-8b.onnx.gz", 4096, "tp=8,sp=1,microbatch=2"),
    "Llama 3 70B": lambda: full_size("examples/llama-3-70b.onnx.gz", 512, "dp=8,zero=3"),
    "Mixtral": lambda: full_size("examples/mixtral-8x7b.onnx.gz", 4096, "dp=8,ep=8,zero=3"),
    "GPT-2": lambda: full_size("examples/gpt2-124m.onnx", 1024, "dp=8"),
    **{name: lambda name=name: test_triton.example_plan(name) for name in test_triton.EXAMPLES},
    **{name: lambda name=name: small(name) for name in test_triton.MODELS},
}


def launches_of(plan):
    """By kernel, and by what chooses its tiles and types."""
    found = {}

    def note(kernel, *arguments, grid, warmup, **settings):
        own = [MockTensor(x.dtype) if torch.is_tensor(x) else x for x in arguments]
        dtypes = [x.dtype for x in arguments if torch.is_tensor(x)]
        found[kernel, repr((dtypes, settings))] = kernel, own, settings

    with (
        mock.patch.object(JITFunction, "run", note),
        mock.patch.object(launch, "is_fake", lambda x: False),
    ):
        _memory.stage_peak(_plans.program_of(plan), 0, "triton")
    return found


def compiled_for(target, launches):
    """As a launch would, with a driver that only names its device."""
    driver = mock.Mock(
        get_current_target=lambda: TARGETS[target], get_current_device=lambda: target
    )
    with mock.patch.object(triton.runtime.driver, "_active", driver):
        made = (
            k.run(*arguments, grid=(1,), warmup=True, **named) for k, arguments, named in launches
        )
        return list({own.hash: own for own in made}.values())


def spilled_bytes(ptx):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        line = [get_ptxas(90).path, "-v", "--gpu-name=sm_90a", "kernel.ptx"]
        report = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=True).stderr
    return max(map(int, re.findall(r"(\d+) bytes spill stores", report)))


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    with triton.knobs.cache.scope():
        triton.knobs.cache.dir = str(tmp_path_factory.mktemp("triton"))
        yield set()


@pytest.mark.parametrize("name", PLANS)
def test_kernels_compile_and_do_not_spill(name, checked):
    """A small model's kernel is skipped if another model had it."""
    found = launches_of(PLANS[name]())
    assert found
    is_small = name in test_triton.EXAMPLES + test_triton.MODELS
    launches = []
    for (kernel, settings), own in found.items():
        key = (kernel, own[2].get("READS_PARTS")) if is_small else (kernel, settings)
        launches += [own] * (key not in checked)
        checked.add(key)
    assert all(own.asm["hsaco"] for own in compiled_for("gfx942", launches))
    for own in compiled_for("sm_90", launches):
        assert not spilled_bytes(own.asm["ptx"]), own.name


def test_a_norm_loads_each_operand_once_in_whole_vectors(checked):
    launches = launches_of(PLANS["Llama 3 8B"]()).values()
    (norm,) = {
        own.asm["ptx"]
        for own in compiled_for("sm_90", launches)
        if own.name == "add_rms_norm_forward"
    }
    assert re.findall(r"ld\.global\.(\S+)", norm) == ["v4.b32"] * 3


class MaskedSoftmax(torch.nn.Module):
    def forward(self, x, mask):
        return (x.masked_fill(mask, -1e30) * 0.3).softmax(-1)


def test_a_softmax_subtracts_its_maximum_from_rounded_values(checked):
    """Unrounded, a masked row's values would be 1e21 from their own maximum, and give NaN."""
    inputs = torch.randn(4, 32), torch.zeros(4, 32, dtype=torch.bool)
    plan = test_triton.planned(MaskedSoftmax(), inputs, train=False)
    (kernel,) = compiled_for("sm_90", launches_of(plan).values())
    assert "fma." not in kernel.asm["ptx"]


def test_formulas_call_only_functions_that_exist():
    listed = re.search(r"functions\[\] =([^;]*);", (ROOT / "src/fuse/library.c").read_text())[1]
    built_in = re.search(r"built_in\[\] =([^;]*);", (ROOT / "src/gpu/formula.c").read_text())[1]
    tritons = set(re.findall(r"\w+", built_in))
    assert tritons <= set(dir(triton.language))
    # The writer renames the spans, and folds the stream's position into `uniform`.
    names = {"span_local": "local_index", "span_whole": "whole_index", "stream_position": "uniform"}
    own = {name.removeprefix("sw_") for name in re.findall(r"\w+", listed)} - tritons
    assert {names.get(name, name) for name in own} <= set(dir(functions))


def test_a_machine_where_triton_cannot_start_gets_pytorchs_kernels():
    driver = mock.Mock(get_current_target=mock.Mock(side_effect=RuntimeError("no C compiler")))
    with (
        mock.patch.object(triton.runtime.driver, "_active", driver),
        mock.patch("torch.cuda.is_available", lambda: True),
        mock.patch("torch.cuda.get_device_capability", lambda _: (9, 0)),
    ):
        with pytest.warns(UserWarning, match="no C compiler"):
            assert chosen_kernels(None, torch.device("cuda")) == "torch"
        with pytest.raises(shardwright.InputError, match="no C compiler"):
            chosen_kernels("triton", torch.device("cuda"))
