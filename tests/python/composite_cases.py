"""Cases for the operators that are made of others: losses, recurrence, quantisation, control flow,
signals, and ONNX Runtime's fused operators."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from case_parts import IMAGE, Case, Stored, X, case, fixed, scalar, weight, whole
from onnx import NodeProto, helper, numpy_helper
from onnx_models import Array, declare, floats, ints, node, normal


def typed(dtype: Any, low: int, high: int, *shape: int) -> Array:
    return whole(low, high, *shape).astype(dtype)


def fused(op_type: str, *operands: Array | Stored | None, **attributes: Any) -> Case:
    made = case(op_type, *operands, domain="com.microsoft", **attributes)
    made.model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return made


def defined(made: Case) -> Case:
    return Case(made.model, made.inputs, is_in_runtime=False)


def functions() -> Iterator[Case]:
    for op in ("Acos", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan"):
        yield case(op, np.tanh(X) * np.float32(0.9))
    yield case("Acosh", np.abs(X) + 1)
    for op in ("Celu", "ThresholdedRelu"):
        yield case(op, X, alpha=0.7)
    yield case("Shrink", X, bias=0.2, lambd=0.6)
    yield defined(case("Swish", X, alpha=0.7, opset=24))
    yield defined(case("SwiGLU", X, X[::-1], opset=28))
    yield defined(case("GeGLU", X, X[::-1], opset=29))
    for op in ("Expm1", "Log1p"):
        yield defined(case(op, np.abs(X), opset=29))
    for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        yield case(op, whole(-99, 99, 4, 5), whole(-99, 99, 5))
    for dtype in (np.uint8, np.int32):
        yield case("BitwiseNot", typed(dtype, 0, 99, 5))
    for direction in ("LEFT", "RIGHT"):
        operands = typed(np.uint32, 0, 999, 4, 5), typed(np.uint32, 0, 9, 5)
        yield case("BitShift", *operands, direction=direction)
        operands = typed(np.int8, -99, 99, 4, 12), np.arange(-2, 10, dtype=np.int8)
        yield defined(case("BitShift", *operands, direction=direction, opset=28))
    ends = floats(-np.inf, -2.5, 2.5, np.inf)
    yield defined(case("Mod", floats(-3, 0, 3).reshape(3, 1), ends, opset=28))


def arrangements() -> Iterator[Case]:
    for opset in (11, 13):
        yield case("Hardmax", X, axis=1, opset=opset)
    yield case("EyeLike", X[0], k=1)
    yield defined(case("SpaceToDepth", normal(2, 3, 4, 6), blocksize=2, mode="CRD", opset=28))
    averaging: dict[str, Any] = {"reduction": "mean", "opset": 29}
    yield defined(case("ScatterElements", X, whole(-3, 3, 6, 4, 5), normal(6, 4, 5), **averaging))
    operands = typed(np.int8, -99, 99, 3, 4), whole(0, 3, 7, 1), typed(np.int8, -99, 99, 7, 4)
    yield defined(case("ScatterND", *operands, **averaging))
    yield case("Compress", X, Stored(np.array([True, False, True])), axis=1)
    yield case("ReverseSequence", X, ints(4, 1, 3), batch_axis=0, time_axis=1)
    yield case("TensorScatter", X, normal(3, 2, 5), ints(0, 3, 1), mode="circular", opset=24)
    yield case("CenterCropPad", X, fixed(7, 2), axes=[1, 2])
    yield defined(case("CumProd", X, scalar(2, np.int64), exclusive=1, reverse=1, opset=26))
    yield defined(case("LogCumSumExp", X, axis=2, opset=29))
    picks = whole(0, 3, 6, 2)
    yield defined(case("GroupedMatMul", normal(6, 4), X, picks, normal(3, 5), opset=29))
    yield case("MeanVarianceNormalization", IMAGE)
    yield defined(case("MeanVarianceNormalization", IMAGE, axes=[1], epsilon=0.5, opset=29))
    for power in (1, 2):
        yield case("LpNormalization", X, p=power, axis=1)
    yield case("GlobalLpPool", IMAGE, p=3)
    window: dict[str, Any] = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    yield case("LpPool", IMAGE, p=3, ceil_mode=1, **window)
    yield case("MaxPool", IMAGE, outputs=2, dilations=[2, 1], **window)
    places = ints(5, 2, 8, 15).reshape(1, 1, 2, 2)
    yield case("MaxUnpool", normal(1, 1, 2, 2), places, kernel_shape=[2, 2], strides=[2, 2])
    operands = X, weight(4, 1, 3), weight(4), normal(3, 4, 4)
    yield defined(
        case("CausalConvWithState", *operands, outputs=2, dilation=2, activation="silu", opset=29)
    )


def losses() -> Iterator[Case]:
    labels = whole(0, 4, 3, 5)
    yield case("NegativeLogLikelihoodLoss", X, labels, reduction="none")
    yield case("NegativeLogLikelihoodLoss", X, labels, ignore_index=2)
    yield case("SoftmaxCrossEntropyLoss", X, labels, outputs=2)
    yield case("SoftmaxCrossEntropyLoss", X, labels, floats(1, 2, 3, 4), ignore_index=1)


def recurrences() -> Iterator[Case]:
    x, lengths, state = normal(4, 3, 2), np.array([4, 1, 3], np.int32), normal(2, 3, 5)
    for op, gates, outputs in (("RNN", 1, 2), ("GRU", 3, 2), ("LSTM", 4, 3)):
        rows = 5 * gates
        yield case(op, x, weight(1, rows, 2), weight(1, rows, 5), outputs=outputs, hidden_size=5)
        operands = [x, weight(2, rows, 2), weight(2, rows, 5), weight(2, 2 * rows), lengths, state]
        more: dict[str, Any] = {"hidden_size": 5, "direction": "bidirectional", "clip": 2.0}
        if op == "RNN":
            more["activations"] = ["Relu", "Sigmoid"]
        elif op == "GRU":
            more["linear_before_reset"] = 1
        else:
            operands += [state[::-1], weight(2, 15)]
        yield case(op, *operands, outputs=outputs, **more)


def quantisations() -> Iterator[Case]:
    scales, zeros = Stored(floats(0.01, 0.02, 0.03, 0.5)), Stored(typed(np.int8, -9, 9, 4))
    yield case("QuantizeLinear", X, scalar(0.01))
    yield case("QuantizeLinear", X, scales, zeros)
    levels = typed(np.int8, -128, 128, 3, 4, 5)
    yield case("DequantizeLinear", levels, scales, zeros)
    yield case("DequantizeLinear", levels, weight(3, 4, 3), axis=2, block_size=2)
    yield case("DynamicQuantizeLinear", X, outputs=3)
    left, right = typed(np.uint8, 0, 256, 2, 3, 4), typed(np.uint8, 0, 256, 4, 5)
    image, kernel = typed(np.uint8, 0, 256, 1, 2, 5, 4), typed(np.uint8, 0, 256, 3, 2, 2, 2)
    scale, zero = scalar(0.0137), scalar(121, np.uint8)
    yield case("MatMulInteger", left, right, zero, Stored(typed(np.uint8, 0, 256, 5)))
    yield case("ConvInteger", image, kernel, zero, pads=[1, 0, 1, 1])
    yield case("QLinearMatMul", left, scale, zero, right, scale, zero, scalar(0.03), zero)
    operands = image, scale, zero, kernel, Stored(floats(0.011, 0.023, 0.005)), zero
    yield case("QLinearConv", *operands, scalar(0.03), zero, typed(np.int32, -999, 999, 3))


def selections() -> Iterator[Case]:
    few = Stored(whole(0, 2, 2, 9, 1))
    yield case("NonZero", few)
    yield case("Unique", few, outputs=4)
    yield case("Unique", few, outputs=4, axis=1)
    yield case("Unique", few, outputs=4, axis=1, sorted=0)


def listed(first: Case, *rest: NodeProto) -> Case:
    """The first node makes the sequence `list`."""
    graph = first.model.graph
    graph.node[0].output[0] = "list"
    graph.node.extend(rest)
    graph.initializer.append(numpy_helper.from_array(np.array(-1), "last"))
    return first


def sequences() -> Iterator[Case]:
    last = node("SequenceAt", "list,last", "y0")
    yield listed(case("SplitToSequence", X, scalar(3, np.int64), axis=-1), last)
    yield listed(case("SplitToSequence", X, fixed(1, 3), axis=1), last)
    stack = node("ConcatFromSequence", "list", "y0", axis=-1, new_axis=1)
    yield listed(case("SplitToSequence", X, keepdims=0), stack)
    join = node("ConcatFromSequence", "list", "y0", axis=1)
    yield listed(case("SequenceConstruct", X, normal(3, 1, 5)), join)
    yield listed(case("SplitToSequence", X), node("SequenceLength", "list", "y0"))


def signals() -> Iterator[Case]:
    for op in ("BlackmanWindow", "HammingWindow", "HannWindow"):
        yield case(op, scalar(9, np.int64), periodic=int(op != "HannWindow"))
    yield case("DFT", normal(2, 6, 3, 1), axis=1, onesided=1, opset=17)
    yield case("DFT", normal(2, 6, 2), scalar(8, np.int64), inverse=1)
    yield case("STFT", normal(2, 20, 1), scalar(3, np.int64), weight(8))
    ways = itertools.product(("linear", "nearest", "cubic"), ("zeros", "border", "reflection"))
    for number, (mode, padding) in enumerate(ways):
        settings: dict[str, Any] = {"mode": mode, "padding_mode": padding}
        yield case("GridSample", IMAGE, normal(2, 3, 5, 2), align_corners=number % 2, **settings)
    yield case("GridSample", normal(1, 2, 3, 4, 5), normal(1, 2, 2, 3, 3))
    yield case("AffineGrid", normal(2, 2, 3), fixed(2, 1, 4, 5))
    yield case("AffineGrid", normal(2, 3, 4), fixed(2, 1, 3, 4, 5), align_corners=1)


def control() -> Iterator[Case]:
    def branch(op: str) -> Any:
        return helper.make_graph([node(op, "x1", op)], op, [], [declare(op, None)])

    for flag in (False, True):
        made = case(
            "If", scalar(flag, bool), X, then_branch=branch("Neg"), else_branch=branch("Exp")
        )
        del made.model.graph.node[0].input[1]
        yield made
    steps = [node("Add", "sum,row", "next"), node("Neg", "next", "shown")]
    results = [declare("next", [3, 5]), declare("shown", [3, 5])]
    body = helper.make_graph(
        steps, "body", [declare("sum", [3, 5]), declare("row", [3, 5])], results
    )
    ways = {
        f"scan_{side}_{what}": [1]
        for side in ("input", "output")
        for what in ("axes", "directions")
    }
    yield case("Scan", normal(3, 5), X, outputs=2, body=body, num_scan_inputs=1, **ways)
    steps += [node("Constant", "", "two", value_int=2), node("Less", "turn,two", "again")]
    body = helper.make_graph(
        [node("Mul", "sum,x2", "row"), *steps],
        "body",
        [declare("turn", [], np.int64), declare("go", [], bool), declare("sum", [3, 5])],
        [declare("again", [], bool), *results],
    )
    for most in (2, 9):
        yield case(
            "Loop", scalar(most, np.int64), scalar(True, bool), normal(3, 5), outputs=2, body=body
        )


def fusions() -> Iterator[Case]:
    for op in ("BiasGelu", "FastGelu"):
        yield fused(op, X, weight(5))
    for op in ("Gelu", "QuickGelu"):
        yield fused(op, X)
    yield fused("FusedMatMul", X, normal(3, 2, 5), transB=1, alpha=0.5)
    gain, offset = weight(5), weight(5, seed=2)
    yield case("SimplifiedLayerNormalization", X, gain)
    for op, rest in (
        ("SkipLayerNormalization", [offset, weight(5, seed=3)]),
        ("SkipSimplifiedLayerNormalization", [offset]),
    ):
        made = fused(op, X, X[::-1], gain, *rest, outputs=4)
        made.model.graph.node[0].output[1:3] = ["", ""]
        del made.model.graph.output[1:3]
        yield made
    ids = typed(np.int32, 0, 9, 2, 4), typed(np.int32, 0, 2, 2, 4)
    tables = weight(9, 5), weight(6, 5), weight(2, 5)
    mask = np.array([[1, 1, 1, 0], [1, 0, 0, 0]], np.int32)
    yield fused("EmbedLayerNormalization", *ids, *tables, gain, offset, mask, outputs=3)
    levels, scales = Stored(typed(np.uint8, 0, 256, 5, 3, 8)), Stored(normal(5, 3) / 99)
    for zeros in (None, Stored(typed(np.uint8, 0, 256, 5, 2))):
        yield fused(
            "MatMulNBits", normal(2, 40), levels, scales, zeros, K=40, N=5, bits=4, block_size=16
        )


def fused_attentions() -> Iterator[Case]:
    x, key, value = (normal(2, 3, 32, seed=seed) for seed in range(3))
    flags = np.array([[1, 1, 0], [0, 1, 1]], np.int32)
    projection = x, Stored(normal(32, 96) / 6), weight(96)
    for mask in (None, flags, np.array([3, 2], np.int32), np.array([3, 2, 1, 0], np.int32)):
        yield fused("Attention", *projection, mask, num_heads=2)
    yield fused(
        "Attention",
        *projection,
        None,
        normal(2, 2, 2, 4, 16),
        outputs=2,
        num_heads=2,
        unidirectional=1,
    )
    yield fused(
        "Attention",
        *projection,
        None,
        None,
        normal(1, 2, 3, 3),
        num_heads=2,
        qkv_hidden_sizes=[40, 40, 16],
    )
    yield fused(
        "MultiHeadAttention",
        x,
        key,
        value,
        weight(96),
        flags,
        normal(2, 2, 3, 3),
        num_heads=2,
        scale=0.1,
    )
    pasts = normal(2, 2, 4, 16), normal(2, 2, 4, 16, seed=1)
    yield fused("MultiHeadAttention", x, *pasts, num_heads=2)
    yield fused(
        "MultiHeadAttention",
        x,
        key,
        value,
        None,
        None,
        None,
        *pasts,
        outputs=3,
        num_heads=2,
        unidirectional=1,
    )
    tables = weight(9, 8), weight(9, 8, seed=2)
    yield fused("RotaryEmbedding", x, whole(0, 9, 2, 3), *tables)
    yield fused("RotaryEmbedding", pasts[0], ints(2), *tables, interleaved=1)

    def grouped(rows: int, lasts: list[int], *caches: Array | None, **more: Any) -> Case:
        parts: list[Array | None] = [normal(len(lasts), rows, 128), None, None]
        if not more:
            parts = [normal(len(lasts), rows, 64), key[:, :rows], value[:, :rows]]
        lengths = np.array(lasts, np.int32), scalar(max(lasts) + 1, np.int32)
        operands = *parts, *caches, *lengths, *(tables if more else ())
        return fused(
            "GroupQueryAttention", *operands, outputs=3, num_heads=4, kv_num_heads=2, **more
        )

    yield grouped(3, [2, 2], None, None)
    yield grouped(1, [4, 2], *pasts)
    yield grouped(3, [2, 2], None, None, do_rotary=1, softcap=2.0)
    yield grouped(2, [5], pasts[0][:1], pasts[1][:1], do_rotary=1, local_window_size=3)
    yield grouped(3, [2, 2], None, None, do_rotary=1, local_window_size=2, smooth_softmax=1)
    lengths = np.array([2, 2], np.int32), scalar(3, np.int32)
    operands = normal(2, 3, 128), *[None] * 4, *lengths, *[None] * 4, weight(4)
    yield fused("GroupQueryAttention", *operands, outputs=3, num_heads=4, kv_num_heads=2)


FAMILIES = (
    functions,
    arrangements,
    losses,
    recurrences,
    quantisations,
    selections,
    sequences,
    signals,
    control,
    fusions,
    fused_attentions,
)
