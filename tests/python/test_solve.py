"""`solve` and `export --to iopddl`."""

import gzip
import itertools
import json
import math
import os
import pty
import random
import re
import signal
import subprocess
from pathlib import Path
from typing import Any

import pytest
from command import LLAMA, MLP, command_line, figures, plan_file, refused, run

RUINOUS = 10**18
SMALL = {
    "usage_limit": 50,
    "nodes": {
        "intervals": [[0, 2], [1, 3]],
        "costs": [[15, 5], [10]],
        "usages": [[10, 45], [20]],
    },
    "edges": {"nodes": [[0, 1]], "costs": [[0, 7]]},
}
TEXT = json.dumps({"problem": SMALL})


def write(folder: Path, content: Any) -> Path:
    text = json.dumps({"problem": content}) if isinstance(content, dict) else content
    path = folder / "problem.json"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def score(problem: Any, choice: Any) -> float:
    """Infinite if the choice does not fit."""
    nodes, edges = problem["nodes"], problem["edges"]
    held = list(zip(nodes["intervals"], nodes["usages"], choice, strict=True))
    for time in {start for start, _ in nodes["intervals"]}:
        live = sum(usage[pick] for (start, end), usage, pick in held if start <= time < end)
        if live > problem.get("usage_limit", live):
            return math.inf
    total = sum(costs[pick] for costs, pick in zip(nodes["costs"], choice, strict=True))
    for (u, v), costs in zip(edges["nodes"], edges["costs"], strict=True):
        total += costs[choice[u] * len(nodes["costs"][v]) + choice[v]]
    return total


def random_problem(seed: int, sizes: list[int], edges: int, ruin: float) -> Any:
    rng = random.Random(seed)

    def costs(count: int) -> list[int]:
        return [RUINOUS if rng.random() < ruin else rng.randrange(100) for _ in range(count)]

    ends = [[rng.randrange(len(sizes)), rng.randrange(len(sizes))] for _ in range(edges)]
    return {
        "usage_limit": rng.randrange(2, 5) * len(sizes),
        "nodes": {
            "intervals": [[rng.randrange(4), rng.randrange(8)] for _ in sizes],
            "costs": [costs(size) for size in sizes],
            "usages": [[rng.randrange(12) for _ in range(size)] for size in sizes],
        },
        "edges": {"nodes": ends, "costs": [costs(sizes[u] * sizes[v]) for u, v in ends]},
    }


HARD = random_problem(1, [8] * 300, 1500, 0)


def test_small_problems_equal_brute_force(tmp_path: Path) -> None:
    seen = set()
    for seed in range(90):
        sizes = [1 + (seed + 2 * i) % 3 for i in range(2 + seed % 5)]
        problem = random_problem(seed, sizes, seed % 11, [0, 0.1, 0.5][seed // 30])
        best = min(score(problem, choice) for choice in itertools.product(*map(range, sizes)))
        seen.add("infeasible" if best == math.inf else "ruinous" if best >= RUINOUS else "plain")
        if best == math.inf:
            assert "infeasible" in refused("solve", write(tmp_path, problem), status=1)
            continue
        answer = figures("solve", write(tmp_path, problem))
        assert answer["cost"] == answer["lower_bound"] == best == score(problem, answer["solution"])
    assert len(seen) == 3


def test_the_solution_is_the_last_line(tmp_path: Path) -> None:
    lines = run("solve", write(tmp_path, SMALL)).splitlines()
    assert [line.split()[-1] for line in lines[:3]] == ["25", "25", "0.000%"]
    assert json.loads(lines[-1]) == [0, 0]


@pytest.mark.parametrize("entry", [RUINOUS, 2**63 - 1])
def test_totals_pass_64_bits_and_keep_their_units(entry: int, tmp_path: Path) -> None:
    nodes = {"costs": [[entry]] * 40 + [[3, 1]]}
    answer = figures("solve", write(tmp_path, {"nodes": nodes}))
    assert answer["cost"] == 40 * entry + 1
    assert answer["cost"] * (1 - 1e-8) < answer["lower_bound"] <= answer["cost"]


def test_usages_beyond_a_double_are_still_checked(tmp_path: Path) -> None:
    nodes = {"intervals": [[0, 1]], "costs": [[9, 1]], "usages": [[2**60, 2**60 + 1]]}
    answer = figures("solve", write(tmp_path, {"nodes": nodes, "usage_limit": 2**60}))
    assert answer["solution"] == [0]


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(TEXT.encode(), mtime=0),
        gzip.compress(TEXT[:50].encode(), mtime=0) + gzip.compress(TEXT[50:].encode(), mtime=0),
        "\ufeff" + json.dumps({"problem": SMALL}, indent="\t").replace("\n", "\r\n") + "\r\n",
        json.dumps({"problem": SMALL}, sort_keys=True, separators=(",", ":")),
        json.dumps(
            {"by": ['a "]\\', {"é": [-1.5e-9, None, True]}], "problem": SMALL | {"notes": 1}}
        ),
        TEXT.replace("15", "1.5e1").replace("50", "50.0").replace("45", "4500E-2"),
        TEXT.replace("[15", " " * 600_000 + "[15"),
    ],
    ids=["gzip", "two members", "windows", "sorted", "other keys", "floats", "long"],
)
def test_ordinary_variants_of_a_file_read_alike(content: Any, tmp_path: Path) -> None:
    answer = figures("solve", write(tmp_path, content))
    assert answer == {"cost": 25, "lower_bound": 25, "solution": [0, 0]}


def test_parts_may_be_left_out(tmp_path: Path) -> None:
    assert figures("solve", write(tmp_path, SMALL | {"usage_limit": None}))["cost"] == 22
    assert figures("solve", write(tmp_path, {"nodes": SMALL["nodes"]}))["cost"] == 15
    assert figures("solve", write(tmp_path, {"nodes": {}}))["solution"] == []


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "line 1, column 1: expected '{', found the end of the file"),
        ("{}", "not an IOPDDL file"),
        (TEXT[:-1], "found the end of the file"),
        (TEXT + "\n x", "line 2, column 2: expected the end of the file, found 'x'"),
        (TEXT.encode("utf-16"), "the file is UTF-16"),
        (TEXT.encode("utf-16-le"), "the file is UTF-16"),
        (TEXT.replace("usage_limit", "usage_limt"), "'usage_limt'; did you mean 'usage_limit'?"),
        (TEXT.replace("edges", "Edges"), "'Edges'; did you mean 'edges'?"),
        (TEXT.replace('"edges"', '"usage_limit": 9, "edges"'), "'usage_limit' comes twice"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-12], "truncated"),
        (TEXT.replace("15", "-15"), "nodes.costs[0]: line 1"),
        (TEXT.replace("15", "1.25"), "found '1.25'"),
        (TEXT.replace("15", "1e19"), "found '1e19'"),
        (TEXT.replace("15", "Infinity"), "found 'Infinity'"),
        (TEXT.replace("15", str(2**64 + 1)), "a whole number from 0"),
        (TEXT.replace("[20]", "[20,]"), "nodes.usages[1]"),
        (TEXT.replace("[20]", "[20, 1]"), "nodes.usages[1] has 2 entries"),
        (TEXT.replace("[10]", "[]"), "nodes.costs[1] is empty"),
        (TEXT.replace("[1, 3]", "[1]"), "nodes.intervals[1]"),
        (TEXT.replace("usages", "usage"), "'usage'; did you mean 'usages'?"),
        (TEXT.replace("usages", "memory"), "0 usages"),
        (TEXT.replace("[[0, 1]]", "[[0, 2]]"), "edges.nodes[0] names node 2"),
        (TEXT.replace("[[0, 1]]", "[[0, 1, 1]]"), "two nodes"),
        (TEXT.replace("[[0, 1]]", "[]"), "0 pairs of nodes but 1"),
        (TEXT.replace("[0, 7]", "[0]"), "edges.costs[0] has 1 entries, but its nodes have 2 x 1"),
        ('{"a":' + "[" * 1000, "nesting"),
    ],
    ids=lambda value: "" if len(value) > 40 or isinstance(value, bytes) else value,
)
def test_a_bad_file_is_refused_with_place_and_cause(
    content: Any, words: str, tmp_path: Path
) -> None:
    message = refused("solve", write(tmp_path, content))
    assert words in message and "problem.json" in message


def test_a_file_that_cannot_be_read_is_refused(tmp_path: Path) -> None:
    assert "No such file" in refused("solve", tmp_path / "absent.json")
    assert "directory" in refused("solve", tmp_path)


def test_infeasible_differs_from_none_found(tmp_path: Path) -> None:
    path = write(tmp_path, SMALL | {"usage_limit": 29})
    assert re.search("infeasible: .* time 1 need at least 30", refused("solve", path, status=1))
    message = refused("solve", path, "--time-limit 1e-9", status=1)
    assert "none found" in message and "infeasible:" not in message


def test_a_time_limit_gives_an_answer_and_a_bound(tmp_path: Path) -> None:
    answer = figures("solve", write(tmp_path, HARD), "--time-limit 1 --threads 2")
    assert answer["lower_bound"] < answer["cost"] == score(HARD, answer["solution"])


def test_progress_shows_and_ctrl_c_gives_the_best_so_far(tmp_path: Path) -> None:
    screen, terminal = pty.openpty()
    line = command_line("solve", write(tmp_path, HARD), "--time-limit 3600 --threads 2 --json")
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while not (seen := re.search(rb"cost (\d+), bound (\d+), gap [\d.]+%", shown)):
            shown += os.read(screen, 1000)
        process.send_signal(signal.SIGINT)
        answer = json.loads(process.communicate()[0])
    os.close(screen)
    assert process.returncode == 0
    assert int(seen[2]) - 1 <= answer["lower_bound"] < answer["cost"] <= int(seen[1])
    assert answer["cost"] == score(HARD, answer["solution"])


@pytest.mark.parametrize(
    ("model", "job"), [(MLP, "--train"), (LLAMA, "--dim batch=2 --dim sequence=16 --train")]
)
def test_exported_tables_have_the_planners_optimum(model: Path, job: str, tmp_path: Path) -> None:
    plan, tables = tmp_path / "plan.json", tmp_path / "tables.json"
    search = plan_file(plan, model, job, "--cluster cpu:3")["figures"]["search"]
    run("export", plan, "--to iopddl -o", tables)
    answer = figures("solve", tables)
    assert answer["cost"] == score(json.loads(tables.read_text())["problem"], answer["solution"])
    assert answer["cost"] * 1e-12 == pytest.approx(search["cost"], rel=1e-5)


def test_a_pipelines_tables_are_those_of_one_stage(tmp_path: Path) -> None:
    plan, tables = tmp_path / "plan.json", tmp_path / "tables.json"
    job = "--dim batch=8 --dim sequence=16 --train --recipe pp=2,dp=2,microbatch=1,recompute=full"
    cost = plan_file(plan, LLAMA, job, "--cluster a100:4")["figures"]["search"]["cost"]
    run("export", plan, "--to iopddl -o", tables)
    assert 0.3 * cost < figures("solve", tables)["cost"] * 1e-12 <= cost


def test_export_refuses_what_it_cannot_do(tmp_path: Path) -> None:
    plan = tmp_path / "plan.json"
    before = plan_file(plan, MLP, "--cluster cpu:2")
    assert "iopddl" in refused("export", plan, "--to iopdl -o", tmp_path / "out")
    assert "--to TARGET" in refused("export", plan, "-o", tmp_path / "out")
    assert "is the plan" in refused("export", plan, "--to iopddl -o", plan)
    assert json.loads(plan.read_text()) == before and not (tmp_path / "out").exists()
