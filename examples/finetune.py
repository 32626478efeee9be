"""Fine-tunes a causal language model on a text file, under any plan. See docs/guides/finetuning.md.

    torchrun --nproc-per-node N finetune.py MODEL TEXT PLAN FOLDER [--steps 20]

MODEL is a name on the Hugging Face hub, or a folder. A run resumes from FOLDER's last checkpoint,
even one of another plan, and leaves a model for transformers, or PEFT's adapters, in FOLDER/model.
"""

import argparse
import json
from pathlib import Path

import torch
import torch.distributed as dist
import transformers

import shardwright.torch as st

WARMUP_STEPS, CHECKPOINT_STEPS = 4, 10


def last_step(folder: Path) -> int:
    """A checkpoint's .metadata is written last, so one that was cut short has none."""
    return max((int(path.parent.name) for path in folder.glob("steps/*/.metadata")), default=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for name in "text", "plan", "folder":
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rate", type=float, default=1e-4)
    options = parser.parse_args()

    sizes, done = json.loads(options.plan.read_text())["model"]["dims"], last_step(options.folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokens = torch.tensor(tokenizer.encode(options.text.read_text("utf-8-sig"), verbose=False))
    batch, length = sizes["batch"], sizes["sequence"]
    if len(tokens) <= length:
        parser.error(f"{options.text} has {len(tokens)} tokens, and a sample needs {length + 1}")
    windows = tokens.unfold(0, length + 1, 1)

    with torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(options.model)
        model = transformers.AutoModelForCausalLM.from_config(config)
    source = options.model if Path(options.model).is_dir() else f"hf:{options.model}"
    model = st.parallelize(model, options.plan, weights=source)
    optimizer = st.optimizer(model, lr=options.rate)
    if done:
        st.load_checkpoint(options.folder / f"steps/{done}", model, optimizer)

    for step in range(done + 1, options.steps + 1):
        starts = torch.randint(
            len(windows), (batch,), generator=torch.Generator().manual_seed(step)
        )
        own = windows[starts[st.samples(model)]]
        loss = st.train_step(model, None, own[:, :-1], own[:, 1:], local=True)
        st.clip_grad_norm_(model, 1.0)
        for group in optimizer.param_groups:
            group["lr"] = options.rate * min(step / WARMUP_STEPS, 1)
        optimizer.step()
        if not dist.get_rank():
            print(f"step {step}: loss {loss:.4f}", flush=True)
        if step % CHECKPOINT_STEPS == 0 or step == options.steps:
            st.save_checkpoint(options.folder / f"steps/{step}", model, optimizer)

    model.save_pretrained(options.folder / "model")
    if not dist.get_rank():
        tokenizer.save_pretrained(options.folder / "model")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
