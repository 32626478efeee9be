"""`run` and `calibrate`: results, counters, launching and failures."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from command import COMMAND, EXAMPLES, MLP, Word, command_line, figures, plan_file, refused, run
from onnx_models import Array, declare, ints, model, node, normal
from ranks import mpiexec
from tensor_files import read_tensors, write_inputs

TABLE = normal(12, 8)
LOOKUP = model(
    [node("Gather", "table,ids", "rows"), node("MatMul", "rows,w", "z"), node("Softmax", "z")],
    {"ids": declare("ids", ["batch"], np.int64)},
    {"table": TABLE, "w": normal(8, 600)},
)


def save(folder: Path, proto: onnx.ModelProto, *inputs: Array) -> list[Word]:
    """The words of a run of the model on these inputs."""
    onnx.save(proto, folder / "model.onnx")
    data = write_inputs(folder / "in", *inputs)
    return ["run", folder / "model.onnx", "--inputs", data, "--outputs", folder / "out"]


def lookup_plan(folder: Path, *flags: Word) -> list[Word]:
    plan_file(folder / "plan.json", folder / "model.onnx", "--dim batch=4", *flags)
    return ["--plan", folder / "plan.json"]


def assert_outputs(folder: Path, want: list[Array]) -> None:
    got = list(read_tensors(folder, "output").values())
    assert [(g.shape, g.dtype) for g in got] == [(w.shape, w.dtype) for w in want]
    for g, w in zip(got, want, strict=True):
        np.testing.assert_allclose(g, w, rtol=1e-3, atol=2e-4)


def lookup_outputs(ids: Array) -> list[Array]:
    return list(onnxruntime.InferenceSession(LOOKUP.SerializeToString()).run(None, {"ids": ids}))


@pytest.mark.parametrize(("name", "devices"), [("mlp", 1), ("llama", 3), ("resnet", 4)])
def test_a_random_plan_runs_as_it_was_priced(name: str, devices: int, tmp_path: Path) -> None:
    path, plan = EXAMPLES / "tiny" / name / "model.onnx", tmp_path / "plan.json"
    data = path.with_name("test_data_set_0")
    priced = plan_file(plan, path, f"--cluster cpu:{devices} --search random")["figures"]
    ran = figures(
        "run", path, "--plan", plan, "--inputs", data, "--outputs", tmp_path, "--repeat 2"
    )
    assert_outputs(tmp_path, list(read_tensors(data, "output").values()))
    assert (ran["devices"], ran["comm_bytes"]) == (devices, priced["comm_bytes"])
    assert ran["peak_memory_bytes"] == pytest.approx(priced["peak_memory_bytes"], rel=0.05)


def test_sizes_come_from_the_inputs_and_a_second_run_compiles_nothing(tmp_path: Path) -> None:
    words = save(tmp_path, LOOKUP, ints(3, -1, 0))
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "output_0.pb").touch()
    (tmp_path / "out" / "output_1.pb").touch()
    assert "1 output to" in run(*words)
    assert os.listdir(tmp_path / "out") == ["output_0.pb"]
    assert_outputs(tmp_path / "out", lookup_outputs(ints(3, -1, 0)))
    assert figures(*words)["compiled_units"] == 0


def test_an_input_that_gives_a_shape_is_read_before_compiling(tmp_path: Path) -> None:
    inputs = {"x": [2, 6], "shape": declare("shape", [2], np.int64)}
    proto = model([node("Reshape", "x,shape", "r"), node("Softmax", "r")], inputs)
    run(*save(tmp_path, proto, np.zeros((2, 6), np.float32), ints(3, 4)))
    assert_outputs(tmp_path / "out", [np.full((3, 4), 0.25, np.float32)])


def test_ranks_join_a_launcher_and_read_external_weights(tmp_path: Path) -> None:
    words = save(tmp_path, LOOKUP, ints(5, 2, 11, 2))
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w", size_threshold=0)
    plan = lookup_plan(tmp_path, "--cluster cpu:3 --mesh x=3 --pin w=_,x")
    result = mpiexec(3, command_line(*words, *plan, "--json"))
    assert (result.returncode, json.loads(result.stdout)["devices"]) == (0, 3), result.stderr
    assert_outputs(tmp_path / "out", lookup_outputs(ints(5, 2, 11, 2)))
    os.truncate(tmp_path / "w", 1000)
    assert "which has 1000" in refused(*words, *plan)
    (tmp_path / "w").unlink()
    assert "the weights of 'table' are missing" in refused(*words, *plan)


def test_the_wrong_number_of_ranks_gets_one_message(tmp_path: Path) -> None:
    words = save(tmp_path, LOOKUP, ints(0, 1, 2, 3))
    plan = lookup_plan(tmp_path, "--cluster cpu:3")
    for flags, cause in ((plan, "is for 3 devices, but 2 ranks"), ([], "without --plan")):
        result = mpiexec(2, command_line(*words, *flags))
        assert result.returncode == 2
        assert result.stderr.count("shardwright:") == result.stderr.count(cause) == 1


@pytest.mark.parametrize("devices", [1, 4])
def test_an_index_out_of_range_stops_every_rank_and_leaves_no_output(
    devices: int, tmp_path: Path
) -> None:
    words = save(tmp_path, LOOKUP, ints(0, 1, 2, 12))
    flags = f"--cluster cpu:{devices} --mesh x={devices} --pin ids=x --pin rows=x,_ --pin y=_,_"
    message = refused(*words, *lookup_plan(tmp_path, flags))
    assert "12" in message and "node 'rows'" in message and message.count("\n") == 1
    assert not os.listdir(tmp_path / "out")


@pytest.mark.parametrize(
    ("inputs", "flags", "cause"),
    [
        ([], "", "the input 'ids' needs the file"),
        ([normal(4)], "", "holds f32 [4], but the input 'ids' is i64 [batch]"),
        ([ints(1, 2).reshape(1, 2)], "", "holds i64 [1,2], but"),
        ([ints(1)], "--steps 2", "--steps needs --train"),
        ([ints(1)], "--train --optimizer sgd", "--optimizer needs --steps"),
        ([ints(1)], "--train --steps 2 --learning-rate -1", "give a positive number"),
        ([ints(1)], "--train --loss cross-entropy", "the input 'labels' needs the file"),
    ],
)
def test_bad_input_is_named(inputs: list[Array], flags: str, cause: str, tmp_path: Path) -> None:
    assert cause in refused(*save(tmp_path, LOOKUP, *inputs), flags)
    assert not (tmp_path / "out").exists()


def test_a_plan_for_other_sizes_or_another_model_is_refused(tmp_path: Path) -> None:
    words = save(tmp_path, LOOKUP, ints(0, 1, 2))
    assert "must be i64 [4]" in refused(*words, *lookup_plan(tmp_path, "--cluster cpu:2"))
    plan_file(tmp_path / "other.json", MLP, "--cluster cpu:2")
    assert "other.json" in refused(*words, "--plan", tmp_path / "other.json")


def test_an_unknown_operator_is_refused(tmp_path: Path) -> None:
    proto = model([node("Mystery", "x")], {"x": [2]})
    proto.graph.output[0].CopyFrom(declare("y", [2]))
    assert "(Mystery) cannot run" in refused(*save(tmp_path, proto, normal(2)))


def descendants(pid: int) -> list[int]:
    try:
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(word) for path in lists for word in path.read_text().split()]
    except OSError:  # A thread ended meanwhile.
        return []
    return children + [below for child in children for below in descendants(child)]


def is_alive(pid: int) -> bool:
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def segments(pid: int) -> list[str]:
    """The paths of the memory that a rank shares with the others."""
    return re.findall(r"/SYSV\w+|/\S*vader_segment\S*", Path(f"/proc/{pid}/maps").read_text())


def wait_until(is_so: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextlib.contextmanager
def endless_run(folder: Path, *flags: Word) -> Iterator[tuple[subprocess.Popen[str], list[int]]]:
    """The command, and the ids of its launcher and two ranks. None may last, nor leave results."""
    words = save(folder, LOOKUP, ints(0, 1, 2, 3))
    plan = lookup_plan(folder, "--cluster cpu:2 --search random")
    with subprocess.Popen(
        command_line(*words, *plan, "--repeat 10000000", *flags),
        stderr=subprocess.PIPE,
        encoding="utf-8",
        start_new_session=True,
    ) as process:
        try:
            while len(started := descendants(process.pid)[:3]) < 3:
                assert process.poll() is None
                time.sleep(0.05)
            yield process, started
        finally:
            process.kill()
    wait_until(lambda: not any(map(is_alive, started)))
    assert not os.listdir(folder / "out")


@pytest.mark.parametrize("launcher_hangs", [False, True])
def test_a_killed_rank_stops_the_run_with_one_message(launcher_hangs: bool, tmp_path: Path) -> None:
    with endless_run(tmp_path) as (process, (launcher, _, rank)):
        if launcher_hangs:
            os.kill(launcher, signal.SIGSTOP)
        os.kill(rank, signal.SIGKILL)
        message = process.communicate(timeout=120)[1]
    assert process.returncode == 3
    assert "on signal 9" in message and message.count("\n") == 1
    assert "mpiexec hung" in message or not launcher_hangs


@pytest.mark.parametrize("flags", ["", "--overlap"])
def test_ctrl_c_ends_every_rank(flags: str, tmp_path: Path) -> None:
    with endless_run(tmp_path, flags) as (process, (_, *ranks)):
        wait_until(lambda: all(len(segments(rank)) >= 2 for rank in ranks))
        shared = segments(ranks[0])
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=120)[1] == ""
    assert process.returncode == -signal.SIGINT
    assert not any(map(os.path.exists, shared))


def test_only_several_ranks_need_mpi(tmp_path: Path) -> None:
    words = save(tmp_path, LOOKUP, ints(0, 1, 2, 3))
    (tmp_path / "bin").mkdir()
    alone = shutil.copy(COMMAND, tmp_path / "bin")
    assert "mpi" not in subprocess.check_output(["ldd", alone], encoding="utf-8")
    subprocess.run([alone, *command_line(*words)[1:]], check=True, capture_output=True)
    several = command_line(*words, *lookup_plan(tmp_path, "--cluster cpu:2"))
    result = subprocess.run([alone, *several[1:]], capture_output=True, encoding="utf-8")
    assert result.returncode == 3 and "install MPI" in result.stderr


def test_a_program_elsewhere_starts_ranks_through_the_shared_library(tmp_path: Path) -> None:
    save(tmp_path, LOOKUP, ints(0, 1, 2, 3))
    lookup_plan(tmp_path, "--cluster cpu:2")
    program = shutil.copy(COMMAND.parent / "tests" / "example_run", tmp_path)
    subprocess.run([program, "model.onnx", "plan.json", "in", "out"], cwd=tmp_path, check=True)
    assert_outputs(tmp_path / "out", lookup_outputs(ints(0, 1, 2, 3)))


def test_calibrate_writes_a_cluster_that_can_be_planned_for(tmp_path: Path) -> None:
    path = tmp_path / "cluster.json"
    assert "Inside a node" in run("calibrate --devices 2 --threads 1 -o", path)
    assert [level["count"] for level in json.loads(path.read_text())["levels"]] == [2]
    assert figures("plan", MLP, "--cluster", path)["devices"] == 2
