"""A model of transformers, built from its configuration alone, and traced."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn
from unittest import mock

import torch
import transformers

from . import _attention, _experts, _export, _images, _mixers, _settings
from ._errors import InputError, first_line
from ._modules import Purpose

if TYPE_CHECKING:
    import onnx

# The sizes that are traced. None is 0 or 1, which PyTorch would take for a constant.
TRACED = {"batch": 3, "sequence": 13, "decoder_sequence": 11}
DEFAULT_IMAGE_SIZE = 224
USUAL_LENGTH, USUAL_PAIR_LENGTH = 4096, 512


def model_class(config: Any) -> Any:
    """The class that the configuration names; or a decoder's language model; or the bare model."""
    for name in config.architectures or ():
        if hasattr(transformers, name):
            return getattr(transformers, name)
    kind = type(config)
    if config.is_encoder_decoder:
        return transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING.get(kind, None) or bare(kind)
    if kind in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        return bare(kind)
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(kind, None) or bare(kind)


def bare(kind: Any) -> Any:
    return transformers.MODEL_MAPPING[kind]


def without_own_code() -> contextlib.AbstractContextManager[Any]:
    """A model's parts and adapters load without trust_remote_code=False, and would ask the user."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise InputError("it needs the repository's own code, which is never run")

    return mock.patch.multiple(
        "transformers.dynamic_module_utils",
        create=True,
        TIME_OUT_REMOTE_CODE=0,
        _raise_timeout_error=refuse,
        get_class_in_module=refuse,
    )


def drop_hub_kernels(config: Any) -> None:
    """A configuration may name attention kernels, which are code that is fetched from the hub."""
    if config._attn_implementation not in (None, "eager", "sdpa"):
        config._attn_implementation_internal = None
    for part in vars(config).values():
        if isinstance(part, transformers.PreTrainedConfig):
            drop_hub_kernels(part)


def build(config_file: Path) -> Any:
    try:
        config = transformers.AutoConfig.from_pretrained(config_file, trust_remote_code=False)
        drop_hub_kernels(config)
        with torch.device("meta"), without_own_code():
            model = model_class(config)._from_config(config)
    except Exception as error:  # a wrong setting can fail in any way
        raise InputError(
            f"transformers {transformers.__version__} cannot build a model from it: "
            f"{first_line(error)}"
        ) from error
    # The only form of a mixture's experts that PyTorch exports.
    model.set_experts_implementation("batched_mm")
    return model


def input_shapes(model: Any) -> dict[str, tuple[int | str, ...]]:
    config, name = model.config, model.main_input_name
    shapes: dict[str, tuple[int | str, ...]] = {}
    if name == "input_ids":
        shapes[name] = ("batch", "sequence")
    elif name == "pixel_values" and hasattr(config, "num_channels"):
        size = getattr(config, "image_size", DEFAULT_IMAGE_SIZE)
        sides = (size, size) if isinstance(size, int) else size
        shapes[name] = ("batch", config.num_channels, *sides)
    else:
        raise InputError(
            f"the shape of {type(model).__name__}'s input {name} is not known; "
            "in Python, give shardwright.plan the module and example_inputs"
        )
    if config.is_encoder_decoder:
        shapes["decoder_input_ids"] = ("batch", "decoder_sequence")
    return shapes


def usual_inputs(model: Any) -> tuple[dict[str, torch.Tensor], dict[str, dict[int, str]]]:
    """Example inputs, and their dynamic shapes."""
    inputs, symbols = {}, {}
    for name, shape in input_shapes(model).items():
        inputs[name] = torch.ones(
            [TRACED[size] if isinstance(size, str) else size for size in shape],
            dtype=model.dtype if name == "pixel_values" else torch.long,
            device=model.device,
        )
        symbols[name] = {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
    return inputs, symbols


def usual_sizes(model: Any) -> dict[str, int]:
    """The lengths of a first plan: as long as is usual, if the model has so many positions."""
    usual = USUAL_PAIR_LENGTH if model.config.is_encoder_decoder else USUAL_LENGTH
    most = getattr(model.config.get_text_config(), "max_position_embeddings", None) or usual
    length = min(usual, 1 << max(most, 1).bit_length() - 1)  # RoBERTa's 514 hold 512
    sizes = {size for shape in input_shapes(model).values() for size in shape}
    return {name: length for name in ("sequence", "decoder_sequence") if name in sizes}


@contextlib.contextmanager
def unpadded(model: Any) -> Iterator[None]:
    """Gives the model a mask of ones if it gets none.

    An export would otherwise look for packed sequences, in a mask that is not seen to be causal.
    """
    names = list(inspect.signature(model.forward).parameters)

    def add_mask(_: Any, positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        given = dict(zip(names, positional, strict=False)) | keywords
        if given.get("input_ids") is None or "attention_mask" in given or "position_ids" in given:
            return None
        return positional, keywords | {"attention_mask": torch.ones_like(given["input_ids"])}

    with contextlib.ExitStack() as undo:
        if "attention_mask" in names:
            undo.callback(model.register_forward_pre_hook(add_mask, with_kwargs=True).remove)
        yield


@contextlib.contextmanager
def prepared(model: Any, inputs: Any) -> Iterator[Callable[[], dict[str, str]]]:
    """With experts and attention as the library recognises them. Yields a function that gives the
    warnings, by topic, once the model has been traced."""
    left_out = _settings.idle_towers(model) if inputs is None else {}
    with (
        _experts.gathered(model),
        _experts.logits_first(model, _experts.has_labels(model, inputs)) as warnings,
        _attention.fused(model) as local_sizes,
        unpadded(model),
    ):
        yield lambda: warnings | left_out | _settings.warnings(model, local_sizes)


def write_with_images(
    model: Any, inputs: Any, shapes: Any, purpose: Purpose, with_weights: bool
) -> _export.Written:
    sizes: dict[str, int] = {}
    usual = usual_sizes(model) if inputs is None else None
    left_out = _settings.idle_towers(model, has_images=True) if inputs is None else {}
    if inputs is None:
        sizes = _images.usual_sizes(model) | dict(purpose.image_sizes)
        shape, grid = _images.example(model, sizes)
        given, shapes = usual_inputs(model)
        given["pixel_values"] = given["input_ids"].new_ones(
            (TRACED["batch"], *shape), dtype=model.dtype
        )
        shapes["pixel_values"] = {0: "batch"}
        if _images.has_positions(model):
            given["position_ids"] = given["input_ids"][:, None].expand(-1, 3, -1)
            shapes["position_ids"] = {0: "batch", 2: "sequence"}
    else:
        given, grid = _images.by_sample(model, inputs)
        if isinstance(shapes, Mapping):
            shapes = {name: shapes.get(name) for name in given}
    with (
        prepared(model, given) as doubts,
        _mixers.fused(model),
        _images.apart(model, grid) as more,
    ):
        how = purpose, with_weights, lambda: left_out | doubts() | more(), sizes, usual
        return _export.write(model, given, shapes, *how)


def write(
    model: Any, inputs: Any, shapes: Any, purpose: Purpose, with_weights: bool = False
) -> _export.Written:
    has_pixels = isinstance(inputs, Mapping) and {"input_ids", "pixel_values"} <= inputs.keys()
    if _images.takes_images(model) and (has_pixels or (inputs is None and not purpose.serves)):
        try:
            return write_with_images(model, inputs, shapes, purpose, with_weights)
        except (InputError, AttributeError) as error:  # a tower's settings go by many names
            if purpose.image_sizes:
                raise InputError(str(error)) from error
            if has_pixels and _images.is_packed(model):
                raise
    with prepared(model, inputs) as doubts, _mixers.fused(model):
        usual = None
        if inputs is None:
            (inputs, shapes), usual = usual_inputs(model), usual_sizes(model)
        return _export.write(model, inputs, shapes, purpose, with_weights, doubts, usual=usual)


def trace_layers(model: Any, inputs: Any, dynamic_shapes: Any) -> "onnx.ModelProto":
    from . import _stacks, _tracing

    if inputs is None:
        inputs, dynamic_shapes = usual_inputs(model)
    if stacks := _stacks.find(model):
        try:
            with _stacks.shortened(stacks):
                proto = _tracing.trace(model, inputs, dynamic_shapes, _attention.TRANSLATIONS)
            for stack in stacks:
                _stacks.extend(proto.graph, stack)
            return proto
        except (_stacks.Irregular, InputError):
            pass  # the whole model's export will tell whether the fault is its own
    return _tracing.trace(model, inputs, dynamic_shapes, _attention.TRANSLATIONS)


def trace(
    model: Any, inputs: Any = None, dynamic_shapes: Any = None, is_first_set: bool = False
) -> "onnx.ModelProto":
    """Through ONNX. A plan of the first set of passes names attention's operators one by one."""
    if is_first_set:
        with unpadded(model):
            return trace_layers(model, inputs, dynamic_shapes)
    with prepared(model, inputs) as doubts:
        proto = trace_layers(model, inputs, dynamic_shapes)
        for topic, sentence in (doubts() | _settings.quantization(model)).items():
            proto.graph.metadata_props.add(key=f"shardwright.warning:{topic}", value=sentence)
    return proto
