"""Times the searches of `serve`, and the replay of long traces. The status is 1 on a miss.

With the torch extra, `--deepseek` also times DeepSeek-V3, once its export is cached.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from plan import COMMAND, EXAMPLES, timed

JOB = "--weights fp8 --cache fp8 --dim sequence=4000 --generate 500 --ttft 2s --itl 50ms"
MOST_GROWTH = 1.3  # of a request's time, from 100,000 of them to a million


def search_seconds(line: list[str | Path]) -> float:
    subprocess.run(line, check=True, capture_output=True)
    start = time.perf_counter()
    subprocess.run(line, check=True, capture_output=True)
    return time.perf_counter() - start


def replay_seconds(count: int, folder: str) -> float:
    draw, path = random.Random(0), Path(folder, "trace.csv")
    rows = (f"{i / 8},{draw.randint(1, 2000)},{draw.randint(1, 400)}\n" for i in range(count))
    path.write_text("time_s,input_tokens,output_tokens\n" + "".join(rows))
    model = EXAMPLES / "llama-3-8b.onnx.gz"
    return timed("serve", model, "--cluster", "h100:1", "--trace", path)[0]


def main() -> int:
    llama: list[str | Path] = [COMMAND, "serve", EXAMPLES / "llama-3-70b.onnx.gz"]
    searches = [("Llama 3 70B", llama, "h100:8", 3)]
    if "--deepseek" in sys.argv:
        line: list[str | Path] = ["shardwright", "serve", EXAMPLES / "configs/deepseek-v3"]
        searches.append(("DeepSeek-V3", line, "gb200:72", 20))
    is_met = True
    for name, line, cluster, most in searches:
        for load in "", "--rate 2":
            seconds = search_seconds([*line, "--cluster", cluster, *JOB.split(), *load.split()])
            print(f"{name} on {cluster} {load}: {seconds:.2f} s, against {most}")
            is_met &= seconds <= most
    with tempfile.TemporaryDirectory() as folder:
        short, long = (replay_seconds(count, folder) for count in (10**5, 10**6))
    print(f"A trace of 100,000 requests: {short:.2f} s; of a million: {long:.2f} s")
    return int(not is_met or long > 10 * MOST_GROWTH * short)


if __name__ == "__main__":
    sys.exit(main())
