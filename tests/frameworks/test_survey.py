"""The kernels that `calibrate --gpu` times, shrunk to run on a CPU."""

import json
import subprocess
import sys
from collections import Counter

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from shardwright import _kernels, _survey

COMMAND = [sys.executable, "-m", "shardwright", "calibrate"]


class Shrunk(_kernels.Bench):
    def matmul(self, m, n, k, dtype):
        return super().matmul(16, 32, 48, dtype)

    def attention(self, *sizes, **settings):
        return super().attention(*(min(size, 8) for size in sizes), **settings)

    def experts(self, *sizes):
        return super().experts(16, 2, 4, 16, 32)

    def stream(self, elements):
        return super().stream(64)


def test_the_command_reads_every_row_of_the_survey(tmp_path):
    bench = Shrunk(torch.device("cpu"), burst_s=1e-5, sustained_s=1e-3, cache_bytes=100)
    rows = [timing() for timing in _survey.survey(bench, (9, 0))]
    file = tmp_path / "timings.json"
    file.write_text(json.dumps({"format": "shardwright-timings", "version": 1, "timings": rows}))
    flags = ["--cluster", "h100:1", "--measured", file, "-o", tmp_path / "cluster.json"]
    screen = subprocess.run([*COMMAND, *flags], capture_output=True, text=True, check=True).stdout
    summary = [line.split()[:2] for line in screen.split("\n\n")[2].splitlines()[1:]]
    assert {kind: int(count) for kind, count in summary} == Counter(row["kind"] for row in rows)


def test_a_product_has_the_sizes_of_its_row():
    class Counting(_kernels.Bench):
        def time(self, kernel, **row):
            with FlopCounterMode(display=False) as counter:
                shape = kernel().shape
            return row | {"flops": counter.get_total_flops(), "shape": shape}

    row = Counting(torch.device("cpu"), cache_bytes=100).matmul(3, 5, 7)
    assert (row["flops"], row["shape"]) == (2 * row["m"] * row["n"] * row["k"], (3, 5))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_nothing_is_written(tmp_path):
    words = [*COMMAND, "--gpu", "-o", tmp_path / "cluster.json"]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (3, "shardwright: PyTorch finds no GPU\n")
    assert not list(tmp_path.iterdir())
