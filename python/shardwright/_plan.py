"""A plan, and the two ways to get one."""

import contextlib
import html
import json
import os
import tempfile
from glob import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from . import _library, _models, _options
from ._errors import InputError, needs_extra
from ._files import is_special, replace
from ._modules import Purpose
from ._options import PlanOptions, PriceOptions

if TYPE_CHECKING:
    import onnx
    import torch

StrPath: TypeAlias = str | os.PathLike[str]
Model: TypeAlias = "StrPath | onnx.ModelProto | torch.nn.Module | torch.export.ExportedProgram"


class Record(dict[str, Any]):
    """A JSON object whose keys are also attributes."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"there is no '{key}' among {', '.join(self)}")
        return self[key]


class Plan:
    """A priced plan, from `plan` or `load`. Its attributes are the keys of `plan --json`."""

    devices: int
    mesh: str
    stages: int
    microbatches: int
    parameters: int
    trainable_parameters: int
    flops: float
    step_time_s: float
    peak_memory_bytes: int
    peak_memory_by_kind: list[Record]
    uncounted_memory_by_kind: list[Record]
    memory_limit_bytes: int
    fits: bool
    comm_bytes: int
    split_share: float
    split_flops_share: float
    unruled_nodes: list[str]
    warnings: list[str]
    search: Record
    baselines: list[Record]
    mfu: float | None
    host_memory_bytes: int | None = None
    host_memory_limit_bytes: int | None = None
    tokens_per_s: float | None = None
    samples_per_s: float | None = None
    days: float | None = None
    cost: float | None = None
    imbalance: float | None = None
    top: list[Record] | None = None
    recipe: str | None = None
    searched_step_time_s: float | None = None
    target: str | None = None
    unrestricted_step_time_s: float | None = None

    def __init__(self, handle: _library.PlanHandle, model: _models.File | None) -> None:
        self._handle = handle
        self._model = model
        vars(self).update(self.to_dict())
        self._target = self.target  # also of a plan that was read back, whose figures omit it

    def to_dict(self) -> dict[str, Any]:
        """The figures, as `plan --json` prints them."""
        text = _library.text("sw_plan_summary", self._handle, _library.Options([("json", None)]))
        return dict(json.loads(text, object_hook=Record))

    def explain(self, glob: str | None = None) -> str:
        """The layouts and collectives of the operators that match `glob`, or of all."""
        return _library.text("sw_plan_explain", self._handle, glob, None)

    def verify(self, **options: Unpack[_options.VerifyOptions]) -> str:
        """Proves the plan, and simulates it beside the unsplit model; UnmetError if it is wrong."""
        return _library.text(
            "sw_plan_verify", self._handle, _options.make(options, _options.VerifyOptions)
        )

    def save(self, path: StrPath) -> None:
        """Writes the plan file. A model that was not an ONNX file is written beside it."""
        if not self._model or not self._model.is_temporary:
            _library.call("sw_plan_save", self._handle, path)
            return
        # A plan names its model by a relative path, so the two are moved together.
        with tempfile.NamedTemporaryFile(dir=self._model.path.parent) as draft:
            _library.call("sw_plan_save", self._handle, draft.name)
            self._model.copy_beside(Path(path))
            replace(Path(path), Path(draft.name).read_bytes())

    def export(self, target: str, path: StrPath) -> None:
        """Writes the plan for another tool, as `shardwright export --to TARGET` does."""
        if target != "onnx" or not self._annotate_program(Path(path)):
            _library.call("sw_plan_export", self._handle, target, path)

    def _annotate_program(self, path: Path) -> bool:
        """False unless the model is an .aten file. The library annotates its ONNX form in place."""
        with tempfile.TemporaryDirectory(prefix="shardwright-") as folder:
            draft = Path(folder, "draft")
            _library.call("sw_plan_save", self._handle, draft)
            model = json.loads(draft.read_bytes())["model"]
            source = Path(folder).resolve() / model["path"]
            if source.suffix != ".aten":
                return False
            if path.exists() and path.samefile(source):
                raise InputError(f"{path} is the model; write to another file")
            with needs_extra("torch", "exporting a PyTorch program to ONNX"):
                from ._annotated import as_onnx
            replace(draft, as_onnx(source, model["dims"]))
            _library.call("sw_plan_export", self._handle, "onnx", draft)
            program = _models.File(source)
            if not is_special(path) and not program.place_beside(path).exists():
                program.copy_beside(path)
            replace(path, draft.read_bytes())
        return True

    def __str__(self) -> str:
        return _library.text("sw_plan_summary", self._handle, None)

    def __repr__(self) -> str:
        return f"<Plan on {self.devices} devices, {self.mesh}: {self.step_time_s:.3g} s a step>"

    def _repr_html_(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            self.export("html", page := Path(folder, "plan.html"))
            source = html.escape(page.read_text(encoding="utf-8"))
        # The frame keeps the report's styles and script apart from the notebook's.
        return (
            f'<iframe title="Sharding plan" sandbox="allow-scripts" srcdoc="{source}" '
            'style="width: 100%; height: 45em; border: 0"></iframe>'
        )


def freeze_as_in_module(settings: _library.Options, file: _models.File) -> None:
    for name in file.frozen:
        settings.set("freeze", escape(name))


def plan(
    model: Model,
    example_inputs: object = None,
    *,
    dynamic_shapes: object = None,
    **options: Unpack[PlanOptions],
) -> Plan:
    """Finds the fastest way to split `model` that fits in memory; UnmetError if there is none.

    `model` is an ONNX file or ModelProto; a .pt2 file or torch.export.ExportedProgram; "hf:NAME" or
    a folder with a config.json; or a torch.nn.Module, with `example_inputs` (a tensor, a tuple, or
    a dict of keyword arguments) and optionally `dynamic_shapes`, as for torch.export.export,
    in which a text names a size.

    `options` are the flags of `shardwright plan`:

        plan("model.onnx", cluster="h100:8", dim={"batch": 8}, train=True, for_="torch")

    Once the search has begun, Ctrl-C returns its best plan so far, with a warning.
    """
    settings = _options.make(options, PlanOptions)
    purpose = Purpose.of_job(options)
    if example_inputs is None:
        purpose = purpose.of_first_plan(options.get("dim"))
    file = _models.as_file(model, example_inputs, dynamic_shapes, purpose=purpose)
    if purpose.train:
        freeze_as_in_module(settings, file)
    return Plan(_library.search(file.path, settings), file)


def recorded_target(path: StrPath) -> str | None:
    """The `--for` of a plan file that the library has read."""
    with contextlib.suppress(ValueError, LookupError, TypeError):  # it may be inside an ONNX file
        if not is_special(Path(path)):
            return str(json.loads(Path(path).read_bytes())["figures"]["target"])
    return None


def load(
    path: StrPath,
    model: "Model | None" = None,
    example_inputs: object = None,
    *,
    dynamic_shapes: object = None,
    **options: Unpack[PriceOptions],
) -> Plan:
    """Reads a plan file and prices it, for the model that it names unless one is given.

    `options` are the flags of `shardwright price`.
    """
    settings = _options.make(options, PriceOptions)
    file = None
    if model is not None:
        file = _models.as_file(model, example_inputs, dynamic_shapes, purpose=Purpose.of_plan(path))
    handle = _library.PlanHandle()
    _library.call("sw_plan_price", handle.out(), path, file and file.path, settings)
    found = Plan(handle, file)
    found._target = recorded_target(path)
    return found
