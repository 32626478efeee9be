"""Modules, configurations and hf:NAME as models. PyTorch is the oracle."""

import hashlib
import http.server
import json
import os
import threading

import onnxruntime
import pytest
import torch
import transformers
from installed import SHARDWRIGHT, attempt, complaint, output

import shardwright
from shardwright import _pretrained, _settings, _stacks, _tracing

SIZES = "--dim batch=4 --dim sequence=8"
NOT_FOUND = ("X-Error-Code", "RepoNotFound")
NO_REVISION = ("X-Error-Code", "RevisionNotFound")


def gpt2(layers, **settings):
    sizes = {"n_embd": 16, "n_head": 2, "vocab_size": 31, "bos_token_id": 0, "eos_token_id": 0}
    return transformers.GPT2Config(n_layer=layers, **sizes, **settings)


def mlp():
    return torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Dropout(), torch.nn.Linear(32, 4))


def test_a_module_plans_alike_on_the_meta_device_and_is_left_as_it_was():
    model = mlp()
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    real = shardwright.plan(model, torch.ones(6, 8), cluster="cpu:2", train=True)
    with torch.device("meta"):
        meta = shardwright.plan(
            mlp(),
            (torch.ones(2, 8),),
            dynamic_shapes=({0: "rows"},),
            dim={"rows": 6},
            cluster="cpu:2",
            train=True,
        )
    assert real.to_dict() == meta.to_dict() and real.parameters == 9 * 32 + 33 * 4
    assert "Verified" in meta.verify()
    assert all(part.training for part in model.modules())
    torch.testing.assert_close(dict(model.state_dict()), weights)


def test_parameters_that_need_no_gradient_are_frozen():
    model = mlp()
    job = {"cluster": "cpu:1", "train": True}
    named = shardwright.plan(model, torch.ones(6, 8), freeze="0.*", **job)
    model[0].requires_grad_(False)
    assert shardwright.plan(model, torch.ones(6, 8), **job).to_dict() == named.to_dict()


def test_a_module_that_cannot_be_traced_gets_one_line():
    with pytest.raises(shardwright.InputError, match="Sequential needs example_inputs"):
        shardwright.plan(mlp(), cluster="cpu:2")
    with pytest.raises(shardwright.InputError, match=r"cannot export Sequential[^\n]+$"):
        shardwright.plan(mlp(), torch.ones(6, 7), cluster="cpu:2")


def test_layers_that_are_copied_in_onnx_compute_what_the_model_does():
    model = transformers.GPT2LMHeadModel(gpt2(6, initializer_range=0.3)).eval()
    proto = _pretrained.trace(model, is_first_set=True)
    plan = shardwright.plan(proto, cluster="cpu:2", dim={"batch": 4, "sequence": 8})
    assert plan.parameters == model.num_parameters() and len(model.transformer.h) == 6
    assert any(node.name.endswith("_plus3") for node in proto.graph.node)
    assert "transformer.h.5.mlp.c_fc.weight" in plan.explain("transformer.h.5.*")
    tokens = torch.randint(31, (4, 8))
    given = model.state_dict() | {"input_ids": tokens}
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    (logits,) = session.run(None, {i.name: given[i.name].numpy() for i in proto.graph.input})
    torch.testing.assert_close(torch.from_numpy(logits), model(tokens).logits, atol=1e-4, rtol=1e-4)


class Chain(torch.nn.Module):
    """Layers whose settings come from `kinds`. `after` goes between them, unseen by `find`."""

    def __init__(self, kinds, after=lambda x, index, first: x, keeps_all=False):
        super().__init__()
        self.layers = torch.nn.ModuleList(
            torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LeakyReLU(k / 10)) for k in kinds
        )
        self.after, self.keeps_all = after, keeps_all

    def forward(self, first):
        results = [first]
        for index, layer in enumerate(self.layers):
            results.append(self.after(layer(results[-1]), index, first))
        return torch.stack(results) if self.keeps_all else -results[-1]


def shortened_export(model):
    (stack,) = _stacks.find(model)
    with _stacks.shortened([stack]):
        proto = _tracing.trace(model, torch.ones(2, 4))
    _stacks.extend(proto.graph, stack)
    return proto


def test_layers_that_alternate_after_a_different_start_are_copied_in_pairs():
    model = Chain([7, 7, 7, *[1, 2] * 6], after=lambda x, index, first: x + first)
    assert [(stack.period, stack.kept) for stack in _stacks.find(model)] == [(2, 9)]
    given = model.state_dict() | {"first": torch.randn(2, 4)}
    session = onnxruntime.InferenceSession(shortened_export(model).SerializeToString())
    (result,) = session.run(None, {name: tensor.numpy() for name, tensor in given.items()})
    torch.testing.assert_close(torch.from_numpy(result), model(given["first"]))


def test_layers_that_differ_are_not_copied():
    assert _stacks.find(Chain([1, 1, 1, 1, 1, 2])) == []
    tied = Chain([1] * 6)
    tied.layers[5][0].weight = tied.layers[0][0].weight
    assert _stacks.find(tied) == []
    for model in (
        Chain([1] * 6, after=lambda x, index, first: x * (index + 2)),
        Chain([1] * 6, keeps_all=True),
    ):
        with pytest.raises(_stacks.Irregular):
            shortened_export(model)
        assert len(model.layers) == 6


@pytest.fixture
def hub(tmp_path):
    """The environment for a stand-in for Hugging Face, which has the one model tiny/gpt2."""
    configs = {
        f"/tiny/gpt2/resolve/{revision}/config.json": gpt2(layers).to_json_string().encode()
        for revision, layers in (("main", 1), ("refs%2Fpr%2F2", 2))
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            config = configs.get(self.path, b"")
            is_known = bool(config)
            missing = NO_REVISION if self.path.startswith("/tiny/gpt2/") else NOT_FOUND
            self.send_response(200 if is_known else 404)
            self.send_header("Content-Length", str(len(config)))
            self.send_header("ETag", f'"{hashlib.sha1(config).hexdigest()}"')
            self.send_header(
                *(("X-Repo-Commit", hashlib.sha1(config).hexdigest()) if is_known else missing)
            )
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(configs.get(self.path, b""))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "no_proxy": "127.0.0.1",
            "SHARDWRIGHT_CACHE": str(tmp_path / "cache"),
        }
        server.shutdown()


def test_later_commands_work_on_the_plan_of_a_named_model(hub, tmp_path):
    (work := tmp_path / "work").mkdir()
    how = {"env": hub, "cwd": work}
    job = f"plan {SIZES} --train hf:tiny/gpt2 --cluster cpu:2 -o plan.json"
    assert attempt(*SHARDWRIGHT, job, "--memory 1KiB", **how).returncode == 1
    assert list(work.iterdir()) == []
    figures = json.loads(output(*SHARDWRIGHT, job, "--json", **how))
    assert figures["parameters"] == transformers.GPT2LMHeadModel(gpt2(1)).num_parameters()
    assert "Verified" in output(*SHARDWRIGHT, "verify hf:tiny/gpt2 --plan plan.json", **how)
    (entry,) = (tmp_path / "cache").glob("*.model")
    entry.unlink()
    assert "c_attn" in output(*SHARDWRIGHT, "explain plan.json", **how)
    assert "batch=8" in output(*SHARDWRIGHT, "price plan.json --dim batch=8", **how)


def test_a_wrong_name_flag_or_configuration_gets_one_line(hub, tmp_path):
    def refusal(*words):
        return complaint(*SHARDWRIGHT, "plan --cluster cpu:2", *words, status=2, env=hub)

    assert "hf:tiny/gtp2: Hugging Face has no such model" in refusal("hf:tiny/gtp2")
    assert "no such model" in refusal("hf:a/b/c")
    assert "did you mean --train?" in refusal("hf:tiny/gpt2 --trian")
    (tmp_path / "config.json").write_text('{"model_type": "absent"}')
    with pytest.raises(shardwright.InputError, match=r"cannot build a model[^\n]+absent[^\n]+$"):
        shardwright.plan(tmp_path, cluster="cpu:2")


def test_a_name_may_have_a_revision(hub):
    job = f"plan {SIZES} --cluster cpu:1 --json"
    figures = json.loads(output(*SHARDWRIGHT, job, "hf:tiny/gpt2@refs/pr/2", env=hub))
    assert figures["parameters"] == transformers.GPT2LMHeadModel(gpt2(2)).num_parameters()
    assert figures["warnings"] == []
    refusal = complaint(*SHARDWRIGHT, job, "hf:tiny/gpt2@v9", status=2, env=hub)
    assert "no branch, tag or commit 'v9'" in refusal


def test_settings_that_are_not_read_are_warnings_of_the_saved_plan(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_CACHE", str(tmp_path / "cache"))
    sizes = {"hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 31}
    unread = {"quantization_config": {"quant_method": "awq", "bits": 3}, "num_hiden_layers": 3}
    both_ways = {"sliding_window": 8, "is_causal": False}
    config = {"model_type": "mistral", "head_dim": 2, **both_ways, **sizes, **unread}
    (tmp_path / "config.json").write_text(json.dumps(config))
    plan = shardwright.plan(tmp_path, cluster="cpu:1", dim={"batch": 1, "sequence": 8})
    quantised, misspelt = plan.warnings
    assert "quantization_config was not read (3 bits)" in quantised and "unquantised" in quantised
    assert "not read: num_hiden_layers." in misspelt
    cached = shardwright.plan(tmp_path, cluster="cpu:1", dim={"batch": 1, "sequence": 8})
    assert cached.warnings == plan.warnings
    plan.save(tmp_path / "plan.json")
    longer = shardwright.load(tmp_path / "plan.json", dim={"sequence": 9})
    (window,) = set(longer.warnings) - set(plan.warnings)
    assert "sliding_window=8 is estimated as full attention" in window


def test_a_tower_that_text_does_not_reach_is_a_warning():
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**sizes),
        text_config=transformers.LlamaConfig(**sizes),
    )
    with torch.device("meta"):
        model = transformers.LlavaForConditionalGeneration(config)
    served = shardwright.serve(model, cluster="cpu:1", dim={"batch": 1, "sequence": 8})
    assert any("without what vision_config" in warning for warning in served.warnings)


def test_a_window_that_no_layer_has_is_no_warning():
    config = transformers.Qwen2Config(
        num_hidden_layers=1, sliding_window=8, n_ctx=9, pad_token_id=0
    )
    with torch.device("meta"):
        assert _settings.warnings(transformers.Qwen2ForCausalLM(config)) == {}
