"""The PyTorch program's ring gives one process's gradients, and sends what was priced."""

import collections
import copy
import functools
from unittest import mock

import forked
import pytest
import torch
import torch.distributed as dist
from test_any_plan import VOCABULARY, assert_alike, gradients, loss_of, pretrained

import shardwright
import shardwright.torch as st
from shardwright import _models, _modules
from shardwright.torch._program import ring

FULL = {"num_hidden_layers": 1, "layer_types": ["full_attention"]}
# By name: the family, its settings, the sequence and the devices.
CASES = {
    "stripes": ("llama", {"num_hidden_layers": 1}, 4096, 2),
    "sinks": ("gpt_oss", FULL, 12, 3),
    "padded": ("gemma2", FULL | {"attn_implementation": "eager"}, 12, 4),
}


def check(model, inputs, labels, plan, may_store_scores):
    split = st.parallelize(copy.deepcopy(model), plan)
    with (
        mock.patch.object(dist, "P2POp", wraps=dist.P2POp) as calls,
        mock.patch.object(ring, "Stored", wraps=ring.Stored) as stored,
    ):
        st.train_step(split, None, inputs, labels)
    assert may_store_scores or not stored.called
    loss_of(model(**inputs), labels).backward()
    assert_alike(gradients(split), gradients(model))
    # Keys and values go forward, go backward, and have their gradients follow.
    sends = [call for call in calls.call_args_list if call.args[0] is dist.isend]
    assert len(sends) == 2 * 3 * (dist.get_world_size() - 1)


def make_cases(names):
    cases = collections.defaultdict(dict)
    for name in names:
        family, settings, sequence, devices = CASES[name]
        torch.manual_seed(0)
        model = pretrained(family, **settings)
        ids, labels = torch.randint(VOCABULARY, (2, 1, sequence))
        inputs = {"input_ids": ids}
        if "padded" in name:
            inputs["attention_mask"] = (torch.arange(sequence) % 5 != 3).long()[None]
        file = _models.as_file(model, inputs, purpose=_modules.Purpose(train=True))
        job = {"cluster": f"cpu:{devices}", "train": True, "loss": "cross-entropy"}
        plan = shardwright.plan(
            file.path, recipe=f"cp={devices},context=ring,recompute=none", **job
        )
        plan.file = file  # which lasts as long as this does
        assert name != "stripes" or "32*cp" in plan.explain("*.self_attn")
        case = model, inputs, labels, plan, name != "stripes"
        cases[devices][name] = functools.partial(check, *case)
    return cases


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    return forked.verdicts_of(__file__, tmp_path_factory.mktemp("ranks"), *CASES)


@pytest.mark.parametrize("name", CASES)
def test_a_ring_trains_as_one_process_does(name, verdicts):
    assert not verdicts[name], verdicts[name]


if __name__ == "__main__":
    forked.main(make_cases)
