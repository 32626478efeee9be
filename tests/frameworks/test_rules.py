"""A custom operator takes its rule from Python, and a custom backward is a warning."""

import re

import pytest
import torch
from test_modules import TRAINING, check_step
from torch import Tensor, nn

import shardwright
from shardwright import _models, _rules

JOB = {"cluster": "h100:4", "train": True, "dtype": "bf16"}


def product(x: Tensor, weight: Tensor, scale: float) -> Tensor:
    return x @ weight.mT * scale


def parts(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.softmax(-1), x.amax(-1)


custom_product = torch.library.custom_op("ruled::product", product, mutates_args=())
custom_parts = torch.library.custom_op("ruled::parts", parts, mutates_args=())
custom_product.register_fake(product)
custom_parts.register_fake(parts)


class Model(nn.Linear):
    def __init__(self, body, width=4096, device="meta"):
        super().__init__(width, width, bias=False, device=device)
        self.body = body

    def forward(self, x):
        return self.body(x, self.weight)


@pytest.fixture(autouse=True)
def no_rules(monkeypatch):
    monkeypatch.setattr(_rules, "RULES", {})


def plan_of(body, **more):
    return shardwright.plan(Model(body), torch.empty(8, 512, 4096, device="meta"), **JOB | more)


@pytest.mark.parametrize(("layout", "train"), [("_,_", True), ("tp,_", True), ("_,tp", False)])
def test_an_equation_is_split_and_priced_as_the_same_product(layout, train):
    pinned = {"mesh": "tp=4", "pin": {"weight": layout}, "train": train}
    wanted = plan_of(nn.functional.linear, **pinned)
    shardwright.add_rule(custom_product, "...k,nk->...n")
    found = plan_of(lambda x, weight: custom_product(x, weight, 1), **pinned)
    assert (found.warnings, found.unruled_nodes) == ([], [])
    assert (found.flops, found.comm_bytes) == (wanted.flops, wanted.comm_bytes)
    assert found.step_time_s == pytest.approx(wanted.step_time_s, rel=0.2)
    with pytest.raises(shardwright.InputError, match="only an equation"):
        found.verify()


def test_a_capital_is_never_split():
    def body(x, weight):
        shares, largest = custom_parts(x @ weight)
        return shares * largest[..., None]

    assert len(plan_of(body).unruled_nodes) == 2
    shardwright.add_rule("ruled::parts", "bsD->bsD,bs")
    assert plan_of(body, recipe="dp=4,microbatch=1").warnings == []
    for seed in range(8):
        text = plan_of(body, search="random", seed=seed).explain("parts*")
        read = re.findall(r"ruled::parts.*\n +(\S+)", text)
        assert len(read) == 2 and all(layout.endswith(",_") for layout in read)


def test_a_function_also_runs(tmp_path):
    torch.manual_seed(0)
    model, x = Model(lambda x, w: custom_product(x, w, 0.5), 4, "cpu"), torch.randn(3, 4)
    shardwright.add_rule(torch.ops.ruled.product, product)
    file = _models.as_file(model, x, None, True, TRAINING)
    model.body = lambda x, weight: product(x, weight, 0.5)
    check_step(model, (x,), file, tmp_path)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("ab", "an equation like"),
        ("...k->...k", "has 2 tensors"),
        ("bk,nk->bn", "3 axes for 'bk'"),
        ("bsk,sk->bsk", "'sk' in its rule does not fit"),
        (lambda x, weight, scale: x[0], "a rule that gives"),
        (lambda x: x, "cannot be traced: .*positional"),
    ],
)
def test_a_wrong_rule_is_refused(rule, message):
    with pytest.raises(shardwright.InputError, match=message):
        shardwright.add_rule(torch.ops.ruled.product.default, rule)
        plan_of(lambda x, weight: custom_product(x, weight, 1))


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return gradient


class Rounding(nn.Linear):
    def forward(self, x):
        return Rounded.apply(super().forward(x)) * self.bias


def test_a_backward_that_is_not_seen_is_a_warning_in_training():
    model, x = Rounding(2, 2), torch.ones(2, 2)
    for source in (model, x), (torch.export.export(model, (x,)),):
        (warning,) = shardwright.plan(*source, cluster="cpu:1", train=True).warnings
        assert "backward method of Rounded" in warning
        assert shardwright.plan(*source, cluster="cpu:1").warnings == []
