"""What a real run needs of a plan's program, on gloo ranks, beside the same run in one process."""

import copy
import functools
import runpy
import sys
from pathlib import Path
from unittest import mock

import forked
import pytest
import torch
import torch.distributed as dist
import transformers
from test_any_plan import (
    BATCH,
    SEQUENCE,
    assert_alike,
    gradients,
    loss_of,
    pretrained,
    reference,
    tokens,
    two_steps,
    whole,
)
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import shardwright
import shardwright.torch as st
from shardwright import _models, _modules
from shardwright.torch._program import Runner

MODELS = {
    "llama": ("llama", {"num_hidden_layers": 4, "num_attention_heads": 4, "vocab_size": 40}),
    "tied": ("gpt2", {"num_attention_heads": 4}),
    "shallow": ("gpt2", {"num_hidden_layers": 1}),
    "dropout": ("gpt2", {"num_attention_heads": 4, "embd_pdrop": 0.3, "resid_pdrop": 0.3}),
    "attention": (
        "llama",
        {"num_hidden_layers": 1, "num_attention_heads": 4, "attention_dropout": 0.4},
    ),
    "experts": ("mixtral", {"num_attention_heads": 4}),
    "deep": ("mixtral", {"num_hidden_layers": 4, "tie_word_embeddings": True}),
}
PAIRED = "pp=2,dp=2,ep=2,zero=1,microbatch=1,interleave=2,schedule=dualpipe-v"
RECIPES = [
    "llama dp=4,zero=0,microbatch=1",
    "llama dp=4,zero=1,microbatch=3,recompute=selective",
    "llama dp=2,tp=2,zero=2,sp=1,microbatch=2,recompute=full",
    "llama dp=2,cp=2,zero=3,context=gather,microbatch=3",
    "llama cp=2,tp=2,zero=1,context=all-to-all",
    "llama pp=4,microbatch=2,interleave=1,schedule=1f1b",
    "llama pp=2,dp=2,zero=3,microbatch=2,schedule=gpipe",
    "llama pp=2,tp=2,sp=1,microbatch=3,interleave=2,recompute=full",
    "tied pp=2,dp=2,zero=1,microbatch=2",
    "experts dp=4,ep=2,zero=3,microbatch=1",
    "experts dp=2,tp=2,ep=2,etp=2,zero=1,recompute=full",
    "experts pp=2,dp=2,ep=2,microbatch=2",
    "llama pp=2,tp=2,sp=1,microbatch=3,interleave=2,recompute=selective,schedule=zero-bubble",
    f"deep {PAIRED}",
    "deep pp=2,dp=2,ep=2,zero=3,microbatch=2,interleave=2,recompute=full,schedule=zero-bubble-v",
]
MIXED, PIPELINED = "dp=2,tp=2,sp=1,zero=3,microbatch=3", "pp=2,dp=2,zero=1,microbatch=3"
RANKS, CASES = 4, {}


@functools.cache
def built(name):
    torch.manual_seed(0)
    model = pretrained(MODELS[name][0], **MODELS[name][1])
    return model, _models.as_file(model, purpose=_modules.Purpose(train=True))


def fresh(name="llama"):
    return copy.deepcopy(built(name)[0])


@functools.cache
def planned(recipe, name="llama", **more):
    job = {"cluster": f"cpu:{RANKS}", "train": True, "loss": "cross-entropy"} | more
    job |= {"time_limit": 0.01} if recipe else {}  # for the search that it is compared with
    sizes = {"batch": BATCH, "sequence": SEQUENCE}
    return shardwright.plan(built(name)[1].path, dim=sizes, recipe=recipe, **job)


def batch(seed=1):
    torch.manual_seed(seed)
    return tokens()


def case(function):
    CASES[function.__name__] = function
    return function


def plain_step(model, ids, labels):
    model.zero_grad()
    (loss := loss_of(model(ids), labels)).backward()
    return loss.detach()


def check_step(model, ids, labels, name="llama", tolerance=2e-4, **how):
    alone = fresh(name)
    wanted = {"loss": plain_step(alone, *how.pop("whole", (ids, labels)))}
    assert_alike({"loss": st.train_step(model, None, ids, labels, **how)}, wanted, tolerance)
    assert_alike(gradients(model), gradients(alone), tolerance)


class Traffic(TorchDispatchMode):
    """This rank's share of the bytes, as `comm_bytes` counts them."""

    sent = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        if func.namespace == "_c10d_functional" and name != "wait_tensor":
            group = dist.distributed_c10d._resolve_process_group(args[-1])
            size, own = group.size(), args[0] if isinstance(args[0], list) else [args[0]]
            whole_bytes = sum(x.nbytes for x in own)
            if name.startswith("all_to_all"):
                self.sent += whole_bytes * (1 - args[2][group.rank()] / max(sum(args[2]), 1))
            else:
                share = size if "gather" in name else 2 if "all_reduce" in name else 1
                self.sent += whole_bytes * share * (size - 1) / size
        elif func.namespace == "c10d" and name != "recv_":
            assert name == "send", name
            self.sent += args[0][0].nbytes
        return func(*args, **kwargs or {})


def check_recipe(name, recipe):
    plan, (ids, labels), traffic, run = planned(recipe, name), batch(), Traffic(), Runner.run
    model = st.parallelize(fresh(name), plan)
    step = functools.partial(st.train_step, model, loss_of, ids, labels)
    found = two_steps(model, step, functools.partial(st.clip_grad_norm_, model))
    for own, right in zip(found, reference(fresh(name), (ids,), labels), strict=True):
        assert_alike(own, right)

    def counted(*given, **named):
        with traffic:
            run(*given, **named)

    with mock.patch.object(Runner, "run", counted):
        step()
    dist.all_reduce(sent := torch.tensor(float(traffic.sent), dtype=torch.float64))
    # Which experts a token visits depends on the data, and the plan has the expected bytes.
    assert sent.item() == pytest.approx(plan.comm_bytes, rel=0.1 if "ep=" in recipe else 1e-9)


CASES |= {line: functools.partial(check_recipe, *line.split()) for line in RECIPES}


class Overlap(TorchDispatchMode):
    """Counts the all-to-alls, and those that are in flight while a product runs."""

    def __init__(self):
        super().__init__()
        self.started, self.flying, self.hidden = 0, {}, set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, result = func.overloadpacket.__name__, func(*args, **kwargs or {})
        if name == "all_to_all_single":
            self.started += 1
            self.flying[id(result)] = self.started
        elif name == "wait_tensor":
            self.flying.pop(id(args[0]), None)
        elif "mm" in name:
            self.hidden |= set(self.flying.values())
        return result


@case
def a_pair_computes_while_its_tokens_travel():
    plan, overlap = planned(f"{PAIRED},cuts=even", "deep"), Overlap()
    model = st.parallelize(fresh("deep"), plan)
    with overlap:
        st.train_step(model, None, *batch())
    # A chunk has one layer. Each of a pair's actions has two exchanges, and a weight pass one.
    actions = model._shardwright.planned.stage.actions
    pairs, chunks_run = sum(isinstance(own, list) for own in actions), 2 * plan.microbatches
    assert pairs and (overlap.started, len(overlap.hidden)) == (
        5 * chunks_run,
        4 * pairs + chunks_run,
    )
    with torch.no_grad():
        assert_alike(*({"logits": own(batch()[0]).logits} for own in (model, fresh("deep"))))


@case
def the_sequence_may_change_between_steps():
    for recipe in MIXED, PIPELINED:
        model, (ids, labels) = st.parallelize(fresh(), planned(recipe)), batch()
        for length in SEQUENCE, 7, 2, 7:
            check_step(model, ids[:, :length], labels[:, :length])


@case
def a_rank_may_read_only_its_samples():
    for recipe in MIXED, PIPELINED:
        model, (ids, labels) = st.parallelize(fresh(), planned(recipe)), batch()
        own = st.samples(model)
        assert len(own) == BATCH // 2
        check_step(model, ids[own], labels[own], local=True, whole=(ids, labels))


@case
def optimizers_and_schedulers_update_as_in_one_process():
    makers = [
        functools.partial(torch.optim.AdamW, eps=1e-3, fused=True),
        functools.partial(torch.optim.Adam, eps=1e-3, foreach=True, amsgrad=True),
        functools.partial(torch.optim.RMSprop, eps=1e-3, centered=True),
        torch.optim.Adafactor,
        lambda own, lr: torch.optim.Muon([p for p in own if p.ndim == 2], lr / 10),
    ]
    for number, make in enumerate(makers):
        alone, model = fresh(), st.parallelize(fresh(), planned((MIXED, PIPELINED)[number % 2]))
        for own, step in (alone, plain_step), (model, lambda m, *b: st.train_step(m, None, *b)):
            optimizer = make(own.parameters(), lr=0.003)
            scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
            for seed in range(2):
                step(own, *batch(seed))
                optimizer.step()
                scheduler.step()
        moved = [
            {name: whole(x) - fresh().state_dict()[name] for name, x in own.state_dict().items()}
            for own in (model, alone)
        ]
        assert_alike(*moved, tolerance=0.05 if number == 4 else 2e-3)  # Muon works in bfloat16


@case
def bfloat16_keeps_master_weights():
    model = st.parallelize(fresh().bfloat16(), planned(MIXED, dtype="bf16"))
    check_step(model, *batch(), tolerance=0.1)
    before = {name: whole(x).clone() for name, x in model.state_dict().items()}
    torch.optim.AdamW(model.parameters(), lr=1e-5).step()  # too little for bfloat16 to show
    for name, x in model.state_dict().items():
        assert x.dtype == torch.float32 and (whole(x) != before[name]).float().mean() > 0.5


@case
def every_plan_drops_the_same_elements():
    found = []
    for recipe in "dp=4,recompute=none", "tp=4,sp=0", "dp=2,tp=2,sp=1,recompute=full", PIPELINED:
        model = st.parallelize(fresh("dropout"), planned(recipe, "dropout"))
        ids, labels = batch()
        st.train_step(model, None, ids, labels)
        found.append({name: whole(x) for name, x in gradients(model).items()})
    st.train_step(model, None, ids, labels)
    plain_step(without := fresh("dropout").eval(), ids, labels)
    for other in model, without:
        with pytest.raises(AssertionError):
            assert_alike(gradients(other), found[0], tolerance=0.05)
    for other in found[1:]:
        assert_alike(other, found[0])


@case
def dropout_inside_attention_has_its_own_gradient():
    def loss_at(shift):
        model.load_state_dict({name: x + shift * way[name] for name, x in start.items()})
        torch.manual_seed(1)
        return st.train_step(model, None, ids, labels).item()

    (ids, labels), start = batch(), fresh("attention").state_dict()
    without = plain_step(fresh("attention").eval(), ids, labels).item()
    for recipe in (
        "dp=2,tp=2,microbatch=3,recompute=full",
        "cp=4,context=ring",
        "cp=4,context=gather",
    ):
        with pytest.warns(UserWarning, match="`run` and `verify` leave it out"):
            model = st.parallelize(fresh("attention"), planned(recipe, "attention"))
        way = dict.fromkeys(start, 0)
        assert loss_at(0) != pytest.approx(without, abs=1e-4)
        way |= {name: whole(x) for name, x in gradients(model).items() if "self_attn" in name}
        slope = sum(x.square().sum() for x in way.values() if torch.is_tensor(x)).item()
        assert (loss_at(0.01) - loss_at(-0.01)) / 0.02 == pytest.approx(slope, rel=0.005)


def on_meta(name):
    with torch.device("meta"):
        return pretrained(MODELS[name][0], **MODELS[name][1])


@case
def a_model_on_the_meta_device_initialises_itself():
    states = []
    for recipe in MIXED, PIPELINED:
        torch.manual_seed(dist.get_rank())  # rank 0's seed decides
        model = st.parallelize(on_meta("llama"), planned(recipe))
        states.append({name: whole(x) for name, x in model.state_dict().items()})
    assert_alike(*states, tolerance=0)
    for name, x in fresh().state_dict().items():
        assert states[0][name].std().item() == pytest.approx(x.std().item(), rel=0.3)
    (alone := fresh()).load_state_dict(states[0])
    torch.testing.assert_close(st.train_step(model, None, *batch()), plain_step(alone, *batch()))


def shared_folder(name):
    return Path(sys.argv[1]).with_name(name)


@case
def weights_come_from_safetensors_and_go_back():
    for name in "llama", "tied":
        first, second = shared_folder(f"{name}-in"), shared_folder(f"{name}-out")
        fresh(name).save_pretrained(first)
        dist.barrier()
        model = st.parallelize(on_meta(name), planned(PIPELINED, name), weights=first)
        check_step(model, *batch(), name)
        model.save_pretrained(second)
        loaded = transformers.AutoModelForCausalLM.from_pretrained(second)
        assert_alike(loaded.state_dict(), fresh(name).state_dict(), tolerance=0)


def trained(model, seeds, step, load=None):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-3)
    if load:
        st.load_checkpoint(load, model, optimizer)
    for seed in seeds:
        step(model, *batch(seed))
        optimizer.step()
    return optimizer


def split_step(model, ids, labels):
    return st.train_step(model, loss_of, ids, labels)


@case
def a_checkpoint_resumes_under_another_plan():
    model = st.parallelize(fresh("tied"), planned("tp=4,sp=1", "tied"))
    st.save_checkpoint(shared_folder("checkpoint"), model, trained(model, (0, 1), split_step))
    resume(planned(PIPELINED, "tied"))


def resume(plan):
    model, alone = st.parallelize(on_meta("tied"), plan), fresh("tied")
    trained(model, (2, 3), split_step, load=shared_folder("checkpoint"))
    trained(alone, range(4), plain_step)
    found = st.full_state_dict(model)
    assert not found if dist.get_rank() else not assert_alike(found, alone.state_dict())


def and_on_other_devices():
    resume(planned("dp=3,zero=3", "tied", cluster="cpu:3"))


@case
def a_model_gives_its_outputs():
    ids, _ = batch()
    with torch.no_grad():
        wanted = {"logits": fresh()(ids).logits}
        for plan in planned(MIXED), planned("pp=2,tp=2,microbatch=4", train=False, loss=None):
            model = st.parallelize(fresh(), plan)
            assert_alike({"logits": model(ids).logits}, wanted)
        parts = [whole(output.logits) for output in st.infer(model, ids)]
        assert_alike({"logits": torch.cat(parts)}, wanted)


def a_stage_compiles_as_one_graph():
    plan = planned("tp=2,sp=1,microbatch=4,recompute=none", "shallow", cluster="cpu:2")
    model = st.parallelize(fresh("shallow"), plan)
    model.compile(backend="aot_eager", fullgraph=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        check_step(model, *batch(), "shallow")


def a_models_own_loss_balances_its_experts():
    torch.manual_seed(0)
    alone = pretrained("mixtral", output_router_logits=True, router_aux_loss_coef=0.5)
    inputs = dict(zip(("input_ids", "labels"), batch(), strict=True))
    plan = shardwright.plan(alone, inputs, cluster="cpu:2", train=True, recipe="dp=2,ep=2")
    loss = st.train_step(model := st.parallelize(copy.deepcopy(alone), plan), None, inputs)
    (wanted := alone(**inputs).loss).backward()
    torch.testing.assert_close(loss, wanted)
    assert_alike(gradients(model), gradients(alone))


@case
def the_exported_file_needs_no_plan():
    path = shared_folder(f"program-{dist.get_rank()}.py")
    planned(MIXED).export("torch-program", path)
    assert "model.layers.3.mlp.down_proj" in path.read_text()
    check_step(runpy.run_path(path)["parallelize"](fresh()), *batch())


def refused(words, function, *arguments):
    with pytest.raises(shardwright.InputError, match=words):
        function(*arguments)


@case
def a_mistake_on_one_rank_is_an_error_on_all():
    is_odd, (ids, labels) = dist.get_rank() == 1, batch()
    refused("another model", st.parallelize, fresh("tied" if is_odd else "llama"), planned(MIXED))
    refused("different plans", st.parallelize, fresh(), planned(PIPELINED if is_odd else MIXED))
    refused(
        "for 3 devices", st.parallelize, fresh("tied"), planned("dp=3", "tied", cluster="cpu:3")
    )
    model = st.parallelize(fresh(), planned(PIPELINED))
    refused("different shapes", st.train_step, model, None, ids[:, is_odd:], labels[:, is_odd:])
    refused("labels", st.train_step, model, None, ids, None if is_odd else labels)
    refused("labels", st.train_step, model, None, ids, labels[:, is_odd:])
    refused("float32", st.train_step, model, None, ids.float() if is_odd else ids, labels)
    check_step(model, ids, labels)


@case
def a_setting_that_the_program_ignores_gets_a_warning():
    with pytest.warns(UserWarning, match="ignores the setting master"):
        st.parallelize(fresh(), planned("dp=4,master=none"))


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        names = ['a"b', "c\\", "x; import os", "'''", "é #", "lambda", "{0}%s"]
        self.layers = nn.ModuleDict({name: nn.Linear(8, 8) for name in names})

    def forward(self, x):
        return functools.reduce(lambda x, layer: layer(x).tanh(), self.layers.values(), x)


@case
def names_stay_text():
    torch.manual_seed(0)
    alone, x = Named(), torch.randn(8, 8)
    plan = shardwright.plan(alone, x, cluster=f"cpu:{RANKS}", train=True, recipe="dp=4,zero=3")
    st.train_step(model := st.parallelize(copy.deepcopy(alone), plan), None, x)
    loss_of(alone(x), None).backward()
    assert_alike(gradients(model), gradients(alone))


GROUPS = {
    RANKS: CASES,
    3: {"and_on_other_devices": and_on_other_devices},
    2: {
        own.__name__: own
        for own in (a_stage_compiles_as_one_graph, a_models_own_loss_balances_its_experts)
    },
}


def make_cases(names):
    for name in MODELS:  # before the fork, so that one process traces
        built(name)
    return {
        size: {name: own for name, own in cases.items() if not names or name in names}
        for size, cases in GROUPS.items()
    }


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    return forked.verdicts_of(__file__, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("name", [name for cases in GROUPS.values() for name in cases])
def test_on_ranks(name, verdicts):
    assert not verdicts[name], verdicts[name]


if __name__ == "__main__":
    forked.main(make_cases)
