"""LoRA and QLoRA on a pretrained model under torchrun, beside PEFT in one process.

    torchrun --nproc-per-node N adapters.py [MODEL]

It prints the largest difference of the losses over some steps, on this repository's README.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import torch.distributed as dist
import transformers

import shardwright
import shardwright.torch as st

BATCH, SEQUENCE, STEPS, RANK, RATE, TOLERANCE = 6, 32, 6, 8, 1e-3, 1e-3
HOST = {"host_memory": "8GiB", "host_link_bytes_per_s": 1e10, "host_update_bytes_per_s": 1e10}


def planned(name: str, folder: str, **job: Any) -> shardwright.Plan:
    cluster = {"format": "shardwright-cluster", "version": 1, **HOST}
    path = Path(folder, "cluster.json")
    path.write_text(json.dumps(cluster | {"preset": f"cpu:{dist.get_world_size()}"}))
    sizes = {"batch": BATCH, "sequence": SEQUENCE}
    job |= {"train": True, "loss": "cross-entropy", "dtype": "f32", "lora": RANK}
    return shardwright.plan(f"hf:{name}", cluster=path, dim=sizes, **job)


def alone(name: str, weights: str | None, adapters: str, batches: torch.Tensor) -> list[float]:
    narrow = weights and transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type=weights
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, quantization_config=narrow, device_map="cpu"
    )
    model = peft.PeftModel.from_pretrained(model, adapters, is_trainable=True).train()
    optimizer, losses = torch.optim.AdamW(model.parameters(), RATE), []
    for batch in batches:
        logits = model(input_ids=batch[:, :-1]).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def compare(name: str, batches: torch.Tensor, folder: str, **job: Any) -> bool:
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(name)
        )
    plan = planned(name, folder, **job)
    model = st.parallelize(model, plan, weights=f"hf:{name}")
    model.save_pretrained(folder)  # PEFT starts from these
    optimizer, losses = st.optimizer(model, lr=RATE), []
    for batch in batches:
        losses.append(st.train_step(model, None, batch[:, :-1], batch[:, 1:]).item())
        optimizer.step()
    if dist.get_rank():
        return True
    wanted = alone(name, job.get("weights"), folder, batches)
    worst = max(abs(a - b) for a, b in zip(losses, wanted, strict=True))
    print(f"{plan.mesh} {job}: loss {losses[0]:.3f} to {losses[-1]:.3f}, off by {worst:.1e}")
    return bool(worst <= TOLERANCE)


def main() -> int:
    name = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct"
    dist.init_process_group("gloo")
    text = (Path(__file__).resolve().parents[2] / "README.md").read_text()
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(name).encode(text))
    batches = tokens[: STEPS * BATCH * (SEQUENCE + 1)].view(STEPS, BATCH, -1)
    sharded = f"dp={dist.get_world_size()},zero=3,recompute=full"
    jobs = [
        {},
        {"weights": "nf4"},
        {"weights": "nf4", "recipe": sharded, "offload": "parameters,activations"},
    ]
    with tempfile.TemporaryDirectory() as folder:
        passed = [compare(name, batches, folder, **job) for job in jobs]
    dist.destroy_process_group()
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
