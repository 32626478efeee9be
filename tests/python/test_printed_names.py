"""A name that a screen prints can be pasted into --pin, --freeze and explain."""

import re
import shlex

import onnx
import pytest
from command import LLAMA, plan_file, refused, run
from onnx_models import model, node, normal

LAYERS = 12


def chain(folder, name="layers.{}.fc", operator="op{}"):
    nodes = [
        node("MatMul", f"x{i},{name.format(i)}.weight", f"x{i + 1}", name=operator.format(i))
        for i in range(LAYERS)
    ]
    stored = {f"{name.format(i)}.weight": normal(4, 4, seed=i) for i in range(LAYERS)}
    onnx.save(model(nodes, {"x0": (2, 4)}, stored, [f"x{LAYERS}"]), folder / "model.onnx")
    return folder / "model.onnx"


def names_on(screen):
    table = screen.partition("\nModule ")[2].partition("\n\n")[0]
    return [line.split()[0] for line in table.splitlines()[1:]]


def layers_with(plan, has):
    weights = {name: entry for name, entry in plan["tensors"].items() if name.endswith(".weight")}
    return sorted(int(re.findall(r"\d+", name)[0]) for name in weights if has(weights[name]))


@pytest.mark.parametrize(
    ("frozen", "printed"),
    [
        ([0, 1], "{0-1}"),
        ([0, 1, 2, 3, 8], "{0-3,8}"),
        ([1, 3, 5, 7, 9, 11], "{1-11:2}"),
        ([0, 2, 3, 6, 8, 11], "{0,2-3,6,8,11}"),
    ],
)
def test_a_printed_set_of_layers_names_just_those(frozen, printed, tmp_path):
    job, saved = (chain(tmp_path), "--cluster cpu:1 --train"), tmp_path / "plan.json"
    screen = run("plan", *job, *(f"--freeze layers.{i}.fc.weight" for i in frozen))
    (name,) = [line.split()[0] for line in screen.splitlines() if " frozen " in line]
    assert name == f"layers.{printed}.fc"
    for pasted in (name, f"{name}.weight"):
        assert run("plan", *job, "--freeze", pasted, "-o", saved) == screen
        explained = re.findall(r"^layers\.(\d+)\.fc\.weight", run("explain", saved, pasted), re.M)
        assert sorted(map(int, explained)) == frozen
        others = f"layers.{{{','.join(str(i) for i in range(LAYERS) if i not in frozen)}}}.fc"
        pins = f"--cluster cpu:2 --mesh tp=2 --pin {pasted}=tp,_ --pin {others}=_,_"
        plan = plan_file(saved, job[0], pins)
        assert layers_with(plan, lambda entry: entry["layout"] == "tp,_") == frozen


@pytest.mark.parametrize(
    ("name", "operator"),
    [("layers.{}.fc", "layers.{}.fc"), ("stack[0].{}.fc", "op{}"), ("layers.{:02}.fc", "op{}")],
)
def test_unusual_names_pin_their_weights(name, operator, tmp_path):
    job = (chain(tmp_path, name, operator), "--cluster cpu:2 --mesh tp=2")
    pins = [f"--pin {shlex.quote(name)}=tp,_" for name in names_on(run("plan", *job))]
    plan = plan_file(tmp_path / "plan.json", *job, *pins)
    assert len(layers_with(plan, lambda entry: entry["layout"] == "tp,_")) == LAYERS


def test_explain_takes_the_names_that_it_prints(tmp_path):
    plan_file(
        saved := tmp_path / "plan.json", LLAMA, "--cluster cpu:1 --dim batch=1 --dim sequence=4"
    )
    heading = re.search(r"^(\S+ in \S+):", run("explain", saved), re.MULTILINE)[1]
    assert run("explain", saved, shlex.quote(heading)).startswith(f"{heading}:")


def test_a_set_matches_whole_numbers_only(tmp_path):
    job = (chain(tmp_path), "--cluster cpu:1 --train --freeze")
    assert "matches no parameter" in refused("plan", *job, "layers.{12-40}.fc")
    assert "layers.{0-1}.fc " in run("plan", *job, "*{0-1}.fc")
