"""Under random plans, the program gives the loss, gradients and weights of one process."""

import collections
import copy
import functools
import os
import re
import warnings

import forked
import pytest
import random_modules
import small_models
import test_programs as operators
import torch
import transformers
from torch import nn
from torch.nn import functional as F

import shardwright
import shardwright.torch as st
from shardwright import _models, _modules

SEEDS = range(*map(int, os.environ.get("SW_SEEDS", "0,1").split(",")))
BATCH, SEQUENCE, VOCABULARY = 12, 12, 37
SIZES = {
    **{"hidden_size": 24, "intermediate_size": 20, "moe_intermediate_size": 12, "head_dim": 8},
    **{"num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2},
    **{"num_experts": 6, "num_local_experts": 6, "num_experts_per_tok": 2, "sliding_window": 5},
    **{"vocab_size": VOCABULARY, "max_position_embeddings": 32, "initializer_range": 0.2},
    **{"pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2, "use_cache": False},
    **dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop", "hidden_dropout_prob"), 0.0),
    **dict.fromkeys(("attention_probs_dropout_prob", "dropout_rate"), 0.0),
}
DECODERS = {
    "llama": {},
    "gpt2": {},
    "mixtral": {},
    "gemma2": {"attn_logit_softcapping": 2.0, "attn_implementation": "eager"},
    "gpt_oss": {},
    "deepseek_v3": {
        **{"n_routed_experts": 6, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1},
        **{"q_lora_rank": 8, "kv_lora_rank": 8, "qk_nope_head_dim": 8, "qk_rope_head_dim": 4},
        **{"v_head_dim": 6, "num_key_value_heads": 6, "head_dim": 4},
    },
    "mamba2": {"num_heads": 6, "n_groups": 2, "state_size": 4, "chunk_size": 5},
    "qwen3_next": {
        **{"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2},
        **{"linear_num_value_heads": 4, "linear_key_head_dim": 4, "linear_value_head_dim": 4},
        "shared_expert_intermediate_size": 8,
    },
}
BODIES = "functions integers views indexing reductions layers attention losses stopped".split()


def pretrained(kind, auto=transformers.AutoModelForCausalLM, **more):
    defaults = transformers.AutoConfig.for_model(kind)
    sizes = {key: value for key, value in SIZES.items() if hasattr(defaults, key)}
    return auto.from_config(transformers.AutoConfig.for_model(kind, **sizes | more))


def tokens():
    ids, labels = torch.randint(VOCABULARY, (2, BATCH, SEQUENCE))
    labels[:5, 1:] = labels[7] = -100
    return ids, labels


def convolutions():
    return nn.Sequential(
        *(nn.Conv2d(2, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(nn.ConvTranspose2d(6, 4, 3, 2, groups=2), nn.Conv2d(4, 4, 3, 2, 2, 2)),
        *(nn.AvgPool2d(2, 1), nn.Flatten(), nn.LazyLinear(VOCABULARY)),
    )


def build(name):
    """A model, its inputs, and its labels if it has any."""
    torch.manual_seed(0)
    if name.startswith("graph-"):
        return random_modules.build(int(name.removeprefix("graph-")))
    if name in BODIES:
        model, (x, ids) = operators.Model(getattr(operators, name)), operators.examples(6)
        dtype = torch.float64 if name == "functions" else torch.float32  # it divides by nearly 0
        return model.to(dtype), (x.to(dtype), ids), None
    ids, labels = tokens()
    inputs = {"input_ids": ids}
    if name == "convolutions":
        model, inputs, labels = convolutions(), (torch.randn(BATCH, 2, 13, 12),), labels[:, 1]
        model(*inputs)
    elif name == "bert":
        model = pretrained(name, transformers.AutoModelForMaskedLM)
        inputs["attention_mask"] = (
            torch.arange(SEQUENCE) < torch.arange(1, BATCH + 1)[:, None]
        ).long()
    elif name == "t5":
        model = pretrained(name, transformers.AutoModelForSeq2SeqLM, d_ff=20, num_decoder_layers=1)
        inputs["decoder_input_ids"] = ids.flip(0)
    elif name == "homemade":
        model = small_models.Homemade(layers=4)
    else:
        model = pretrained(name, **DECODERS[name])
    with torch.no_grad():  # zero biases and unit gains would hide mistakes
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model, inputs, labels


def loss_of(output, labels):
    scores = small_models.scores(output)
    if labels is None:
        return scores.square().mean() / 2
    return F.cross_entropy(scores.flatten(0, -2), labels.flatten())


def call(model, inputs):
    return model(**inputs) if isinstance(inputs, dict) else model(*inputs)


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def assert_alike(found, wanted, tolerance=2e-4):
    """Two dictionaries of tensors, to a share of the largest value in any."""
    scale = max(x.abs().max() for x in wanted.values() if x.is_floating_point())
    found = {name: whole(x) for name, x in found.items()}
    torch.testing.assert_close(found, wanted, rtol=0, atol=tolerance * scale.item())


def gradients(model):
    trained = ((name, p) for name, p in model.named_parameters() if p.requires_grad)
    return {
        name: torch.zeros(p.shape, dtype=p.dtype) if p.grad is None else p.grad
        for name, p in trained
    }


def two_steps(model, step, clip):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.5)
    losses = [step()]
    first = {name: whole(x).clone() for name, x in gradients(model).items()}
    norm = clip(0.5)
    optimizer.step()
    losses.append(step())
    optimizer.step()
    return {"losses": torch.stack(losses)}, {"norm": norm}, first, model.state_dict()


def reference(model, inputs, labels):
    model = copy.deepcopy(model)

    def step():
        model.zero_grad()
        (loss := loss_of(call(model, inputs), labels)).backward()
        return loss.detach()

    return two_steps(model, step, lambda limit: nn.utils.clip_grad_norm_(model.parameters(), limit))


def check(model, inputs, labels, plan, wanted, loss_fn, kernels=None):
    for sentence in plan.warnings:
        warnings.filterwarnings("ignore", re.escape(sentence))
    model = st.parallelize(copy.deepcopy(model), plan, kernels=kernels)
    step = functools.partial(st.train_step, model, loss_fn, inputs, labels)
    found = two_steps(model, step, functools.partial(st.clip_grad_norm_, model))
    for own, right in zip(found, wanted(), strict=True):
        assert_alike(own, right)


def make_cases(names, seeds=SEEDS, kernels=None):
    cases = collections.defaultdict(dict)
    for number, name in enumerate(names):
        model, inputs, labels = build(name)
        file = _models.as_file(model, inputs, purpose=_modules.Purpose(train=True))
        # Only the ranks may run autograd, whose threads do not survive a fork.
        wanted = functools.cache(functools.partial(reference, model, inputs, labels))
        job = {"train": True, "loss": None if labels is None else "cross-entropy"}
        for seed in seeds:
            devices = 3 + (number + seed) % 2
            plan = shardwright.plan(
                file.path, cluster=f"cpu:{devices}", search="random", seed=seed, **job
            )
            plan.file = file  # which lasts as long as this does
            # The second is not seen to be the plan's own loss, so it runs in that one's place.
            loss_fn = [None, lambda output, labels: 1 * loss_of(output, labels)][
                (number // 2 + seed) % 2
            ]
            case = functools.partial(check, model, inputs, labels, plan, wanted, loss_fn, kernels)
            cases[devices][f"{name}:{seed} on {plan.mesh}"] = case
    return cases


MODELS = [*BODIES, *DECODERS, "bert", "t5", "homemade", "convolutions"]


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    return forked.verdicts_of(__file__, tmp_path_factory.mktemp("ranks"), *MODELS)


@pytest.mark.parametrize("name", MODELS)
def test_random_plans_train_as_one_process_does(name, verdicts):
    own = {case: failure for case, failure in verdicts.items() if case.startswith(f"{name}:")}
    assert len(own) == len(SEEDS)
    assert not any(own.values()), "\n".join(f"{c}\n{why}" for c, why in own.items() if why)


if __name__ == "__main__":
    forked.main(make_cases)
