"""A PyTorch module as the contents of a model's file: an .aten, or else a gzipped ONNX model."""

import contextlib
import gc
import gzip
import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from . import _peft
from ._errors import InputError, needs_extra
from ._files import is_special, pack

COUNT = r"[1-9][0-9]{0,8}"
IMAGE_SIZES = ("images", "image_height", "image_width")


def image_sizes(dims: object) -> tuple[tuple[str, int], ...]:
    """Those of a job's sizes that a trace must be given. The library refuses a wrong one."""
    given = dims if isinstance(dims, Mapping) else {}
    texts = {name: str(given[name]) for name in IMAGE_SIZES if name in given}
    return tuple((name, int(text)) for name, text in texts.items() if re.fullmatch(COUNT, text))


@dataclass(frozen=True)
class Purpose:
    """What decides how a module is traced."""

    train: bool = False
    needs_onnx: bool = False
    is_first_set: bool = False  # for a plan that was made with the first set of passes
    serves: bool = False  # a decoder's two steps take text alone
    image_sizes: tuple[tuple[str, int], ...] = ()

    @staticmethod
    def of_job(options: Mapping[str, Any]) -> "Purpose":
        train, sizes = bool(options.get("train")), image_sizes(options.get("dim"))
        return Purpose(train, needs_onnx=bool(options.get("value")), image_sizes=sizes)

    def of_first_plan(self, dims: object) -> "Purpose":
        """For a model with the usual inputs. Without a batch, the library plans its training."""
        return self if isinstance(dims, Mapping) and "batch" in dims else replace(self, train=True)

    @staticmethod
    def of_plan(path: str | os.PathLike[str]) -> "Purpose":
        """A plan names the operators of one trace. The library will say why one cannot be read."""
        if is_special(Path(path)):  # a pipe can be read only once
            return INFERENCE
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            model = json.loads(Path(path).read_bytes())["model"]
            needs_onnx = not model["path"].endswith(".aten")
            how = bool(model.get("train")), needs_onnx, model.get("passes", 1) == 1
            return Purpose(*how, image_sizes=image_sizes(model.get("dims")))
        return Purpose(needs_onnx=True, is_first_set=True)  # a released plan, inside an ONNX file


INFERENCE = Purpose()


def is_instance(value: object, module: str, name: str) -> bool:
    """Without importing the module: if nothing else has, it has no instances."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def is_pretrained(model: Any) -> bool:
    if is_instance(model, "peft", "PeftModel"):
        model = model.get_base_model()
    return is_instance(model, "transformers.modeling_utils", "PreTrainedModel")


def is_onnx(contents: bytes) -> bool:
    return contents.startswith(b"\x1f\x8b")  # as any gzip file does


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Importing PyTorch and tracing make millions of objects that last. Python's collector would
    spend a third of the time on them."""
    with contextlib.ExitStack() as undo:
        if gc.isenabled():
            undo.callback(gc.enable)
            gc.disable()
        yield


@contextlib.contextmanager
def unlogged() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)
        yield


def frozen_in_onnx(model: Any, contents: bytes) -> list[str]:
    import onnx

    nodes = onnx.load_from_string(gzip.decompress(contents)).graph.node
    read = {name for node in nodes for name in node.input}
    named = model.named_parameters(remove_duplicate=False)
    return [name for name, tensor in named if name in read and not tensor.requires_grad]


def through_onnx(model: Any, inputs: Any, shapes: Any, is_first_set: bool) -> Any:
    with needs_extra("torch", "planning a module"):
        from . import _tracing

        if not is_pretrained(model):
            return _tracing.trace(model, inputs, shapes)
        from . import _pretrained
    return _pretrained.trace(model, inputs, shapes, is_first_set)


def convert(
    model: Any, inputs: Any, shapes: Any, purpose: Purpose, with_weights: bool = False
) -> bytes:
    if purpose.needs_onnx:
        return pack(through_onnx(model, inputs, shapes, purpose.is_first_set))
    if is_pretrained(model):
        from ._pretrained import write
    else:
        from ._export import write
    try:
        with _peft.with_signature(model):
            head, tensors = write(model, inputs, shapes, purpose, with_weights)
        return b"".join([head, *tensors])
    except InputError as refusal:
        if purpose.image_sizes and inputs is None:
            raise
        try:
            proto = through_onnx(model, inputs, shapes, purpose.is_first_set)
        except InputError:
            raise refusal from refusal.__cause__
        if purpose.train:
            sentence = (
                f"The model was read through ONNX, in evaluation mode, so dropout is not priced. "
                f"The direct way failed: {str(refusal).rstrip('.')}."
            )
            proto.graph.metadata_props.add(key="shardwright.warning:onnx", value=sentence)
        return pack(proto)
