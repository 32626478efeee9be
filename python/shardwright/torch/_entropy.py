"""A cross-entropy in float32 that keeps no float32 copy of the scores.

PyTorch's own keeps the log-probabilities and makes two gradients of their size. For scores that
were widened, that is six times the scores' bytes. Here it is the scores and their gradient.
"""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor, Shard
from torch.nn import functional
from torch.overrides import TorchFunctionMode

PIECES = 32  # of the rows; one at a time is widened
CASTS = (Tensor.float, Tensor.to)


def pieces(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    return zip(
        *(x.chunk(PIECES if tensors[0].numel() > 2**20 else 1) for x in tensors), strict=True
    )


class Entropy(torch.autograd.Function):  # type: ignore[misc]
    """Each row's loss. `labels` count from this device's first class, and may be elsewhere."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, labels: Tensor, counted: Tensor, group: Any) -> Tensor:
        dtype = torch.promote_types(scores.dtype, torch.float32)
        is_here = (labels >= 0) & (labels < scores.shape[1])
        at = (labels * is_here).unsqueeze(1)
        total = torch.cat([rows.to(dtype).logsumexp(1) for (rows,) in pieces(scores)])
        picked = scores.gather(1, at).squeeze(1).to(dtype).where(is_here, 0)
        if group is not None:
            own = torch.stack([total, picked])
            every = own.new_zeros(group.size(), *own.shape)
            every[group.rank()] = own
            dist.all_reduce(every, group=group)
            total, picked = every[:, 0].logsumexp(0), every[:, 1].sum(0)
        ctx.save_for_backward(scores, total, at, is_here, counted)
        return (total - picked).where(counted, 0)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        scores, total, at, is_here, counted = ctx.saved_tensors
        result = torch.empty_like(scores)
        columns = (x.unsqueeze(1) for x in (total, -is_here.to(total.dtype), gradient * counted))
        for rows, out, own, log_sum, minus_one, scale in pieces(scores, result, at, *columns):
            out.copy_((rows - log_sum).exp_().scatter_add_(1, own, minus_one).mul_(scale))
        return result, None, None, None


def is_plain(scores: Tensor, labels: Tensor, named: dict[str, Any]) -> bool:
    return (
        scores.ndim == 2
        and labels.dtype == torch.int64
        and labels.shape == scores.shape[:1]
        and not isinstance(labels, DTensor)
        and not named["label_smoothing"]
        and named["reduction"] in ("none", "sum")  # a Counter has made a mean into the first
        and all(named[key] is None for key in ("weight", "size_average", "reduce"))
    )


def splits_classes(scores: Tensor) -> bool:
    if not isinstance(scores, DTensor) or scores.placements not in ((Shard(1),), (Shard(-1),)):
        return False
    devices, classes = scores.device_mesh.size(), scores.shape[1]
    return bool((devices - 1) * -(-classes // devices) < classes)  # no shard is empty


class LeanEntropy(TorchFunctionMode):  # type: ignore[misc]
    """Takes over a cross-entropy whose scores were widened, or are split by class."""

    def __init__(self) -> None:
        super().__init__()
        self.widened: tuple[weakref.ref[Tensor], Tensor] | None = None  # the last, and its source

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        named = kwargs or {}
        if func is functional.cross_entropy and is_plain(args[0], args[1], named):
            scores = self.source_of(args[0])
            if splits_classes(scores) or not (scores is args[0] or isinstance(scores, DTensor)):
                each = self.each_loss(scores, args[1], named["ignore_index"])
                return each.sum() if named["reduction"] == "sum" else each
        result = func(*args, **named)
        if func in CASTS and result.dtype == torch.float32 and result.requires_grad:
            if args[0].element_size() == 2 and args[0].device == result.device:
                self.widened = weakref.ref(result, self.forget), args[0]
        return result

    def forget(self, gone: Any) -> None:
        if self.widened and self.widened[0] is gone:
            self.widened = None

    def source_of(self, scores: Tensor) -> Tensor:
        """The tensor that the scores were widened from, in their shape; or the scores."""
        wide, narrow = (self.widened[0](), self.widened[1]) if self.widened else (None, scores)
        if wide is None or not (wide is scores or wide is scores._base) or wide._version:
            return scores
        is_same = scores.numel() == wide.numel() and all(
            x.is_contiguous() for x in (scores, wide, narrow)
        )
        return narrow.view(scores.shape) if is_same else scores

    @staticmethod
    def each_loss(scores: Tensor, labels: Tensor, ignored: int) -> Tensor:
        counted, classes = labels != ignored, scores.shape[1]
        is_legal = ((labels >= 0) & (labels < classes)) | ~counted
        torch._assert_async(is_legal.all(), "a label is out of the scores' bounds")
        if not isinstance(scores, DTensor):
            return Entropy.apply(scores, labels, counted, None)
        mesh = scores.device_mesh
        first = mesh.get_local_rank() * -(-classes // mesh.size())
        return Entropy.apply(scores.to_local(), labels - first, counted, mesh.get_group())
