"""Plants each fault of mutants.py in a copy of the source, and fails unless `verify` reports it.

A crash or a hang does not count as a report. The plans are made once, by the right code.
"""

import argparse
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

from command import EXAMPLES, LLAMA
from evaluate_tool import ROOT
from mutants import MUTANTS, REFERENCE, Mutant

COPY = ROOT / "build" / "mutants"
COMMAND = COPY / "build" / "shardwright"
QUICK_BUILD = "-DCMAKE_BUILD_TYPE=None", "-DCMAKE_C_FLAGS=-O1"  # building takes most of the time
WRONG = 1  # the exit status of a failed verification
TINY = EXAMPLES / "tiny"


def job(cluster: str, batch: int, sequence: int, recipe: str = "") -> str:
    sizes = f"--cluster {cluster} --dim batch={batch} --dim sequence={sequence} --dtype bf16"
    return f"{sizes} --recipe {recipe}" if recipe else sizes


SMALL = [
    (LLAMA, job("cpu:8", 8, 6, "dp=2,tp=2,pp=2,zero=1,sp=1,microbatch=1,recompute=full")),
    (LLAMA, job("cpu:4", 4, 8, "dp=1,cp=2,tp=2")),
    (EXAMPLES / "gpt2-124m.onnx", job("a100:4", 8, 64, "tp=2,pp=2,microbatch=1,interleave=2")),
    (TINY / "gpt2/model.onnx", "--cluster cpu:6 --recipe pp=2,tp=1,dp=3,zero=3"),
    (TINY / "gpt2/model.onnx", "--cluster cpu:6 --search random --seed 1"),
    (TINY / "mixtral/model.onnx", "--cluster cpu:4 --recipe dp=4,ep=4"),
]
LARGE = [
    (EXAMPLES / "gpt2-124m.onnx", job("a100:6", 96, 1024)),
    (EXAMPLES / "llama-3-8b.onnx.gz", job("h100:8", 8, 4096)),
    (EXAMPLES / "llama-3-70b.onnx.gz", job("h100:32x8", 512, 8192)),
    (EXAMPLES / "gpt2-124m.onnx", job("a100:8", 96, 1024, "dp=2,tp=2,pp=2,sp=1,microbatch=4")),
    (EXAMPLES / "llama-3-8b.onnx.gz", job("h100:2x8", 8, 32768, "dp=2,cp=4,tp=2,zero=3")),
    (EXAMPLES / "mixtral-8x7b.onnx.gz", job("h100:8x8", 64, 4096, "dp=64,ep=8,zero=3")),
    (EXAMPLES / "llama-3-405b.onnx.gz", job("h100:2048x8", 2048, 8192)),
]


def copy_source() -> None:
    """Only changed files are written, so that a second run builds little."""
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    names = {name for name in tracked.split("\0") if (ROOT / name).is_file()}
    for path in COPY.glob("src/**/*.c"):
        if str(path.relative_to(COPY)) not in names:
            path.unlink()
    for name in names:
        if not (COPY / name).exists() or (COPY / name).read_bytes() != (ROOT / name).read_bytes():
            (COPY / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, COPY / name)


def cmake(*words: str | Path) -> None:
    done = subprocess.run(["cmake", *words], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)


def build() -> None:
    cmake("--build", COPY / "build", "--target", "command", "--parallel", str(os.cpu_count()))


def make_plans(jobs: list[tuple[Path, str]]) -> list[list[str | Path]]:
    """The arguments of `verify` for each."""
    subjects: list[list[str | Path]] = []
    for number, (model, flags) in enumerate(jobs):
        plan = COPY / f"plan-{number}.json"
        words = [
            COMMAND,
            "plan",
            model,
            *flags.split(),
            *"--train --loss cross-entropy -o".split(),
            plan,
        ]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
        subjects.append([model, "--plan", plan])
    return subjects


def first_failure(subjects: list[list[str | Path]]) -> tuple[int, str]:
    for words in subjects:
        done = subprocess.run(
            ["timeout", "120", COMMAND, "verify", *words], capture_output=True, text=True
        )
        if done.returncode:
            return done.returncode, done.stderr.strip().removeprefix("shardwright: ")
    return 0, "verified"


def is_caught(mutant: Mutant, subjects: list[list[str | Path]]) -> bool:
    path = COPY / "src" / mutant.file
    right = path.read_text()
    path.write_text(right.replace(mutant.right, mutant.wrong))
    build()
    status, message = first_failure(subjects)
    path.write_text(right)
    verdict = "caught" if status == WRONG else f"MISSED, with status {status}"
    print(f"{verdict}: {mutant.name}\n    {message}", flush=True)
    return status == WRONG


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="picks by kind or name")
    parser.add_argument("--large", action="store_true", help="verify plans of real size")
    parser.add_argument("--seed", type=int, help="plant only one fault of each kind")
    args = parser.parse_args()
    draw = random.Random(args.seed)
    chosen = [
        mutant
        for kind, all_of_kind in MUTANTS.items()
        for mutant in (all_of_kind if args.seed is None else [draw.choice(all_of_kind)])
        if re.search(args.pattern, f"{kind}: {mutant.name}")
        and not (args.large and mutant in REFERENCE)  # those models come without weights
    ]
    os.environ["SHARDWRIGHT_CACHE"] = str(COPY / "cache")
    copy_source()
    cmake("-S", COPY, "-B", COPY / "build", "-DSW_TESTS=OFF", *QUICK_BUILD)
    build()
    subjects = make_plans(LARGE if args.large else SMALL)
    if not args.large:
        inputs = TINY / "llama/test_data_set_0"
        subjects.append([TINY / "llama/model.onnx", "--devices", "2", "--inputs", inputs])
    status, message = first_failure(subjects)
    if status:
        sys.exit(f"without a fault: {message}")
    caught = sum(is_caught(mutant, subjects) for mutant in chosen)
    print(f"{caught} of {len(chosen)} caught")
    return int(not chosen or caught < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
