"""Fits presets to NVIDIA's measured kernels and collectives, with `calibrate --measured`.

pip install pyarrow && pip download --no-deps aiconfigurator-core==0.12.0
python bench/fit_kernels.py aiconfigurator_core-0.12.0-*.whl h100

It prints each fit's errors, on the rows fitted and on as many others, and the fitted constants.
"""

import argparse
import io
import json
import os
import random
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pyarrow import parquet  # type: ignore[import-not-found]

Row = dict[str, Any]
COMMAND = Path(__file__).resolve().parents[1] / os.environ.get("SW_BUILD", "build") / "shardwright"
SYSTEMS = {name: f"{name}_sxm" for name in ("a100", "h100", "h200", "b200", "b300")}
SYSTEMS |= {name: name for name in ("gb200", "gb300", "l40s")}
SYSTEMS["rtx-pro-6000"] = "rtx_pro_6000_server"
TYPES = {"bfloat16": "bf16", "fp8": "fp8"}
ROWS = 800  # of each table


def read(wheel: zipfile.ZipFile, folder: str, table: str) -> list[Row]:
    """Of the newest release that was measured."""
    names = [n for n in wheel.namelist() if folder in n and n.endswith(f"/{table}_perf.parquet")]
    return list(parquet.read_table(io.BytesIO(wheel.read(max(names)))).to_pylist())


def matmul(row: Row) -> Row | None:
    dtype = TYPES.get(row["gemm_dtype"])
    sizes = {key: row[key] for key in "mnk"}
    return {"kind": "matmul", "dtype": dtype, "quantises": True} | sizes if dtype else None


def attention(row: Row) -> Row | None:
    keys = row["isl"] + row["step"]
    if row["kv_cache_dtype"] != "bfloat16" or keys < 128 or row["num_heads"] < 4:
        return None
    return {
        "kind": "attention",
        "dtype": "bf16",
        "batch": row["batch_size"],
        "heads": row["num_heads"],
        "kv_heads": row["num_key_value_heads"],
        "queries": row["isl"],
        "keys": keys,
        "head_dim": row["head_dim"],
        "causal": True,
        "window": row.get("window_size") or keys,
    }


def experts(row: Row) -> Row | None:
    """With the experts on one device, whose load is then known.

    Not in fp8: on Hopper, those kernels took over twice as long as the ones in bf16.
    """
    if row["moe_dtype"] != "bfloat16" or row["moe_ep_size"] > 1:
        return None
    return {
        "kind": "experts",
        "dtype": "bf16",
        "tokens": row["num_tokens"],
        "rows": row["num_tokens"] * row["topk"],
        "experts": row["num_experts"],
        "hidden": row["hidden_size"],
        "inner": row["inter_size"] // row["moe_tp_size"],
    }


def collective(row: Row) -> Row | None:
    kind = row["op_name"].replace("alltoall", "all_to_all")
    timing = {"kind": kind, "ranks": row["num_gpus"], "bytes": 2 * row["message_size"]}
    return timing if row["nccl_dtype"] == "half" else None


# vLLM's products were timed on unset weights, which run faster than real ones.
TABLES = [
    ("gemm/trtllm", "gemm", matmul),
    ("attention/vllm", "context_attention", attention),
    ("attention/vllm", "generation_attention", attention),
    ("moe/vllm", "moe", experts),
    ("comm/nccl", "nccl", collective),
]


def samples(wheel: zipfile.ZipFile, device: str) -> Iterator[list[Row]]:
    """Of each table, rows in a random order."""
    for folder, table, translate in TABLES:
        rows = read(wheel, f"/{SYSTEMS[device]}/{folder}/", table)
        random.Random(0).shuffle(rows)
        timings = [t | {"seconds": row["latency"] / 1e3} for row in rows if (t := translate(row))]
        yield timings[: 2 * ROWS]


def calibrate(cluster: str | Path, timings: list[Row], fitted: Path) -> None:
    file = fitted.with_name("timings.json")
    file.write_text(json.dumps({"format": "shardwright-timings", "version": 1, "timings": timings}))
    words: list[str | Path] = [
        COMMAND,
        "calibrate",
        "--cluster",
        cluster,
        "--measured",
        file,
        "-o",
        fitted,
    ]
    screen = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(screen.partition("\nWrote")[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=zipfile.ZipFile)
    parser.add_argument("devices", nargs="+", choices=SYSTEMS)
    arguments = parser.parse_args()
    for device in arguments.devices:
        tables = list(samples(arguments.wheel, device))
        with tempfile.TemporaryDirectory() as scratch:
            fitted = Path(scratch, "fitted.json")
            print(f"{device}, from the preset:")
            calibrate(f"{device}:8", [row for rows in tables for row in rows[:ROWS]], fitted)
            print(f"{device}, other rows, from that fit:")
            others = [row for rows in tables for row in rows[ROWS:]]
            calibrate(fitted, others, Path(scratch, "unused.json"))
            print(json.dumps(json.loads(fitted.read_text())), flush=True)


if __name__ == "__main__":
    main()
