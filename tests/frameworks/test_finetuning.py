"""Adapters, stored weights, offloading, a loss in chunks and each optimizer, on gloo ranks, beside
PEFT, bitsandbytes and PyTorch in one process."""

import collections
import copy
import functools
import json
import re
import sys
import warnings
from pathlib import Path

import bitsandbytes
import forked
import peft
import pytest
import torch
import torch.distributed as dist
import transformers
from test_any_plan import (
    BATCH,
    SEEDS,
    SEQUENCE,
    assert_alike,
    loss_of,
    pretrained,
    reference,
    tokens,
    two_steps,
)

import shardwright
import shardwright.torch as st
from shardwright import _models, _modules
from shardwright.torch._program import chunks

WIDE = {"hidden_size": 128, "intermediate_size": 192, "num_attention_heads": 4, "vocab_size": 40}
MODELS = {
    "llama": WIDE | {"head_dim": 32},
    "gpt2": {"hidden_size": 64, "num_attention_heads": 4},  # tied, and its matrices are turned
    "gemma2": WIDE | {"head_dim": 16, "final_logit_softcapping": 3.0},
    "mixtral": WIDE | {"head_dim": 16, "intermediate_size": 64},
    "gpt_oss": WIDE | {"head_dim": 16, "intermediate_size": 64},
}
HOST = {
    "format": "shardwright-cluster",
    "version": 1,
    "host_memory": "64GiB",
    "host_link_bytes_per_s": 1e10,
    "host_update_bytes_per_s": 1e10,
}
ALL = "optimizer,parameters,activations"
RANDOM = [
    ("llama", {"lora": 4, "weights": "nf4", "offload": ALL}),
    ("llama", {"lora": "4:q_proj,lm_head", "weights": "int4"}),
    ("llama", {"offload": ALL}),
    ("llama", {"freeze": "*.mlp.*", "weights": "fp8", "offload": ALL}),
    ("gpt2", {"lora": 3, "weights": "int8", "offload": ALL}),
    ("gpt2", {"offload": ALL}),
    ("gemma2", {"offload": "optimizer"}),
    ("mixtral", {"lora": 2, "weights": "nvfp4", "offload": ALL}),
    ("gpt_oss", {"lora": 2, "weights": "mxfp4"}),
]
RECIPES = [
    ("llama", "dp=4,zero=3,microbatch=1,recompute=full", {"lora": 4, "weights": "nf4"}),
    ("llama", "dp=2,tp=2,zero=3,sp=1,microbatch=2,recompute=full", {"offload": ALL}),
    ("llama", "dp=4,zero=1,microbatch=3", {"offload": "optimizer"}),
    ("gemma2", "tp=4,microbatch=12", {}),
    ("gpt2", "pp=2,dp=2,zero=2,microbatch=2,schedule=zero-bubble", {"offload": ALL}),
]
MIXED, PIPELINED = "dp=2,tp=2,sp=1,zero=3,microbatch=3", "pp=2,dp=2,zero=1,microbatch=3"
OPTIMIZERS = "adamw sgd adafactor muon adamw-8bit".split()
FOLDER = Path(sys.argv[1]).parent if __name__ == "__main__" else None


@functools.cache
def built(name):
    torch.manual_seed(0)
    model = pretrained(name, **MODELS[name], initializer_range=0.08)
    return model, _models.as_file(model, purpose=_modules.Purpose(train=True))


def fresh(name):
    return copy.deepcopy(built(name)[0])


def planned(file, devices=4, **job):
    """With the loss in chunks, where the plan allows that. A vocabulary this small never asks."""
    cluster = FOLDER / f"cluster-{devices}.json"
    cluster.write_text(json.dumps(HOST | {"preset": f"cpu:{devices}"}))
    job = {"train": True, "loss": "cross-entropy", "time_limit": 0.01} | job
    plan = shardwright.plan(
        file.path, cluster=cluster, dim={"batch": BATCH, "sequence": SEQUENCE}, **job
    )
    plan.save(path := FOLDER / f"plan-{len(list(FOLDER.glob('plan-*')))}.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"chunked_loss": True}))
    try:
        return shardwright.load(path)
    except shardwright.InputError:
        return plan


def parallel(model, plan, **more):
    for sentence in plan.warnings:
        warnings.filterwarnings("ignore", re.escape(sentence))
    return st.parallelize(model, plan, **more)


def batch():
    torch.manual_seed(1)
    return tokens()


def everywhere(model):
    return {name: x.full_tensor().clone() for name, x in model.named_parameters()}


def with_peft(model, weights):
    """The model with those values, and with PEFT's adapters if they have any."""
    downs = {n.partition(".lora_A")[0]: len(x) for n, x in weights.items() if ".lora_A" in n}
    model.load_state_dict({n: x for n, x in weights.items() if ".lora_" not in n}, strict=False)
    if downs:
        rank = max(downs.values())
        config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=list(downs))
        with warnings.catch_warnings(action="ignore"):  # of GPT-2's turned matrices
            peft.inject_adapter_in_model(config, model)
            adapters = {n: x for n, x in weights.items() if ".lora_" in n}
            peft.set_peft_model_state_dict(model, adapters)
    return model


def plain_names(state):
    return {re.sub(r"\.(default|base_layer)\b", "", name): x for name, x in state.items()}


def trains_as_one_process(name, plan):
    model, (ids, labels) = parallel(fresh(name), plan), batch()
    for own, x in model.named_parameters():
        if ".lora_B" in own:  # zeros would leave the other matrix with no gradient
            x.data.normal_(0, 0.05)
    alone = with_peft(fresh(name), everywhere(model))
    trained = {own for own, x in model.named_parameters() if x.requires_grad}
    for own, x in plain_names(dict(alone.named_parameters())).items():
        x.requires_grad_(own in trained)
    step = functools.partial(st.train_step, model, None, ids, labels)
    found = two_steps(model, step, functools.partial(st.clip_grad_norm_, model))
    for own, right in zip(found, reference(alone, (ids,), labels), strict=True):
        assert_alike(own, plain_names(right))


def ordinary(kind, model):
    parameters, rate = dict(model.named_parameters()), {"lr": 3e-3}
    if kind == "muon":
        hidden = [parameters.pop(name) for name in list(parameters) if "_proj" in name]
        muon = torch.optim.Muon(hidden, weight_decay=0.01, adjust_lr_fn="match_rms_adamw", **rate)
        return [muon, torch.optim.AdamW(parameters.values(), **rate)]
    classes = {"sgd": torch.optim.SGD, "adafactor": torch.optim.Adafactor}
    classes |= {"adamw": torch.optim.AdamW, "adamw-8bit": bitsandbytes.optim.AdamW8bit}
    return [classes[kind](parameters.values(), **rate)]


def resumes_as_one_process(kind, plans):
    """Two steps under one plan, and two under another. Both optimizers get the same gradients."""
    (ids, labels), alone, folder = batch(), fresh("llama"), FOLDER / kind
    before, optimizers = copy.deepcopy(alone.state_dict()), ordinary(kind, alone)
    for plan in plans:
        model = parallel(fresh("llama"), plan)
        optimizer = st.optimizer(model, lr=3e-3)
        if plan is not plans[0]:
            st.load_checkpoint(folder, model, optimizer)
        for _ in range(2):
            st.train_step(model, None, ids, labels)
            for name, x in alone.named_parameters():
                x.grad = model.get_parameter(name).grad.full_tensor().clone()
            for own in optimizer, *optimizers:
                own.step()
        if plan is plans[0]:
            st.save_checkpoint(folder, model, optimizer)
    tolerance = 0.06 if kind == "adamw-8bit" else 1e-3  # each shard has blocks of its own
    for name, x in everywhere(model).items():
        wanted = alone.state_dict()[name]
        assert (x - wanted).norm() <= tolerance * (wanted - before[name]).norm(), name


def pure_bf16_has_no_master(plan):
    model, alone, (ids, labels) = parallel(fresh("llama"), plan), fresh("llama").bfloat16(), batch()
    optimizer, other = st.optimizer(model, lr=3e-3), torch.optim.AdamW(alone.parameters(), 3e-3)
    for _ in range(3):
        loss = st.train_step(model, None, ids, labels)
        alone.zero_grad()
        (wanted := loss_of(alone(ids).logits.float(), labels)).backward()
        optimizer.step(), other.step()
        assert loss.item() == pytest.approx(wanted.item(), rel=0.02)
    state = [x for own in optimizer.state.values() for x in own.values() if x.ndim]
    assert {x.dtype for x in [*model.parameters(), *state]} == {torch.bfloat16}


def saves_what_peft_loads(plan, make):
    """From the meta device, with the weights read from a folder."""
    (ids, labels), folder = batch(), FOLDER / make.__name__
    with torch.device("meta"):
        blank = make(transformers.LlamaForCausalLM(built("llama")[0].config))
    model = parallel(blank, plan, weights=FOLDER / "llama")
    optimizer = st.optimizer(model, lr=1e-2)
    first = st.train_step(model, None, {"input_ids": ids}, labels)
    assert_alike({"loss": first}, {"loss": loss_of(fresh("llama")(ids), labels).detach()})
    optimizer.step()
    model.save_pretrained(folder)
    st.save_checkpoint(folder / "step", model, optimizer)
    second = st.train_step(model, None, {"input_ids": ids}, labels)
    loaded = peft.PeftModel.from_pretrained(fresh("llama"), folder)
    assert second < first - 0.01
    assert_alike({"loss": second}, {"loss": loss_of(loaded(input_ids=ids), labels).detach()})
    stored = dist.checkpoint.FileSystemReader(folder / "step").read_metadata().state_dict_metadata
    assert all("lora_" in name or "score" in name or "norm" in name for name in stored)
    optimizer.step()
    st.load_checkpoint(folder / "step", model, optimizer)
    assert st.train_step(model, None, {"input_ids": ids}, labels) == second


def unchanged(model):
    return model


def wrapped(model):
    config = peft.LoraConfig(r=4, lora_alpha=16, target_modules=["q_proj", "down_proj"])
    config.task_type, config.modules_to_save = "CAUSAL_LM", ["model.norm"]
    return peft.get_peft_model(model, config)


def quantised():
    settings = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    torch.manual_seed(0)
    return wrapped(
        transformers.LlamaForCausalLM.from_pretrained(
            FOLDER / "llama", quantization_config=settings, device_map="cpu"
        )
    )


def qlora_follows_bitsandbytes(plan):
    model, alone, (ids, labels) = parallel(quantised(), plan), quantised().train(), batch()
    optimizers = st.optimizer(model, lr=3e-3), torch.optim.AdamW(alone.parameters(), 3e-3)
    for _ in range(3):
        loss = st.train_step(model, None, {"input_ids": ids}, labels)
        alone.zero_grad()
        (wanted := loss_of(alone(input_ids=ids), labels)).backward()
        assert_alike({"loss": loss}, {"loss": wanted.detach()})
        for optimizer in optimizers:
            optimizer.step()


def other_ways_to_call(plan):
    """With the user's own loss, and in evaluation, the logits are whole."""
    model, (ids, labels) = parallel(fresh("llama"), plan), batch()
    logits = fresh("llama")(ids).logits.detach()
    loss = st.train_step(model, lambda *given: 2 * loss_of(*given), ids, labels)
    assert_alike({"loss": loss}, {"loss": 2 * loss_of(logits, labels)})
    with torch.no_grad():
        assert_alike({"logits": model(ids).logits}, {"logits": logits})


def mistakes_are_named(plan):
    with torch.device("meta"):
        blank = transformers.LlamaForCausalLM(built("llama")[0].config)
    with pytest.warns(UserWarning, match="adapters will train on random weights"):
        model = st.parallelize(blank, plan)
    with pytest.warns(UserWarning, match="counts the memory of adamw-8bit"):
        st.train_step(model, None, *batch())
    with pytest.raises(shardwright.InputError, match="is quantised, as F8_E4M3"):
        st.parallelize(fresh("llama"), plan, weights=FOLDER / "fp8")


def make_cases(_):
    chunks.CHUNK = 500
    cases, (llama, file) = collections.defaultdict(dict), built("llama")
    llama.save_pretrained(FOLDER / "llama")
    fresh("llama").to(torch.float8_e4m3fn).save_pretrained(FOLDER / "fp8")

    def add(name, function, *arguments, devices=4):
        cases[devices][name] = functools.partial(function, *arguments)

    for number, (name, job) in enumerate(RANDOM):
        for seed in SEEDS:
            devices = 3 + (number + seed) % 2
            plan = planned(built(name)[1], devices, search="random", seed=seed + number, **job)
            add(f"random:{name} {job} {seed}", trains_as_one_process, name, plan, devices=devices)
    for name, recipe, job in RECIPES:
        plan = planned(built(name)[1], recipe=recipe, **job)
        assert bool(plan.host_memory_bytes) == ("offload" in job) and "in chunks" in str(plan)
        add(f"recipes:{name} {recipe}", trains_as_one_process, name, plan)
    for kind in OPTIMIZERS:
        plans = [planned(file, recipe=recipe, optimizer=kind) for recipe in (MIXED, PIPELINED)]
        add(f"optimizers:{kind}", resumes_as_one_process, kind, plans)
    plan = planned(file, recipe=MIXED, optimizer="adamw-bf16", dtype="bf16", offload=ALL)
    add("optimizers:adamw-bf16", pure_bf16_has_no_master, plan)
    add("peft:added", saves_what_peft_loads, planned(file, recipe=PIPELINED, lora=4), unchanged)
    for name, model, check, more in [
        ("own", wrapped(fresh("llama")), saves_what_peft_loads, [wrapped]),
        ("qlora", quantised(), qlora_follows_bitsandbytes, []),
    ]:
        own = _models.as_file(model, purpose=_modules.Purpose(train=True))
        plan = planned(own, recipe="dp=4,zero=3,microbatch=3")
        plan.file = own  # which lasts as long as this does
        assert plan.trainable_parameters == model.get_nb_trainable_parameters()[0]
        add(f"peft:{name}", check, plan, *more)
    add(
        "calls:other",
        other_ways_to_call,
        planned(file, recipe=MIXED + ",recompute=full", offload=ALL),
    )
    add(
        "calls:mistakes",
        mistakes_are_named,
        planned(file, recipe=MIXED, lora=2, optimizer="adamw-8bit"),
    )
    return cases


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    return forked.verdicts_of(__file__, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("kind", ["random", "recipes", "optimizers", "peft", "calls"])
def test_fine_tuning_follows_one_process(kind, verdicts):
    own = {case: failure for case, failure in verdicts.items() if case.startswith(f"{kind}:")}
    assert own
    assert not any(own.values()), "\n".join(f"{c}\n{why}" for c, why in own.items() if why)


if __name__ == "__main__":
    forked.main(make_cases)
