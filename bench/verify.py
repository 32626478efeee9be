"""Measures `verify` against its targets. `make bench` runs it; the status is 1 on a miss."""

import os
import re
import sys
import tempfile
from pathlib import Path

from plan import CASES, Case, model_of, plan_once, timed

MOST_SECONDS, MOST_BYTES = 60, 2e9


def measure(case: Case, scratch: Path) -> bool:
    model, path = model_of(case, scratch), scratch / "plan.json"
    os.environ["SHARDWRIGHT_CACHE"] = tempfile.mkdtemp(dir=scratch)  # so compiling counts
    mesh = plan_once(case, model, "-o", path)[2]["mesh"]
    seconds, resident, report = timed("verify", model, "--plan", path)
    shrunken = re.search(r"shrunken to (\S+) random parameters on the mesh (\S+)", report.decode())
    assert shrunken, report
    met = seconds <= MOST_SECONDS and resident <= MOST_BYTES
    cells = [
        case.model.split(".")[0],
        f"{case.cluster}, {'training' if case.trains else 'inference'}",
        str(mesh),
        f"{shrunken[1]} on {shrunken[2]}",
        f"{seconds:.0f} s",
        f"{resident / 1e6:.0f} MB" + ("" if met else " MISSED"),
    ]
    print("|", " | ".join(cells), "|", flush=True)
    return met


def main() -> int:
    print("| Model | Job | Mesh | Shrunken parameters | Time | Memory |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        met = [measure(case, Path(scratch)) for case in CASES]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
