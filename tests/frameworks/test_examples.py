"""The training guide's scripts, under torchrun."""

import re

import pytest
import small_models
import torch
import transformers
from installed import ROOT, SHARDWRIGHT, output
from test_manual import blocks
from test_torchrun import torchrun

import shardwright

GUIDE = "docs/guides/training.md"


def test_the_first_example_trains(tmp_path):
    (tmp_path / "train.py").write_text(blocks(GUIDE, "python")[0])
    small_models.build("llama").config.save_pretrained(tmp_path / "model")
    for flags in re.findall(r"^shardwright (.*)", blocks(GUIDE, "sh")[0], re.M):
        output(*SHARDWRIGHT, flags, cwd=tmp_path)
    result = torchrun(2, "train.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"tensor\((\d\.\d+)", result.stdout)]
    assert len(losses) == 6 and losses[-1] < losses[0]


def test_fine_tuning_resumes_under_another_plan_and_loads_in_transformers(tmp_path):
    tokenizer, model = transformers.ByT5Tokenizer(extra_ids=0), small_models.build("llama")
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    for own in model, tokenizer:
        own.save_pretrained(tmp_path / "model")
    job = {"dim": {"batch": 4, "sequence": 16}, "train": True, "loss": "cross-entropy"}
    script, text, losses = ROOT / "examples/finetune.py", ROOT / "LICENSE", []
    for devices, recipe, steps in (2, "pp=2,microbatch=2", 2), (1, None, 4):
        plan = shardwright.plan(model, cluster=f"cpu:{devices}", recipe=recipe, **job)
        plan.save(tmp_path / "plan.json")
        flags = f"plan.json run --rate 0.01 --steps {steps}"
        result = torchrun(devices, script, "model", text, flags, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        losses += map(float, re.findall(r"loss (\S+)", result.stdout))

    windows = torch.tensor(tokenizer.encode(text.read_text())).unfold(0, 17, 1)
    optimizer, wanted = torch.optim.AdamW(model.parameters()), []
    for step in range(1, 6):
        starts = torch.randint(len(windows), (4,), generator=torch.Generator().manual_seed(step))
        ids, labels = windows[starts, :-1], windows[starts, 1:]
        optimizer.zero_grad()
        (loss := small_models.cross_entropy(model(ids), labels)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = 0.01 * step / 4
        optimizer.step()
        wanted.append(loss.item())
    tuned = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run/model")
    losses.append(small_models.cross_entropy(tuned(ids), labels).item())
    assert losses == pytest.approx(wanted, abs=1e-3)
