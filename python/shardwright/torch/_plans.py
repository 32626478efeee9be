"""Which of the two ways a plan runs in: as its own program, or as a script on DTensor and FSDP."""

import json
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path

from torch.nn import Module

from .._errors import InputError, UnmetError
from .._modules import Purpose, uncollected
from .._plan import Plan, StrPath, load
from .._scripts import run_export
from ._program import Program, attach


def program_of(plan: Plan | StrPath) -> Program:
    with uncollected():
        program: Program = run_export(plan, "torch-program")["PROGRAM"]
    return program


class Saved:
    """A plan in a file, from which it can be carried over to other sizes."""

    def __init__(self, plan: Plan | StrPath) -> None:
        self.plan = plan if isinstance(plan, Plan) else load(plan)
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "plan.json")
        self.plan.save(self.path)
        self.is_onnx = Purpose.of_plan(self.path).needs_onnx
        self.stack = json.loads(self.path.read_bytes())["model"].get("stack", {})

    def resized(self, sizes: Mapping[str, int]) -> Program:
        return program_of(load(self.path, dim=dict(sizes)))


def warn(fact: str) -> None:
    warnings.warn(
        f"{fact}, so it may take more memory than was planned; plan from the module without "
        "--for or such settings, or else with --for torch",
        stacklevel=4,
    )


def parallelize(
    model: Module, plan: Plan | StrPath, weights: StrPath | None, kernels: str | None
) -> Module:
    saved = Saved(plan)
    # An ONNX file has lost what only training does, so the model's own code is the better guide.
    if saved.plan._target or saved.is_onnx:
        try:
            script = run_export(saved.plan, "torch")
        except (InputError, UnmetError):
            if saved.plan._target == "torch":
                raise
        else:
            if weights is not None or kernels not in (None, "torch"):
                raise InputError(
                    f"{'kernels' if weights is None else 'weights'}= needs a plan that was made "
                    "from the module, without --for"
                )
            if saved.plan._target != "torch":
                warn("the model runs on DTensor and FSDP")
            return script["parallelize"](model)
    for sentence in saved.plan.warnings:
        warnings.warn(sentence, stacklevel=3)
    if saved.stack:
        warn(f"the plan's own program ignores the setting {', '.join(saved.stack)}")
    return attach(model, program_of(saved.plan), weights, saved.resized, kernels=kernels)
