"""The Python API on ONNX files. The command is its oracle."""

import gc
import html
import json
import os
import re
import resource
import shlex
import shutil
import signal
import threading
import time
from pathlib import Path

import onnx
import pytest
from installed import LLAMA, MLP, ROOT, SHARDWRIGHT, output

import shardwright
from shardwright import InputError, MachineError, UnmetError, _files, _library, _native
from shardwright.__main__ import read_usage
from shardwright._options import PlanOptions, PriceOptions, ServeOptions, SweepOptions

JOB = {
    "cluster": "cpu:4",
    "dim": {"batch": 8, "sequence": 16},
    "train": True,
    "freeze": ["*.embed_tokens.*", "*.norm.*"],
    "mesh": {"dp": 2, "tp": 2},
    "pin": {"*.q_proj.weight": "tp,_"},
    "memory": 2**30,
    "time_limit": 600.5,
    "loss": None,
}
FLAGS = (
    "--cluster cpu:4 --dim batch=8 --dim sequence=16 --train --freeze *.embed_tokens.* "
    "--freeze *.norm.* --mesh dp=2,tp=2 --pin *.q_proj.weight=tp,_ --memory 1GiB --time-limit 600.5"
)
HINT = "Next: add -o plan.json, to keep the plan and run it.\n"  # the command's alone


@pytest.fixture(scope="module")
def plan():
    return shardwright.plan(LLAMA, **JOB)


def test_a_plan_says_and_writes_what_the_command_does(plan, tmp_path):
    theirs, ours = tmp_path / "theirs.json", tmp_path / "ours.json"
    figures = json.loads(output(*SHARDWRIGHT, "plan", LLAMA, FLAGS, "--json -o", theirs))
    assert plan.to_dict() == figures == {key: getattr(plan, key) for key in figures}
    assert set(figures) <= set(annotated := shardwright.Plan.__annotations__)
    assert all(getattr(plan, key) is None for key in annotated.keys() - figures.keys())
    assert plan.search.lower_bound == figures["search"]["lower_bound"]
    plan.save(ours)
    assert ours.read_text() == theirs.read_text()
    before, after = output(*SHARDWRIGHT, "plan", LLAMA, FLAGS).split(HINT)
    assert str(plan) == before + after
    assert plan.explain("*.mlp.*") == output(*SHARDWRIGHT, "explain", theirs, "*.mlp.*")
    assert plan.verify() == output(*SHARDWRIGHT, "verify", LLAMA, "--plan", theirs)
    assert shardwright.load(ours).step_time_s == plan.step_time_s
    assert shardwright.load(ours, cluster="cpu:8", dim={"batch": 16}).mesh == "dp=4,tp=2"


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("plan", PlanOptions),
        ("price", PriceOptions),
        ("serve", ServeOptions),
        ("sweep", SweepOptions),
    ],
)
def test_the_options_are_the_flags(name, kind):
    flags = re.findall(r"^  --(\S+)", output(*SHARDWRIGHT, name, "--help"), re.MULTILINE)
    keywords = [keyword.rstrip("_").replace("_", "-") for keyword in kind.__annotations__]
    saves = ["output"] if name == "serve" else []  # its -o; a plan has `save`
    assert sorted([*keywords, "json"]) == sorted(flags + saves)


def test_the_model_is_found_among_the_words_of_every_command():
    program = _native.find("shardwright")
    found = {}
    for name in re.findall(r"^  ([a-z]+) ", output(program, "--help"), re.MULTILINE):
        words = shlex.split(output(program, name, "--help").partition("example: shardwright")[2])
        if at := read_usage(program, words).get("MODEL"):
            found[name] = Path(words[at]).suffix
    assert found == dict.fromkeys(["plan", "serve", "sweep", "verify", "kernels", "run"], ".onnx")
    words = "price --dim batch=2 plan.json --json hf:a/b -o new.json".split()
    assert read_usage(program, words).items() >= {"MODEL": 5, "-o": 7}.items()


@pytest.mark.parametrize(
    ("name", "options", "flags"),
    [
        ("serve", {"generate": 4, "mesh": {"tp": 2}}, "--generate 4 --mesh tp=2"),
        ("sweep", {"train": True, "search": "recursive"}, "--train --search recursive"),
    ],
)
def test_serve_and_sweep_give_what_the_command_does(name, options, flags):
    found = getattr(shardwright, name)(LLAMA, cluster="cpu:2", dim=JOB["dim"], **options)
    job = "--cluster cpu:2 --dim batch=8 --dim sequence=16 --json"
    assert found == json.loads(output(*SHARDWRIGHT, name, LLAMA, job, flags))
    assert found.warnings == []


def test_a_recipe_may_be_a_dict():
    recipe = {"dp": 2, "tp": 2, "sp": True}
    plan = shardwright.plan(LLAMA, cluster="cpu:4", dim=JOB["dim"], train=True, recipe=recipe)
    assert {"dp=2", "tp=2", "sp=1"} <= set(plan.recipe.split(","))


def test_a_notebook_shows_the_report_in_a_frame(plan, tmp_path, monkeypatch):
    # The page names the model by a relative path, so both are written at one depth.
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path.parent))
    plan.export("html", page := tmp_path / "plan.html")
    frame = re.fullmatch(r'<iframe [^<>]*srcdoc="([^"<>]*)"[^<>]*></iframe>', plan._repr_html_())
    assert html.unescape(frame[1]) == page.read_text()


def test_the_plan_of_a_model_in_memory_outlives_it_and_can_be_moved(tmp_path):
    plan = shardwright.plan(onnx.load(MLP), cluster="cpu:2", train=True)
    (tmp_path / "first").mkdir()
    plan.save(tmp_path / "first/plan.json")
    seconds = plan.step_time_s
    del plan
    gc.collect()
    moved = shutil.move(tmp_path / "first", tmp_path / "second")
    assert len(list(moved.iterdir())) == 2
    assert shardwright.load(moved / "plan.json").step_time_s == seconds


def test_a_full_disk_leaves_the_earlier_file_whole(tmp_path):
    (path := tmp_path / "plan.json").write_text("earlier")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(MachineError, match="cannot write .*plan.json"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
            _files.replace(path, bytes(200))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("model", "options", "kind", "message"),
    [
        (MLP, {"cluster": "cpu:2", "memory": "1KiB"}, UnmetError, "fits"),
        (MLP, {"clustre": "cpu:2"}, InputError, "did you mean 'cluster'"),
        (MLP, {"cluster": "cpu:2\0"}, InputError, "null character"),
        (MLP, {"cluster": "cpu:2", "threads": 2}, InputError, "threads"),
        (MLP, {"example_inputs": 1}, InputError, "only for a torch.nn.Module"),
        ("absent.onnx", {"cluster": "cpu:2"}, InputError, "cannot read 'absent.onnx'"),
        (3, {"cluster": "cpu:2"}, InputError, "a model is a path"),
    ],
)
def test_failures_are_exceptions(model, options, kind, message):
    with pytest.raises(kind, match=message):
        shardwright.plan(model, **options)


def test_a_plan_for_another_model_is_refused(plan, tmp_path):
    shardwright.plan(MLP, cluster="cpu:2").save(tmp_path / "plan.json")
    with pytest.raises(InputError, match="another model"):
        shardwright.load(tmp_path / "plan.json", ROOT / "examples/tiny/dlrm/model.onnx")


def test_ctrl_c_raises_while_the_library_is_busy_and_the_call_then_ends(tmp_path):
    """The model arrives through a pipe, only after the exception, so nothing depends on speed."""
    os.mkfifo(late := tmp_path / "model.onnx")
    is_caught = threading.Event()

    def interrupt_and_feed():
        with late.open("wb") as pipe:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            assert is_caught.wait(60)
            pipe.write(MLP.read_bytes())

    before = set(threading.enumerate())
    threading.Thread(target=interrupt_and_feed).start()
    with pytest.raises(KeyboardInterrupt):
        shardwright.plan(late, cluster="cpu:4", train=True)
    gc.collect()
    is_caught.set()
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()
    assert shardwright.plan(MLP, cluster="cpu:4").devices == 4


def test_ctrl_c_during_a_search_returns_the_best_plan_so_far(monkeypatch):
    """The search waits at its first step until Ctrl-C has been taken."""
    goes_on = _library.Watch.goes_on

    def interrupt(watch, *arguments):
        if goes_on(watch, *arguments):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        while not watch.is_stopped:
            time.sleep(0.001)
        return goes_on(watch, *arguments)

    monkeypatch.setattr(_library.Watch, "goes_on", interrupt)
    plan = shardwright.plan(LLAMA, cluster="cpu:8", dim=JOB["dim"], train=True)
    assert plan.fits and ["cut short" in warning for warning in plan.warnings] == [True]
