"""The recursive search and propagation, as a user runs them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from command import EXAMPLES, LLAMA, MLP, advice, figures, plan_file, refused, run, verified

JOB = "--train --dim batch=8 --dim sequence=64"
SEARCHES = {
    "recursive": "--search recursive",
    "propagate": "--search propagate --mesh dp=4 --pin input_ids=dp,_",
}


@pytest.mark.parametrize("method", SEARCHES)
def test_there_is_no_bound_and_the_file_prices_alike(method: str, tmp_path: Path) -> None:
    path = tmp_path / "plan.json"
    plan = plan_file(path, LLAMA, JOB, "--cluster cpu:4", SEARCHES[method])["figures"]
    assert (plan["search"]["method"], plan["search"]["lower_bound"]) == (method, None)
    assert plan["search"]["conflicts"] == []
    assert figures("price", path)["step_time_s"] == plan["step_time_s"]


def follow(flags: str, advice: str) -> str:
    """Each flag of the advice takes the place of the same one, or of the same size."""
    for flag in re.findall(r"--dim \w+=|--\w+ ", advice):
        flags = re.sub(rf"{flag}\S+", "", flags)
    return f"{flags} {advice}"


@pytest.mark.parametrize("method", SEARCHES)
def test_each_piece_of_advice_works(method: str) -> None:
    flags = f"{JOB} --cluster cpu:4 {SEARCHES[method]}"
    error = refused("plan", LLAMA, flags, "--memory 1KiB", status=1)
    [(least, unit)] = re.findall(r"--memory ([\d.]+)(.iB)", error)
    flags += f" --memory {0.95 * float(least):.3f}{unit}"
    lines = [change for change, *_ in advice(refused("plan", LLAMA, flags, status=1))]
    offered = {"--memory", "--cluster", "--dim", *["--search"] * (method == "propagate")}
    assert offered <= {line.split()[0] for line in lines}
    for line in lines:
        assert figures("plan", LLAMA, follow(flags, line))["fits"]


def test_propagation_needs_a_pin_and_a_mesh_that_suits() -> None:
    job = ("plan", MLP, "--cluster cpu:4 --search propagate")
    assert "nothing is pinned" in refused(*job, "--mesh tp=4")
    assert "no --mesh" in refused(*job, "--pin input=_,_")
    assert "has 2 devices" in refused(*job, "--mesh dp=2 --pin input=dp,_")


@pytest.mark.parametrize("method", SEARCHES)
def test_a_mesh_may_have_many_axes(method: str, tmp_path: Path) -> None:
    path = tmp_path / "plan.json"
    mesh = "--cluster cpu:16 --mesh a=2,b=2,c=2,d=2 --pin input=a+c,d+b"
    plan = plan_file(path, MLP, f"--train --search {method}", mesh)
    assert plan["tensors"]["input"]["layout"] == "a+c,d+b"
    verified(MLP, "--plan", path)


def test_conflicts_are_reported() -> None:
    pins = "--mesh dp=8 --pin input_ids=dp,_ --pin '*.q_proj.weight=dp,_' --search propagate"
    sizes = "--cluster h100:8 --dim batch=64 --dim sequence=2048"
    job = ("plan", EXAMPLES / "llama-3-8b.onnx.gz", sizes, pins)
    conflicts = figures(*job)["search"]["conflicts"]
    weights = [f"model.layers.{layer}.self_attn.q_proj.weight" for layer in range(32)]
    assert [(entry["tensor"], entry["axis"]) for entry in conflicts] == [(w, "dp") for w in weights]
    assert re.search(rf"settled by cost.*\n{weights[0]} +\[4096,4096\] +dp,_ +_,_ +32 ", run(*job))


def test_explain_shows_the_reduced_graph_and_the_rounds(tmp_path: Path) -> None:
    path = tmp_path / "plan.json"
    plan_file(path, MLP, "--cluster cpu:6 --mesh dp=6 --pin input=dp,_ --search propagate")
    text = run("explain", path, "--rounds")
    assert text.startswith("Reduced graph: 3 main operators and 0 forks;")
    assert text.count("edges from") == 2
    rounds = re.findall(r"round (\d) +(\S+) +cuts a factor of 32 in", text)
    assert rounds == [("1", "dp(1)2"), ("2", "dp(2)3")] * 3
    assert "nothing in the reduced graph" in refused("explain", path, "'*.bias' --rounds")


def test_recursive_fits_where_only_the_buckets_of_zero_would_not(tmp_path: Path) -> None:
    path = tmp_path / "gpt.onnx"
    sizes = "--layers 24 --width 1024 --heads 16 --vocabulary 1024".split()
    subprocess.run([sys.executable, EXAMPLES / "gpt.py", path, *sizes], check=True)
    job = "--cluster h100:8 --dtype bf16 --dim batch=8 --dim sequence=256 --train"
    by_hand = figures("plan", path, job, "--recipe tp=8,sp=1,microbatch=8,recompute=none")
    limit = int(1.05 * by_hand["peak_memory_bytes"])
    found = figures("plan", path, job, f"--search recursive --memory {limit}")
    assert found["peak_memory_bytes"] <= limit
