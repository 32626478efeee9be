"""Models and uses that a split can get silently wrong. Each check runs in every process of
torch_worker.py, and asserts against the unsplit model."""

import copy
import warnings
from collections.abc import Callable
from typing import NamedTuple

import pytest
import small_models
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from torch import nn
from torch.distributed.checkpoint import state_dict as states
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import shardwright
import shardwright.torch as st


class Rounded(nn.Linear):
    def forward(self, x):
        return functional.linear(
            x, self.weight.round() if self.training else self.weight, self.bias
        )


class Stack(nn.Module):
    def __init__(self, layer=lambda: nn.Linear(16, 16), step=lambda layer, x: layer(x)):
        super().__init__()
        self.layers = nn.ModuleList(layer() for _ in range(2))
        self.head, self.step = nn.Linear(16, 10), step

    def forward(self, x):
        for layer in self.layers:
            x = self.step(layer, x)
        return self.head(x)


class Positioned(Stack):
    def forward(self, x, positions):
        return super().forward(positions + x)


TOYS = {
    "stack": Stack,
    "relu": lambda: Stack(step=lambda layer, x: layer(x).relu()),
    "residual": lambda: Stack(step=lambda layer, x: x + layer(x)),
    "normed": lambda: Stack(lambda: nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(8))),
    "rounded": lambda: Stack(lambda: Rounded(16, 16)),
    "positioned": Positioned,
    "mixed": lambda: nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 16)),
}


def build(name):
    torch.manual_seed(0)
    return TOYS[name]() if name in TOYS else small_models.build(name)


def batch(name):
    """The first two samples have no counted label, and the next two have one each."""
    inputs, labels = small_models.batch()
    if name in TOYS:
        x = torch.randn(9, 8, 16, generator=torch.Generator().manual_seed(2))
        inputs, labels = (x[:8], x[8]) if name == "positioned" else (x[:8],), labels[:, :8] % 10
    labels[:2], labels[2:4, 1:] = -100, -100
    return inputs, labels


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def backward(model, name, loss_fn=small_models.cross_entropy):
    inputs, labels = batch(name)
    model.zero_grad()
    loss = loss_fn(model(*inputs) if name in TOYS else model(**inputs), labels)
    loss.backward()
    return loss.detach()


def step(model, name, loss_fn=small_models.cross_entropy):
    return st.train_step(model, loss_fn, *batch(name))


def assert_same_gradients(model, right):
    for name, parameter in model.named_parameters():
        assert_close(whole(parameter.grad), right.get_parameter(name).grad, rtol=1e-3, atol=1e-5)


def trains_and_clips(name, plan):
    model, right = st.parallelize(build(name), plan), build(name)
    assert_close(step(model, name), backward(right, name))
    assert_same_gradients(model, right)
    norm = nn.utils.clip_grad_norm_(right.parameters(), 0.1)
    assert norm > 0.1
    assert_close(st.clip_grad_norm_(model, 0.1), norm, rtol=1e-4, atol=0)
    assert_same_gradients(model, right)


def counts_the_labels_of_its_own_loss(name, plan):
    model, right = st.parallelize(build(name), plan), build(name)
    inputs, labels = batch(name)
    loss = right(**inputs, labels=labels).loss
    loss.backward()
    found = st.train_step(model, lambda output, _: output.loss, inputs | {"labels": labels})
    assert_close(found, loss.detach())
    assert_same_gradients(model, right)


def is_refused(words):
    def check(name, plan):
        with pytest.raises(shardwright.InputError, match=words):
            step(st.parallelize(build(name), plan), name)

    return check


def moves_statistics_once(name, _):
    model, right = build(name), build(name)
    mesh = st.device_mesh(pp=1, dp=1, fsdp=1, tp=2)
    parallel = st.Parallel(model, mesh, {}, microbatches=1, zero=0)
    parallel.checkpoint(["layers.0"])
    parallel.checkpoint(["layers.1"], selective=True)
    assert_close(step(parallel.finish(), name), backward(right, name))
    assert_close(dict(model.named_buffers()), dict(right.named_buffers()))


def starts_on_meta(name, plan):
    right = build(name)
    with torch.device("meta"):
        model = type(right)(right.config)
        model.register_buffer("unknown", torch.ones(3), persistent=False)
    model.register_buffer("known", torch.ones(3), persistent=False)
    st.parallelize(model, plan).to_empty(device="cpu")
    weights = right.state_dict()
    model.load_state_dict(
        {
            key: distribute_tensor(
                weights[key], own.device_mesh, own.placements, src_data_rank=None
            )
            for key, own in model.state_dict().items()
        }
    )
    with pytest.raises(shardwright.InputError, match="the buffer unknown has no values"):
        step(model, name)
    model.unknown.fill_(1)
    assert_close(step(model, name), backward(right, name))
    assert model.known.tolist() == [1, 1, 1]


class Reductions(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if "reduce_scatter" in str(func):
            self.dtypes.add(args[0].dtype)
        return func(*args, **kwargs or {})


def keeps_master_weights(name, plan):
    """The steps are far below what bf16 can add to these weights."""
    model, right = st.parallelize(build(name).bfloat16(), plan), build(name).bfloat16()
    before = whole(model.lm_head.weight).clone()

    def widened(output, labels):
        return small_models.cross_entropy(output.logits.float(), labels)

    with Reductions() as seen:
        assert_close(step(model, name, widened), backward(right, name, widened), rtol=0.01, atol=0)
    found, wanted = whole(model.lm_head.weight.grad), right.lm_head.weight.grad.float()
    assert (found - wanted).norm() < 0.03 * wanted.norm()
    torch.optim.AdamW(model.parameters(), lr=1e-5).step()
    assert (whole(model.lm_head.weight) != before).float().mean() > 0.99
    assert seen.dtypes == {torch.bfloat16}


def resumes(name, plan, other):
    """Three steps: one under each plan, and one more under the first, through checkpoints."""
    right = build(name)
    optimizer = torch.optim.AdamW(right.parameters(), lr=0.01, betas=(0.8, 0.9), eps=1e-4)
    settings = {key: optimizer.defaults[key] for key in ("lr", "betas", "eps")}
    for turn, each in enumerate([plan, other, plan]):
        backward(right, name)
        optimizer.step()
        model = st.parallelize(build(name), each)
        own = torch.optim.AdamW(model.parameters(), **{} if turn else settings)
        if turn:
            st.load_checkpoint(f"{plan}.{turn - 1}", model, own)
        step(model, name)
        own.step()
        st.save_checkpoint(f"{plan}.{turn}", model, own)
        assert own.param_groups[0]["fused"]
    wanted = {} if dist.get_rank() else right.state_dict()
    assert_close(st.full_state_dict(model), wanted, rtol=0, atol=2e-4)
    with pytest.raises(shardwright.InputError, match="only its own stage"):
        model.save_pretrained(f"{plan}.half")
    with pytest.warns(UserWarning, match="only this stage"):
        model.state_dict()


def saves_fused_weights_with_pytorch(name, plan):
    model, right = st.parallelize(build(name), plan), build(name)
    assert any("Strided" in repr(p.placements) for p in model.parameters())
    dcp.save(states.get_model_state_dict(model), checkpoint_id=f"{plan}.saved")
    stored = {key: torch.empty_like(value) for key, value in right.state_dict().items()}
    with warnings.catch_warnings(action="ignore"):
        dcp.load(stored, checkpoint_id=f"{plan}.saved", no_dist=True)
    assert_close(stored, right.state_dict())

    doubled = {key: 2 * value for key, value in stored.items()}
    if dist.get_world_size() == 2:  # PyTorch cannot scatter 101 rows over two axes
        options = states.StateDictOptions(full_state_dict=True)
        states.set_model_state_dict(model, dict(doubled), options=options)
        assert_close({key: whole(value) for key, value in model.named_parameters()}, doubled)

    dcp.load(state := model.state_dict(), checkpoint_id=f"{plan}.saved")
    with pytest.raises(shardwright.InputError, match="pass that dictionary to load_state_dict"):
        step(model, name)
    model.load_state_dict(state)
    assert_close(step(model, name), backward(right, name))


def drops_out(name, plan, recomputing):
    """Shards drop different elements, and recomputation the same ones again."""
    gradients, masks = [], []
    for each in (recomputing, plan):
        config = copy.deepcopy(build(name).config)
        config.resid_pdrop = config.attn_pdrop = 0.5
        torch.manual_seed(0)
        model = st.parallelize(transformers.GPT2LMHeadModel(config), each)
        for block in model.transformer.h:
            block.mlp.dropout.register_forward_hook(lambda _, __, x: masks.append(x.detach() == 0))
        assert step(model, name).isfinite()
        gradients.append({key: whole(p.grad) for key, p in model.named_parameters()})
    assert_close(*gradients)
    assert masks[-1].placements[0].is_shard()
    halves = whole(masks[-1]).chunk(2, dim=1)
    assert 0.4 < (halves[0] != halves[1]).float().mean() < 0.6


class Fault(NamedTuple):
    check: Callable
    model: str
    recipes: list[str]
    processes: int = 2
    planned: str | None = None  # the model that was planned, if its file would be the same
    dtype: str | None = None


PIPELINE, SPLIT = "pp=2,microbatch=2", "tp=2,sp=1"
BOTH = f"{PIPELINE},{SPLIT},recompute="
FAULTS = {
    "padded labels": Fault(trains_and_clips, "stack", ["dp=2,zero=3,microbatch=2"]),
    "padded labels, split scores": Fault(trains_and_clips, "llama", [SPLIT + ",microbatch=2"]),
    "a model's own loss": Fault(counts_the_labels_of_its_own_loss, "llama", ["dp=2,microbatch=2"]),
    "a tie across stages": Fault(trains_and_clips, "gpt2", ["dp=2,zero=1," + PIPELINE], 4),
    "code between layers": Fault(trains_and_clips, "relu", [PIPELINE]),
    "an input without a batch": Fault(trains_and_clips, "positioned", ["dp=2,microbatch=1"]),
    "layers of different kinds": Fault(trains_and_clips, "mixed", ["dp=2,zero=0"]),
    "a subclass": Fault(is_refused("does more than a linear"), "rounded", [SPLIT], planned="stack"),
    "batch norm": Fault(is_refused("2 micro-batches"), "normed", ["dp=2,microbatch=2"]),
    "running statistics": Fault(moves_statistics_once, "normed", ["dp=2"]),
    "the meta device": Fault(starts_on_meta, "llama", [SPLIT]),
    "master weights": Fault(keeps_master_weights, "llama", ["dp=2,zero=3"], dtype="bf16"),
    "resuming": Fault(resumes, "gpt2", [PIPELINE, SPLIT]),
    "fused weights": Fault(saves_fused_weights_with_pytorch, "homemade", [SPLIT]),
    "fused weights, two axes": Fault(
        saves_fused_weights_with_pytorch, "homemade", ["dp=2,zero=3," + SPLIT], 4
    ),
    "dropout": Fault(drops_out, "gpt2", [BOTH + "none", BOTH + "full"], 4),
}
