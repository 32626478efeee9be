"""`plan`, `explain` and `reshard`, and what all commands share."""

import os
import pty
import re
import subprocess
import sys
import time
from pathlib import Path

import onnx
import pytest
from command import EXAMPLES, LLAMA, MLP, Word, command_line, figures, plan_file, refused, run
from onnx_models import declare, model, node, normal
from surface import commands

SIZES = "--dim batch=8 --dim sequence=64"
LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def test_a_full_size_plan_fills_one_screen_and_can_be_explained(tmp_path, monkeypatch) -> None:
    monkeypatch.chdir(tmp_path)  # the next command has the paths as they were given
    Path("examples").symlink_to(EXAMPLES)
    path = Path("plan.json")
    job = "--cluster h100:8 --dim batch=8 --dim sequence=4096 --dtype bf16 --train -o"
    screen = run("plan examples/llama-3-8b.onnx.gz", job, path)
    assert len(screen.splitlines()) <= 45 and max(map(len, screen.splitlines())) <= 100
    for words in ("8.03B parameters", "layers.{0-31}.mlp.up_proj", "Peak memory", "ZeRO-3", "Gap"):
        assert words in screen
    layer = run("explain", path, "'*.layers.0.*'")
    assert set(re.findall(r"layers\.(\d+)\.\w+\.weight", layer)) == {"0"}
    assert re.search(r"reduce-scatter over .+ MiB.+\n +gradient of .+\n +because .+", layer)
    assert "next best: " in layer


def test_explain_accounts_for_every_byte(tmp_path: Path) -> None:
    path = tmp_path / "plan.json"
    plan = plan_file(path, MLP, "--cluster cpu:6 --train --search random")
    sent = re.findall(r" over \S+, ([\d.]+) (B|KiB|MiB),", run("explain", path))
    total = sum(float(size) * 1024 ** ["B", "KiB", "MiB"].index(unit) for size, unit in sent)
    assert total == pytest.approx(plan["figures"]["comm_bytes"], rel=0.005)
    assert "matches 'absent'" in refused("explain", path, "absent")


@pytest.mark.parametrize("cluster", ["cpu:5", "a100:2x3", str(EXAMPLES / "cluster.json")])
@pytest.mark.parametrize("job", ["", "--train", "--train --memory 4.5MiB"])
def test_a_plan_is_never_slower_than_a_baseline_that_fits(cluster: str, job: str) -> None:
    plan = figures("plan", LLAMA, SIZES, job, "--cluster", Path(cluster))
    assert plan["peak_memory_bytes"] <= plan["memory_limit_bytes"]
    assert 0 < plan["search"]["lower_bound"] <= plan["search"]["cost"]
    # The tables leave out masks, and only estimate what fusion saves.
    assert plan["search"]["cost"] <= 1.02 * plan["step_time_s"]
    assert plan["step_time_s"] <= min(b["step_time_s"] for b in plan["baselines"] if b["fits"])


@pytest.mark.parametrize(
    ("cluster", "job"), [("a100:5", "--train"), ("a100:7", ""), ("h100:3", "")]
)
def test_sizes_that_divide_badly_use_every_device(cluster: str, job: str, tmp_path: Path) -> None:
    path = tmp_path / "gpt.onnx"
    sizes = "--layers 2 --width 1600 --heads 25".split()
    subprocess.run([sys.executable, EXAMPLES / "gpt.py", path, *sizes], check=True)
    alone, shared = (
        figures("plan", path, "--dim batch=32 --dim sequence=1024", job, "--cluster", spec)
        for spec in (cluster[:-1] + "1", cluster)
    )
    assert shared["parameters"] == 1600 * (50257 + 2048 + 2 + 2 * (12 * 1600 + 13))
    assert alone["step_time_s"] / shared["step_time_s"] > shared["devices"] - 1


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_the_light_networks_plan(path: Path) -> None:
    plan = figures("plan", path, "--cluster cpu:4")
    assert plan["unruled_nodes"] == [] and plan["split_share"] > 0.25
    assert plan["parameters"] > 1e6


def test_a_mesh_and_pins_are_obeyed(tmp_path: Path) -> None:
    pins = "--pin '*.q_proj.weight=tp,_' --pin '*.down_proj.weight=_,dp+tp' --pin input_ids=dp,_"
    for search in ("best", "random"):
        job = f"--cluster cpu:6 --mesh dp=3,tp=2 --train --search {search}"
        plan = plan_file(tmp_path / "plan.json", LLAMA, SIZES, job, pins)
        layouts = {name: entry["layout"] for name, entry in plan["tensors"].items()}
        assert (plan["mesh"], layouts["input_ids"]) == ("dp=3,tp=2", "dp,_")
        for layer in ("model.layers.0", "model.layers.1"):
            assert layouts[f"{layer}.self_attn.q_proj.weight"] == "tp,_"
            assert layouts[f"{layer}.mlp.down_proj.weight"] == "_,dp+tp"


def test_frozen_parameters_have_no_gradient_or_state() -> None:
    whole, frozen = (
        figures("plan", MLP, "--cluster cpu:1 --train", flags) for flags in ("", "--freeze '2.*'")
    )
    saved = whole["peak_memory_bytes"] - frozen["peak_memory_bytes"]
    assert saved == 12 * (256 * 128 + 128)
    assert re.search(
        r"^2 .* frozen", run("plan", MLP, "--cluster cpu:1 --train --freeze 2.*"), re.M
    )


def test_the_loss_can_be_chosen(tmp_path: Path) -> None:
    path = tmp_path / "plan.json"
    plan_file(path, MLP, "--cluster cpu:2 --train --loss cross-entropy")
    assert "loss: cross_entropy" in run("explain", path, "loss")
    bert = EXAMPLES / "tiny" / "bert" / "model.onnx"
    shapes = []
    for output in onnx.load(bert).graph.output:
        plan = plan_file(path, bert, "--cluster cpu:1 --train --loss", output.name)
        shapes += plan["operators"]["loss"]["inputs"]
    assert shapes == ["_,_,_", "_,_"]


def test_an_unknown_operator_is_replicated_and_reported(tmp_path: Path) -> None:
    nodes = [node("MatMul", "x,w", "a"), node("Odd", "a", "b", name="odd"), node("Exp", "b")]
    odd = model(nodes, {"x": [512, 512]}, {"w": normal(512, 512)})
    odd.graph.value_info.append(declare("b", [512, 512]))
    onnx.save(odd, path := tmp_path / "odd.onnx")
    plan = plan_file(tmp_path / "plan.json", path, "--cluster cpu:4 --train")
    assert plan["figures"]["unruled_nodes"] == ["odd"] and plan["figures"]["split_share"] > 0
    assert plan["operators"]["odd"] == {"inputs": ["_,_"], "output": "_,_"}
    assert re.search(
        r"% of the step\.\n\nWarning: .* Odd, at 'odd'", run("price", tmp_path / "plan.json")
    )
    assert "Odd has no rule" in refused("verify", path, "--devices 2")


def test_reshard_prints_a_route_and_its_cost() -> None:
    route = run("reshard 1024,1024 'tp,_;sum=dp' _,_ --mesh dp=2,tp=4 --dtype bf16")
    assert "all-gather" in route and re.search(r"total +16 MiB +[\d.]+ us", route)
    assert re.search(r"total +0 B", run("reshard 8,6 tp,_ tp --reshape 48 --mesh tp=4"))


ON_FOUR = "--cluster cpu:4 --mesh dp=2,tp=2"
BAD_INPUT: dict[str, tuple[Word, ...]] = {
    "there is no command 'plot'": ("plot",),
    "plan needs MODEL": ("plan",),
    "has no flag --trian; did you mean --train": ("plan", MLP, "--trian"),
    "has no flag --time_limit; did you mean --time-limit": ("plan", MLP, "--time_limit=3"),
    "has no flag --devices; see shardwright plan --help": ("plan", MLP, "--devices 2"),
    "hf:a/b: .*the Python package": ("plan hf:a/b --cluster cpu:2",),
    "--cluster takes CLUSTER": ("plan", MLP, "--cluster --train"),
    "give a cluster": ("plan", MLP),
    "cannot read 'absent.onnx'": ("plan absent.onnx --cluster cpu:2",),
    "cluster.json.* not an ONNX model": ("plan", EXAMPLES / "cluster.json", "--cluster cpu:2"),
    "batch.*sequence": ("sweep", LLAMA, "--cluster cpu:2"),
    "unknown device 'h101'.*h100": ("plan", MLP, "--cluster h101:8"),
    "--dim batch=0": ("plan", LLAMA, "--dim batch=0"),
    "--memory lots": ("plan", MLP, "--memory lots"),
    "has 6 devices, but the cluster has 4": ("plan", MLP, "--cluster cpu:4 --mesh a=2,b=3"),
    "--top compares meshes": ("plan", MLP, "--cluster cpu:4 --mesh a=4 --top 2"),
    "--allow-bf16 needs --dtype fp8": ("plan", MLP, "--cluster h100:4 --allow-bf16"),
    "h100 has 8 and a100 has 4": ("plan", MLP, "--cluster h100:8+a100:2x4"),
    "a sweep needs a cluster of one kind": ("sweep", MLP, "--cluster h100:2+a100:2"),
    "no tensor matches 'absent'": ("plan", MLP, ON_FOUR, "--pin absent=tp"),
    "GLOB=LAYOUT": ("plan", MLP, ON_FOUR, "--pin 0.weight"),
    "--pin '0.weight=tp': '0.weight'": ("plan", MLP, ON_FOUR, "--pin 0.weight=tp"),
    "--pin '0.weight=pp,_'.*'pp'": ("plan", MLP, ON_FOUR, "--pin 0.weight=pp,_"),
    "cannot be partial": ("plan", MLP, ON_FOUR, "--pin '0.bias=_;sum=tp'"),
    "gives it another layout": ("plan", MLP, ON_FOUR, "--pin *.bias=tp --pin 0.bias=dp"),
    "a pin names axes of --mesh": ("plan", MLP, "--cluster cpu:4 --pin 0.bias=tp"),
    "--freeze needs --train": ("plan", MLP, ON_FOUR, "--freeze 0.*"),
    "'absent' matches no parameter": ("plan", MLP, ON_FOUR, "--train --freeze absent"),
    "nothing to train": ("plan", MLP, ON_FOUR, "--train --freeze *"),
    "unknown loss 'hinge'": ("plan", MLP, ON_FOUR, "--train --loss hinge"),
    "--plan PLAN or --devices N": ("verify", MLP),
    "--threads needs --time-limit": ("solve absent.json --threads 2",),
    "has no flag --for; see": ("price plan.json --for torch",),
    "cannot be reshaped": ("reshard 8,6 _,_ _ --reshape 47 --mesh tp=4",),
}


@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_is_refused_with_its_place_and_cause(message: str) -> None:
    assert re.search(message, refused(*BAD_INPUT[message]), re.DOTALL)


def test_a_failed_command_leaves_earlier_files_whole(tmp_path: Path) -> None:
    output, whole, cut = (tmp_path / name for name in ("plan.json", "whole.onnx", "cut.onnx"))
    output.write_text("earlier")
    whole.write_bytes(MLP.read_bytes())
    cut.write_bytes(MLP.read_bytes()[:5000])
    assert "truncated" in refused("plan", cut, "--cluster cpu:2 -o", output)
    refused("plan", whole, "--cluster cpu:2 --memory 1KiB -o", output, status=1)
    assert "is the model" in refused("plan", whole, "--cluster cpu:2 -o", whole)
    assert (output.read_text(), whole.read_bytes()) == ("earlier", MLP.read_bytes())
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("name", commands())
def test_the_help_of_every_command_has_an_example_that_parses(name: str) -> None:
    usage = run(name, "--help")
    (example,) = re.findall(rf"^example: shardwright ({name} .+)", usage, re.MULTILINE)
    assert run(example, "--help") == usage == run("help", name)


@pytest.mark.parametrize("name", ["plan", "price", "explain", "verify", "reshard"])
def test_every_flag_is_in_the_manual(name: str) -> None:
    manual = (EXAMPLES.parent / "docs/reference/commands.md").read_text()
    assert name in run("--help") and f"## {name}" in manual
    for flag in re.findall(r"^  (-\S+)", run(name, "--help"), re.MULTILINE):
        assert f"`{flag}" in manual


@pytest.mark.parametrize("on_terminal", [True, False])
def test_a_long_search_shows_progress_only_on_a_terminal(on_terminal: bool, tmp_path: Path) -> None:
    """The model arrives through a pipe, late, so the command is slow on any machine."""
    os.mkfifo(late := tmp_path / "model.onnx")
    reader, writer = pty.openpty() if on_terminal else os.pipe()
    with subprocess.Popen(
        command_line("plan", late, "--cluster cpu:4"), stdout=subprocess.DEVNULL, stderr=writer
    ) as process:
        with late.open("wb") as pipe:
            time.sleep(1.1)
            pipe.write(MLP.read_bytes())
    os.write(writer, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(reader, 4096)
    os.close(reader)
    os.close(writer)
    assert process.returncode == 0
    assert re.fullmatch(
        rb"(\r\033\[Ksearching: [^\r]+)+\r\033\[Kend" if on_terminal else b"end", shown
    )
