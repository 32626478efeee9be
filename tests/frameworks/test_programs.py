"""A torch.export program is a model: `run` gives PyTorch's outputs and gradients."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import pytest
import torch
import transformers
from installed import SHARDWRIGHT, complaint, output
from onnx import numpy_helper
from torch import Tensor, nn
from torch.export import Dim, export
from torch.nn import functional as F

import shardwright
from shardwright import _attention, _models, _native

COMMAND = _native.find("shardwright")
Body = Callable[[Any, Tensor, Tensor], Any]


class Model(nn.Module):
    """`body` gets the module, a trained tensor [batch, 4, 6], and indices [batch, 4] below 4."""

    def __init__(self, body: Body) -> None:
        super().__init__()
        self.body = body
        self.first, self.second, self.tied = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 6)
        self.tied.weight = self.second.weight
        self.tied.bias.requires_grad_(False)
        self.table = nn.Embedding(4, 6, padding_idx=1)
        self.gain, self.filter = nn.Parameter(torch.randn(4)), nn.Parameter(torch.randn(4, 2, 3))
        self.register_buffer("spread", torch.rand(4) + 1)
        self.turns = torch.randn(5, dtype=torch.complex64)

    def forward(self, x: Tensor, ids: Tensor) -> Tensor:
        return torch.cat([part.flatten().float() for part in self.body(self, self.first(x), ids)])


def functions(m: Any, h: Tensor, ids: Tensor) -> Any:
    small, positive = h.tanh() / 2, h.abs() + 1.5
    of_any = (
        "atan asinh ceil cos cosh erf erfc exp exp2 expm1 floor neg round sigmoid sign sin sinh"
    )
    activations = "elu gelu hardswish hardtanh leaky_relu logsigmoid mish relu silu softplus"
    yield from (getattr(torch, name)(h) for name in [*of_any.split(), "trunc", "square"])
    yield from (getattr(F, name)(h) for name in activations.split())
    yield from (getattr(torch, name)(small) for name in "acos asin atanh erfinv log1p tan".split())
    for name in "acosh lgamma log log2 log10 reciprocal rsqrt sqrt".split():
        yield getattr(torch, name)(positive)
    for name in "atan2 div fmod maximum minimum mul remainder eq ne lt le gt ge".split():
        yield getattr(torch, name)(h, positive - 2)
    yield from (F.gelu(h, approximate="tanh"), F.softplus(h, 2, 1), positive**h, 2**h, 3 - h)
    yield from (h.sub(small, alpha=3), torch.rsub(h, small, alpha=2), h.isnan(), h.isinf())
    yield from (h.clamp(-0.2, 0.3), h.clamp_min(0), h.clamp_max(small), ids.clamp(1, 2))
    yield from (h.masked_fill(h > 0, 2), torch.where(h < 0, h, 0.5), h.lerp(small, 0.3))


def integers(m: Any, h: Tensor, ids: Tensor) -> Any:
    a, b = ids > 1, ids < 2.5
    yield from (h, (ids - 2) // 3, (ids - 2) % 3, ids / 3, (ids - 2).div(3, rounding_mode="trunc"))
    yield from (a & b, a | b, a ^ b, ~a, a + b, a * b, ids & 2, ids | 1, ~ids, ids > h[..., 0])
    yield from (h.logical_and(ids[..., None]), a.logical_or(b), a.logical_xor(b), ids.logical_not())
    yield from (torch.arange(1, h.shape[0] * 3, 2), h.new_full((2,), h.shape[0] / 2), h.long())
    yield from (torch.ones_like(h), h.new_zeros(3), F.one_hot(ids, 4), torch.eye(3), a.sum(1))


def views(m: Any, h: Tensor, ids: Tensor) -> Any:
    yield from (h.permute(2, 0, 1), h.mT, h[0].t(), h[:, -3:, 1::2], h[:, -1], h.flip(0, 2))
    yield from (*h.split(4, -1), *h.unbind(1), *h.chunk(2, 1), h.roll(2, 2), h.repeat(2, 1, 1, 2))
    yield from (torch.stack([h, -h], 2), torch.cat([h, h[:, :0], ids[..., None].expand_as(h)], 1))
    yield from (F.pad(h, (1, -2, 2, 0), value=3), h.tril(1), h.triu(-1), h.diff(dim=1))
    yield from (h.repeat_interleave(2, 1), h.unflatten(2, (2, 3)).movedim(1, 3), h.narrow(2, 1, 3))


def indexing(m: Any, h: Tensor, ids: Tensor) -> Any:
    rows, some, wide = torch.arange(h.shape[0])[:, None], torch.tensor([2, 0]), ids[..., None]
    cube = h.unflatten(2, (2, 3))
    yield from (m.table(ids), h[rows, ids], h[:, ids], h[:, ids, ids], cube[:, ids, :, ids % 3])
    yield from (h.index_select(2, some), h.gather(2, wide), h.scatter(2, wide, h[..., :1] * 2))
    yield from (
        h.scatter(2, wide, 5),
        h.scatter_add(1, wide, h[..., :1]),
        h.index_add(1, ids[0], h),
    )
    yield from (
        h.scatter_reduce(1, wide, h[..., :1], "sum"),
        h.index_put((rows, ids), h, accumulate=True),
    )
    yield from (h.unfold(1, 3, 1), h.unfold(2, 2, 3))
    four = torch.arange(4)
    yield from (h[..., 0][rows, four], h[0, :, :4][four, four[:, None]], h[0, :, :4][four, four])
    together, apart, masked = h.clone(), cube.clone(), h.clone()
    together[:, some, some] = m.gain[:2]
    apart[:, some, :, some] = h[:, 0, :2]
    masked[ids > 1] = 7
    yield from (together, apart, masked)


def reductions(m: Any, h: Tensor, ids: Tensor) -> Any:
    yield from (h.sum(), h.sum((0, 2), keepdim=True), h.mean(), h.mean(1), h.prod(2), h.max())
    yield from (h.amax(1), h.amin((1, 2)), h.min(), (h > 0).any(1), (h > -1).all(2), h.cumsum(1))
    yield from (h.var(1), *torch.var_mean(h, 2, correction=0), h.std(2), h.logsumexp(1))
    yield from (h.norm(dim=1), h.norm(1, dim=2), F.normalize(h.relu(), dim=1), h.argmax())
    yield from (*h.topk(2, 1), *h.topk(2, largest=False), *h.sort(1, True), *h.max(1), *h.min(2))
    yield from (h.detach().histc(5, -0.5, 1), ids.float().histc(2, 1, 3))
    yield from (h.argmin(1, keepdim=True), ids.argsort(stable=True))
    yield (h * (ids > 1)[..., None]).norm(dim=2)  # of zeros too
    rising = ids.cummax(1)[0]
    yield from (rising, *(torch.searchsorted(rising, ids, right=right) for right in (False, True)))
    yield torch.searchsorted(rising[0], ids, side="right")


def layers(m: Any, h: Tensor, ids: Tensor) -> Any:
    image, bias = h.unflatten(2, (2, 3)), m.second.bias
    yield from (m.tied(m.second(h)), h @ h.mT, torch.einsum("bik,bjk->bji", h, -h), h @ bias)
    yield torch.baddbmm(m.gain, h, h.mT, beta=2, alpha=3)
    yield from (h.softmax(1), h.log_softmax(2), F.layer_norm(h, (6,), bias, -bias))
    yield from (F.rms_norm(h, (4, 6)), F.group_norm(h, 2, m.gain), F.instance_norm(h, bias=m.gain))
    yield from (
        F.batch_norm(h, -m.spread, m.spread, m.gain),
        F.batch_norm(h, None, None, m.gain, training=True),
    )
    yield from (F.conv1d(h, m.filter, m.gain, 2, 2, 2, 2), F.conv1d(h[0, :2], m.filter))
    yield F.conv_transpose1d(h, m.filter, None, 2, 1, 1)
    yield from (F.conv2d(image, m.filter[:, :, None], padding=(0, 1), groups=2), F.max_pool1d(h, 2))
    yield from (F.max_pool2d(image, 2, ceil_mode=True), F.avg_pool2d(image, 2, 1, 1))
    yield from (F.avg_pool1d(h, 3, 2, 1, True, False), F.adaptive_avg_pool2d(image, 1))


def attention(m: Any, h: Tensor, ids: Tensor) -> Any:
    attend, q = F.scaled_dot_product_attention, h.unflatten(2, (3, 2))
    yield attend(q, q[:, :2].cos(), q[:, 2:], is_causal=True, enable_gqa=True)
    yield attend(h, h.sin(), h[..., :3], (ids > 0)[:, None] | torch.eye(4, dtype=torch.bool))
    yield attend(h[:, :2], h, -h, m.gain[None], scale=0.7, is_causal=False)
    yield attend(h[:, :2], h, -h, is_causal=True)
    own = _attention.attention if torch.compiler.is_exporting() else _attention.with_stored_scores
    yield own(q, q[:, :2].cos(), q[:, 2:], None, m.gain, 0.6, True, 2, 0, 1.5)
    yield own(q, q.sin(), -q, m.gain[:3], None, 0.6, True, 0, 2, 0.0)


def losses(m: Any, h: Tensor, ids: Tensor) -> Any:
    yield F.cross_entropy(h.flatten(0, 1), ids.flatten(), ignore_index=2)
    yield F.cross_entropy(h.mT[:, :4], ids, m.spread, reduction="none", label_smoothing=0.1)
    yield from (F.mse_loss(h, h.cos()), F.binary_cross_entropy_with_logits(h, h.detach().sigmoid()))


def stopped(m: Any, h: Tensor, ids: Tensor) -> Any:
    with torch.no_grad():
        teacher = m.second(h.to(h.dtype).contiguous()).softmax(-1)  # these two return h itself
    return teacher * h, h + (h.round() - h).detach(), m.tied(h.detach()), teacher


def in_place(m: Any, h: Tensor, ids: Tensor) -> Any:
    y = h * 2
    view, copy = y.mT[:, 1], y.mT.reshape(-1, 24)
    y[:, 1:3] += h[:, :2]
    y[:, 0, ::2] = m.gain[:3]
    y.permute(2, 0, 1)[5].zero_()
    y.view(-1, 24)[:, 7].fill_(3)
    copy += 1
    return y, view, copy, F.relu(h + 1, inplace=True), (h + 1).masked_fill_(h > 0, 0)


def rotations(m: Any, h: Tensor, ids: Tensor) -> Any:
    z = torch.view_as_complex(h.unflatten(2, (3, 2)))
    turn = torch.polar(m.spread, m.gain)[None, :, None].to(torch.complex64)
    both = torch.cat([z * turn, 2 * z * m.turns.view(1, -1, 1)[:, :4]], -1)
    return torch.view_as_real(both), (z * h[..., :3] * 1j).imag, z.mT.real


def examples(batch: int) -> tuple[Tensor, Tensor]:
    return torch.randn(batch, 4, 6), torch.randint(4, (batch, 4))


def traced(body: Body, batch: Any = Dim.DYNAMIC, of_ids: Any = None) -> tuple[Model, Any]:
    torch.manual_seed(0)
    model = Model(body)
    return model, export(model, examples(6), dynamic_shapes=({0: batch}, {0: of_ids}))


def feed(folder: Path, inputs: tuple[Tensor, ...]) -> tuple[Any, ...]:
    for number, tensor in enumerate(inputs):
        onnx.save_tensor(numpy_helper.from_array(tensor.numpy()), folder / f"input_{number}.pb")
    return "--inputs", folder, "--outputs", folder / "out"


def results(folder: Path, kind: str) -> dict[str, Tensor]:
    tensors = map(onnx.load_tensor, sorted(folder.glob(f"out/{kind}_*.pb")))
    return {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in tensors}


def check_gradients(folder: Path, model: nn.Module) -> None:
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    wanted = {
        name: torch.zeros_like(p) if p.grad is None else p.grad for name, p in trained.items()
    }
    torch.testing.assert_close(results(folder, "grad"), wanted, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        functions,
        integers,
        views,
        indexing,
        reductions,
        layers,
        attention,
        losses,
        stopped,
        in_place,
        rotations,
    ],
)
def test_a_run_at_other_sizes_matches_pytorch(body: Body, tmp_path: Path) -> None:
    model, program = traced(body, of_ids=Dim.DYNAMIC)
    file, inputs = _models.as_file(program, with_weights=True), examples(3)
    output(COMMAND, "run", file.path, "--train", *feed(tmp_path, inputs))
    wanted = model(*inputs)
    (wanted.square().mean() / 2).backward()
    (found,) = results(tmp_path, "output").values()
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-5)
    check_gradients(tmp_path, model)


def test_a_saved_decoder_is_planned_reopened_and_run_on_ranks(tmp_path: Path) -> None:
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "vocab_size": 20}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes, **heads, tie_word_embeddings=True, use_cache=False)
    model, ids = transformers.LlamaForCausalLM(config), torch.randint(20, (4, 6))
    free = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    program = export(model, (ids[:3, :5].clone(),), dynamic_shapes=(free,))
    torch.export.save(program, saved := tmp_path / "llama.pt2")
    job = "--cluster cpu:2 --dim batch=4 --dim sequence=6 --train --loss cross-entropy"
    plan = tmp_path / "plan.json"
    figures = json.loads(
        output(*SHARDWRIGHT, "plan", saved, job, "--search random --json -o", plan)
    )
    assert (figures["parameters"], figures["warnings"]) == (model.num_parameters(), [])
    assert (
        json.loads(output(COMMAND, "price --json", plan))["step_time_s"] == figures["step_time_s"]
    )
    reopened = shardwright.load(plan, program)
    assert "attention" in reopened.explain("model.layers.0.self_attn")
    reopened.verify()
    shardwright.serve(program, cluster="h100:1", dim={"sequence": 8}, generate=2)  # it is causal
    assert "pip install" in complaint(
        COMMAND, "export --to onnx -o", tmp_path / "x", plan, status=2
    )
    output(*SHARDWRIGHT, "run", saved, "--plan", plan, *feed(tmp_path, (ids, ids.flip(0))))
    logits = model(ids).logits
    F.cross_entropy(logits.flatten(0, 1), ids.flip(0).flatten()).backward()
    torch.testing.assert_close(results(tmp_path, "output"), {"logits": logits})
    check_gradients(tmp_path, model)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_ties_and_frozen_parameters_outlast_saving(device: str, tmp_path: Path) -> None:
    with torch.device(device):
        model = Model(lambda m, h, ids: [m.tied(m.second(h))])
        torch.export.save(export(model, examples(2)), saved := tmp_path / "tied.pt2")
    plan = shardwright.plan(saved, cluster="cpu:2", train=True)
    assert plan.parameters == sum(p.numel() for p in model.parameters())
    plan.save(tmp_path / "plan.json")
    assert shardwright.load(tmp_path / "plan.json").step_time_s == plan.step_time_s


def test_a_custom_operator_is_replicated_without_its_code(tmp_path: Path) -> None:
    with torch.library._scoped_library("mine", "FRAGMENT") as library:
        library.define("twist(Tensor x, int[] by, float scale) -> Tensor")
        library.impl("twist", lambda x, by, scale: x.clone(), "CompositeExplicitAutograd")
        _, program = traced(lambda m, h, ids: [torch.ops.mine.twist(h, [1, 2], 0.5)])
        torch.export.save(program, saved := tmp_path / "custom.pt2")
    assert not hasattr(torch.ops.mine, "twist")
    plan = shardwright.plan(saved, cluster="cpu:2", dim={"batch": 4})
    assert plan.unruled_nodes == ["twist"]
    assert "mine::twist" in plan.warnings[0]


def test_dropout_follows_the_traced_mode(tmp_path: Path) -> None:
    _, program = traced(
        lambda m, h, ids: [F.dropout(h * 0 + 3, 0.25), F.dropout(h * 0, 0.5, False) + 5]
    )
    file = _models.as_file(program, with_weights=True)
    output(COMMAND, "run", file.path, *feed(tmp_path, (examples(200)[0], examples(6)[1])))
    dropped, kept = next(iter(results(tmp_path, "output").values())).chunk(2)
    assert (dropped.unique().tolist(), kept.unique().tolist()) == ([0, 4], [5])
    assert abs(dropped.mean() - 3) < 0.1
    _, program = traced(lambda m, h, ids: [F.scaled_dot_product_attention(h, h, h, dropout_p=0.1)])
    assert "dropout" in shardwright.plan(program, cluster="cpu:2", dim={"batch": 2}).warnings[0]


@pytest.mark.parametrize(
    ("body", "batch", "good", "bad"),
    [
        (lambda m, h, ids: [h], Dim("n", max=8), 8, 9),
        (lambda m, h, ids: [h], 2 * Dim("n"), 4, 5),
        (lambda m, h, ids: [h if h.shape[0] > 4 else -h], Dim.DYNAMIC, 5, 4),
        (lambda m, h, ids: [h if h.shape[0] % 3 == 0 else -h], Dim.DYNAMIC, 9, 4),
    ],
)
def test_sizes_that_the_trace_does_not_hold_for_are_refused(
    body: Body, batch: Any, good: int, bad: int, tmp_path: Path
) -> None:
    torch.export.save(traced(body, batch)[1], saved := tmp_path / "guarded.pt2")
    assert shardwright.plan(saved, cluster="cpu:2", dim={"batch": good}).warnings == []
    with pytest.raises(shardwright.InputError, match="traced for sizes with"):
        shardwright.plan(saved, cluster="cpu:2", dim={"batch": bad})


def test_what_cannot_be_read_is_refused(tmp_path: Path) -> None:
    with pytest.raises(shardwright.InputError, match="node 'index'.* depends on data"):
        shardwright.plan(traced(lambda m, h, ids: [h[h > 0]])[1], cluster="cpu:2")
    (text := tmp_path / "text.pt2").write_text("no archive")
    with pytest.raises(shardwright.InputError, match="not a program"):
        shardwright.plan(text, cluster="cpu:2")
    assert "pip install" in complaint(COMMAND, "plan --cluster cpu:2", text, status=2)
    file, inputs = _models.as_file(traced(stopped)[1]), feed(tmp_path, examples(6))
    assert "not in the model" in complaint(COMMAND, "run", file.path, *inputs, status=2)
    assert "ONNX" in complaint(COMMAND, "run --train --steps 2", file.path, *inputs, status=2)
    whole = file.path.read_bytes()
    for size in (0, 10, 30, len(whole) // 2):
        file.path.write_bytes(whole[:size])
        complaint(COMMAND, "plan --cluster cpu:2 --dim batch=2", file.path, status=2)
