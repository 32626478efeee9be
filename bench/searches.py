"""Compares the three searches on a folder of large models: searches.py FOLDER [--each].

Prints the table of docs/accuracy/planning.md; --each adds a line for every case.
The status is 1 on a miss.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / os.environ.get("SW_BUILD", "build")
MOST_RATIO = 1.25
TIMED_MODEL, TIMED_CLUSTER, MOST_SECONDS = "llama-3-405b", "h200:8", 0.5
SEARCHES = ("best", "recursive", "propagate")


@dataclass(frozen=True)
class Model:
    name: str
    sequence: int | None
    columns: str = ""  # the weights that Megatron splits by output, and by input
    rows: str = ""
    width: int = 0  # of a GPT, which stores weights input first and fuses Q, K and V


LLAMA = ("*.q_proj *.k_proj *.v_proj *.gate_proj *.up_proj", "*.o_proj *.down_proj")
GPT = ("*.c_attn *.c_fc", "*.c_proj")
MODELS = [
    Model("resnet50", None),
    Model("gpt2-124m", 1024, *GPT, 768),
    Model("vit-large", None),
    Model("bert-large", 512, "*.query *.key *.value *.intermediate.dense", "*.output.dense"),
    Model("llama-3-8b", 2048, *LLAMA),
    Model("mixtral-8x7b", 2048),
    Model("llama-3-70b", 2048, *LLAMA),
    Model("gpt3-175b", 2048, *GPT, 12288),
    Model("llama-3-405b", 2048, *LLAMA),
]


@dataclass(frozen=True)
class Job:
    cluster: str
    devices: int
    batch: int
    trains: bool = False
    is_tight: bool = False

    def title(self) -> str:
        kind = "training" if self.trains else "inference"
        return f"{kind}, batch {self.batch}, {self.cluster}" + ", tight memory" * self.is_tight


TRAINING = [Job("h100:8", 8, 8, True), Job("a100:3x6", 18, 18, True)]
JOBS = [
    Job("h200:8", 8, 1),
    Job("h200:8", 8, 64),
    *TRAINING,
    *(replace(job, is_tight=True) for job in TRAINING),
]


@dataclass(frozen=True)
class Outcome:
    seconds: float
    step: float | None  # None if nothing fits


def plan(flags: list[str]) -> Outcome:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        [BUILD / "shardwright", "plan", *flags, "--json"],
        capture_output=True,
        text=True,
        check=False,
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    if done.returncode == 0:
        return Outcome(seconds, json.loads(done.stdout)["step_time_s"])
    if done.returncode != 1:
        sys.exit(f"plan {' '.join(flags)}: {done.stderr}")
    return Outcome(seconds, None)


def plain(flags: list[str]) -> tuple[float, float]:
    """The step, or 0 if nothing fits, and the peak, of the full search in the others' space."""
    words = [str(BUILD / "bench_plain"), *(flag.removeprefix("--") for flag in flags)]
    step, peak = map(float, subprocess.check_output(words, text=True).split())
    return step, peak


def job_flags(path: Path, model: Model, job: Job) -> list[str]:
    flags = [str(path), f"--cluster={job.cluster}", "--dtype=bf16", f"--dim=batch={job.batch}"]
    if model.sequence:
        flags += [f"--dim=sequence={model.sequence}"]
    return flags + ["--train"] * job.trains


def pin_choices(model: Model, job: Job) -> list[list[str]]:
    """What a user would try: the batch split, or Megatron's layout of the weights."""
    mesh = ["--mesh", f"x={job.devices}"]
    batch = "input_ids=x,_" if model.sequence else "pixel_values=x,_,_,_"
    choices = [[*mesh, "--pin", batch]] if job.batch > 1 else []
    by_output, by_input = ("_,x", "x,_") if model.width else ("x,_", "_,x")
    pins = [f"--pin={glob}.weight={by_input}" for glob in model.rows.split()]
    for glob in model.columns.split():
        layout = f"_,3*x:{model.width}" if glob.endswith("c_attn") else by_output
        pins.append(f"--pin={glob}.weight={layout}")
    return choices + [mesh + pins] * bool(pins)


def run_case(path: Path, model: Model, job: Job) -> dict[str, Outcome]:
    """Empty if the job fits only with a pipeline, micro-batches or recomputation, or not at all."""
    flags = job_flags(path, model, job)
    step, _ = plain(flags)
    if not step:
        return {}
    if job.is_tight:
        _, least = plain([*flags, "--memory=1KiB"])
        flags.append(f"--memory={1.1 * least:.0f}")
        step, _ = plain(flags)
    outcomes = {"plain": Outcome(0, step), "best": plan(flags)}
    outcomes["recursive"] = plan([*flags, "--search", "recursive"])
    pinned = [plan([*flags, "--search", "propagate", *pins]) for pins in pin_choices(model, job)]
    fitting = [outcome for outcome in pinned if outcome.step]
    if fitting:
        outcomes["propagate"] = min(fitting, key=lambda outcome: outcome.step or 0)
    return outcomes


def ratio(case: dict[str, Outcome], search: str) -> float | None:
    step, base = case[search].step if search in case else None, case["plain"].step
    return step / base if step and base else None


def cells(cases: list[dict[str, Outcome]], search: str) -> list[str]:
    ratios = [found for case in cases if (found := ratio(case, search))]
    if not ratios:
        return ["none", ""]
    seconds = f"{max(case[search].seconds for case in cases if ratio(case, search)):.2f} s"
    share = f" ({len(ratios)} of {len(cases)})" * (len(ratios) < len(cases))
    quality = f"{statistics.geometric_mean(ratios):.2f}, {max(ratios):.2f}{share}"
    return [quality, seconds]


def print_row(title: str, cases: list[dict[str, Outcome]]) -> None:
    row = [cell for search in SEARCHES for cell in cells(cases, search)]
    print("|", " | ".join([title, str(len(cases)), *row]), "|", flush=True)


def meets_targets(model: Model, job: Job, case: dict[str, Outcome]) -> bool:
    is_timed = (model.name, job.cluster) == (TIMED_MODEL, TIMED_CLUSTER)
    found = ratio(case, "recursive")
    is_slow = is_timed and case["recursive"].seconds > MOST_SECONDS
    return found is not None and found <= MOST_RATIO and not is_slow


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--each", action="store_true")
    args = parser.parse_args()
    paths = {model: path for model in MODELS for path in args.folder.glob(f"{model.name}.onnx*")}
    if not paths:
        parser.error(f"{args.folder} has none of: {', '.join(model.name for model in MODELS)}")
    build = ["cmake", "--build", str(BUILD), "--target", "command", "bench_plain"]
    subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
    print("| Job | Models |", " ".join(f"{search}: step | time |" for search in SEARCHES))
    print("|---" * 8 + "|")
    missed = []
    for job in JOBS:
        cases = []
        for model, path in paths.items():
            if case := run_case(path, model, job):
                cases.append(case)
                if args.each:
                    print_row(f"  {model.name}", [case])
                if not meets_targets(model, job, case):
                    missed.append(f"{model.name}, {job.title()}")
        if cases:
            print_row(job.title(), cases)
    for miss in missed:
        print("MISSED:", miss)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
