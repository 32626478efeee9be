"""Seeded random graphs of the operators that are fused, as modules."""

import random

import torch
from torch import nn
from torch.nn import functional as F

SHAPE = 6, 5, 12  # the batch, and two more axes

# Each takes a tensor and another of the same shape, a weight along the last axis, and indices into
# the middle one. It keeps the shape, and values of about 1.
STEPS = [
    lambda x, y, w, i: x * y.tanh() + w,
    lambda x, y, w, i: F.silu(x) * y.sigmoid(),
    lambda x, y, w, i: F.gelu(x) - F.gelu(y, approximate="tanh") / 2,
    lambda x, y, w, i: F.softplus(x) / (1 + y.square()).sqrt(),
    lambda x, y, w, i: torch.where(x > y, x.cos(), y.abs().log1p()),
    lambda x, y, w, i: (1.5 + x.sin()) ** y.clamp(-1, 1),
    lambda x, y, w, i: torch.maximum(x, w) + F.elu(y) / 2,
    lambda x, y, w, i: F.rms_norm(x + y, SHAPE[2:], w, 1e-5),
    lambda x, y, w, i: F.layer_norm(x, SHAPE[2:], w, w.exp()),
    lambda x, y, w, i: x.softmax(2) * 4 + y.log_softmax(1) / 3,
    lambda x, y, w, i: x - y.mean(1, keepdim=True),
    lambda x, y, w, i: x - y.amax(2, keepdim=True) / 2,
    lambda x, y, w, i: x / y.square().mean((1, 2), keepdim=True).add(0.5).sqrt(),
    lambda x, y, w, i: torch.cat([-x[..., 7:], y[..., :7]], 2),
    lambda x, y, w, i: F.pad(x[..., ::2], (1, 5), value=0.5) + y,
    lambda x, y, w, i: x.transpose(1, 2).reshape(x.shape) + y / 2,
    lambda x, y, w, i: (x.unflatten(2, (3, 4)) * y[..., None, 4:8]).flatten(2).tanh(),
    lambda x, y, w, i: x.gather(1, i[..., None].expand_as(x)) + y / 2,
    lambda x, y, w, i: y.scatter_add(1, i[..., None].expand_as(x), x / 2),
    lambda x, y, w, i: x * (i % 3 == 1)[..., None] + (i // 2)[..., None] / 4 * y,
]


class Graph(nn.Module):
    """Any three seeds in a row take every step between them."""

    def __init__(self, seed):
        super().__init__()
        draw = random.Random(seed)
        steps = STEPS[seed % 3 :: 3] + draw.choices(STEPS, k=2)
        draw.shuffle(steps)
        self.steps = [(step, draw.randrange(n + 1)) for n, step in enumerate(steps)]
        self.weights = nn.ParameterList(torch.randn(SHAPE[2]) for _ in range(2))
        self.project = nn.Linear(SHAPE[2], SHAPE[2])

    def forward(self, x, indices):
        values = [self.project(x)]
        for n, (step, other) in enumerate(self.steps):
            values.append(step(values[-1], values[other], self.weights[n % 2], indices))
        return values[-1]


def build(seed):
    torch.manual_seed(seed)
    return Graph(seed), (torch.randn(SHAPE), torch.randint(SHAPE[1], SHAPE[:2])), None
