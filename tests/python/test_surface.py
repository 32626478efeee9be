"""Nothing public appears or disappears by accident, and the files of version 1 still work."""

import json
import re

import pytest
from command import MLP, plan_file, run, verified
from evaluate_tool import ROOT
from surface import listing, symbols

DATA = ROOT / "tests/data"


def test_the_public_surface_is_the_recorded_one():
    """To add to it: python tests/python/surface.py >tests/data/surface.txt"""
    assert listing() == (DATA / "surface.txt").read_text()


def test_the_library_exports_the_functions_of_its_header_and_the_manual_names_each():
    header = re.sub(r"/\*.*?\*/", "", (ROOT / "include/shardwright.h").read_text(), flags=re.S)
    functions = {name for name in re.findall(r"\b(sw_\w+)\(", header) if not name.endswith("_fn")}
    assert set(symbols()) == functions
    assert functions <= set(re.findall(r"sw_\w+", (ROOT / "docs/reference/library.md").read_text()))
    fallible = set(re.findall(r"^sw_status (sw_\w+)", header, re.MULTILINE))
    assert fallible <= set(re.findall(r"sw_\w+", (ROOT / "tests/test_api.c").read_text()))


@pytest.mark.parametrize("name", ["plan-v1.json", "plan-v1-pipeline.json"])
def test_a_plan_of_version_1_keeps_its_choices(name, tmp_path):
    old = json.loads((DATA / name).read_text())
    run("price", DATA / name, "-o", tmp_path / name)
    new = json.loads((tmp_path / name).read_text())
    choices = old.keys() - {"model", "cluster", "figures"}
    assert {key: new[key] for key in choices} == {key: old[key] for key in choices}
    verified(DATA / old["model"]["path"], "--plan", DATA / name)


def test_a_cluster_of_version_1_keeps_every_value(tmp_path):
    old = json.loads((DATA / "cluster-v1.json").read_text())
    job = ("--search random --cluster", DATA / "cluster-v1.json")
    plan = plan_file(tmp_path / "plan.json", MLP, *job)
    assert (old.pop("memory_limit"), plan["figures"]["memory_limit_bytes"]) == ("80 GB", 80e9)
    for level, kept in zip(old.pop("levels"), plan["cluster"]["levels"], strict=True):
        assert level.items() <= kept.items()
    assert old.items() <= plan["cluster"].items()
