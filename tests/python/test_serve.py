"""Serving, sweeping device counts, and pricing a plan at other sizes."""

import json
from pathlib import Path

import pytest
from command import EXAMPLES, LLAMA, MLP, figures, plan_file, refused, run, verified

SMALL = "--cluster cpu:2 --memory 1MiB --dim sequence=16 --generate 8"


def test_llama_reads_its_weights_and_128_kib_a_token() -> None:
    served = figures(
        "serve",
        EXAMPLES / "llama-3-8b.onnx.gz",
        "--cluster h100:1 --dim batch=64 --dim sequence=4000 --generate 96",
    )
    per_token = 32 * 2 * 8 * 128 * 2  # layers, keys and values, KV heads, depth, bytes
    assert served["cache_bytes_per_token"] == per_token == 128 * 1024
    assert served["cache_bytes"] == 64 * 4096 * per_token
    assert served["weight_bytes"] == 2 * 8_030_261_248
    bandwidth = 3.35e12  # the vendor's figure
    embedding = 2 * 128_256 * 4096  # only the tokens' rows are read
    least = (served["weight_bytes"] - embedding + served["cache_bytes"]) / bandwidth
    assert least < served["time_per_token_s"] < 1.6 * least
    room = (served["memory_limit_bytes"] - served["weight_bytes"]) / (4096 * per_token)
    assert 0.95 * room < served["largest_batch"] <= room


def test_the_largest_batch_fits_and_one_more_does_not() -> None:
    largest = figures("serve", LLAMA, SMALL)["largest_batch"]
    full = figures("serve", LLAMA, SMALL, f"--dim batch={largest}")
    assert full["batch"] == full["largest_batch"] == largest > 2
    assert full["weight_bytes"] + full["cache_bytes"] < full["peak_memory_bytes"] <= 2**20
    message = refused("serve", LLAMA, SMALL, f"--dim batch={largest + 1}", status=1)
    assert f"--dim batch={largest} fits" in message


def test_throughput_trades_latency_for_tokens() -> None:
    quick = figures("serve", LLAMA, SMALL)
    busy = figures("serve", LLAMA, SMALL, "--goal throughput")
    assert quick["batch"] == 1 < busy["batch"] <= busy["largest_batch"]
    assert busy["tokens_per_s"] > quick["tokens_per_s"]
    assert busy["time_per_token_s"] > quick["time_per_token_s"]
    assert figures("serve", LLAMA, SMALL, "--goal throughput --dim batch=2")["batch"] == 2
    assert "Time to first token" in run("serve", LLAMA, SMALL)


@pytest.mark.parametrize(
    ("model", "flags", "words"),
    [
        ("llama", "", "export the model with dynamic shapes"),
        ("llama-dynamic", "--dim sequence=1", "--dim sequence=N"),
        ("llama-dynamic", "--dim sequence=8 --goal latncy", "latency"),
        ("bert-legacy", "--dim sequence=8 --generate 4", "not a decoder"),
    ],
)
def test_what_cannot_be_served_is_refused(model: str, flags: str, words: str) -> None:
    path = EXAMPLES / "tiny" / model / "model.onnx"
    assert words in refused("serve", path, "--cluster cpu:1", flags)


def test_each_row_of_a_sweep_equals_plan() -> None:
    job = "--train --memory 200KiB"
    swept = figures("sweep", MLP, "--cluster h100:4x2", job)
    rows = {row["devices"]: row for row in swept["rows"]}
    assert list(rows) == [1, 2, 4, 6, 8]
    assert swept["fewest_devices"] == 6
    for devices, row in rows.items():
        cluster = f"--cluster h100:{devices // 2}x2" if devices > 1 else "--cluster h100:1"
        assert row["fits"] == (devices >= 6)
        if devices == 4:
            refused("plan", MLP, cluster, job, status=1)
        if row["fits"]:
            plan = figures("plan", MLP, cluster, job)
            assert all(
                row[key] == plan[key] for key in ("mesh", "step_time_s", "peak_memory_bytes")
            )
            assert row["samples_per_s"] == pytest.approx(32 / plan["step_time_s"])


def test_a_sweep_counts_a_models_flops(tmp_path: Path) -> None:
    cluster = plan_file(tmp_path / "p", MLP, "--cluster a100:3")["cluster"]
    (tmp_path / "cluster.json").write_text(json.dumps(cluster))
    rows = figures("sweep", MLP, "--cluster", tmp_path / "cluster.json")["rows"]
    assert [row["devices"] for row in rows] == [1, 2, 3]
    for row in rows:
        flops = row["device_flops_per_s"] * row["devices"] / row["samples_per_s"]
        assert flops == pytest.approx(2 * 50_826, rel=0.02)  # biases are no products
        assert 0 < row["utilization"] < 1
    assert "nothing fits" in refused("sweep", MLP, "--cluster a100:2 --memory 1KiB", status=1)


def test_a_sweep_counts_tokens() -> None:
    (row,) = figures("sweep", LLAMA, "--cluster cpu:1 --dim batch=3 --dim sequence=5")["rows"]
    assert row["tokens_per_s"] == pytest.approx(15 / row["step_time_s"])


@pytest.mark.parametrize(
    ("recipe", "before", "after"),
    [
        ("dp=2,zero=3", "cpu:2 --dim batch=4", "cpu:4 --dim batch=8"),
        (
            "dp=2,pp=2,zero=1,microbatch=2,interleave=1",
            "cpu:4 --dim batch=8",
            "cpu:4 --dim batch=24",
        ),
    ],
)
def test_a_resized_recipe_costs_what_the_recipe_does(
    recipe: str, before: str, after: str, tmp_path: Path
) -> None:
    job = "--train --recipe recompute=none," + recipe + ("" if "pp" in recipe else ",microbatch=2")
    run("plan", LLAMA, job, "--dim sequence=8 --cluster", before, "-o", tmp_path / "plan.json")
    resized = figures("price", tmp_path / "plan.json", "--dim sequence=12 --cluster", after)
    job = job if "pp" in recipe else job.replace("dp=2", "dp=4")
    direct = figures("plan", LLAMA, job, "--dim sequence=12 --cluster", after)
    assert resized["mesh"] == direct["mesh"]
    for key in ("step_time_s", "peak_memory_bytes", "comm_bytes"):
        assert resized[key] == pytest.approx(direct[key], rel=0.02)


@pytest.mark.parametrize("name", ["llama-dynamic", "gpt2-legacy"])
@pytest.mark.parametrize(("seed", "batch", "sequence"), [(1, 12, 5), (2, 4, 16), (3, 8, 3)])
def test_a_resized_plan_computes_the_same(
    name: str, seed: int, batch: int, sequence: int, tmp_path: Path
) -> None:
    model, path = EXAMPLES / "tiny" / name / "model.onnx", tmp_path / "plan.json"
    job = "--cluster cpu:4 --mesh a=2,b=2 --dim batch=4 --dim sequence=6 --train --search random"
    run("plan", model, job, f"--seed {seed} -o", path)
    sizes = f"--dim batch={batch} --dim sequence={sequence}"
    resized = figures("price", path, "--cluster cpu:6", sizes, "-o", path)
    assert resized["mesh"] == "a=3,b=2" and resized["split_share"] > 0.5
    verified(model, "--plan", path)
    assert "sizes are batch=" in refused("price", path, "--dim length=3")
