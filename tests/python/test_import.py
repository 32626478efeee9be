"""What the importer makes of a file: sizes, storage, parameters, names, unknown operators."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from evaluate_tool import ROOT, describe, evaluate, refusal
from onnx import TensorProto, helper, numpy_helper
from onnx_models import declare, floats, ints, model, node, normal

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
MARK = "pkg.torch.export.graph_signature.InputSpec.kind"


def of_kind(graph: Any, kind: str) -> list[str]:
    return [name for name, entry in graph["nodes"].items() if entry["kind"] == kind]


def external(name: str, shape: list[int], **place: str) -> TensorProto:
    tensor = TensorProto(
        name=name, dims=shape, data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL
    )
    for key, value in place.items():
        tensor.external_data.add(key=key, value=value)
    return tensor


@pytest.mark.parametrize(
    "name",
    [
        "bvlc_alexnet",
        "densenet121",
        "inception_v1",
        "inception_v2",
        "resnet50",
        "shufflenet",
        "squeezenet",
        "vgg19",
        "zfnet512",
    ],
)
def test_light_network_counts_its_filled_weights(name: str, tmp_path: Path) -> None:
    path = LIGHT / f"light_{name}.onnx"
    source = onnx.load(path).graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in source.initializer}
    sizes = {key: value.size for key, value in stored.items() if value.dtype == np.float32}
    sizes |= {
        n.output[0]: stored[n.input[0]].prod()
        for n in source.node
        if n.op_type == "ConstantOfShape"
    }
    statistics = {
        key for n in source.node if n.op_type == "BatchNormalization" for key in n.input[3:]
    }
    graph = describe(tmp_path, path, "--prepare")
    assert graph["parameters"] == sum(size for key, size in sizes.items() if key not in statistics)
    assert len(of_kind(graph, "input")) == 1
    assert not any(entry["unknown_type"] for entry in graph["nodes"].values())
    assert graph["outputs"][0]["shape"] == list(
        onnx.load_tensor(LIGHT / f"light_{name}_output_0.pb").dims
    )


def test_light_network_gives_its_stored_output(tmp_path: Path) -> None:
    image = np.linspace(0, 1, 3 * 224 * 224, endpoint=False, dtype=np.float32).reshape(
        1, 3, 224, 224
    )
    (got,) = evaluate(tmp_path, LIGHT / "light_shufflenet.onnx", [image])
    want = numpy_helper.to_array(onnx.load_tensor(LIGHT / "light_shufflenet_output_0.pb"))
    np.testing.assert_allclose(got, want, rtol=1e-4)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("code", [*range(1, 8), *range(9, 14), 16])
def test_every_storage_field_is_read(code: int, raw: bool, tmp_path: Path) -> None:
    dtype = helper.tensor_dtype_to_np_dtype(code)
    values = np.array([0, 1, 100, 200 if dtype.kind == "u" else -3.5]).astype(dtype)
    tensor = helper.make_tensor("w", code, [4], values.tobytes() if raw else values, raw=raw)
    assert tensor.HasField("raw_data") == raw
    (got,) = evaluate(tmp_path, model([node("Identity", "w")], {}, {"w": tensor}), [])
    np.testing.assert_array_equal(got.astype(np.float64), values.astype(np.float64))


def test_gzip_is_read(tmp_path: Path) -> None:
    packed = gzip.compress(model([node("Neg", "x")], {"x": [2]}).SerializeToString())
    assert evaluate(tmp_path, packed, [floats(1, -2)])[0].tolist() == [-1, 2]


def test_external_data_past_4_gib(tmp_path: Path) -> None:
    offset, w = 5 * 2**30 + 3, normal(2, 3)
    (tmp_path / "weights").mkdir()
    with (tmp_path / "weights" / "a..b").open("wb") as file:
        file.seek(offset)
        file.write(w.tobytes())
    stored = external("w", [2, 3], location="weights/a..b", offset=str(offset), length="24")
    (got,) = evaluate(tmp_path, model([node("Neg", "w")], {}, {"w": stored}), [])
    np.testing.assert_array_equal(got, -w)


def test_absent_or_short_external_data_matters_only_when_evaluating(tmp_path: Path) -> None:
    source = model([node("Neg", "w")], {}, {"w": external("w", [2, 3], location="w.data")})
    assert describe(tmp_path, source)["parameters"] == 6
    assert "not in the model" in refusal(tmp_path, source, "--outputs", str(tmp_path / "out"))
    (tmp_path / "w.data").write_bytes(bytes(5))
    assert describe(tmp_path, source)["parameters"] == 6
    assert "ends before" in refusal(tmp_path, source, "--outputs", str(tmp_path / "out"))


@pytest.mark.parametrize(
    ("place", "words"),
    [
        ({}, "has no location"),
        ({"location": "../w.data"}, "within the model's folder"),
        ({"location": "a/../../w.data"}, "within the model's folder"),
        ({"location": "/w.data"}, "within the model's folder"),
        ({"location": "w.data", "offset": "-1"}, "offset of its external data"),
        ({"location": "w.data", "offset": str(2**63 - 1)}, "offset of its external data"),
        ({"location": "w.data", "length": "20"}, "has 20 bytes, but its shape needs 24"),
    ],
)
def test_bad_external_data_is_refused(place: dict[str, str], words: str, tmp_path: Path) -> None:
    message = refusal(
        tmp_path, model([node("Neg", "w")], {}, {"w": external("w", [2, 3], **place)})
    )
    assert "initializer 'w'" in message
    assert words in message


def test_links_may_lead_only_to_where_the_model_lies(tmp_path: Path) -> None:
    """The folders are those of the Hugging Face cache."""
    blobs, snapshot, w = tmp_path / "blobs", tmp_path / "snapshots" / "main", normal(2, 3)
    for folder in (blobs, snapshot, tmp_path / "blobs2"):
        folder.mkdir(parents=True)
        (folder / "2").write_bytes(w.tobytes())
    source = model([node("Neg", "w")], {}, {"w": external("w", [2, 3], location="in/2")})
    (blobs / "1").write_bytes(source.SerializeToString())
    (path := snapshot / "model.onnx").symlink_to("../../blobs/1")
    for target in ("../../blobs", "."):
        (snapshot / "in").symlink_to(target)
        np.testing.assert_array_equal(evaluate(tmp_path, path, [])[0], -w)
        (snapshot / "in").unlink()
    (snapshot / "in").symlink_to("../../blobs2")
    assert "a link out of the model's folder" in refusal(tmp_path, path)
    (snapshot / "in").unlink()
    (snapshot / "in" / "2").mkdir(parents=True)
    assert "not a regular file" in refusal(tmp_path, path)


def test_sizes_are_listed_and_bound(tmp_path: Path) -> None:
    source = model(
        [node("Neg", "x"), node("Neg", "mask", "z")],
        {"x": ["batch", None, "past"], "mask": ["batch", "2*past + 1", "key length"]},
        outputs=["y", "z"],
    )
    assert "add --dim batch=N --dim x.1=N --dim past=N --dim 'key length=N'" in refusal(
        tmp_path, source
    )
    assert "known: batch, x.1, past, key length" in refusal(tmp_path, source, "--dim", "bacth=2")
    assert "at least 1" in refusal(tmp_path, source, "--dim", "batch=0")
    flags = [
        word for size in ("batch=2", "x.1=3", "past=4", "key length=5") for word in ("--dim", size)
    ]
    assert [output["shape"] for output in describe(tmp_path, source, *flags)["outputs"]] == [
        [2, 3, 4],
        [2, 9, 5],
    ]
    assert "too many elements" in refusal(tmp_path, source, *flags, "--dim", f"batch={2**62}")
    assert "no symbolic sizes" in refusal(
        tmp_path, model([node("Neg", "x")], {"x": [2]}), "--dim", "batch=2"
    )


@pytest.mark.parametrize("size", [8, 2**40])
def test_shape_arithmetic_folds_and_ranges_do_not(size: int, tmp_path: Path) -> None:
    nodes = [
        node("Size", "x", "n"),
        node("Mul", "n,one", "limit"),
        node("Range", "zero,limit,one", "positions"),
        node("Cast", "positions", "offsets", to=TensorProto.FLOAT),
        node("Add", "x,offsets"),
    ]
    source = model(nodes, {"x": ["n"]}, {"zero": np.array(0), "one": np.array(1)})
    graph = describe(tmp_path, source, "--dim", f"n={size}")
    assert of_kind(graph, "operator") == ["positions", "offsets", "y"]


@pytest.mark.parametrize(
    ("expression", "size"),
    [
        ("((n*6)//n)", 6),
        ("n - 2*3 + 1", 5),
        ("Max(1, floor(n/4) - 1, 0)", 1),
        ("Mod(n, 4) + n % 3", 3),
        ("n**2", 100),
    ],
)
def test_unknown_operator_takes_its_declared_shapes(
    expression: str, size: int, tmp_path: Path
) -> None:
    nodes = [
        node("Relu", "x", "a,", name="known"),
        node("Relu", "a", "b,unused,c", name="n", domain="custom"),
    ]
    source = model([*nodes, node("Add", "b,c")], {"x": ["n"]})
    source.graph.value_info.extend([declare("b", [expression]), declare("c", ["n", 1])])
    graph = describe(tmp_path, source, "--dim", "n=10")
    unknown = {
        entry["tensor"]: entry["inputs"]
        for entry in graph["nodes"].values()
        if entry["unknown_type"]
    }
    assert unknown == {"b": ["known"], "c": ["known"]}
    assert graph["outputs"][0]["shape"] == [10, size]


@pytest.mark.parametrize(
    ("unsupported", "words"),
    [
        (node("Det", "x"), "the operator is not supported"),
        (node("Reshape", "x,shape"), "its shape, 'shape', depends on data"),
        (node("Relu", "x", novelty=1), "attribute 'novelty' is not supported"),
        (node("Einsum", "x", equation="bii->bi"), "diagonal"),
        (
            node("MaxPool", "x", "unused,y", kernel_shape=[1], storage_order=1),
            "output 1 is not supported",
        ),
        (node("Sum", ",".join(["x"] * 20), domain="custom"), "the operator is not supported"),
    ],
)
def test_unsupported_form_needs_a_declared_shape(
    unsupported: onnx.NodeProto, words: str, tmp_path: Path
) -> None:
    source = model([unsupported], {"x": [2, 3, 3], "shape": declare("shape", [2], np.int64)})
    assert words in refusal(tmp_path, source)
    for size in ("unk__7", "(" * 100_000):
        source.graph.output[0].CopyFrom(declare("y", [2, size]))
        assert "the shape of its output 'y' is not known" in refusal(tmp_path, source)
    source.graph.output[0].CopyFrom(declare("y", [2, 9]))
    assert describe(tmp_path, source)["outputs"][0]["unknown_type"] == unsupported.op_type


def test_all_unsupported_operators_are_named_at_once(tmp_path: Path) -> None:
    nodes = [node("First", "x", "a"), node("First", "a", "b"), node("Second", "b")]
    assert "unsupported operators are First, Second:" in refusal(tmp_path, model(nodes, {"x": [2]}))


def with_functions(*functions: onnx.FunctionProto) -> onnx.ModelProto:
    calls = [node("Outer", "x", "a", domain="local", slope=0.5), node("Outer", "a", domain="local")]
    source = model(calls, {"x": [4]})
    source.opset_import.append(helper.make_opsetid("local", 1))
    source.functions.extend(functions)
    return source


def function(name: str, *nodes: onnx.NodeProto) -> onnx.FunctionProto:
    default = helper.make_attribute("slope", 0.25)
    return helper.make_function("local", name, ["x"], ["y"], nodes, [], attribute_protos=[default])


def test_functions_are_inlined_with_their_attributes(tmp_path: Path) -> None:
    leaky, call = node("LeakyRelu", "a", "t"), node("Inner", "x", domain="local")
    for user, name in ((leaky, "alpha"), (call, "slope")):
        user.attribute.add(name=name, ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    branch = helper.make_graph([leaky], "branch", [], [declare("t", None)])
    inner = function(
        "Inner",
        node("Add", "x,x", "a"),
        node("Constant", "", "flag", value=numpy_helper.from_array(np.array(True))),
        node("If", "flag", then_branch=branch, else_branch=branch),
    )
    x = np.array([-2, -1, 0, 3], np.float32)
    (y,) = evaluate(tmp_path, with_functions(function("Outer", call), inner), [x])
    np.testing.assert_array_equal(y, np.where(x < 0, 4 * 0.5 * 0.25 * x, 4 * x))


def test_a_function_may_bring_the_only_standard_opset(tmp_path: Path) -> None:
    source = with_functions(function("Outer", node("Softmax", "x", axis=0)))
    source.functions[0].opset_import.append(helper.make_opsetid("", 13))
    source.opset_import[0].domain = "local"
    source.graph.input[0].CopyFrom(declare("x", [2, 2]))
    (y,) = evaluate(tmp_path, source, [np.zeros((2, 2), np.float32)])
    np.testing.assert_array_equal(y, np.full((2, 2), 0.5))  # 0.25 before opset 13


def test_a_function_may_not_call_itself(tmp_path: Path) -> None:
    source = with_functions(function("Outer", node("Outer", "x", domain="local")))
    assert "does one call itself?" in refusal(tmp_path, source)


def test_unknown_control_flow_reads_what_its_branches_read(tmp_path: Path) -> None:
    branch = helper.make_graph(
        [node("Neg", "a", "t"), node("Neg", "t", "u")], "branch", [], [declare("u", [2])]
    )
    other = helper.make_graph([node("Size", "a", "n")], "other", [], [declare("n", [], np.int64)])
    nodes = [node("Relu", "x", "a"), node("If", "flag", then_branch=branch, else_branch=other)]
    source = model(nodes, {"x": [2], "flag": declare("flag", [], bool)})
    source.graph.value_info.append(declare("y", [2]))
    assert describe(tmp_path, source)["outputs"][0]["inputs"] == ["flag", "a"]


def test_outputs_are_distinct_operators(tmp_path: Path) -> None:
    nodes = [node("Neg", "x"), node("Identity", "y", "same"), node("Shape", "x", "shape")]
    names = ["same", "y", "x", "shape", "y"]
    outputs = describe(tmp_path, model(nodes, {"x": [2]}, outputs=names))["outputs"]
    assert [(output["tensor"], output["kind"]) for output in outputs] == [
        (name, "operator") for name in names
    ]
    assert len({output["name"] for output in outputs}) == len(names)


def test_without_marks_only_weights_are_parameters(tmp_path: Path) -> None:
    added = {
        "w": normal(4, 4),
        "zeros": np.zeros((4, 4), np.float32),
        "bias": floats(1),
        "scalar": np.array(2, np.float32),
        "causal": np.triu(np.full((4, 4), -np.inf, np.float32), 1),
        "attn.bias": np.tril(np.ones((4, 4), np.float32)),
        "window_mask": normal(4),
    }
    nodes = [
        node("Sum", ",".join(["x", *added]), "a"),
        node("BatchNormalization", "a,gain,gain,mean,variance", "b"),
        node("Concat", "keep,double", "scales", axis=0),
        node("Resize", "b,,scales"),
    ]
    others = {name: floats(1, 2, 3, 4) for name in ("gain", "mean", "variance")}
    graph = describe(
        tmp_path,
        model(nodes, {"x": [4, 4]}, added | others | {"keep": floats(1), "double": floats(2)}),
    )
    assert set(of_kind(graph, "parameter")) == {"w", "zeros", "bias", "gain"}


def test_weightless_export_has_parameters_among_its_inputs(tmp_path: Path) -> None:
    nodes = [node("Gemm", "x,fc.weight,fc.bias", "a"), node("Sum", "a,bn.running_mean,extra")]
    shapes = {
        "x": [2, 3],
        "fc.weight": [3, 4],
        "fc.bias": [4],
        "bn.running_mean": [4],
        "extra": [4],
    }
    source = model(nodes, shapes)
    unmarked = describe(tmp_path, source)
    for value, mark in zip(
        source.graph.input,
        ["USER_INPUT", "PARAMETER", "BUFFER", "BUFFER", "PARAMETER"],
        strict=True,
    ):
        value.metadata_props.add(key=MARK, value=mark)
    marked = describe(tmp_path, source)
    assert (of_kind(unmarked, "input"), of_kind(unmarked, "parameter")) == (
        ["x", "extra"],
        ["fc.weight", "fc.bias"],
    )
    assert (of_kind(marked, "input"), of_kind(marked, "parameter")) == (
        ["x"],
        ["fc.weight", "extra"],
    )
    assert not marked["nodes"]["fc.weight"]["has_values"]


def test_signature_tells_folded_parameters_from_buffers(tmp_path: Path) -> None:
    source = model(
        [node("Sum", "x,val_0,val_1")], {"x": [2]}, {"val_0": normal(2), "val_1": normal(2)}
    )
    source.graph.input[0].metadata_props.add(key=MARK, value="USER_INPUT")
    source.graph.metadata_props.add(
        key="pkg.torch.export.ExportedProgram.graph_signature",
        value="p_token: PARAMETER target='token'\n"
        "b_pos_table: BUFFER target='pos.table' persistent=True",
    )
    for name, origin in (("val_0", "token"), ("val_1", "pos.table")):
        info = source.graph.value_info.add(name=name)
        info.metadata_props.add(
            key="pkg.onnxscript.optimizer.folded_from", value=str([origin, "val_9"])
        )
    assert of_kind(describe(tmp_path, source), "parameter") == ["token"]


def test_parameters_survive_the_loss_of_value_info(tmp_path: Path) -> None:
    source = onnx.load(ROOT / "examples" / "tiny" / "mlp" / "model.onnx")
    del source.graph.value_info[:]
    assert describe(tmp_path, source)["parameters"] == 50_826


def test_deduplicated_tensors_are_told_apart(tmp_path: Path) -> None:
    nodes = [
        node("Identity", "bn.weight", "bn.running_var"),
        node("Identity", "bn.running_mean", "bn.bias"),
        node("Identity", "bn.weight", "scale.weight"),
        node("Identity", "only", "renamed"),
        node(
            "BatchNormalization",
            "x,bn.weight,bn.bias,bn.running_mean,bn.running_var",
            "a",
            epsilon=0.0,
        ),
        node("Sum", "a,scale.weight,renamed"),
    ]
    stored = {"bn.weight": floats(4, 4), "bn.running_mean": floats(1, 1), "only": floats(10, 20)}
    source = model(nodes, {"x": [1, 2]}, stored)
    assert set(of_kind(describe(tmp_path, source), "parameter")) == {
        "bn.weight",
        "bn.bias",
        "scale.weight",
        "only",
    }
    assert evaluate(tmp_path, source, [floats(2, 3)[None]])[0].tolist() == [[17, 29]]


@pytest.mark.parametrize("outside", [False, True])
def test_only_a_transposed_copy_is_a_tie(outside: bool, tmp_path: Path) -> None:
    table, almost = normal(9, 4), normal(9, 4).T.copy()
    almost[3, 7] += 1
    stored = {"table": table, "almost": almost, "head": table.T, "same": table}
    stored |= {
        name: np.ones(shape, np.float32)
        for name, shape in (("ones", (2, 3)), ("more_ones", (3, 2)))
    }
    stored |= {name: np.eye(3, dtype=np.float32) for name in ("eye", "other_eye")}
    source = model(
        [node("Neg", name, f"{name}_out") for name in stored],
        {},
        stored,
        [f"{n}_out" for n in stored],
    )
    onnx.save(source, tmp_path / "tied.onnx", save_as_external_data=outside, size_threshold=0)
    graph = describe(tmp_path, tmp_path / "tied.onnx")
    ties = {name: entry["tie"] for name, entry in graph["nodes"].items() if entry["tie"]}
    assert ties == {"table": "head", "head": "table"}
    assert graph["parameters"] == sum(value.size for value in stored.values()) - table.size


def test_modules_come_from_node_and_weight_names(tmp_path: Path) -> None:
    nodes = [
        node("Add", "x,layers.0.up.bias", "a", name="sum"),
        node("Relu", "a", "b", name="layers.0.relu"),
        node("Relu", "b", "input.1"),
        node("Relu", "input.1", name="/net/net.2/net.2.0/act/Relu"),
    ]
    graph = describe(tmp_path, model(nodes, {"x": [2]}, {"layers.0.up.bias": normal(2)}))
    modules = [graph["nodes"][name]["module"] for name in of_kind(graph, "operator")]
    assert modules == ["layers.0.up", "layers.0", "", "net.2.0.act"]


def test_names_are_printable(tmp_path: Path) -> None:
    source = model(
        [node("Reshape", "x,shape", name="é\x1b[2J\n\x9bAB")], {"x": [2]}, {"shape": ints(1, 2)}
    )
    damaged = source.SerializeToString().replace(b"AB", b"\xff\xc3")
    assert of_kind(describe(tmp_path, damaged), "operator") == ["é%1B[2J%0A%C2%9B%FF%C3"]
