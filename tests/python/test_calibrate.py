"""`calibrate` on a user's timings: made here by formulas, from rates that the fit must find."""

import json
import math
import re
import statistics
from pathlib import Path
from typing import Any

import pytest
from command import EXAMPLES, LLAMA, figures, refused, run

JOB = (LLAMA, "--dim batch=8 --dim sequence=64 --train --dtype bf16 --recipe dp=2")


def timings(folder: Path, rows: list[Any], **keys: object) -> Path:
    contents = {"format": "shardwright-timings", "version": 1, "timings": rows} | keys
    (folder / "timings.json").write_text(json.dumps(contents))
    return folder / "timings.json"


def product(side: int, rate: float, **keys: object) -> dict[str, object]:
    sizes = dict.fromkeys("mnk", side)
    return {"kind": "matmul", "dtype": "bf16", "seconds": 2 * side**3 / rate} | sizes | keys


def fitted(*words: str | Path) -> Any:
    return json.loads(run("calibrate", *words))


def nccl_tests(name: str, hosts: int, each: int, bus_rate: float, latency: float) -> str:
    ranks = hosts * each
    lines = [f"# Collective test starting: {name}_perf"] * bool(name) + ["# Using devices"]
    lines += [
        f"#  Rank {rank:2} Group  0 Pid 7 on host-{rank // each} device  0 [0000:02:00] NVIDIA H100"
        for rank in range(ranks)
    ]
    lines += ["#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong"]
    lines += ["#  (B) (elements) (us) (GB/s) (GB/s)", "0 0 float sum -1 0.1 0 0 0 0.1 0 0 0"]
    for size in (2**power for power in range(10, 33, 2)):
        microseconds = 1e6 * (latency + 2 * size * (ranks - 1) / ranks / bus_rate)
        lines += [f"{size} {size // 4} float sum -1 {microseconds:.2f} 1.0 1.0 0 9.9 1.0 1.0 0"]
        lines += ["host-0:7:7 [0] NCCL INFO Connected all rings and trees"]
    return "\n".join([*lines, "# Avg bus bandwidth    : 1.0", ""])


LOG = nccl_tests("all_reduce", 1, 8, 10e9, 30e-6)
LOGS = {
    "PowerShell": LOG.replace("\n", "\r\n").encode("utf-16"),
    "carriage returns": LOG.replace("\n", "\r"),
    "a web page": LOG.replace(" ", "\xa0"),
    "mpirun --tag-output": re.sub("(?m)^", "[1,0]<stdout>: ", LOG).replace(": #", ":#"),
    "srun --label": re.sub("(?m)^", " 0: ", LOG),
    "kubectl --timestamps": re.sub("(?m)^", "2024-05-01T09:30:00.25Z ", LOG),
    "no root": LOG.replace(" root", "").replace(" -1 ", " "),
    "a blank reduction": LOG.replace(" sum ", " "),
    "neither column": LOG.replace(" redop root", "").replace(" sum -1 ", " "),
    "a row commented out": LOG + "# 8192 2048 float sum -1 99999 1.0 1.0 0\n",
    "a row cut short": LOG + "8192 2048 float sum -1 9",
    "a message in a row": LOG + "8192 2048 float sum -1host-0:7:7 [0] NCCL INFO 8 Bytes\n",
    "another table": LOG + "0 1 2 3 4 5 6 7\n1 2 3 4 5 6 7 8\n",
}


def screen_for(contents: str | bytes, folder: Path) -> str:
    (folder / "log").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return run("calibrate --cluster l40s:8 --measured", folder / "log", "-o", folder / "out.json")


@pytest.mark.parametrize("name", LOGS)
def test_output_as_people_save_it_gives_what_the_clean_one_does(name, tmp_path):
    clean = screen_for(LOG, tmp_path)
    assert re.search("1 KiB, 8 ranks on 1 host +30.2 us", clean)
    assert screen_for(LOGS[name], tmp_path) == clean


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_timings_file_may_have_a_byte_order_mark(encoding, tmp_path):
    text = timings(tmp_path, [product(4096, 1e14)]).read_text()
    assert screen_for(text.encode(encoding), tmp_path) == screen_for(text, tmp_path)


def test_the_timings_of_all_files_count_towards_the_limit(tmp_path):
    (tmp_path / "log").write_text(LOG + "8 2 float sum -1 30 1.0\n" * 50000)
    twice = ("--measured", tmp_path / "log") * 2
    assert "limit of 100000 timings" in refused("calibrate --cluster h100:8", *twice)


def test_the_fit_tells_bursts_from_long_runs_and_ignores_a_stray_timing(tmp_path):
    rows = [product(side, 500e12) for side in (16384, 24576, 32768)] + [product(16384, 50e12)]
    rows += [product(32768, 400e12, sustained=True)]
    rows += [{"kind": "stream", "bytes": 2**p, "seconds": 5e-6 + 2**p / 2e12} for p in (10, 20, 32)]
    file = timings(tmp_path, rows, device="NVIDIA H100 80GB HBM3", devices=4, memory_bytes=1e11)
    cluster = fitted("--measured", file)
    keys = ("matrix_flops_16", "memory_bytes_per_s", "launch_latency_s", "memory_limit")
    assert [cluster[key] for key in keys] == pytest.approx([400e12, 2e12, 5e-6, 95e9], rel=0.03)
    assert cluster["burst_gain"] == pytest.approx(0.25, abs=0.03)
    assert (cluster["device"], cluster["levels"][0]["count"]) == ("NVIDIA H100 80GB HBM3", 4)
    screen = run("calibrate --measured", file, "-o", tmp_path / "cluster.json")
    assert "predicted as h100:4" in screen
    assert "32768 x 32768 x 32768, sustained" in screen
    assert figures(
        "plan", LLAMA, "--dim batch=4 --dim sequence=8 --cluster", tmp_path / "cluster.json"
    )


def test_a_slow_network_is_found_and_the_node_left_alone(tmp_path):
    (tmp_path / "out.txt").write_text(nccl_tests("all_reduce", 2, 8, 8 * 3e9, 300e-6))
    cluster = fitted("--cluster h100:4x8 --measured", tmp_path / "out.txt")
    assert cluster["levels"][1]["bytes_per_s"] == pytest.approx(3e9, rel=0.1)
    (tmp_path / "fitted.json").write_text(json.dumps(cluster))
    inside = "reshard 8192,8192 'dp,_;sum=tp' dp,_ --mesh dp=4,tp=8"
    assert run(inside, "--cluster", tmp_path / "fitted.json") == run(inside, "--cluster h100:4x8")


def test_output_that_names_no_collective_takes_it_from_the_file_name(tmp_path):
    for name in ("all_reduce.log", "out.log"):
        (tmp_path / name).write_text(nccl_tests("", 1, 8, 10e9, 30e-6))
    level = fitted("--cluster l40s:8 --measured", tmp_path / "all_reduce.log")["levels"][0]
    assert level["bytes_per_s"] == pytest.approx(10e9, rel=0.1)
    assert "file's name" in refused("calibrate --cluster l40s:8 --measured", tmp_path / "out.log")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (nccl_tests("all_reduce", 2, 4, 1e9, 0), "the cluster has only 8 h100"),
        (nccl_tests("all_reduce", 1, 1, 1e9, 1e-6), "needs two ranks"),
        (nccl_tests("broadcast", 1, 8, 1e9, 0), "out.txt:14: the test must be"),
        (nccl_tests("alltoall", 1, 8, 1e9, 0).replace("7 Group  0", "7 Group  1"), "one group"),
        ("Segmentation fault", "neither a timings file nor"),
        (re.sub("Rank +.", "Rank 0", LOG), "8 ranks are listed, numbered up to 0; each process"),
        (re.sub(".*Rank  3.*", "...", LOG), "7 ranks are listed, numbered up to 7; keep every"),
        (LOG.replace("30.18", "30,18"), "out.txt:14: the size '1024' or the time '30,18' is"),
        (LOG.replace("\n4096 ", "\n4,096 "), "out.txt:16: the size '4,096' or the time"),
        (LOG.replace("Connected", "\0"), "out.txt:15: not a file of timings: it has zero bytes"),
        ('// mine\n{"format": "shardwright-timings"}', "JSON has no comments"),
        ("\n", "the file is empty"),
    ],
)
def test_output_that_cannot_be_used_is_refused(text, message, tmp_path):
    (tmp_path / "out.txt").write_text(text)
    assert message in refused("calibrate --cluster h100:8 --measured", tmp_path / "out.txt")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "'timings' is empty"),
        ([product(64, 1e12, m=0)], "timings[0]: 'm'"),
        ([product(64, 1e12, sustain=True)], "did you mean 'sustained'"),
        ([product(64, 1e12, kind="conv")], "unknown kind 'conv'"),
        ([product(64, -1e12)], "'seconds'"),
        ([3], "timings[0]"),
    ],
)
def test_a_bad_timing_is_named(rows, message, tmp_path):
    assert message in refused("calibrate --cluster h100:8 --measured", timings(tmp_path, rows))


def test_the_flags_must_go_together(tmp_path):
    file = timings(tmp_path, [product(64, 1e12)])
    assert "give the cluster to start from" in refused("calibrate --measured", file)
    assert "is an input" in refused("calibrate --cluster h100:8 --measured", file, "-o", file)
    assert "give --gpu or --measured" in refused("calibrate --cluster h100:8")
    assert "Python package" in refused("calibrate --gpu")
    assert "goes alone" in refused("calibrate --step plan.json=1 --cluster h100:8")
    assert "PLAN=SECONDS" in refused("calibrate --step plan.json")


def test_one_step_corrects_the_cluster_of_its_plan(tmp_path):
    plan, cluster = tmp_path / "plan.json", tmp_path / "cluster.json"
    seconds = 1.5 * figures("plan", *JOB, "--cluster h100:2 -o", plan)["step_time_s"]
    run("calibrate --step", Path(f"{plan}={seconds}"), "-o", cluster)
    again = figures("price", plan, "--cluster", cluster)
    assert again["step_time_s"] == pytest.approx(seconds, rel=0.01)
    assert "check the seconds" in refused("calibrate --step", Path(f"{plan}={1000 * seconds}"))


def test_tokens_and_a_price_give_days_and_money(tmp_path):
    budget = "--cluster h100:2 --tokens 1.5T --price 2.50"
    plan = figures("plan", *JOB, budget, "-o", tmp_path / "plan.json")
    steps, seconds = 1.5e12 / (8 * 64), plan["step_time_s"]
    assert plan["tokens_per_s"] == pytest.approx(8 * 64 / seconds)
    assert plan["mfu"] == pytest.approx(plan["flops"] / seconds / (2 * 989e12))
    assert plan["days"] == pytest.approx(steps * seconds / 86400)
    assert plan["cost"] == pytest.approx(steps * seconds / 3600 * 2 * 2.5)
    assert "1.50T tokens take" in run("price", tmp_path / "plan.json", "--tokens 1.5T")
    assert figures("plan", *JOB, "--cluster cpu:2")["mfu"] is None
    assert "--price needs --tokens" in refused("plan", *JOB, "--cluster h100:2 --price 2")
    assert "not a count" in refused("plan", *JOB, "--cluster h100:2 --tokens 15X")
    mlp = EXAMPLES / "tiny" / "mlp" / "model.onnx"
    assert "not integers" in refused("plan", mlp, "--cluster h100:2 --tokens 1B")


def test_a_sweep_names_the_cheapest_size_that_meets_a_deadline():
    job = ("sweep", LLAMA, "--dim batch=4096 --dim sequence=64 --train --search recursive")
    job += ("--cluster h100:4 --tokens 1T --price 2",)
    one, two, four = figures(*job)["rows"]
    assert one["days"] > two["days"] > four["days"]
    assert one["cost"] < two["cost"] < four["cost"]
    assert figures(*job, f"--days {(one['days'] + two['days']) / 2}")["cheapest_devices"] == 2
    assert "None of these finishes" in run(*job, f"--days {four['days'] / 2}")


def test_a_sweep_closes_on_its_deadline_and_plots_its_rows(tmp_path):
    job = ("sweep", LLAMA, "--dim batch=3360 --dim sequence=64 --train --search recursive")
    job += ("--cluster h100:8 --tokens 1T",)
    days = figures("plan", *job[1:3], "--cluster h100:6 --tokens 1T")["days"] * 1.01
    swept = figures(*job, f"--days {days} --report", page := tmp_path / "sweep.html")
    assert [row["devices"] for row in swept["rows"]] == [1, 2, 4, 5, 6, 8]
    assert swept["cheapest_devices"] == 6
    points = re.findall(r'cx="(.*?)" cy="(.*?)".*?--(\w+)', page.read_text())
    assert [colour for *_, colour in points] == ["grey"] * 4 + ["orange", "blue"]
    across = [float(x) for x, *_ in points]
    logs = [math.log(row["days"]) for row in swept["rows"]]
    assert statistics.correlation(across, logs) == pytest.approx(1, abs=1e-4)
    assert "needs --tokens" in refused(*job[:3], "--cluster h100:1 --report", page)
