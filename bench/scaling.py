"""Measures how time and memory grow at ten times the layers, nodes, experts, devices and requests.

The status is 1 if either grows much faster than the job. Arguments pick rows by their first word.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMMAND = ROOT / os.environ.get("SW_BUILD", "build") / "shardwright"
SCALE = 10
MOST_GROWTH = 20  # leaves room for a logarithm, and for the processor's caches
LEAST_SECONDS = 0.02  # below this, the time is that of starting a process

# The peak memory of a child starts at its parent's, so models are written by other processes.
SAVE = "import sys, onnx.parser; onnx.save(onnx.parser.parse_model(sys.stdin.read()), sys.argv[1])"

USES_OF_A_PLAN = (
    "price plan.json",
    "explain plan.json",
    "report plan.json -o plan.html",
    "kernels model.onnx --plan plan.json",
)


def gpt(path: Path, layers: int, width: int) -> None:
    sizes = f"--layers {layers} --width {width} --heads {width // 128}".split()
    subprocess.run([sys.executable, ROOT / "examples/gpt.py", path, *sizes], check=True)


def save(path: Path, weights: list[str], nodes: list[str], result: str) -> None:
    inputs = ", ".join(["float[batch, 512] x0", *weights])
    text = f'<ir_version: 11, opset_import: ["" : 23]> g ({inputs}) => ({result}) {{'
    text += "\n".join([*nodes, "}"])
    subprocess.run([sys.executable, "-c", SAVE, path], input=text.encode(), check=True)


def block(index: int, source: str) -> tuple[list[str], list[str]]:
    """Four nodes from `source` to the next x. No other block has their width."""
    width = 1024 + 8 * index
    weights = [f'float[512, {width}] "u{index}.weight"', f'float[{width}, 512] "d{index}.weight"']
    return weights, [
        f'a{index} = MatMul ({source}, "u{index}.weight")',
        f"b{index} = Relu (a{index})",
        f'c{index} = MatMul (b{index}, "d{index}.weight")',
        f"x{index + 1} = Add (x{index}, c{index})",
    ]


def blocks(path: Path, count: int, source: str) -> None:
    weights, nodes = zip(*(block(i, source.format(i)) for i in range(count)), strict=True)
    save(path, sum(weights, []), sum(nodes, []), f"float[batch, 512] x{count}")


def deep(path: Path, scale: int) -> str:
    gpt(path, 32 * scale, 1024)
    return "--cluster h100:8 --dim batch=8 --dim sequence=1024"


def pipelined(path: Path, scale: int) -> str:
    gpt(path, 32 * scale, 2048)
    return f"--cluster h100:4x8 --memory {3 * scale}GiB --dim batch=64 --dim sequence=2048"


def chain(path: Path, scale: int) -> str:
    blocks(path, 100 * scale, "x{}")
    return "--cluster h100:4 --dim batch=4096"


def fan(path: Path, scale: int) -> str:
    blocks(path, 100 * scale, "x0")
    return "--cluster h100:4 --dim batch=4096"


def wide(path: Path, scale: int) -> str:
    gpt(path, 32, 4096)
    return f"--cluster h100:{128 * scale}x8 --dim batch={1024 * scale} --dim sequence=2048"


def mixture(path: Path, scale: int) -> str:
    count, weights = 32 * scale, []
    nodes = ["two = Constant <value = int64[1] {2}> ()"]
    for i in range(16):
        stacks = {f"u{i}": f"{count}, 512, 1024", f"d{i}": f"{count}, 1024, 512"}
        shapes = stacks | {f"r{i}": f"512, {count}"}
        weights += [f'float[{shape}] "{name}.weight"' for name, shape in shapes.items()]
        nodes += [
            f'a{i} = MatMul (x{i}, "r{i}.weight")',
            f"g{i}, e{i} = TopK (a{i}, two)",
            *(f'{name}_picked = Gather ("{name}.weight", e{i})' for name in stacks),
            f'b{i} = Einsum <equation = "tw,tcwh->tch"> (x{i}, u{i}_picked)',
            f"c{i} = Relu (b{i})",
            f'y{i} = Einsum <equation = "tch,tchw->tcw"> (c{i}, d{i}_picked)',
            f'x{i + 1} = Einsum <equation = "tcw,tc->tw"> (y{i}, g{i})',
        ]
    save(path, weights, nodes, "float[batch, 512] x16")
    return "--cluster h100:4x8 --dim batch=65536"


def requests(path: Path, scale: int) -> str:
    gpt(path, 32, 4096)
    rows = (f"{i / 20},{100 + i * 37 % 700},{20 + i * 11 % 200}\n" for i in range(100_000 * scale))
    with path.with_name("trace.csv").open("w") as trace:
        trace.write("time_s,input_tokens,output_tokens\n")
        trace.writelines(rows)
    return "--cluster h100:8 --dtype bf16 --trace trace.csv"


@dataclass(frozen=True)
class Case:
    title: str
    make: Callable[[Path, int], str]  # writes the model at a scale, and returns its flags
    commands: tuple[str, ...] = ("plan model.onnx --train -o plan.json", *USES_OF_A_PLAN)


CASES = [
    Case("layers: 32 to 320, on 8 devices", deep),
    Case("stages: the same on 32, short of memory", pipelined),
    Case("nodes: 400 to 4,000, no two alike", chain),
    Case("readers: 100 to 1,000, of one tensor", fan),
    Case("devices: 1,024 to 10,240, and the batch", wide),
    Case("experts: 32 to 320, in 16 layers", mixture),
    Case(
        "requests: 100,000 to a million",
        requests,
        ("serve model.onnx -o service.json", "report service.json -o service.html"),
    ),
]


def spent(command: str, folder: Path) -> tuple[float, float]:
    """Seconds of processor time, and the peak in MB."""
    process = subprocess.Popen([COMMAND, *command.split()], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"shardwright {command} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def measure(case: Case, scale: int) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        first = f"{case.commands[0]} {case.make(folder / 'model.onnx', scale)}"
        return {line.split()[0]: spent(line, folder) for line in (first, *case.commands[1:])}


def report(case: Case) -> bool:
    usual, large = measure(case, 1), measure(case, SCALE)
    growths = {
        name: (large[name][0] / max(seconds, LEAST_SECONDS), large[name][1] / megabytes)
        for name, (seconds, megabytes) in usual.items()
    }
    worst = max(list(growths)[1:], key=lambda name: max(growths[name]))
    for title, name in ((case.title, next(iter(growths))), ("", worst)):
        marks = [f"{g:.1f}x{' MISSED' * (g > MOST_GROWTH)}" for g in growths[name]]
        print(
            f"| {title} | `{name}` | {usual[name][0]:.2f} to {large[name][0]:.2f} s | {marks[0]} "
            f"| {usual[name][1]:.0f} to {large[name][1]:.0f} MB | {marks[1]} |",
            flush=True,
        )
    return max(map(max, growths.values())) <= MOST_GROWTH


def main() -> int:
    print("| What grows | Command | Time | Growth | Memory | Growth |\n" + "|---" * 6 + "|")
    picked = [case for case in CASES if case.title.startswith(tuple(sys.argv[1:]) or "")]
    return 0 if all([report(case) for case in picked]) else 1


if __name__ == "__main__":
    sys.exit(main())
