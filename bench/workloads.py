"""The graphs that bench/kernels.py times. Each is written once, and every runtime gets the same.

A step is an ONNX operator, or one of four that each runtime spells in the way that suits it:
Linear, Attention (over [batch, length, heads * width]), Segments and Experts.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]


@dataclass(frozen=True)
class Step:
    kind: str
    inputs: tuple[str, ...]
    output: str
    settings: dict[str, Any]


@dataclass
class Graph:
    steps: list[Step] = field(default_factory=list)
    inputs: dict[str, Array] = field(default_factory=dict)
    weights: dict[str, Array] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    labels: Array | None = None  # If set, a step trains: cross-entropy, then AdamW.
    flops: float = 0  # Of products, the hidden half of causal attention left out.
    streamed: tuple[int, int] | None = None  # If memory is the limit: the bytes read and written.
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def __call__(self, kind: str, *inputs: str, **settings: Any) -> str:
        self.steps.append(Step(kind, inputs, f"{kind.lower()}_{len(self.steps)}", settings))
        return self.steps[-1].output

    def given(self, values: Array) -> str:
        self.inputs[name := f"input_{len(self.inputs)}"] = values
        return name

    def normal(self, *shape: int) -> str:
        return self.given(self.random.standard_normal(shape, np.float32))

    def weight(self, *shape: int, spread: float = 0.1, mean: float = 0) -> str:
        values = self.random.random(shape, np.float32)
        values *= spread * 12**0.5
        values += mean - spread * 3**0.5
        self.weights[name := f"weight_{len(self.weights)}"] = values
        return name

    def constant(self, values: Array | float) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants[name] = np.asarray(values, np.float32)
        return name

    def linear(self, x: str, rows: int, depth: int, columns: int) -> str:
        self.flops += 2 * rows * depth * columns
        matrix = self.weight(depth, columns, spread=depth**-0.5)
        return self("Linear", x, matrix, self.weight(columns))

    def norm(self, x: str, width: int) -> str:
        return self("LayerNormalization", x, self.weight(width, mean=1), self.weight(width))

    def attention(self, *qkv: str, shape: tuple[int, int, int], keys: int, causal: bool) -> str:
        self.flops += (2 if causal else 4) * prod(shape) * keys
        return self("Attention", *qkv, shape=shape, keys=keys, heads=shape[2] // 64, causal=causal)

    def streams(self, output: str, *shape: int) -> None:
        self.outputs.append(output)
        self.streamed = (sum(x.nbytes for x in self.inputs.values()), 4 * prod(shape))


def bias_gelu(g: Graph, rows: int, width: int) -> None:
    g.streams(g("Gelu", g("Add", g.normal(rows, width), g.weight(width))), rows, width)


def residual_norm(g: Graph, rows: int, width: int) -> None:
    total = g("Add", g.normal(1, rows, width), g.normal(1, rows, width))
    g.streams(g.norm(total, width), rows, width)


def rms_norm(g: Graph, rows: int, width: int) -> None:
    x = g.normal(rows, width)
    squares = g("ReduceMean", g("Pow", x, g.constant(2)))
    scaled = g("Div", x, g("Sqrt", g("Add", squares, g.constant(1e-6))))
    g.streams(g("Mul", scaled, g.weight(width, mean=1)), rows, width)


def masked_softmax(g: Graph, heads: int, length: int) -> None:
    scores = g("Mul", g.normal(heads, length, length), g.constant(0.125))
    mask = g.given(np.triu(np.full((length, length), -1e4, np.float32), 1))
    g.streams(g("Softmax", g("Add", scores, mask)), heads, length, length)


def swiglu(g: Graph, rows: int, width: int) -> None:
    gate = g.normal(rows, width)
    g.streams(g("Mul", g("Mul", gate, g("Sigmoid", gate)), g.normal(rows, width)), rows, width)


def embed(g: Graph, batch: int, length: int, width: int, vocabulary: int) -> tuple[str, str]:
    table = g.weight(vocabulary, width)
    tokens = g("Gather", table, g.given(g.random.integers(vocabulary, size=(batch, length))))
    return g("Add", tokens, g.weight(length, width)), table


def bert(g: Graph, batch: int, length: int, layers: int = 12, width: int = 768) -> None:
    rows, shape = batch * length, (batch, length, width)
    x = g.norm(embed(g, batch, length, width, 30522)[0], width)
    for _ in range(layers):
        qkv = [g.linear(x, rows, width, width) for _ in range(3)]
        mixed = g.attention(*qkv, shape=shape, keys=length, causal=False)
        x = g.norm(g("Add", g.linear(mixed, rows, width, width), x), width)
        inner = g("Gelu", g.linear(x, rows, width, 4 * width))
        x = g.norm(g("Add", g.linear(inner, rows, 4 * width, width), x), width)
    g.outputs.append(x)


def gpt(
    g: Graph,
    batch: int,
    length: int,
    layers: int = 12,
    width: int = 768,
    vocabulary: int = 50257,
    past: int = 0,
) -> None:
    """With a `past`, it reads the cached keys and values, and gives them back one longer."""
    rows, shape = batch * length, (batch, length, width)
    x, table = embed(g, batch, length, width, vocabulary)
    for _ in range(layers):
        joined = g.linear(g.norm(x, width), rows, width, 3 * width)
        qkv = [g("Slice", joined, start=i * width, end=(i + 1) * width) for i in range(3)]
        if past:
            qkv[1:] = [g("Concat", g.normal(batch, past, width), new, axis=1) for new in qkv[1:]]
            g.outputs += qkv[1:]
        mixed = g.attention(*qkv, shape=shape, keys=past + length, causal=not past)
        x = g("Add", x, g.linear(mixed, rows, width, width))
        inner = g("Gelu", g.linear(g.norm(x, width), rows, width, 4 * width), approximate="tanh")
        x = g("Add", x, g.linear(inner, rows, 4 * width, width))
    g.outputs.insert(0, g("MatMul", g.norm(x, width), g("Transpose", table)))
    g.flops += 2 * rows * width * vocabulary
    if past:
        cached = sum(x.nbytes for x in g.inputs.values())
        g.streamed = (sum(w.nbytes for w in g.weights.values()) + cached, cached)


def training(g: Graph, batch: int, length: int, layers: int, width: int, vocabulary: int) -> None:
    gpt(g, batch, length, layers, width, vocabulary)
    g.labels = g.random.integers(vocabulary, size=(batch, length))
    g.flops *= 3


def causal_attention(g: Graph, heads: int, length: int) -> None:
    shape = (1, length, 64 * heads)
    qkv = [g.normal(*shape) for _ in range(3)]
    g.outputs.append(g.attention(*qkv, shape=shape, keys=length, causal=True))


def resnet50(g: Graph, batch: int) -> None:
    """Batch norm is folded into the weights, as exporters do."""

    def conv(x: str, size: int, channels: int, filters: int, taps: int, stride: int = 1) -> str:
        depth = channels * taps * taps
        g.flops += 2 * batch * (size // stride) ** 2 * filters * depth
        kernel = g.weight(filters, channels, taps, taps, spread=depth**-0.5)
        return g("Conv", x, kernel, g.weight(filters), strides=[stride] * 2, pads=[taps // 2] * 4)

    x = g("Relu", conv(g.normal(batch, 3, 224, 224), 224, 3, 64, 7, 2))
    x = g("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    size, channels = 56, 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = g("Relu", conv(x, size, channels, width, 1))
            y = g("Relu", conv(y, size, width, width, 3, stride))
            y = conv(y, size // stride, width, 4 * width, 1)
            shortcut = x if block else conv(x, size, channels, 4 * width, 1, stride)
            x, size, channels = g("Relu", g("Add", y, shortcut)), size // stride, 4 * width
    g.outputs.append(g.linear(g("Flatten", g("GlobalAveragePool", x)), batch, channels, 1000))


def mixtral(g: Graph, length: int, width: int, inner: int, experts: int) -> None:
    """Each token takes two experts. The norms and the heads are plain ones."""
    x, shape = g.normal(1, length, width), (1, length, width)
    normed = g.norm(x, width)
    qkv = [g.linear(normed, length, width, width) for _ in range(3)]
    mixed = g.attention(*qkv, shape=shape, keys=length, causal=True)
    x = g("Add", x, g.linear(mixed, length, width, width))
    router = g.weight(width, experts)
    up = g.weight(experts, 2 * inner, width, spread=width**-0.5)
    down = g.weight(experts, width, inner, spread=inner**-0.5)
    g.flops += 2 * length * 2 * 3 * inner * width
    g.outputs.append(g("Add", x, g("Experts", g.norm(x, width), router, up, down, shape=shape)))


def segments(g: Graph, reduction: str, rows: int, width: int, count: int) -> None:
    """The ids are in no order."""
    data, ids = g.normal(rows, width), g.given(g.random.integers(count, size=rows))
    g.streams(g("Segments", data, ids, reduction=reduction, shape=(count, width)), count, width)


@dataclass(frozen=True)
class Workload:
    title: str
    write: Callable[[Graph], None]
    target: float  # Speed over the fastest peer.

    def graph(self) -> Graph:
        self.write(graph := Graph())
        return graph


def row(title: str, target: float, write: Callable[..., None], **sizes: Any) -> Workload:
    return Workload(title, partial(write, **sizes), target)


FIVE_KERNELS = {
    "gelu": row("bias + GELU, 512x3072", 1, bias_gelu, rows=512, width=3072),
    "norm": row("residual + layer norm, 1024x1024", 1, residual_norm, rows=1024, width=1024),
    "rms": row("RMS norm, decomposed, 1024x1024", 1, rms_norm, rows=1024, width=1024),
    "softmax": row("scale + mask + softmax, 12x384x384", 1, masked_softmax, heads=12, length=384),
    "swiglu": row("SwiGLU, 512x2816", 1, swiglu, rows=512, width=2816),
}
SEGMENTS = {"rows": 1_000_000, "width": 64, "count": 10_000}
SMALL_GPT = {"batch": 8, "length": 128, "layers": 4, "width": 256, "vocabulary": 4096}
MIXTRAL = {"length": 512, "width": 1024, "inner": 3584, "experts": 8}
WORKLOADS = FIVE_KERNELS | {
    "bert": row("BERT-base 1x128", 1.2, bert, batch=1, length=128),
    "bert8": row("BERT-base 8x128", 1.2, bert, batch=8, length=128),
    "gpt2": row("GPT-2 1x512", 1.2, gpt, batch=1, length=512),
    "encoder": row("encoder, 6 x 384, 3x77", 1.2, bert, batch=3, length=77, layers=6, width=384),
    "attention": row("causal attention, 12x2048x64", 1.3, causal_attention, heads=12, length=2048),
    "decode": row("GPT-2, one token after 255", 1, gpt, batch=1, length=1, past=255),
    "resnet": row("ResNet-50, batch 1", 1.15, resnet50, batch=1),
    "mixtral": row("Mixtral layer, a quarter as wide, 1x512", 1.5, mixtral, **MIXTRAL),
    "train": row("training step, GPT 4 x 256, 8x128", 1.15, training, **SMALL_GPT),
    "sum": row("segment sum, 1M x 64 into 10,000", 1.5, segments, reduction="add", **SEGMENTS),
    "max": row("segment max, 1M x 64 into 10,000", 1.5, segments, reduction="max", **SEGMENTS),
}
