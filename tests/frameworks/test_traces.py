"""Training an export gives PyTorch's weights, though the exporter drops detaches and merges."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from installed import SHARDWRIGHT, output
from onnx import numpy_helper
from torch import nn


class Detaching(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        h = self.first(x)
        rounded = h + (h.round() - h).detach()
        gated = nn.functional.silu(h.detach()) * self.second(h.detach())
        y: torch.Tensor = rounded + gated + (h.detach() - h) * h + self.first.bias.detach()
        return y


class Fresh(nn.Module):
    """Equal norms, one of them used twice, two of them tied; and statistics that equal weights."""

    def __init__(self) -> None:
        super().__init__()
        self.a, self.b, self.c, self.d = (nn.LayerNorm(8) for _ in range(4))
        self.d.weight = self.c.weight
        self.batch = nn.BatchNorm1d(3)
        self.layers = nn.ModuleList(nn.Linear(8, 8) for _ in range(5))
        for layer in self.layers:
            nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for norm, layer in zip((self.a, self.b, self.c, self.d, self.a), self.layers, strict=True):
            x = layer(norm(x)).tanh()
        y: torch.Tensor = self.batch(x)
        return y


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("kind", [Detaching, Fresh])
def test_a_step_matches_pytorch(kind: type[nn.Module], optimize: bool, tmp_path: Path) -> None:
    torch.manual_seed(0)
    model, x = kind().eval(), torch.randn(4, 3, 8)
    path, trained = tmp_path / "model.onnx", tmp_path / "out" / "trained.onnx"
    torch.onnx.export(model, (x,), path, optimize=optimize, verbose=False)
    onnx.save_tensor(numpy_helper.from_array(x.numpy()), tmp_path / "input_0.pb")
    step = "--train --steps 2 --optimizer sgd --learning-rate 0.5"
    for source, flags in (path, step), (trained, ""):
        folders = ["--inputs", tmp_path, "--outputs", source.parent / "out"]
        output(*SHARDWRIGHT, "run", source, *folders, flags)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(2):
        optimizer.zero_grad()
        (model(x).square().mean() / 2).backward()
        optimizer.step()
    found = numpy_helper.to_array(onnx.load_tensor(trained.parent / "out" / "output_0.pb"))
    np.testing.assert_allclose(found, model(x).detach(), atol=1e-4)
