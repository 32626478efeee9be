"""Records what a build prints and writes for the example models, to compare two builds.

usage: record.py COMMAND FOLDER

A refactoring must leave `diff -r` of two such folders empty. No job has a time limit, so each
gives the same bytes every time.
"""

import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from os import cpu_count
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
FRAMEWORKS = ("torch", "transformers", "jax", "megatron", "torchtitan", "deepspeed", "accelerate")
TARGETS = (*FRAMEWORKS, "mindspore", "onnx", "html", "trace", "iopddl")
SIZES = "--dim batch=8 --dim sequence=16"
SYMBOLIC = {
    "bert-legacy": SIZES,
    "gpt2-legacy": SIZES,
    "llama-dynamic": SIZES,
    "resnet-legacy": "--dim batch=8",
}
LLAMA = f"examples/tiny/llama-dynamic/model.onnx {SIZES}"
LARGE = "--dim batch=64 --dim sequence=4096 --dtype bf16 --train --loss cross-entropy"
LLAMA_8B = f"examples/llama-3-8b.onnx.gz {LARGE}"
LLAMA_70B = f"examples/llama-3-70b.onnx.gz {LARGE}"
GPT2 = "examples/gpt2-124m.onnx --dim batch=32 --dim sequence=1024 --train"
PINS = "--mesh dp=2,tp=4 --pin '*.q_proj.weight=tp,_' --pin '*.up_proj.weight=tp,_'"


def plan_jobs() -> dict[str, str]:
    jobs = {}
    for model in sorted(EXAMPLES.glob("tiny/*/model.onnx")):
        name = model.parent.name
        job = f"examples/tiny/{name}/model.onnx {SYMBOLIC.get(name, '')}"
        jobs[f"{name}-infer"] = f"{job} --cluster cpu:4"
        jobs[f"{name}-best"] = f"{job} --cluster cpu:6 --train"
        jobs[f"{name}-recursive"] = f"{job} --cluster a100:2x4 --train --search recursive"
        jobs[f"{name}-random"] = f"{job} --cluster cpu:8 --train --search random --seed 3"
        jobs[f"{name}-for-torch"] = f"{job} --cluster cpu:4 --train --for torch"
    for framework in FRAMEWORKS:
        jobs[f"8b-for-{framework}"] = f"{LLAMA_8B} --cluster h100:2x8 --for {framework}"
        jobs[f"gpt2-for-{framework}"] = f"{GPT2} --cluster a100:4 --memory 9GiB --for {framework}"
        jobs[f"drawn-for-{framework}"] = (
            f"{LLAMA} --cluster cpu:4 --train --search random --seed 1 --for {framework}"
        )
    for i, recipe in enumerate(
        (
            "dp=2,pp=2,tp=2,microbatch=1,zero=1,recompute=full",
            "dp=4,pp=2,schedule=gpipe,attention=stored",
            "dp=2,cp=2,tp=2,zero=3,attention=recomputed",
        )
    ):
        jobs[f"llama-recipe-{i}"] = f"{LLAMA} --cluster h100:8 --train --recipe {recipe}"
    return jobs | {
        "mixtral-recipe": "examples/tiny/mixtral/model.onnx --cluster h100:2 --train "
        "--recipe dp=2,ep=2",
        "8b-best": f"{LLAMA_8B} --cluster h100:8",
        "8b-fp8": f"{LLAMA_8B.replace('bf16', 'fp8')} --cluster h100:8x8 --search recursive",
        "8b-propagate": f"{LLAMA_8B} --cluster h200:8 --memory 2TiB --search propagate {PINS}",
        "8b-too-small": f"{LLAMA_8B} --cluster h100:2 --memory 20GiB",
        "70b-best": f"{LLAMA_70B} --cluster h100:8x8",
        "70b-recipe": f"{LLAMA_70B} --cluster h100:8x8 --recipe dp=2,tp=8,pp=4,interleave=2",
        "70b-tpu": f"{LLAMA_70B} --cluster tpu-v5p:256 --search recursive",
    }


OTHER_JOBS = {
    "serve-8b": "serve examples/llama-3-8b.onnx.gz --cluster h100:4 --dim sequence=2048 "
    "--dim batch=16 --dtype bf16",
    "serve-tiny": f"serve {LLAMA} --cluster cpu:2 --memory 8MiB --goal throughput",
    "serve-too-small": "serve examples/llama-3-8b.onnx.gz --cluster h100:1 --dim sequence=8192 "
    "--dim batch=512 --dtype bf16",
    "sweep": f"sweep {GPT2} --cluster a100:2x4 --memory 12GiB",
    "verify": f"verify {LLAMA} --devices 6 --train",
    "reshard": "reshard 8,1024 dp,_ _,tp --mesh dp=2,tp=4",
    "ops": "ops",
}


def keep(command: Path, folder: Path, name: str, words: str) -> bool:
    """Runs in the parent folder, so that no output holds a path of its own."""
    done = subprocess.run([command, *shlex.split(words)], cwd=folder.parent, capture_output=True)
    status = f"exit status {done.returncode}\n".encode()
    (folder / f"{name}.txt").write_bytes(done.stdout + done.stderr + status)
    return done.returncode == 0


def record(command: Path, root: Path, job: tuple[str, str]) -> None:
    name, words = job
    (root / name).mkdir()
    run = partial(keep, command, root / name)
    if name in OTHER_JOBS:
        run("screen", words)
        run("json", f"{words} --json")
        return
    plan = f"{name}/plan.json"
    if not run("screen", f"plan {words} -o {plan}"):
        return
    run("json", f"price {plan} --json")
    run("explain", f"explain {plan}")
    run("rounds", f"explain {plan} --rounds")
    run("kernels", f"kernels {words.split()[0]} --plan {plan}")
    if name.endswith("-best"):
        run("resized", f"price {plan} --dim batch=128")
    for target in TARGETS:
        if target != "iopddl" or "tiny" in words:
            run(f"export-{target}", f"export {plan} --to {target} -o {name}/plan.{target}")


def main(command: str, folder: str) -> None:
    root = Path(folder).resolve()
    shutil.copytree(EXAMPLES, root / "examples")
    with ThreadPoolExecutor(cpu_count()) as pool:
        jobs = (plan_jobs() | OTHER_JOBS).items()
        list(pool.map(partial(record, Path(command).resolve(), root), jobs))
    shutil.rmtree(root / "examples")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
