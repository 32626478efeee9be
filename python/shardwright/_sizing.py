"""The commands that size a deployment, and give figures instead of a plan."""

import json
from typing import Unpack

from . import _library, _models, _options
from ._modules import Purpose
from ._options import ServeOptions, SweepOptions
from ._plan import Model, Record, freeze_as_in_module


def figures(function: str, file: _models.File, settings: _library.Options) -> Record:
    settings.set("json", None)
    with _library.Watch(settings):
        return Record(json.loads(_library.text(function, file.path, settings), object_hook=Record))


def serve(
    model: Model,
    example_inputs: object = None,
    *,
    dynamic_shapes: object = None,
    **options: Unpack[ServeOptions],
) -> Record:
    """Plans a decoder's service; UnmetError if nothing fits, or meets the limits.

    The model is as for `plan`. `options` are the flags of `shardwright serve`, with `output` for
    -o, and the result has the keys of its --json.
    """
    settings = _options.make(options, ServeOptions)
    purpose = Purpose(needs_onnx=bool(options.get("value")), serves=True)
    file = _models.as_file(model, example_inputs, dynamic_shapes, purpose=purpose)
    return figures("sw_serve_file", file, settings)


def sweep(
    model: Model,
    example_inputs: object = None,
    *,
    dynamic_shapes: object = None,
    **options: Unpack[SweepOptions],
) -> Record:
    """Plans on ever more of a cluster, to find the fewest devices that fit; UnmetError if none do.

    The model is as for `plan`. `options` are the flags of `shardwright sweep`, and the result has
    the keys of its --json.
    """
    settings = _options.make(options, SweepOptions)
    file = _models.as_file(model, example_inputs, dynamic_shapes, purpose=Purpose.of_job(options))
    if options.get("train"):
        freeze_as_in_module(settings, file)
    return figures("sw_sweep_file", file, settings)
