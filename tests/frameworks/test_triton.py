"""Under Triton's interpreter, the generated kernels and the routines give PyTorch's results.

The interpreter must be chosen before Triton is imported, so the cases run in a script.
"""

import copy
import dataclasses
import functools
import json
import os
import re
import runpy
import sys
import tempfile
from pathlib import Path
from unittest import mock

import forked
import numpy as np
import pytest
import test_any_plan as any_plan
import torch
from installed import ROOT, SHARDWRIGHT, output
from torch import nn
from torch.nn import functional as F
from triton.runtime import interpreter

import shardwright
import shardwright.torch as st
from shardwright.torch import _memory, _plans
from shardwright.torch._program import chunks
from shardwright.torch._triton import launch

SEEDS = range(*map(int, os.environ.get("SW_SEEDS", "0,3").split(",")))
MODELS = [*(f"graph-{seed}" for seed in SEEDS), *"functions integers llama gpt_oss".split()]
EXAMPLES = "llama gpt2 bert t5 vit mixtral resnet unet gnn dlrm mlp".split()
CPU = torch.device("cpu")


def example_plan(name):
    path = ROOT / "examples/tiny" / name / "model.onnx"
    return shardwright.plan(path, cluster="h100:1", train=True)


def each_kernel_of(name):
    """The plain program's operators are PyTorch's own."""
    sys.path.append(str(ROOT / "bench/pytorch"))
    import gpu_kernels

    errors = gpu_kernels.errors(_plans.program_of(example_plan(name)), CPU)
    assert len(errors) > 5
    assert not {name: error for name, error in errors.items() if not error < 1e-4}


def planned(model, inputs, devices=1, **job):
    job = {"train": True, "cluster": f"h100:{devices}", "example_inputs": inputs} | job
    return shardwright.plan(model, **job)


def adamw_follows_eager(plan, model, inputs, labels):
    """With the vocabulary split, the loss in chunks, and Triton's update for all but the gains."""
    from shardwright.torch._triton import adamw

    def losses(model, optimizer, step):
        return [(step().item(), optimizer.step())[0] for _ in range(3)]

    def eager_step():
        model.zero_grad()
        (loss := any_plan.loss_of(model(**inputs), labels)).backward()
        return loss

    settings = {"lr": 0.02, "weight_decay": 0.5, "betas": (0.8, 0.9), "eps": 1e-4}
    ours = st.parallelize(copy.deepcopy(model), plan, kernels="triton")
    step = functools.partial(st.train_step, ours, None, inputs, labels)
    with mock.patch.object(adamw, "LARGE", 50):
        found = losses(ours, optimizer := st.optimizer(ours, **settings), step)
    assert isinstance(optimizer, adamw.AdamW)
    wanted = losses(model, torch.optim.AdamW(model.parameters(), **settings), eager_step)
    assert found == pytest.approx(wanted, rel=1e-4) and wanted[2] < 0.9 * wanted[0]
    any_plan.assert_alike(ours.state_dict(), model.state_dict(), 1e-3)


class Long(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(width) + 0.5)
        self.shift = nn.Parameter(torch.randn(width))

    def forward(self, x):
        return F.rms_norm(x + self.shift, self.gain.shape, self.gain, 1e-5).softmax(1) * x


def sizes_beyond_a_tile(plan, model, x, kernels):
    """Long rows are walked in several tiles, and long sums are shared among programs."""
    ours = st.parallelize(copy.deepcopy(model), plan, kernels=kernels)
    timed = mock.patch("triton.runtime.autotuner.Autotuner.do_bench", timer)
    with timed:
        loss = st.train_step(ours, None, x)
    (right := model(x).square().mean() / 2).backward()
    any_plan.assert_alike({"loss": loss}, {"loss": right.detach()}, 1e-5)
    any_plan.assert_alike(any_plan.gradients(ours), any_plan.gradients(model), 1e-4)


@staticmethod
def timer(work, quantiles):
    work()
    return [torch.rand(()).item()] * 3


def narrow_types_add_in_float32(plan, model, x):
    """In bfloat16, a sum of equal terms would stop growing at 256 of them."""
    ours = st.parallelize(copy.deepcopy(model), plan, kernels="triton")
    st.train_step(ours, None, x)
    (model(x).square().mean() / 2).backward()
    any_plan.assert_alike(any_plan.gradients(ours), any_plan.gradients(model), 0.05)


def dropout_draws_as_the_plain_program(plan, model, x):
    found = []
    for kernels in "torch", "triton":
        ours = st.parallelize(copy.deepcopy(model), plan, kernels=kernels)
        torch.manual_seed(1)
        found.append({"loss": st.train_step(ours, None, x)} | any_plan.gradients(ours))
    any_plan.assert_alike(found[1], {n: any_plan.whole(x) for n, x in found[0].items()}, 1e-5)


class Ends(nn.Module):
    def forward(self, x):
        return x[:, -3:] + 1


def indices_pass_32_bits(plan):
    """Only the pages that are touched take memory."""
    x = torch.empty(3, 1 << 30, dtype=torch.uint8)
    x[:, -3:] = torch.arange(9).view(3, 3)
    with torch.no_grad():
        found = st.parallelize(Ends(), plan, kernels="triton")(x)
    assert found.flatten().tolist() == list(range(1, 10))


def a_wrong_index_fails(plan, model):
    ours = st.parallelize(copy.deepcopy(model), plan, kernels="triton")
    with torch.no_grad():
        torch.testing.assert_close(ours(torch.tensor([[0, 6]])), model(torch.tensor([[0, 6]])))
        with pytest.raises(interpreter.InterpreterError, match="out of range"):
            ours(torch.tensor([[0, 7]]))


def views_are_made_dense():
    from shardwright.torch._triton import dense

    x = torch.arange(2 * 3 * 4 * 5 * 6).view(2, 3, 4, 5, 6)
    for view in x.transpose(0, 2), x.permute(3, 1, 0, 2, 4), x[:, 1:, :, :4], x.mT, x[..., :1]:
        assert dense(view).is_contiguous() and torch.equal(dense(view), view)


def own_cases():
    torch.manual_seed(0)
    case, cases = functools.partial, {}
    for name, shape, kernels, recipe in [
        ("long rows", (2, 9000), "triton", None),
        ("many rows", (700, 40), "triton", "microbatch=350"),
        ("tuned", (300, 40), "tuned", "microbatch=150"),
    ]:
        model, x = Long(shape[1]), torch.randn(shape)
        plan = planned(model, (x,), recipe=recipe)
        cases[name] = case(sizes_beyond_a_tile, plan, model, x, kernels)
    model, x = Long(8), torch.randn(8).repeat(2048, 1)
    cases["bf16"] = case(narrow_types_add_in_float32, planned(model, (x,), dtype="bf16"), model, x)
    model, x = nn.Sequential(nn.Linear(8, 50), nn.Dropout(0.3), nn.Tanh()), torch.randn(6, 8)
    cases["dropout"] = case(dropout_draws_as_the_plain_program, planned(model, (x,)), model, x)
    large = torch.empty(3, 1 << 30, dtype=torch.uint8, device="meta")
    cases["64 bits"] = case(indices_pass_32_bits, planned(Ends(), (large,), train=False))
    model = nn.Embedding(7, 4)
    plan = planned(model, (torch.zeros(1, 2).long(),), train=False)
    cases["wrong index"] = case(a_wrong_index_fails, plan, model)
    return cases | {"dense": views_are_made_dense}


def make_cases(names):
    cases = any_plan.make_cases([n for n in names if n in MODELS], SEEDS[:1], "triton")
    if "routines" in names:
        cases[1] = own_cases()
        model, inputs, labels = any_plan.build("mixtral")
        job = {"loss": "cross-entropy", "recipe": "tp=2,sp=1"}
        folder = tempfile.TemporaryDirectory()
        planned(model, inputs, 2, **job).save(path := Path(folder.name, "plan.json"))
        path.write_text(json.dumps(json.loads(path.read_text()) | {"chunked_loss": True}))
        plan, chunks.CHUNK = shardwright.load(path), 500
        plan.folder = folder  # which lasts as long as this does
        assert "in chunks" in str(plan)
        cases[2]["adamw"] = functools.partial(adamw_follows_eager, plan, model, inputs, labels)
    return cases


def run_script(*words):
    with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
        return forked.verdicts_of(__file__, *words)


@pytest.mark.parametrize(("names", "count"), [(MODELS, len(MODELS)), (["routines"], 9)])
def test_programs_with_triton_train_as_one_process_does(names, count, tmp_path):
    verdicts = run_script(tmp_path, *names)
    assert len(verdicts) == count
    assert not any(verdicts.values()), "\n".join(f"{c}\n{w}" for c, w in verdicts.items() if w)


def test_each_kernel_of_the_examples_gives_what_pytorchs_operators_do():
    with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
        output(sys.executable, __file__, "examples")


def test_the_script_for_a_gpu_runs():
    with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
        text = output(sys.executable, ROOT / "bench/pytorch/gpu_kernels.py", "--tiny")
    verdicts = re.findall(r"^  (.+): [1-9]\d* tensors are checked; wrong: (.+)", text, re.M)
    assert verdicts == [("two layers", "none"), ("two layers", "none"), ("gnn", "none")]
    assert "add_rms_norm_forward" in text


def test_triton_is_refused_where_it_cannot_run():
    model, x = nn.Linear(2, 2), torch.ones(2, 2)
    with _memory.alone(0, 1):
        for kernels, words in ("triton", "needs a GPU"), ("fast", "one of torch, triton"):
            with pytest.raises(shardwright.InputError, match=words):
                _plans.attach(
                    model, _plans.program_of(planned(model, (x,))), place=CPU, kernels=kernels
                )


def test_emitted_kernels_are_a_module_of_their_own(tmp_path):
    model = ROOT / "examples/tiny/llama/model.onnx"
    listing = output(*SHARDWRIGHT, "kernels", model, "--train --target triton --emit", tmp_path)
    count = sum(hasattr(x, "warmup") for x in runpy.run_path(tmp_path / "kernels.py").values())
    assert f"The {count} distinct" in listing and count > 8


if __name__ == "__main__":
    np.seterr(all="ignore")  # the lanes beyond a tensor's end divide by zero
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, debug=True, sanitize_overflow=False)
    if sys.argv[1] == "examples":
        launch.TILE, launch.PROGRAMS = 1 << 14, 4  # the interpreter's time goes with the programs
        for example in EXAMPLES:
            print(example, flush=True)
            each_kernel_of(example)
    else:
        forked.main(make_cases)
