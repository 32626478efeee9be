"""Measures `solve` on the IOPDDL instances in a folder. The status is 1 on a wrong answer.

Solutions are scored here, by code that the solver does not share.
"""

import argparse
import gzip
import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
COMMAND = ROOT / os.environ.get("SW_BUILD", "build") / "shardwright"

# The contest's time limit, and the lowest published cost. docs/accuracy/iopddl.md has the sources.
RECORDS = {
    "A": (60, 6548641531),
    "B": (60, 532843),
    "C": (60, 84102445244),
    "D": (60, 309396217429),
    "E": (60, 331239394812),
    "F": (120, 361354466823),
    "G": (120, 217039),
    "H": (120, 527715404257),
    "I": (120, 583706456444),
    "J": (120, 1325097240507),
    "K": (180, 2242635784),
    "L": (180, 1970993742),
    "M": (180, 49928157537),
    "N": (180, 199470115118),
    "O": (180, 219518764980),
    "P": (240, 651833115436),
    "Q": (240, 526776842042),
    "R": (240, 351826900528),
    "S": (240, 1521949307),
    "T": (240, 656798881333),
    "U": (300, 2443995952),
    "V": (300, 1617084),
    "W": (300, 11614976869921),
    "X": (300, 278109753175),
    "Y": (300, 595085773411),
}


def score(path: Path, choice: list[int]) -> int | None:
    """The exact cost, or None unless the choice is whole and fits."""
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        problem = json.load(file)["problem"]
    nodes, edges = problem["nodes"], problem["edges"]
    sizes = [len(costs) for costs in nodes["costs"]]
    if len(choice) != len(sizes) or not all(
        0 <= pick < n for pick, n in zip(choice, sizes, strict=True)
    ):
        return None
    rise: Counter[int] = Counter()
    for (start, end), usages, pick in zip(nodes["intervals"], nodes["usages"], choice, strict=True):
        rise[start] += usages[pick]
        rise[max(start, end)] -= usages[pick]
    held = 0
    for moment in sorted(rise):
        held += rise[moment]
        if held > problem.get("usage_limit", held):
            return None
    pairs = zip(edges["nodes"], edges["costs"], strict=True)
    between = sum(costs[choice[a] * sizes[b] + choice[b]] for (a, b), costs in pairs)
    return int(
        between + sum(costs[pick] for costs, pick in zip(nodes["costs"], choice, strict=True))
    )


def solve(path: Path, seconds: float, threads: int) -> Any:
    flags = ["--time-limit", str(seconds), "--threads", str(threads), "--json"]
    started = time.monotonic()
    with subprocess.Popen([COMMAND, "solve", path, *flags], stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{path}: solve failed")
    cpu = usage.ru_utime + usage.ru_stime
    used = {"wall": time.monotonic() - started, "cpu": cpu, "megabytes": usage.ru_maxrss / 1000}
    return json.loads(output) | used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, help="for each; by default the contest's limit")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", default="".join(RECORDS), help="letters, such as GV")
    args = parser.parse_args()
    found = {path.name.split(".")[0][-1:]: path for path in sorted(args.folder.glob("*.json*"))}
    names = [name for name in found if name in RECORDS and name in args.only]
    if not names:
        parser.error(f"{args.folder} has no instance, such as A.json or A.json.gz")
    print("| Instance | Cost | Of the record | Gap | Seconds | CPU seconds | MB |")
    print("|---|---|---|---|---|---|---|")
    ratios, gaps = [], []
    for name in names:
        limit, record = RECORDS[name]
        answer = solve(found[name], args.seconds or limit, args.threads)
        cost, bound = answer["cost"], answer["lower_bound"]
        # In a process of its own, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as scorer:
            scored = scorer.submit(score, found[name], answer["solution"]).result()
        if scored != cost or bound > min(cost, record):
            sys.exit(f"{name}: claims {cost} with a bound of {bound}, but scores {scored}")
        ratios.append(cost / record)
        gaps.append(1 - bound / cost)
        print(
            f"| {name} | {cost} | {ratios[-1]:.5f} | {gaps[-1]:.3%} | {answer['wall']:.1f} "
            f"| {answer['cpu']:.1f} | {answer['megabytes']:.0f} |",
            flush=True,
        )
    mean, gap = statistics.geometric_mean(ratios), statistics.median(gaps)
    print(f"\nGeometric mean {mean:.4f}, worst {max(ratios):.4f}, median gap {gap:.3%}")


if __name__ == "__main__":
    main()
