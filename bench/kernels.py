"""Times `shardwright run` beside ONNX Runtime, XLA and PyTorch.

docs/accuracy/benchmarks.md has the method.
It needs the packages of bench/requirements.txt. The status is 1 if our output is the odd one.
"""

import argparse
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from peer import confine
from workload_files import write_files
from workloads import FIVE_KERNELS, WORKLOADS, Graph

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / os.environ.get("SW_BUILD", "build")
KEPT = BUILD / "bench"
OURS = "shardwright"
LIMIT = "limit"
PEERS = {"onnxruntime": "ONNX Runtime", "xla": "XLA", "eager": "PyTorch", "inductor": "Inductor"}
TOLERANCE = 1e-4  # Of the largest output.
SECONDS_A_TURN = 0.2
ENVIRONMENT = os.environ | {
    "JAX_PLATFORMS": "cpu",
    "JAX_COMPILATION_CACHE_DIR": str(KEPT / "xla"),
    "TORCHINDUCTOR_CACHE_DIR": str(KEPT / "inductor"),
    "SHARDWRIGHT_CACHE": str(KEPT / "shardwright"),
    # Without these, peers that allocate their results pay for fresh pages in every step.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}

Timer = Callable[[int], float]  # The median seconds of that many steps.


@dataclass(frozen=True)
class Setting:
    folder: Path
    threads: int
    rounds: int

    def output_of(self, *words: object, **variables: str) -> str:
        command = list(map(str, words))
        return subprocess.check_output(
            command,
            env=ENVIRONMENT | variables,
            preexec_fn=partial(confine, self.threads),
            text=True,
        )

    def run(self, *flags: object, **variables: str) -> Any:
        places = ("--inputs", self.folder, "--outputs", self.folder / "out")
        words = (BUILD / OURS, "run", self.folder / "model.onnx", *places, "--json", *flags)
        return json.loads(self.output_of(*words, **variables))

    def timer(self, *flags: object) -> Timer:
        return lambda steps: float(self.run(*flags, "--repeat", steps)["step_time_s"])


@dataclass(frozen=True)
class Peer:
    """It is stopped between turns, or its threads would spin."""

    label: str
    process: subprocess.Popen[str]

    def answer(self) -> float:
        """The first is the seconds of its first step."""
        if not self.process.stdout or not (line := self.process.stdout.readline()):
            sys.exit(f"{self.label} failed")
        self.process.send_signal(signal.SIGSTOP)
        return float(line)

    def time(self, steps: int) -> float:
        self.process.send_signal(signal.SIGCONT)
        print(steps, file=self.process.stdin, flush=True)
        return self.answer()


@contextmanager
def started(peer: str, name: str, s: Setting, **variables: str) -> Iterator[Peer]:
    words = [sys.executable, ROOT / "bench" / "peer.py", peer, name, s.folder, s.threads]
    with subprocess.Popen(
        list(map(str, words)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=ENVIRONMENT | variables,
        text=True,
    ) as process:
        try:
            yield Peer(f"{peer} on {name}", process)
        finally:
            process.kill()


def in_turns(timers: dict[str, Timer], rounds: int) -> dict[str, float]:
    """Each one's median over the rounds."""
    turns = [{name: timer(1) for name, timer in timers.items()}]
    steps = {name: math.ceil(SECONDS_A_TURN / seconds) for name, seconds in turns[0].items()}
    if max(steps.values()) > 1:
        turns.clear()
    while len(turns) < rounds:
        turns.append({name: timer(steps[name]) for name, timer in timers.items()})
    return {name: statistics.median(turn[name] for turn in turns) for name in timers}


def entrants(peers: list[str], graph: Graph, folder: Path) -> list[str]:
    if any(step.kind == "Experts" for step in graph.steps):  # the others would run every expert
        return [peer for peer in peers if peer == "eager"]
    if "onnxruntime" not in peers or graph.labels is not None:
        return [peer for peer in peers if peer != "onnxruntime"]
    return peers + ["onnxruntime-fused"] * (folder / "fused.onnx").exists()


def limit(graph: Graph, s: Setting) -> Timer:
    """The time that the step would take at the machine's peak, of streaming or of arithmetic."""

    def timer(_: int) -> float:
        sizes = graph.streamed or (0, 0)
        figures = s.output_of(KEPT / "limits", s.threads, *sizes, OMP_PROC_BIND="true")
        peak, streaming = map(float, figures.split())
        return streaming if graph.streamed else graph.flops / peak

    return timer


def share_of_limit(graph: Graph, seconds: dict[str, float]) -> str:
    peak = "streaming" if graph.streamed else f"{graph.flops / seconds[LIMIT] / 1e9:.0f} GFLOP/s"
    return f"{seconds[LIMIT] / seconds[OURS]:.0%} of {peak}"


def compare(name: str, graph: Graph, peers: list[str], s: Setting) -> tuple[float, bool]:
    """Prints a row. Returns the speed over the fastest peer, and whether most agree with us."""
    training = () if graph.labels is None else ("--train", "--loss", "cross-entropy")
    flags = ("--threads", s.threads, *training)
    ran = s.run(*flags)
    first_output = numpy_helper.to_array(onnx.load_tensor(s.folder / "out" / "output_0.pb"))
    ours = np.array(ran["loss"]) if training else first_output
    others = entrants(peers, graph, s.folder)
    with ExitStack() as stack:
        running = {peer: stack.enter_context(started(peer, name, s)) for peer in others}
        for peer in running.values():
            peer.answer()
        timers: dict[str, Timer] = {label: peer.time for label, peer in running.items()}
        seconds = in_turns({LIMIT: limit(graph, s), OURS: s.timer(*flags)} | timers, s.rounds)
    errors = {peer: np.abs(np.load(s.folder / f"{peer}.npy") - ours).max() for peer in others}
    right = [peer for peer in others if errors[peer] <= TOLERANCE * np.abs(ours).max()]
    agrees = right == others or 2 * len(right) > len(others)
    ratio = min((seconds[peer] for peer in right), default=np.nan) / seconds[OURS]
    cells = [WORKLOADS[name].title, str(s.threads)]
    for column in (OURS, *PEERS):
        own = [seconds[entrant] * 1e3 for entrant in (OURS, *right) if entrant.startswith(column)]
        cells.append(
            f"{min(own):.{3 + (min(own) > 999)}g}" if own else "wrong" * (column in others)
        )
    cells += [f"{ratio:.2f}" if agrees else "outputs differ", f"{WORKLOADS[name].target:g}"]
    print("|", " | ".join([*cells, share_of_limit(graph, seconds)]), "|", flush=True)
    return ratio, agrees


def two_ranks(s: Setting) -> str:
    model, cluster, plan = (s.folder / name for name in ("model.onnx", "cpus.json", "plan.json"))
    s.output_of(BUILD / OURS, "calibrate", "--devices", 2, "--threads", 1, "-o", cluster)
    s.output_of(BUILD / OURS, "plan", model, "--cluster", cluster, "-o", plan)
    timers = {"one": s.timer("--threads", 1), "two": s.timer("--threads", 1, "--plan", plan)}
    one, two = in_turns(timers, s.rounds).values()
    return f"{one * 1e3:.0f} ms on 1 rank, {two * 1e3:.0f} ms on 2: {one / two:.2f} (target 1.8)"


def cold_compile(peers: list[str], s: Setting) -> str:
    start = time.perf_counter()
    s.run(SHARDWRIGHT_CACHE=str(s.folder / "cold"))
    text = f"{time.perf_counter() - start:.1f} s from a cold cache to the outputs (target 5)"
    if "inductor" not in peers:
        return text
    cold = {"TORCHINDUCTOR_CACHE_DIR": str(s.folder / "cold-inductor")}
    with started("inductor", "bert", s, **cold) as inductor:
        return f"{text}; Inductor's first step takes {inductor.answer():.0f} s"


@contextmanager
def written(name: str) -> Iterator[tuple[Graph, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        graph = WORKLOADS[name].graph()
        write_files(graph, Path(folder))
        yield graph, Path(folder)


def build_limits() -> None:
    KEPT.mkdir(exist_ok=True)
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", f"-I{ROOT / 'src'}"]
    source = ROOT / "bench" / "limits.c"
    subprocess.run(["cc", *flags, source, "-o", KEPT / "limits", "-lm"], check=True)


def parse_arguments() -> argparse.Namespace:
    rows = [*WORKLOADS, "ranks", "compile"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    setting = partial(Setting, rounds=arguments.rounds)
    results = {}
    build_limits()
    columns = ["Work (ms)", "Threads", "Shardwright", *PEERS.values(), "Speed", "Target", "Share"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for name in filter(WORKLOADS.__contains__, arguments.rows):
        with written(name) as (graph, folder):
            for n in arguments.threads:
                results[name, n] = compare(name, graph, arguments.peers, setting(folder, n))
    print()
    for n in arguments.threads if set(FIVE_KERNELS) <= set(arguments.rows) else []:
        mean = np.exp(np.mean([np.log(results[name, n][0]) for name in FIVE_KERNELS]))
        print(f"The five kernels, threads {n}: geometric mean {mean:.2f} (target 1.5)")
    if "ranks" in arguments.rows:
        with written("bert8") as (_, folder):
            print(f"{WORKLOADS['bert8'].title}: {two_ranks(setting(folder, 2))}")
    if "compile" in arguments.rows:
        with written("bert") as (_, folder):
            print(f"{WORKLOADS['bert'].title}: {cold_compile(arguments.peers, setting(folder, 2))}")
    return 0 if all(agrees for _, agrees in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
