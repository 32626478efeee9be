"""Prices published training runs. `make bench-published` runs it; the status is 1 on a miss."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from published_runs import CAPPED, RUNS, Run

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "examples"
COMMAND = ROOT / os.environ.get("SW_BUILD", "build") / "shardwright"
MOST_MEAN_ERROR = 0.08
MOST_MEMORY_ERROR = 0.15

# What --fit may change. The keys of one group are scaled together.
CONSTANTS = {
    "a100": [["matrix_flops_16", "attention_flops_16"], ["extra_traffic"], ["tensor_overlap"]],
    CAPPED: [["matrix_flops_16", "attention_flops_16"]],
}


def ask(*words: str | Path) -> Any:
    done = subprocess.run([COMMAND, *words, "--json"], capture_output=True, text=True, check=False)
    if done.returncode and not done.stdout:
        sys.exit(f"{' '.join(map(str, words))}: {done.stderr}")
    return json.loads(done.stdout)


def plan(run: Run, folder: Path) -> Any:
    """Leaves plan.json in the folder."""
    folder.mkdir()
    model, cluster = EXAMPLES / run.model, f"{run.device}:{run.devices // 8}x8"
    if run.model.startswith("--"):
        model = folder / "model.onnx"
        subprocess.run([sys.executable, EXAMPLES / "gpt.py", model, *run.model.split()], check=True)
    if run.device.endswith(".json"):
        cluster = str(folder / run.device)
        levels = [{"count": 8}, {"count": run.devices // 8}]
        described = json.loads((EXAMPLES / run.device).read_text())
        Path(cluster).write_text(json.dumps(described | {"levels": levels}))
    flags = (
        f"--dim batch={run.batch} --dim sequence={run.sequence} --dtype bf16 --train "
        f"--loss cross-entropy --recipe {run.recipe} "
        "--time-limit 0.01"  # of the search that the recipe is compared with
    )
    return ask("plan", model, "--cluster", cluster, *flags.split(), "-o", folder / "plan.json")


def reprice(folder: Path, constants: dict[str, float]) -> float:
    cluster = json.loads((folder / "plan.json").read_text())["cluster"]
    (folder / "trial.json").write_text(json.dumps(cluster | constants))
    priced = ask("price", folder / "plan.json", "--cluster", folder / "trial.json")
    return float(priced["step_time_s"])


def slowed(key: str, value: float, change: float) -> float:
    """Step times are nearly linear in `change`."""
    return (
        value * (1 + change) if key in ("extra_traffic", "tensor_overlap") else value / (1 + change)
    )


def fit(device: str, scratch: Path) -> None:
    """Least squares of the relative errors."""
    groups, errors, slopes = CONSTANTS[device], [], []
    for index, run in enumerate(RUNS):
        if not run.fitted or run.device != device:
            continue
        folder = scratch / str(index)
        seconds = plan(run, folder)["step_time_s"]
        cluster = json.loads((folder / "plan.json").read_text())["cluster"]
        trials = [{key: slowed(key, cluster[key], 0.1) for key in keys} for keys in groups]
        errors.append(1 - seconds / run.seconds)
        slopes.append([(reprice(folder, trial) - seconds) / 0.1 / run.seconds for trial in trials])
    changes = np.linalg.lstsq(np.array(slopes), np.array(errors), rcond=None)[0]
    for keys, change in zip(groups, changes, strict=True):
        for key in keys:
            print(
                f"{device} {key}: {cluster[key]:.3g}, best {slowed(key, cluster[key], change):.3g}"
            )


def report(scratch: Path) -> bool:
    print(
        "| Source | Run | Devices | Fitted | Published, s | Predicted | Error | GiB | Predicted |"
    )
    print("|---" * 9 + "|")
    errors: dict[bool, list[float]] = {True: [], False: []}
    memory_errors = []
    for index, run in enumerate(RUNS):
        figures = plan(run, scratch / str(index))
        seconds, gibibytes = figures["step_time_s"], figures["peak_memory_bytes"] / 2**30
        errors[run.fitted].append(abs(seconds / run.seconds - 1))
        if run.gibibytes:
            memory_errors.append(abs(gibibytes / run.gibibytes - 1))
        print(
            f"| {run.source} | {run.name} | {run.devices} {run.device.removesuffix('.json')} "
            f"| {'yes' * run.fitted} | {run.seconds:.2f} | {seconds:.2f} "
            f"| {seconds / run.seconds - 1:+.1%} | {run.gibibytes or ''} | {gibibytes:.1f} |",
            flush=True,
        )
    for fitted, some in errors.items():
        print(
            f"{len(some)} runs {'fitted' if fitted else 'not fitted'}: "
            f"mean error {statistics.mean(some):.1%}, worst {max(some):.1%}"
        )
    print(f"Peak memory: worst error {max(memory_errors):.1%}")
    return (
        statistics.mean(errors[False]) <= MOST_MEAN_ERROR
        and max(memory_errors) <= MOST_MEMORY_ERROR
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", action="store_true", help="print the constants that fit best")
    fits = parser.parse_args().fit
    with tempfile.TemporaryDirectory() as scratch:
        if not fits:
            return 0 if report(Path(scratch)) else 1
        for device in CONSTANTS:
            fit(device, Path(scratch))
    return 0


if __name__ == "__main__":
    sys.exit(main())
