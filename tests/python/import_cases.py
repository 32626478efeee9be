"""Small models whose weights, gradients or sizes an importer could get wrong."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx_models import Array, declare, floats, ints, model, node, normal

W, B = normal(8, 6), normal(6)
LEVELS = np.arange(48).reshape(8, 6).astype(np.int8)
SCALES = np.linspace(0.1, 0.2, 6, dtype=np.float32)


def constant(name: str, value: Array) -> onnx.NodeProto:
    return node("Constant", "", name, value=numpy_helper.from_array(value))


def in_constants() -> onnx.ModelProto:
    """As Paddle2ONNX writes a layer: x @ w + b, halved by a number that is no weight."""
    stored = [constant("fc.w_0", W), constant("fc.b_0", B), constant("half", floats(0.5))]
    steps = [node("MatMul", "x,fc.w_0", "p"), node("Add", "p,fc.b_0", "s"), node("Mul", "s,half")]
    return model([*stored, *steps], {"x": [4, 8]})


def dynamically_quantised() -> onnx.ModelProto:
    steps = [
        node("DynamicQuantizeLinear", "x", "q,scale,zero"),
        node("MatMulInteger", "q,w,zero,w_zero", "p"),
        node("Cast", "p", "f", to=1),
        node("Mul", "scale,w_scale", "s"),
        node("Mul", "f,s", "scaled"),
        node("Add", "scaled,b"),
    ]
    stored = {"w": LEVELS, "w_zero": np.ones(6, np.int8), "w_scale": SCALES, "b": B}
    return model(steps, {"x": [4, 8]}, stored)


def positions(offset: int = 0) -> onnx.ModelProto:
    """Adds rows of a table of 16 to x, starting at `offset`."""
    steps = [
        node("Shape", "x", "shape", end=1),
        node("Squeeze", "shape", "length"),
        node("Range", "zero,length,one", "range"),
        node("Add", "range,offset", "positions"),
        node("Gather", "table,positions", "rows", name="lookup"),
        node("Add", "x,rows"),
    ]
    numbers = {"zero": np.array(0), "one": np.array(1), "offset": np.array(offset)}
    return model(steps, {"x": ["sequence", 4]}, {"table": normal(16, 4), **numbers})


def branch(*nodes: onnx.NodeProto) -> onnx.GraphProto:
    return helper.make_graph(nodes, "branch", [], [declare(nodes[-1].output[0], None)])


def by_rate(*otherwise: onnx.NodeProto) -> onnx.ModelProto:
    """Relu(x) at a rate of 16,000."""
    branches = {
        "then_branch": branch(node("Relu", "x", "high")),
        "else_branch": branch(*otherwise or [node("Tanh", "x", "low")]),
    }
    steps = [node("Equal", "rate,fast", "is_fast"), node("If", "is_fast", name="pick", **branches)]
    inputs: Any = {"x": [4, 8], "rate": declare("rate", [], np.int64)}
    built = model(steps, inputs, {"fast": np.array(16000)})
    built.graph.output[0].CopyFrom(declare("y", [4, 8]))
    return built


def traced(op: str, inputs: str, name: str, arguments: str) -> onnx.NodeProto:
    """A node with the metadata of PyTorch's dynamo exporter."""
    made = node(op, inputs, name, name=f"node_{name}")
    call = f"%{name} : [num_users=1] = call_function[target=torch.ops.aten.{op.lower()}.default]"
    made.metadata_props.add(key="pkg.torch.onnx.fx_node", value=f"{call}(args = ({arguments}))")
    return made


def optimised_export() -> onnx.ModelProto:
    """h = x * a.weight; y = h * b.weight * h.detach(), with both weights stored once."""
    steps = [
        traced("Mul", "x,a.weight", "h", "%x, %p_a_weight"),
        traced("Mul", "h,a.weight", "g", "%h, %p_b_weight"),
        traced("Mul", "g,h", "y", "%g, %detach"),
    ]
    built = model(steps, {"x": [4, 8]}, {"a.weight": np.ones(8, np.float32)})
    built.graph.metadata_props.add(
        key="pkg.torch.export.ExportedProgram.graph_signature",
        value="\n".join(f"p_{m}_weight: PARAMETER target='{m}.weight'" for m in "ab"),
    )
    built.graph.value_info.append(declare("a.weight", [8]))
    built.graph.value_info[0].metadata_props.add(
        key="pkg.torch.export.graph_signature.InputSpec.kind", value="PARAMETER"
    )
    return built


def durations() -> onnx.ModelProto:
    """As speech models do: a range as long as the sum of predicted durations."""
    steps = [
        node("MatMul", "x,w", "d"),
        node("Abs", "d", "a"),
        node("Ceil", "a", "c"),
        node("ReduceSum", "c", "n", keepdims=0),
        node("Range", "zero,n,one"),
    ]
    numbers = {"zero": np.array(0, np.float32), "one": np.array(1, np.float32)}
    return model(steps, {"x": [4, 8]}, {"w": W, **numbers})


def sliced_positions() -> onnx.ModelProto:
    steps = [
        node("Shape", "x", "length", end=1),
        node("Slice", "table,zero,length", "rows", name="first_rows"),
        node("Add", "x,rows"),
    ]
    return model(steps, {"x": ["sequence", 4]}, {"table": normal(16, 4), "zero": ints(0)})


def clipped_below() -> onnx.ModelProto:
    return model([node("Clip", "x,low")], {"x": [4]}, {"low": np.array(0, np.float32)})


# The models of tests/data/small-plans-v1, and the flags that those plans were made with.
RELEASED = {
    "constants": (in_constants(), ""),
    "quantised": (dynamically_quantised(), ""),
    "optimised": (optimised_export(), "--train"),
    "positions": (positions(), "--dim sequence=20"),
    "branch": (by_rate(), ""),
    "clip": (clipped_below(), ""),
}
