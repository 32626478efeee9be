"""The small models as files, each exported once, and their plans."""

import functools
import tempfile
import warnings
from pathlib import Path

import small_models
import torch

import shardwright
from shardwright import _modules

FOLDER = tempfile.TemporaryDirectory()


@functools.cache
def model_file(name, exporter):
    """`exporter` is "module", as shardwright.plan takes one; or one of PyTorch's two to ONNX,
    "dynamo" and "legacy", with the defaults under which they transpose weights and rename them."""
    path = Path(FOLDER.name, f"{name}-{exporter}.onnx")
    model, inputs = small_models.build(name), small_models.batch()[0]
    if exporter == "module":
        path = path.with_suffix(".aten")
        path.write_bytes(_modules.convert(model, inputs, None, _modules.INFERENCE))
        return path
    forward = model.forward  # a wrapper module would rename the parameters

    def plain(ids):
        # Without a mask, GPT-2 looks for packed sequences in a way that the legacy exporter lacks.
        mask = {"attention_mask": torch.ones_like(ids)} if name == "gpt2" else {}
        return small_models.scores(forward(ids, **mask))

    model.forward = plain
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            dynamo=exporter == "dynamo",
            verbose=False,
        )
    return path


def plan_for(target, devices, model, exporter, loss, choice, **more):
    """`loss` is None for inference. `choice` is a recipe, a seed, or None for the best plan."""
    options = {"cluster": f"cpu:{devices}", "for_": target, "train": loss is not None}
    if loss == "cross_entropy":
        options["loss"] = "cross-entropy"
    if isinstance(choice, int):
        options |= {"search": "random", "seed": choice}
    elif choice:
        options["recipe"] = choice
    return shardwright.plan(model_file(model, exporter), **options, **more)
