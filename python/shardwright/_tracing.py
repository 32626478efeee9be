"""A PyTorch module as an ONNX model without its weights. The module is left as it was.

This way in is for what _export.py cannot do, and for the plans that were made through it.
"""

import contextlib
import itertools
import logging
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import onnx
import torch
from onnxscript import opset23 as op

from ._errors import InputError, first_line

# Most of an export's bytes, and paths of the user's machine.
DEBUG_KEYS = ("pkg.torch.onnx.stack_trace", "pkg.torch.onnx.fx_node")
SPLITS = (torch.ops.aten.split.Tensor, torch.ops.aten.split_with_sizes.default)


def split(x: Any, sizes: Any, dim: int = 0) -> Any:
    """As slices. The exporter's own translation makes a sequence, which the library cannot read."""
    if isinstance(sizes, int) and isinstance(x.shape[dim], int):
        sizes = [sizes] * -(-x.shape[dim] // sizes)
    if not isinstance(sizes, list | tuple) or not all(isinstance(size, int) for size in sizes):
        return op.SplitToSequence(x, sizes, axis=dim)
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [op.Slice(x, [start], [end], [dim]) for start, end in ends]


@contextlib.contextmanager
def for_export(module: torch.nn.Module) -> Iterator[None]:
    """In evaluation mode, without a KV cache, and without the exporter's chatter."""
    with contextlib.ExitStack() as undo:
        for part in module.modules():
            undo.callback(setattr, part, "training", part.training)
            part.training = False
            config: Any = getattr(part, "config", None)
            if getattr(config, "use_cache", False):
                undo.callback(setattr, config, "use_cache", config.use_cache)
                config.use_cache = False
        logger = logging.getLogger("torch.onnx")
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        undo.enter_context(warnings.catch_warnings(action="ignore"))
        yield


def drop_weights(graph: Any, module: torch.nn.Module) -> None:
    """Parameters, and buffers that have no values, become inputs; their metadata marks them."""
    parameters = {name for name, _ in module.named_parameters(remove_duplicate=False)}
    for name, value in list(graph.initializers.items()):
        tensor = getattr(value.const_value, "raw", None)
        if name in parameters or (isinstance(tensor, torch.Tensor) and tensor.is_meta):
            del graph.initializers[name]
            value.const_value = None
            graph.inputs.append(value)


def trace(
    model: Any, inputs: Any = None, dynamic_shapes: Any = None, translations: Any = None
) -> onnx.ModelProto:
    if inputs is None:
        raise InputError(f"{type(model).__name__} needs example_inputs; meta tensors will do")
    keywords = dict(inputs) if isinstance(inputs, Mapping) else {}
    positional = (
        () if keywords else tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    )
    with for_export(model):
        try:
            program = torch.onnx.export(
                model,
                positional,
                kwargs=keywords,
                dynamic_shapes=dynamic_shapes,
                opset_version=op.version,  # the first with Attention
                custom_translation_table=dict.fromkeys(SPLITS, split) | (translations or {}),
                dynamo=True,
                optimize=False,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise InputError(
                f"PyTorch cannot export {type(model).__name__} to ONNX: {first_line(error)}"
            ) from error
    assert program is not None
    drop_weights(program.model.graph, model)
    for node in program.model.graph.all_nodes():
        for key in DEBUG_KEYS:
            node.metadata_props.pop(key, None)
    proto: onnx.ModelProto = program.model_proto
    return proto
