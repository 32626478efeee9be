"""A workload in PyTorch, eager or compiled by Inductor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._inductor import config, cpu_vec_isa
from torch.nn import functional
from workloads import Graph


def attention(*qkv: Tensor, shape: tuple[int, ...], keys: int, heads: int, causal: bool) -> Tensor:
    query, key, value = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in qkv)
    mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=causal)
    return mixed.transpose(1, 2).flatten(2)


def segments(data: Tensor, ids: Tensor, reduction: str, shape: tuple[int, int]) -> Tensor:
    """With an expanded index, these take a faster path than index_add."""
    index = ids[:, None].expand_as(data)
    if reduction == "add":
        return data.new_zeros(shape).scatter_add_(0, index, data)
    return data.new_full(shape, -torch.inf).scatter_reduce_(0, index, data, "amax")


def experts(x: Tensor, router: Tensor, up: Tensor, down: Tensor, shape: tuple[int, ...]) -> Tensor:
    """As transformers runs them: each expert on its own tokens."""
    tokens = x.flatten(0, 1)
    gates, picks = (tokens @ router).softmax(-1).topk(2)
    total = torch.zeros_like(tokens)
    for expert in range(len(up)):
        rows, choices = torch.where(picks == expert)
        gate, value = functional.linear(tokens[rows], up[expert]).chunk(2, -1)
        own = functional.linear(functional.silu(gate) * value, down[expert])
        total.index_add_(0, rows, own * gates[rows, choices, None])
    return total.view(shape)


def opaque(function: Callable[..., Any], first: fx.Proxy, *inputs: Any, **settings: Any) -> Any:
    return first.tracer.create_proxy("call_function", function, (first, *inputs), settings)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Attention": attention,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": lambda x, w, b, strides, pads: functional.conv2d(x, w, b, strides, pads[:2]),
    "Div": torch.div,
    "Experts": partial(opaque, experts),
    "Flatten": lambda x: x.flatten(1),
    "Gather": lambda table, ids: functional.embedding(ids, table),
    "Gelu": functional.gelu,
    "GlobalAveragePool": lambda x: x.mean((2, 3)),
    "LayerNormalization": lambda x, g, b: functional.layer_norm(x, x.shape[-1:], g, b),
    "Linear": functional.linear,
    "MatMul": lambda x, y: x @ y,
    "MaxPool": lambda x, kernel_shape, strides, pads: functional.max_pool2d(
        x, kernel_shape, strides, pads[:2]
    ),
    "Mul": torch.mul,
    "Pow": torch.pow,
    "ReduceMean": lambda x: x.mean(-1, keepdim=True),
    "Relu": torch.relu,
    "Segments": segments,
    "Sigmoid": torch.sigmoid,
    "Slice": lambda x, start, end: x[..., start:end],
    "Softmax": lambda x: x.softmax(-1),
    "Sqrt": torch.sqrt,
    "Transpose": lambda x: x.t(),
}


def laid_out(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


def trace(graph: Graph) -> nn.Module:
    """Straight-line code, so that eager mode pays for no interpreter."""
    root, code = nn.Module(), fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(code)
    values: dict[str, Any] = {name: float(x) for name, x in graph.constants.items()}
    values |= {name: fx.Proxy(code.placeholder(name), tracer) for name in graph.inputs}
    matrices = {step.inputs[1] for step in graph.steps if step.kind == "Linear"}
    for name, x in graph.weights.items():
        weight = torch.from_numpy(x.T if name in matrices else x).contiguous().clone()
        root.register_parameter(name, nn.Parameter(laid_out(weight)))
        values[name] = fx.Proxy(code.get_attr(name), tracer)
    for step in graph.steps:
        inputs = (values[name] for name in step.inputs)
        values[step.output] = OPERATORS[step.kind](*inputs, **step.settings)
    results = [values[name] for name in graph.outputs]
    if graph.labels is not None:
        labels = fx.Proxy(code.placeholder("labels"), tracer)
        results = [functional.cross_entropy(results[0].flatten(0, 1), labels.flatten())]
    code.output([result.node for result in results])
    return fx.GraphModule(root, code)


def train(model: Callable[[], Any], optimizer: torch.optim.Optimizer) -> Tensor:
    optimizer.zero_grad()
    loss: Tensor = model()[0]
    torch.autograd.backward(loss)
    optimizer.step()
    return loss.detach()


def prepare(graph: Graph, threads: int, compiles: bool) -> Callable[[], Any]:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(graph.labels is not None)
    module = trace(graph)
    if compiles and not cpu_vec_isa.pick_vec_isa():
        raise RuntimeError("Inductor found no vector instructions, and would write scalar code")
    config.freezing = graph.labels is None  # Lets it pack the weights once.
    model = torch.compile(module, fullgraph=True, dynamic=False) if compiles else module
    inputs = [laid_out(torch.from_numpy(x).clone()) for x in graph.inputs.values()]
    if graph.labels is None:
        return lambda: model(*inputs)[0]
    optimizer = torch.optim.AdamW(module.parameters(), lr=0, fused=True)
    return partial(train, partial(model, *inputs, torch.from_numpy(graph.labels)), optimizer)
