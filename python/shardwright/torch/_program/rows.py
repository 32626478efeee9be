"""Softmax, the norms and cross-entropy. Where a row is split, they all-reduce its statistics."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .kernel import OUT, Inputs, Kernel, Places, has_gpu_kernels, precise, tiles
from .moves import all_reduce

aten = torch.ops.aten
IGNORED_LABEL = -100


class Rows(Kernel):
    """Its operands are [rows, columns]."""

    def prepare(self) -> None:
        self.groups = self.loop(0), self.loop(1)
        self.x = self.view(0, *self.groups)
        self.peers = self.group(self.loop(1))
        self.width = self.whole_size(self.loop(1))

    def log_sum_exp(self, x: Tensor) -> Tensor:
        largest = x.new_full((len(x), 1), -math.inf) if not x.shape[1] else x.amax(1, keepdim=True)
        largest = all_reduce(largest.to(precise(x.dtype)), "max", self.peers).nan_to_num(neginf=0)
        total = torch.empty_like(largest)
        for tile in tiles(*x.shape):
            total[tile] = (x[tile] - largest[tile]).exp_().sum(1, keepdim=True)
        return all_reduce(total, "sum", self.peers).log() + largest

    def total(self, x: Tensor) -> Tensor:
        return all_reduce(x.sum(1, keepdim=True, dtype=precise(x.dtype)), "sum", self.peers)


class Softmax(Rows, rows=["softmax", "log_softmax"]):
    def prepare(self) -> None:
        super().prepare()
        self.out, self.is_log = self.view(OUT, *self.groups), self.row == "log_softmax"

    def forward(self, *inputs: Any) -> tuple[Tensor, None]:
        x = self.x(self.typed(inputs[0]))
        if self.peers is None:
            return self.out.back(x.log_softmax(1) if self.is_log else x.softmax(1)), None
        y, shift = torch.empty_like(x), self.log_sum_exp(x)
        for tile in tiles(*x.shape):
            y[tile] = x[tile] - shift[tile] if self.is_log else (x[tile] - shift[tile]).exp_()
        return self.out.back(y), None

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        seed, y = self.out(seed), self.out(output)
        if self.peers is None:
            fused = aten._log_softmax_backward_data if self.is_log else aten._softmax_backward_data
            return {0: self.x.back(fused(seed, y, 1, y.dtype))}
        total = self.total(seed if self.is_log else seed * y).to(y.dtype)
        return {0: self.x.back(seed - y.exp().mul_(total) if self.is_log else (seed - total) * y)}


class CrossEntropy(Rows, rows=["cross_entropy"]):
    """It holds no more than the logits and their gradient, and a tile in float32."""

    def prepare(self) -> None:
        super().prepare()
        self.labels = self.view(1, self.loop(0), [])
        self.places = Places(self.runs(self.loop(1)), self.width, self.rank.place)

    def read_labels(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's weight; its label's place here, or else 0; and whether the label is here."""
        labels = self.labels(self.tensor(inputs[1], 1)).long()
        is_padded = len(inputs) > 2
        counts = labels != IGNORED_LABEL if is_padded else torch.ones_like(labels, dtype=torch.bool)
        labels = labels * counts
        is_valid = ((labels >= 0) & (labels < self.width)).all()
        torch._assert_async(is_valid, f"a label is out of range for {self.width} classes")
        place = self.places(labels)
        is_here = place < self.places.count
        weight = inputs[2] if is_padded else self.attributes.scale
        return counts.to(precise(self.dtype)) * weight, place * is_here, is_here & counts

    def score(
        self, x: Tensor, weight: Tensor, place: Tensor, is_here: Tensor
    ) -> tuple[Tensor, Tensor]:
        shift = self.log_sum_exp(x)
        picked = x.gather(1, place) if x.shape[1] else shift
        return torch.where(is_here, (shift - picked) * weight, 0).sum(), shift

    def write_slopes(
        self, out: Tensor, x: Tensor, shift: Tensor, weight: Tensor, place: Tensor, is_here: Tensor
    ) -> None:
        marks = -is_here.to(shift.dtype)
        for tile in tiles(*x.shape) if x.numel() else ():
            shares = (x[tile] - shift[tile]).exp_().scatter_add_(1, place[tile], marks[tile])
            out[tile] = shares.mul_(weight[tile])

    def forward(self, *inputs: Any) -> tuple[Tensor, Tensor]:
        loss, shift = self.score(self.x(inputs[0]), *self.read_labels(inputs))
        return loss.to(self.dtype), shift

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        x, (weight, *places) = self.x(inputs[0]), self.read_labels(inputs)
        found = torch.empty_like(x)
        self.write_slopes(found, x, statistics, weight * seed.reshape(()), *places)
        return {0: self.x.back(found)}


class Norm(Rows, rows=["layer_norm", "rms_norm"]):
    """Its statistics are each row's mean, or None, and the inverse of its spread."""

    def prepare(self) -> None:
        super().prepare()
        self.out, self.is_centred = self.view(OUT, *self.groups), self.row == "layer_norm"
        columns = set(self.loop(1))
        self.is_fused = (
            self.peers is None
            and math.prod(self.x.shape) > 0
            and all(set(own) <= columns for own in self.operands[1:OUT])
        )
        self.views = [self.x] + [
            self.view(i, self.loop(1))
            if self.is_fused
            else self.view(i, *self.groups, spreads=False)
            for i in range(1, self.count)
        ]

    def read(self, inputs: Inputs) -> list[Any]:
        return [None if x is None else self.views[i](self.typed(x)) for i, x in enumerate(inputs)]

    def forward(self, *inputs: Any) -> tuple[Tensor, tuple[Tensor | None, Tensor]]:
        (x, gain, *bias), epsilon = self.read(inputs), self.attributes.epsilon
        if self.is_fused and self.is_centred:
            y, mean, inverse = torch.native_layer_norm(x, [self.width], gain, *bias, epsilon)
            return self.out.back(y), (mean, inverse)
        if self.is_fused and x.is_cuda:
            y, inverse = aten._fused_rms_norm(x, [self.width], gain, epsilon)
            return self.out.back(y), (None, inverse)
        mean = self.total(x) / self.width if self.is_centred else None
        y, squares = torch.empty_like(x), x.new_empty((len(x), 1), dtype=precise(x.dtype))
        for tile in tiles(*x.shape):
            own = x[tile] if mean is None else x[tile] - mean[tile]
            squares[tile] = torch.linalg.vector_norm(own, 2, 1, True, dtype=squares.dtype).square()
        inverse = torch.rsqrt(all_reduce(squares, "sum", self.peers) / self.width + epsilon)
        for tile in tiles(*x.shape):
            own = self.normalised(x, mean, inverse, tile).mul_(gain.expand_as(x)[tile])
            y[tile] = own.add_(bias[0].expand_as(x)[tile]) if bias else own
        return self.out.back(y), (mean, inverse)

    @staticmethod
    def normalised(x: Tensor, mean: Tensor | None, inverse: Tensor, tile: slice) -> Tensor:
        return (x[tile] if mean is None else x[tile] - mean[tile]) * inverse[tile]

    def gradients(
        self, seed: Tensor, inputs: Inputs, wanted: Iterable[int], output: Any, statistics: Any
    ) -> dict[int, Tensor]:
        seed, (x, gain, *_) = self.out(seed), self.read(inputs)
        mask = [i in wanted for i in range(self.count)]
        found: Any = {2: seed}
        if self.is_fused and mask[0] and self.is_centred:
            found = aten.native_layer_norm_backward(
                seed, x, [self.width], *statistics, gain, gain, mask
            )
        elif self.is_fused and mask[0] and has_gpu_kernels(x):
            found = aten._fused_rms_norm_backward(seed, x, [self.width], statistics[1], gain, mask)
        elif mask[0] or mask[1]:
            hat = self.normalised(x, statistics[0], statistics[1], slice(None))
            if mask[1]:
                found[1] = (seed * hat).sum_to_size(self.views[1].shape)
            if mask[0]:
                scaled = (seed * gain).to(hat.dtype)
                sums = [(scaled * hat).sum(1), *([scaled.sum(1)] if self.is_centred else [])]
                means = all_reduce(torch.stack(sums), "sum", self.peers)[..., None] / self.width
                scaled.sub_(hat.mul_(means[0]))
                found[0] = (scaled.sub_(means[1]) if self.is_centred else scaled).mul_(
                    statistics[1]
                )
        return {i: self.views[i].back(found[i]) for i in wanted}
