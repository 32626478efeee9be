"""The plan file: written, read back, edited and priced again."""

import json
import shutil
from pathlib import Path
from typing import Any

import pytest
from command import EXAMPLES, LLAMA, MLP, figures, plan_file, refused, run, verified

VERSION_1 = EXAMPLES.parent / "tests" / "data" / "plan-v1.json"
TINY = sorted(path.parent.name for path in EXAMPLES.glob("tiny/*/model.onnx"))
SIZES = {
    "bert-legacy": "--dim batch=3 --dim sequence=13",
    "gpt2-legacy": "--dim batch=3 --dim sequence=13",
    "llama-dynamic": "--dim batch=3 --dim sequence=13",
    "resnet-legacy": "--dim batch=3",
}


def price_of(plan: Any) -> list[float]:
    return [plan[key] for key in ("step_time_s", "peak_memory_bytes", "comm_bytes", "split_share")]


@pytest.mark.parametrize("name", TINY)
@pytest.mark.parametrize("job", ["cpu:3", "cpu:12 --search random", "a100:2x4 --search random"])
def test_a_plan_reads_back_as_it_was_written(name: str, job: str, tmp_path: Path) -> None:
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    model = EXAMPLES / "tiny" / name / "model.onnx"
    written = plan_file(first, model, SIZES.get(name, ""), "--train --cluster", job)
    run("price", first, "-o", second)
    again = json.loads(second.read_text())
    assert price_of(again.pop("figures")) == price_of(written.pop("figures"))
    assert again == written


@pytest.mark.parametrize("search", ["", "--search random --seed 5"])
def test_equal_inputs_give_an_equal_file(search: str, tmp_path: Path) -> None:
    job = f"--cluster a100:2x2 --dim batch=8 --dim sequence=64 --train --memory 5MiB {search}"
    for name in "ab":
        plan_file(tmp_path / name, LLAMA, job)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_version_1_file_still_opens() -> None:
    assert figures("price", VERSION_1)["comm_bytes"] == 1589944
    verified(MLP, "--plan", VERSION_1)


# Kernels, as the first release fused them. These plans are all for accelerators.
RELEASED = {
    "bert-legacy": 42,
    "gnn": 144,
    "gpt2": 59,
    "gpt2-legacy": 74,
    "llama": 137,
    "mixtral": 103,
    "resnet": 176,
    "t5": 244,
}


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_plan_of_a_real_architecture_opens_whole(name: str, tmp_path: Path) -> None:
    path = VERSION_1.parent / "plans-v1" / f"{name}.json"
    saved = json.loads(path.read_text())
    model = path.parent / saved["model"]["path"]
    run("price", path, "-o", tmp_path / "again.json")
    again = json.loads((tmp_path / "again.json").read_text())
    assert again.pop("figures")["comm_bytes"] == saved.pop("figures")["comm_bytes"]
    assert again | {"model": again["model"] | {"path": saved["model"]["path"]}} == saved
    verified(model, "--plan", path)
    assert f" in {RELEASED[name]} kernels" in run("kernels", model, "--plan", path)


def test_a_cluster_names_its_fusion_patterns(tmp_path: Path) -> None:
    def planned(**keys: Any) -> Any:
        cluster = {"format": "shardwright-cluster", "version": 1, "preset": "h100:1"} | keys
        (tmp_path / "cluster.json").write_text(json.dumps(cluster))
        plan = plan_file(tmp_path / "plan.json", MLP, "--cluster", tmp_path / "cluster.json")
        assert plan["cluster"].get("fusion") == keys.get("fusion")
        listing = run("kernels", MLP, "--plan", tmp_path / "plan.json")
        return int(listing.split(" kernels, ")[0].split()[-1]), plan["figures"]["step_time_s"]

    # Three products, each with a bias, and two ReLUs.
    fused, epilogues, apart = planned(), planned(fusion=["matmul epilogue"]), planned(fusion=[])
    assert (fused[0], epilogues[0], apart[0]) == (3, 3, 8)
    assert apart[1] > fused[1]
    cluster = {"format": "shardwright-cluster", "version": 1, "preset": "h100:1"}
    (tmp_path / "cluster.json").write_text(json.dumps(cluster | {"fusion": ["sibling"]}))
    assert "did you mean 'siblings'" in refused("plan", MLP, "--cluster", tmp_path / "cluster.json")


def test_a_plan_of_a_later_set_of_passes_is_refused(tmp_path: Path) -> None:
    assert "needs a newer Shardwright" in refused("price", edited(tmp_path, "model/passes", 99))


def test_a_dump_has_the_graph_after_each_pass_and_the_program(tmp_path: Path) -> None:
    run(
        "plan",
        LLAMA,
        "--dim batch=2 --dim sequence=8 --cluster cpu:2 --recipe tp=2 --dump",
        tmp_path,
    )
    dumps = {path.stem.lstrip("0123456789-"): path.read_text() for path in tmp_path.iterdir()}
    assert (dumps["import"].count("= rms_norm"), dumps["compounds"].count("= rms_norm")) == (0, 5)
    assert dumps["views"].count("= view") < dumps["compounds"].count("= view")
    assert "over tp" in dumps["program"]
    assert "ranks 0 1" in dumps["local"]


def test_a_plan_moves_with_its_model(tmp_path: Path) -> None:
    (before := tmp_path / "before").mkdir()
    shutil.copy(MLP, before / "mlp.onnx")
    plan = plan_file(before / "plan.json", before / "mlp.onnx", "--cluster cpu:2")
    after = before.rename(tmp_path / "after")
    assert price_of(figures("price", after / "plan.json")) == price_of(plan["figures"])
    (after / "mlp.onnx").unlink()
    assert "mlp.onnx" in refused("price", after / "plan.json")
    assert price_of(figures("price", after / "plan.json", MLP)) == price_of(plan["figures"])


def test_a_plan_is_priced_on_another_cluster() -> None:
    near, far = (figures("price", VERSION_1, "--cluster", spec) for spec in ("h100:4", "h100:4x1"))
    assert near["step_time_s"] < far["step_time_s"]
    assert "DOES NOT FIT" in run("price", VERSION_1, "--memory 1KiB")
    assert "the cluster has 7" in refused("price", VERSION_1, "--cluster h100:7")


def edited(folder: Path, place: str, value: Any) -> Path:
    """The version 1 file with one change; None deletes. Keys are separated by slashes."""
    plan = entry = json.loads(VERSION_1.read_text())
    plan["model"]["path"] = str(MLP)
    *outer, key = place.split("/")
    for name in outer:
        entry = entry[name]
    if value is None:
        del entry[key]
    else:
        entry[key] = value
    (folder / "edited.json").write_text(json.dumps(plan))
    return folder / "edited.json"


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("tensors/2.weight", {"layout": "_,_", "optimizer": "dp+tp,_"}),
        ("operators/node_relu", {"output": "_,_"}),
        ("operators/node_linear_1#2", {"inputs": ["_,dp", "tp,dp"]}),
        ("tensors/node_relu", {"layout": "_,_"}),
    ],
)
def test_an_edited_plan_is_priced_again_and_still_right(
    place: str, value: Any, tmp_path: Path
) -> None:
    path = edited(tmp_path, place, value)
    plan = figures("price", path)
    assert price_of(plan) != price_of(figures("price", VERSION_1))
    assert (plan["search"]["method"], plan["search"]["lower_bound"]) == ("file", None)
    verified(MLP, "--plan", path)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("version", 2, "version 2 needs a newer"),
        ("mesh", "dp=2,tp=4", "the mesh has 8 devices"),
        ("model/train", "yes", "\"model\": 'train' must be true or false"),
        ("cluster/levels", None, '"cluster": '),
        ("tensors/0.bias/layout", "pp", "tensor '0.bias': \"layout\": "),
        ("tensors/0.bias/layout", "_;sum=dp", "tensor '0.bias': only its gradient may be partial"),
        ("tensors/0.bias/layuot", "dp", "tensor '0.bias': unknown key 'layuot'"),
        ("tensors/0.bias", {"layout": "tp", "optimizer": "dp"}, "must only split"),
        ("tensors/0.bias", None, "tensor '0.bias' has no entry"),
        ("operators/extra", {"output": "_"}, "no operator 'extra'"),
        ("operators/node_relu/output", "_,tp", "operator 'node_relu': no split of this relu"),
        ("operators/node_relu", {"inputs": ["_,_;sum=dp"]}, "operator 'node_relu': no split"),
        ("operators/node_relu/inputs", ["_,_", "_,_"], "operator 'node_relu': it has 1 inputs"),
    ],
)
def test_a_bad_edit_is_refused_with_its_place(
    place: str, value: Any, message: str, tmp_path: Path
) -> None:
    error = refused("price", edited(tmp_path, place, value))
    assert "edited.json" in error and message in error


def test_a_plan_is_not_used_for_another_job(tmp_path: Path) -> None:
    plan_file(path := tmp_path / "plan.json", LLAMA, SIZES["llama-dynamic"], "--cluster cpu:2")
    assert "made without --train" in refused("verify", LLAMA, "--plan", path, "--train")
    assert "not made for --dim batch=4" in refused("verify", LLAMA, "--plan", path, "--dim batch=4")
