"""Published training runs in 16 bits, and their layouts as recipes.

docs/accuracy/published-runs.md has the sources.
The rows marked `fitted` were chosen before any was priced, and spread over the tables.
"""

from dataclasses import dataclass, replace

CAPPED = "h100-500w.json"
BEFORE_HOPPER_KERNELS = "h100-flash2.json"  # for runs whose attention predates FlashAttention 3


@dataclass(frozen=True)
class Run:
    source: str
    name: str
    model: str  # a file in examples/, or the flags of examples/gpt.py
    device: str  # a preset, or a file in examples/
    devices: int
    batch: int
    sequence: int
    recipe: str
    seconds: float
    gibibytes: float | None = None
    fitted: bool = False


def gpt(width: int, layers: int, heads: int, vocabulary: int, positions: int) -> str:
    return (
        f"--width {width} --layers {layers} --heads {heads} "
        f"--vocabulary {vocabulary} --positions {positions}"
    )


def marked(runs: list[Run], fitted: set[int]) -> list[Run]:
    return [replace(run, fitted=index in fitted) for index, run in enumerate(runs)]


def megatron() -> list[Run]:
    rows = [
        ("1.7B", 2304, 24, 24, 1, 1, 1, 32, 512, 16, 3.53),
        ("3.6B", 3072, 30, 32, 2, 1, 1, 64, 512, 16, 3.70),
        ("7.5B", 4096, 36, 32, 4, 1, 1, 128, 512, 16, 3.70),
        ("18.4B", 6144, 40, 48, 8, 1, 1, 256, 1024, 8, 9.40),
        ("39.1B", 8192, 48, 64, 8, 2, 1, 512, 1536, 4, 14.45),
        ("76.1B", 10240, 60, 80, 8, 4, 3, 1024, 1792, 2, 16.06),
        ("145.6B", 12288, 80, 96, 8, 8, 2, 1536, 2304, 2, 24.82),
        ("310.1B", 16384, 96, 128, 8, 16, 2, 1920, 2160, 1, 37.61),
        ("529.6B", 20480, 105, 128, 8, 35, 3, 2520, 2520, 1, 54.08),
        ("1008B", 25600, 128, 160, 8, 64, 1, 3072, 3072, 1, 102.63),
    ]
    runs = []
    for name, width, layers, heads, tp, pp, chunks, devices, batch, micro, seconds in rows:
        model = gpt(width, layers, heads, 51200, 2048)
        recipe = (
            f"dp={devices // tp // pp},tp={tp},pp={pp},interleave={chunks},microbatch={micro},"
            "zero=0,sp=0,recompute=full,attention=stored"
        )
        runs.append(Run("Megatron", name, model, "a100", devices, batch, 2048, recipe, seconds))
    return marked(runs, {0, 2, 4, 6, 8})


def korthikanti() -> list[Run]:
    rows = [
        ("22B", 6144, 48, 64, 1, 1, 4, 4, 1.42, 1.10),
        ("175B", 12288, 96, 96, 8, 3, 64, 1, 18.13, 13.75),
        ("530B", 20480, 105, 128, 35, 3, 280, 1, 49.05, 37.83),
        ("1T", 25600, 128, 160, 64, 1, 512, 1, 94.42, 71.49),
    ]
    ways = {
        "full": "sp=0,recompute=full,attention=stored",
        "selective": "sp=1,recompute=none,attention=recomputed",
    }
    runs = []
    for size, width, layers, heads, pp, chunks, batch, micro, *times in rows:
        model = gpt(width, layers, heads, 51200, 2048)
        for (way, keys), seconds in zip(ways.items(), times, strict=True):
            name = f"{size}, {way}"
            recipe = f"tp=8,pp={pp},interleave={chunks},microbatch={micro},zero=0,{keys}"
            runs.append(
                Run("Korthikanti", name, model, "a100", 8 * pp, batch, 2048, recipe, seconds)
            )
    return marked(runs, {0, 1, 4, 5})


def mpt() -> list[Run]:
    rows = [
        ("1B", 2048, 24, 16, 4096, 7, 224, "none", 38535, 17807),
        ("1B", 2048, 24, 16, 16384, 2, 64, "none", 19649, 9956),
        ("7B", 4096, 32, 32, 8192, 8, 128, "full", 6935, 3206),
        ("13B", 5120, 40, 40, 4096, 10, 240, "full", 4717, 2060),
        ("30B", 7168, 48, 56, 1024, 6, 1008, "full", 2084, 946),
    ]
    runs = []
    for size, width, layers, heads, sequence, micro, batch, recompute, *rates in rows:
        name, model = f"{size}, {sequence} long", gpt(width, layers, heads, 50368, sequence)
        recipe = f"dp=8,zero=3,microbatch={micro},recompute={recompute},elementwise=eager"
        for device, rate in zip((BEFORE_HOPPER_KERNELS, "a100"), rates, strict=True):
            seconds = batch * sequence / (8 * rate)
            runs.append(Run("MPT", name, model, device, 8, batch, sequence, recipe, seconds))
    return marked(runs, {2, 3, 6, 7})


def torchtitan() -> list[Run]:
    rows = [
        ("8B, eager", 8, 1, 2, "selective", 5762, 82.4),
        ("8B", 8, 1, 2, "selective", 6667, 77.0),
        ("8B, eager", 128, 1, 2, "selective", 5605, 67.0),
        ("8B", 128, 1, 2, "selective", 6514, 62.0),
        ("8B, tp 8", 64, 8, 12, "selective", 4378, None),
        ("70B, tp 8", 256, 8, 16, "full", 597.3, None),
        ("70B, async tp 8", 256, 8, 16, "full", 652.4, None),
    ]
    runs = []
    for name, devices, tp, each, recompute, rate, memory in rows:
        model = f"llama-3-{name.split(',')[0].lower()}.onnx.gz"
        dp = devices // tp
        recipe = f"dp={dp},tp={tp},sp={int(tp > 1)},zero=3,microbatch={each},recompute={recompute}"
        recipe += ",elementwise=eager" * name.endswith("eager")
        seconds = each * dp * 8192 / (devices * rate)
        runs.append(
            Run(
                "torchtitan", name, model, CAPPED, devices, each * dp, 8192, recipe, seconds, memory
            )
        )
    return marked(runs, {1, 5})


def llama() -> list[Run]:
    """The paper cites PaLM's count of FLOPs, which takes no discount for the causal mask."""
    rows = [(8192, 1, 64, 8192, 32, 430), (16384, 1, 128, 8192, 16, 400)]
    rows.append((16384, 16, 8, 131072, 16, 380))
    runs = []
    for devices, cp, dp, sequence, each, rate in rows:
        name, model, batch = f"405B, {sequence} long", "llama-3-405b.onnx.gz", each * dp
        flops = 6 * (405.85e9 - 128256 * 16384 + 2 * 126 * 16384 * sequence) * batch * sequence
        seconds = flops / (devices * rate * 1e12)
        recipe = f"dp={dp},cp={cp},tp=8,pp=16,interleave=7,microbatch=1,zero=1,sp=1,recompute=none"
        device = BEFORE_HOPPER_KERNELS
        runs.append(Run("Llama 3", name, model, device, devices, batch, sequence, recipe, seconds))
    return marked(runs, {0})


RUNS = megatron() + korthikanti() + mpt() + torchtitan() + llama()
