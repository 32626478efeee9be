"""A module is traced with torch.export, in the job's mode, and its repeated layers only once."""

import json
import struct
import zlib

import onnx
import onnxruntime
import pytest
import small_models
import torch
import transformers
from installed import SHARDWRIGHT, output
from test_programs import COMMAND, check_gradients, feed, results
from torch import nn
from torch.utils._pytree import tree_unflatten, treespec_loads

import shardwright
from shardwright import _models, _modules

TRAINING = _modules.Purpose(train=True)


def document(file):
    contents = file.path.read_bytes()
    (size,) = struct.unpack_from("<q", contents, 8)
    return json.loads(zlib.decompress(contents[24 : 24 + size]))


def copied_layers(file):
    copies = (call["module"] for call in document(file)["operators"] if "_plus" in call["name"])
    return sorted({int(word) for path in copies for word in path.split(".") if word.isdigit()})


def check_step(model, inputs, file, folder):
    output(COMMAND, "run", file.path, "--train", *feed(folder, inputs))
    wanted = model(*inputs)
    wanted = getattr(wanted, "logits", wanted)
    (wanted.square().mean() / 2).backward()
    found = next(iter(results(folder, "output").values()))
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-5)
    check_gradients(folder, model)


class Layer(nn.Module):
    def __init__(self, index, slope, body):
        super().__init__()
        self.layer_idx, self.slope, self.body = index, slope, body
        self.linear = nn.Linear(4, 4)
        self.register_buffer("shift", torch.randn(4))

    def forward(self, x, notes):
        y = nn.functional.leaky_relu(self.linear(x) + self.shift, self.slope)
        return self.body(self, x, y, notes)


class Chain(nn.Module):
    def __init__(self, kinds, body):
        super().__init__()
        self.layers = nn.ModuleList(Layer(i, kind / 10, body) for i, kind in enumerate(kinds))
        self.layers[-1].linear.weight = self.layers[0].linear.weight
        self.layers[1].requires_grad_(False)

    def forward(self, first):
        states, self.notes[:] = [first * 1], []
        for index, layer in enumerate(self.layers):
            states.append(layer(states[-1], self.notes.append) / (index + 1) + first)
        return torch.stack(states + self.notes)

    notes = []  # noqa: RUF012


def stopped(layer, x, y, note):
    with torch.no_grad():
        gate = y.sigmoid()
    return gate * y


@pytest.mark.parametrize(
    ("body", "copies"),
    [
        (stopped, [3, 4, 5]),
        (lambda layer, x, y, note: y * (1 + layer.layer_idx), []),
        (lambda layer, x, y, note: y * (1, 2, 3, 4, 5, 6)[layer.layer_idx], []),
        (lambda layer, x, y, note: y + layer.layer_idx, []),
        (lambda layer, x, y, note: (y, layer.layer_idx)[0], [3, 4, 5]),
        (lambda layer, x, y, note: note(y.cos()) or y, []),
        (lambda layer, x, y, note: note(y) or y, []),
    ],
    ids=[
        "plain",
        "adds its index",
        "looks it up",
        "gives it to PyTorch",
        "passes it on",
        "leaves a tensor",
        "leaves its result",
    ],
)
def test_layers_are_copied_only_where_that_is_right(body, copies, tmp_path):
    torch.manual_seed(0)
    model, x = Chain([1, 2, 3, 1, 3, 2], body), torch.randn(3, 4)
    file = _models.as_file(model, x[:2], ({0: "rows"},), True, TRAINING)
    assert copied_layers(file) == copies
    assert [layer.layer_idx for layer in model.layers] == [*range(6)]
    assert not any("forward" in vars(layer) for layer in model.layers)
    check_step(model, (x,), file, tmp_path)


def test_layers_that_differ_only_in_their_masks_are_traced_apart(tmp_path):
    torch.manual_seed(0)
    kinds = ["sliding_attention", "full_attention"] * 2
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 4, "vocab_size": 20}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.5}
    config = transformers.Qwen2Config(
        **sizes, **heads, layer_types=kinds, use_sliding_window=True, sliding_window=3
    )
    model = transformers.Qwen2ForCausalLM(config)
    for layer in model.model.layers:
        layer.self_attn.sliding_window = layer.self_attn.layer_type = None
    file = _models.as_file(model, with_weights=True, purpose=TRAINING)
    assert copied_layers(file) == [2, 3]
    check_step(model, (torch.randint(20, (2, 7)),), file, tmp_path)
    interface = json.loads(document(file)["interface"])
    assert (interface["arguments"], interface["outputs"]) == (["input_ids"], [{"name": "logits"}])
    assert tree_unflatten([5], treespec_loads(interface["out_spec"])).logits == 5


def test_the_job_sets_the_mode_and_a_saved_plan_finds_it_again(tmp_path):
    model = nn.Sequential(nn.Linear(8, 32), nn.Dropout(), nn.Linear(32, 4)).eval()
    x = torch.ones(6, 8)
    for train in False, True:
        plan = shardwright.plan(model, x, cluster="cpu:2", train=train)
        assert ("dropout" in plan.explain()) == train and not model[1].training
        plan.save(tmp_path / "plan.json")
        assert shardwright.load(tmp_path / "plan.json", model, x).step_time_s == plan.step_time_s
    model.training = True  # and its parts that are not stay so
    assert "dropout" not in shardwright.plan(model, x, cluster="cpu:2", train=True).explain()


def test_a_model_with_layerdrop_trains():
    sizes = {"hidden_size": 8, "ffn_dim": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.OPTForCausalLM(transformers.OPTConfig(**sizes, layerdrop=0.1))
    plan = shardwright.plan(model, cluster="cpu:1", dim={"batch": 2, "sequence": 4}, train=True)
    (warning,) = plan.warnings
    assert "layerdrop" in warning and "dropout" in plan.explain()


def test_numbers_in_the_code_outlast_the_meta_device():
    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * torch.tensor([2.0, 3.0], device=x.device) + x.new_tensor(4)

    file = _models.as_file(Scaled(2, 2, device="meta"), torch.empty(3, 2, device="meta"))
    assert file.path.read_bytes().endswith(struct.pack("<3f", 2, 3, 4))


class Choosing(nn.Linear):
    def forward(self, x, flag):
        return torch.cond(flag, lambda y: y.sin(), lambda y: y.cos(), (super().forward(x),))


def test_what_only_onnx_can_do_still_goes_through_it(tmp_path):
    model, inputs = Choosing(4, 4), (torch.ones(2, 4), torch.tensor(True))
    plan = shardwright.plan(model, inputs, cluster="cpu:2", value={"flag": 1}, train=True)
    assert "sin" in plan.explain() and "cos" not in plan.explain()
    plan.save(tmp_path / "plan.json")
    assert shardwright.load(tmp_path / "plan.json", model, inputs).step_time_s == plan.step_time_s
    plan = shardwright.plan(model, inputs, cluster="cpu:2", train=True)
    assert any("read through ONNX" in warning for warning in plan.warnings)


def test_sparse_attention_is_said_to_be_priced_as_full():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "vocab_size": 20, "index_topk": 8}
    with torch.device("meta"):
        model = transformers.DeepseekV32ForCausalLM(transformers.DeepseekV32Config(**sizes))
    file = _models.as_file(model)
    for sequence, count in ((8, 0), (16, 1)):
        plan = shardwright.plan(file.path, cluster="h100:1", dim={"batch": 1, "sequence": sequence})
        assert ["index_topk=8" in warning for warning in plan.warnings] == [True] * count


@pytest.mark.parametrize("choices", [1, 2])
def test_experts_whose_inputs_are_scaled_are_routed(choices, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 12, "num_hidden_layers": 1, "vocab_size": 20}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}
    config = transformers.Llama4TextConfig(
        **sizes, num_local_experts=4, num_experts_per_tok=choices, initializer_range=0.3
    )
    model, ids = transformers.Llama4ForCausalLM(config), torch.randint(20, (2, 6))
    file = _models.as_file(model, with_weights=True, purpose=TRAINING)
    job = {"cluster": "cpu:2", "dim": {"batch": 2, "sequence": 6}, "train": True}
    plan = shardwright.plan(file.path, recipe={"dp": 2, "ep": 2}, **job)
    assert not plan.warnings
    plan.save(saved := tmp_path / "plan.json")
    output(COMMAND, "run", file.path, "--plan", saved, *feed(tmp_path, (ids,)))
    (model(ids).logits.square().mean() / 2).backward()
    check_gradients(tmp_path, model)


def test_a_layer_under_no_grad_verifies():
    model = Chain([1, 2], stopped)
    plan = shardwright.plan(model, torch.randn(4, 4), cluster="cpu:2", train=True, search="random")
    plan.verify()


def test_the_plan_of_a_module_exports_as_onnx_that_runs(tmp_path):
    model, (inputs, _) = small_models.build("llama"), small_models.batch()
    plan = shardwright.plan(model, inputs, cluster="cpu:2", train=True, recipe="tp=2")
    plan.save(tmp_path / "plan.json")
    (path := tmp_path / "other" / "annotated.onnx").parent.mkdir()
    output(*SHARDWRIGHT, "export", tmp_path / "plan.json", "--to onnx -o", path)
    assert shardwright.load(path).step_time_s == plan.step_time_s
    proto = onnx.load(path)
    onnx.checker.check_model(proto)
    split = {
        spec.tensor_name: [dim.axis for dim in spec.sharded_dim]
        for node in proto.graph.node
        for configuration in node.device_configurations
        for spec in configuration.sharding_spec
    }
    for layer in "model.layers.0.mlp", "model.layers.1.mlp":
        assert (split[f"{layer}.up_proj.weight"], split[f"{layer}.down_proj.weight"]) == ([0], [1])
    given = model.state_dict() | inputs
    session = onnxruntime.InferenceSession(path)
    (logits,) = session.run(["logits"], {i.name: given[i.name].numpy() for i in proto.graph.input})
    torch.testing.assert_close(torch.from_numpy(logits), model(**inputs).logits)
