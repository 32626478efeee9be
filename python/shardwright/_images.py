"""A vision-language model of transformers, traced with as many images of one size in each sample.

Its code packs all the batch's images into one list, and finds its way by the values in tensors,
which a trace does not have. Here it is given one sample's sizes, as numbers, and whatever it does
to one sample's patches is done to every sample's. So the samples stay apart, and can be split.
"""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from ._errors import InputError

USUAL_SIDE = 448
GRID = "image_grid_thw"


def is_packed(model: Any) -> bool:
    """Whether it takes patches, with a grid for each image, instead of whole images."""
    return GRID in inspect.signature(model.forward).parameters


def takes_images(model: Any) -> bool:
    has_tower = hasattr(model.config, "vision_config") and hasattr(model, "get_image_features")
    return has_tower and model.main_input_name == "input_ids"


def usual_sizes(model: Any) -> dict[str, int]:
    config = model.config.vision_config
    side = None if is_packed(model) else getattr(config, "image_size", None)
    if side is None:  # a whole number of merged patches
        unit = config.patch_size * getattr(config, "spatial_merge_size", 1)
        side = USUAL_SIDE // unit * unit
    height, width = (side, side) if isinstance(side, int) else side
    return {"images": 1, "image_height": height, "image_width": width}


def example(model: Any, sizes: Mapping[str, int]) -> tuple[tuple[int, ...], Any]:
    """The shape of one sample's pixel_values; and its grid, if the model is packed."""
    config = model.config.vision_config
    count, height, width = sizes["images"], sizes["image_height"], sizes["image_width"]
    channels = getattr(config, "in_channels", None) or getattr(config, "num_channels", 3)
    if not is_packed(model):
        return (*([count] if count > 1 else []), channels, height, width), None
    patch = config.patch_size
    if height % (unit := patch * config.spatial_merge_size) or width % unit:
        raise InputError(f"an image's sides must be multiples of {unit}, not {height} and {width}")
    depth = channels * getattr(config, "temporal_patch_size", 1) * patch**2
    grid = np.array([[1, height // patch, width // patch]] * count)
    return (int(grid.prod(-1).sum()), depth), grid


def has_positions(model: Any) -> bool:
    """Whether a token has three positions, which the model would work out from data."""
    return is_packed(model) and any(hasattr(part, "get_rope_index") for part in model.modules())


def by_sample(model: Any, inputs: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """A processor's output, with samples along each first axis; and one sample's grid."""
    own, grid = {name: x for name, x in inputs.items() if name != GRID}, inputs.get(GRID)
    batch, pixels = len(inputs["input_ids"]), inputs["pixel_values"]
    if grid is not None:
        if grid.is_meta or len(grid) % batch:
            raise InputError(f"{GRID} needs values, and as many images for each sample")
        grids = grid.cpu().reshape(batch, -1, 3).numpy()
        if (grids != grids[0]).any():
            raise InputError(f"{GRID} must give every sample images of the same sizes")
        grid = grids[0]
    if pixels.dim() == (4 if grid is None else 2) and len(pixels) != batch:
        if len(pixels) % batch:
            raise InputError("pixel_values must have as many images for each sample")
        own["pixel_values"] = pixels.unflatten(0, (batch, -1))
    if has_positions(model):
        own.pop("mm_token_type_ids", None)
        positions = own.get("position_ids", inputs["input_ids"])
        own["position_ids"] = (
            positions.expand(3, -1, -1) if positions.dim() == 2 else positions
        ).transpose(0, 1)
    return own, grid


@dataclass
class Order:
    """A permutation of each sample's rows."""

    batch: Any
    places: Any

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.argsort and len(args) == 1 and not kwargs:
            return Order(args[0].batch, args[0].places.argsort())
        if func is not Tensor.__getitem__:
            return NotImplemented
        x, index = args
        order, *rest = index if isinstance(index, tuple) else (index,)
        places = torch.tensor(order.places.tolist(), device=x.device)
        rows = x.unflatten(0, (order.batch, len(order.places))).index_select(1, places)
        return rows.flatten(0, 1)[(slice(None), *rest)]


def token_mask(x: Tensor, index: Any) -> Tensor | None:
    """The mask in x[mask] or x[mask, :], if it picks tokens of [batch, sequence, width]."""
    mask, *rest = index if isinstance(index, tuple) and index else (index,)
    is_mask = isinstance(mask, Tensor) and mask.dtype == torch.bool and mask.dim() == 2
    return mask if is_mask and x.dim() == 3 and rest in ([], [slice(None)]) else None


@dataclass
class Samples:
    """What the model's code does to the whole batch, for each sample apart."""

    grid: Any
    batch: Any = None
    device: Any = None
    tokens: int = 0  # that each sample's images make
    towers: int = 0  # calls of get_image_features that have begun and not ended
    segments: list[list[int]] = field(default_factory=list)  # lengths that attend apart

    def start(self, model: Any, positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        pixels = keywords["pixel_values"]
        self.batch, self.device = pixels.shape[0], pixels.device
        given = {"pixel_values": pixels.flatten(0, 1) if pixels.dim() in (3, 5) else pixels}
        if "position_ids" in keywords and keywords["position_ids"].dim() == 3:
            given["position_ids"] = keywords["position_ids"].transpose(0, 1)
        return positional, keywords | given | ({} if self.grid is None else {GRID: self.grid})

    def in_tower(self, usual: Callable[..., Any], *positional: Any, **given: Any) -> Any:
        self.towers += 1
        try:
            return usual(*positional, **given)
        finally:
            self.towers -= 1

    def for_each(self, values: Any) -> Tensor:
        dtype = torch.from_numpy(values).dtype
        one = torch.tensor(values.tolist(), dtype=dtype, device=self.device)
        return one.expand(self.batch, *one.shape).flatten(0, 1)

    def order(self, places: Any) -> Order:
        return Order(self.batch, places)

    def ends(self, ends: Any) -> Any:
        self.segments.append(np.diff(ends).tolist())
        return ends

    def helpers(self) -> dict[str, tuple[Callable[[Any], Any], ...]]:
        """transformers' functions of a grid, with what becomes of each of their results."""
        return {
            "get_vision_position_ids": (self.for_each,),
            "get_vision_interpolation_indices_and_weights": (self.for_each, self.for_each),
            "get_vision_cu_seqlens": (self.ends,),
            "get_vision_attention_seqlens": (self.ends, lambda longest: longest),
            "get_vision_window_index": (self.order, self.ends),
        }

    def work_out(self, usual: Any, uses: Any, grid: Any, *positional: Any, **given: Any) -> Any:
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            found = usual(torch.from_numpy(grid), *positional, **given)
            results = found if len(uses) > 1 else [found]
            results = [x.numpy() if isinstance(x, Tensor) else x for x in results]
        made = tuple(use(result) for use, result in zip(uses, results, strict=True))
        return made if len(uses) > 1 else made[0]

    def split(self, x: Tensor, sizes: Any, dim: int = 0) -> Any:
        if x.dim() == 2 and dim == 0 and isinstance(sizes, list):
            return (x,)  # the images' features, which the model then joins again
        if x.dim() != 4 or dim != 2 or sizes not in self.segments:
            return x.split(sizes, dim)
        if len(set(sizes)) == 1:
            return (x[0].unflatten(1, (self.batch * len(sizes), sizes[0])).transpose(0, 1),)
        return x[0].unflatten(1, (self.batch, sum(sizes))).transpose(0, 1).split(sizes, 2)

    def place(self, x: Tensor, is_image: Tensor, features: Tensor) -> Tensor:
        """Each sample's image tokens take its own features, in order."""
        features = features.reshape(self.batch, -1, x.shape[-1])
        self.tokens = int(features.shape[1])
        counts = (is_image.long().cumsum(1) - 1).clamp(0, self.tokens - 1)
        return features.gather(1, counts[..., None].expand_as(x)).where(is_image[..., None], x)

    def pick(self, x: Tensor, is_image: Tensor) -> Tensor:
        numbers = torch.arange(self.tokens, device=x.device)[:, None]
        places = (is_image.long().cumsum(1)[:, None] <= numbers).sum(2).clamp(max=x.shape[1] - 1)
        return x.gather(1, places[..., None].expand(-1, -1, x.shape[2])).flatten(0, 1)


class Apart(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, samples: Samples) -> None:
        super().__init__()
        self.samples = samples

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        samples, kwargs = self.samples, kwargs or {}
        if Order in types:
            return Order.__torch_function__(func, types, args, kwargs)
        if func is torch.split and samples.towers and samples.grid is not None:
            return samples.split(*args, **kwargs)
        if func is Tensor.masked_scatter and args[0].dim() == args[1].dim() == 3:
            return samples.place(args[0], args[1][..., 0], args[2])
        is_indexing = func in (Tensor.__getitem__, Tensor.__setitem__) and samples.tokens
        if is_indexing and (mask := token_mask(*args[:2])) is not None:
            if func is Tensor.__getitem__:
                return samples.pick(args[0], mask)
            if isinstance(args[2], Tensor) and args[2].dim() == 2:
                return args[0].copy_(samples.place(args[0], mask, args[2]))
        # list(features) has an entry for each image, and the model then joins them again.
        if func in (Tensor.__len__, Tensor.unbind) and samples.towers and args[0].dim() == 3:
            if isinstance(args[0].shape[0], torch.SymInt) and args[1:] in ((), (0,)) and not kwargs:
                return 1 if func is Tensor.__len__ else (args[0].flatten(0, 1),)
        return func(*args, **kwargs)


@contextlib.contextmanager
def apart(model: Any, grid: Any) -> Iterator[Callable[[], dict[str, str]]]:
    """The model takes pixel_values with a first axis for the samples. Yields a function that gives
    the warnings, by topic, once it has been traced."""
    samples = Samples(grid)
    with contextlib.ExitStack() as undo, contextlib.ExitStack() as in_forward:
        for code in {sys.modules[type(part).__module__] for part in model.modules()}:
            for name, uses in samples.helpers().items():
                if hasattr(code, name):
                    helper = partial(samples.work_out, getattr(code, name), uses)
                    undo.enter_context(mock.patch.object(code, name, helper))
        for part in model.modules():
            if hasattr(part, "get_image_features"):
                features = partial(samples.in_tower, part.get_image_features)
                undo.enter_context(mock.patch.object(part, "get_image_features", features))

        def begin(*_: Any) -> None:  # the mode must be above those of the export
            in_forward.enter_context(Apart(samples))

        undo.enter_context(model.register_forward_pre_hook(samples.start, with_kwargs=True))
        undo.enter_context(model.register_forward_pre_hook(begin))
        undo.enter_context(
            model.register_forward_hook(lambda *_: in_forward.close(), always_call=True)
        )
        yield lambda: {
            f"images:sequence<{samples.tokens}": f"A sample's images make {samples.tokens} tokens, "
            "more than its sequence holds. Give a longer sequence, or a smaller --dim image_height "
            "and image_width."
        }
