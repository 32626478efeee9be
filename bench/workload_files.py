"""Writes a workload as an ONNX model, with its inputs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from workloads import Array, Graph, Step

LONGEST_SPELLED_OUT = 1024  # Beyond this the mask would be most of the model.


class Writer:
    """With `for_onnxruntime`, attention is that runtime's own fused operator."""

    def __init__(self, for_onnxruntime: bool) -> None:
        self.for_onnxruntime = for_onnxruntime
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[bytes, onnx.TensorProto] = {}

    def node(self, kind: str, *inputs: str, **settings: Any) -> str:
        name = f"node_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **settings))
        return name

    def pair(self, kind: str, *inputs: str, **settings: Any) -> tuple[str, str]:
        first = self.node(kind, *inputs, **settings)
        self.nodes[-1].output.append(second := f"{first}_second")
        return first, second

    def constant(self, values: Array | list[int]) -> str:
        tensor = numpy_helper.from_array(np.asarray(values))
        kept = self.constants.setdefault(tensor.SerializeToString(), tensor)
        kept.name = kept.name or f"literal_{len(self.constants)}"
        return str(kept.name)

    def linear(self, x: str, matrix: str, bias: str) -> str:
        return self.node("Add", self.node("MatMul", x, matrix), bias)

    def slice(self, x: str, start: int, end: int) -> str:
        return self.node("Slice", x, *(self.constant([n]) for n in (start, end, -1)))

    def mean(self, x: str) -> str:
        return self.node("ReduceMean", x, self.constant([-1]))

    def segments(self, data: str, ids: str, reduction: str, shape: tuple[int, int]) -> str:
        start = np.full(1, 0 if reduction == "add" else -np.inf, np.float32)
        base = self.node(
            "ConstantOfShape", self.constant(list(shape)), value=numpy_helper.from_array(start)
        )
        rows = self.node("Unsqueeze", ids, self.constant([1]))
        return self.node("ScatterND", base, rows, data, reduction=reduction)

    def experts(self, x: str, router: str, up: str, down: str, shape: tuple[int, ...]) -> str:
        """As exporters write it: every expert takes every token, under a mask."""
        tokens = self.node("Reshape", x, self.constant([-1, shape[2]]))
        scores = self.node("Softmax", self.node("MatMul", tokens, router))
        gates, picks = self.pair("TopK", scores, self.constant([2]))
        zeros = self.node("ConstantOfShape", self.node("Shape", scores))
        spread = self.node("Transpose", self.node("ScatterElements", zeros, picks, gates, axis=1))
        both = self.node("Einsum", tokens, up, equation="th,eih->eti")
        gate, value = self.pair("Split", both, axis=2, num_outputs=2)
        hidden = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), value)
        each = self.node("Einsum", hidden, down, equation="eti,ehi->eth")
        weighed = self.node("Mul", each, self.node("Unsqueeze", spread, self.constant([2])))
        total = self.node("ReduceSum", weighed, self.constant([0]), keepdims=0)
        return self.node("Reshape", total, self.constant(list(shape)))

    def attention(
        self, *qkv: str, shape: tuple[int, int, int], keys: int, heads: int, causal: bool
    ) -> str:
        if self.for_onnxruntime:
            own = {"domain": "com.microsoft", "num_heads": heads, "unidirectional": int(causal)}
            return self.node("MultiHeadAttention", *qkv, **own)
        if keys > LONGEST_SPELLED_OUT:
            counts = {"q_num_heads": heads, "kv_num_heads": heads}
            return self.node("Attention", *qkv, is_causal=int(causal), **counts)
        apart = self.constant([shape[0], -1, heads, shape[2] // heads])
        query, key, value = (
            self.node("Transpose", self.node("Reshape", x, apart), perm=order)
            for x, order in zip(qkv, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
        )
        scale = self.constant(np.array((shape[2] / heads) ** -0.5, np.float32))
        scores = self.node("Mul", self.node("MatMul", query, key), scale)
        if causal:
            mask = np.triu(np.full((keys, keys), -np.inf, np.float32), 1)
            scores = self.node("Add", scores, self.constant(mask))
        mixed = self.node("MatMul", self.node("Softmax", scores), value)
        joined = self.node("Transpose", mixed, perm=[0, 2, 1, 3])
        return self.node("Reshape", joined, self.constant(list(shape)))

    def add(self, step: Step) -> None:
        spellings: dict[str, Callable[..., str]] = {
            "Linear": self.linear,
            "Slice": self.slice,
            "ReduceMean": self.mean,
            "Segments": self.segments,
            "Experts": self.experts,
            "Attention": self.attention,
        }
        if step.kind in spellings:
            spellings[step.kind](*step.inputs, **step.settings)
        else:
            self.node(step.kind, *step.inputs, **step.settings)
        self.nodes[-1].output[0] = step.output


def write_model(graph: Graph, path: Path, for_onnxruntime: bool = False) -> None:
    writer = Writer(for_onnxruntime)
    for step in graph.steps:
        writer.add(step)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in graph.inputs.items()
    ]
    outputs = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in graph.outputs
    ]
    stored = [numpy_helper.from_array(x, name) for name, x in graph.constants.items()]
    with (path.parent / "weights.data").open("wb") as file:
        for name, x in graph.weights.items():
            tensor = onnx.TensorProto(name=name, dims=x.shape, data_type=onnx.TensorProto.FLOAT)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": "weights.data", "offset": file.tell(), "length": x.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(x.data)
            stored.append(tensor)
    stored += writer.constants.values()
    sets = [helper.make_opsetid("", 23)]
    sets += [helper.make_opsetid("com.microsoft", 1)] * for_onnxruntime
    body = helper.make_graph(writer.nodes, path.stem, inputs, outputs, stored)
    path.write_bytes(helper.make_model(body, opset_imports=sets, ir_version=11).SerializeToString())


def write_files(graph: Graph, folder: Path) -> None:
    write_model(graph, folder / "model.onnx")
    if any(step.kind == "Attention" for step in graph.steps):
        write_model(graph, folder / "fused.onnx", for_onnxruntime=True)
    labels = [] if graph.labels is None else [graph.labels]
    for i, values in enumerate([*graph.inputs.values(), *labels]):
        onnx.save_tensor(numpy_helper.from_array(values), folder / f"input_{i}.pb")
