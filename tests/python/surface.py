"""Prints the public surface: what a release promises to keep working."""

import ast
import json
import re
import subprocess
import tempfile
from pathlib import Path

from command import COMMAND, LLAMA, MLP, figures, plan_file, refused, run
from evaluate_tool import ROOT

PACKAGE = ROOT / "python" / "shardwright"
NAMED_BY_THE_MODEL = ("dims", "tensors", "operators", "recompute")


def commands():
    return re.findall(r"^  ([a-z-]+) ", run("--help"), re.MULTILINE)


def symbols():
    library = COMMAND.with_name("libshardwright.so")
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return sorted(line.split()[-1] for line in listing.splitlines())


def known(*words):
    """What the refusal of an unknown word lists."""
    return re.search(r"\(known: ([^)]+)\)", refused(*words))[1].split(", ")


def export_targets():
    return known("export", ROOT / "tests/data/plan-v1.json", "--to ? -o /dev/null")


def keys(value, path="", is_named=False):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, path + "[]")}
    if not isinstance(value, dict):
        return set()
    found = set()
    for key, item in value.items():
        name = f"{path}.{'*' if is_named else key}".lstrip(".")
        found |= keys(item, name, key in NAMED_BY_THE_MODEL) or {name}
    return found


def json_keys(folder):
    saved = folder / "plan.json"
    sizes = "--dim batch=4 --dim sequence=8"
    recipe = "--cluster cpu:4 --train --recipe "
    recipe += "dp=2,pp=2,microbatch=1,zero=1,recompute=full,attention=stored"
    plan = plan_file(saved, LLAMA, sizes, recipe)
    pins = "--mesh tp=2 --pin 0.weight=tp,_ --pin 2.weight=tp,_ --search propagate"
    others = [figures("plan", MLP, "--cluster cpu:2", flags) for flags in (pins, "--for torch")]
    yield "plan --json", keys([plan.pop("figures"), *others])
    cluster = plan.pop("cluster")
    yield "plan file", keys(plan)
    (folder / "cluster.json").write_text(json.dumps(cluster | {"?": 0}))
    listed = known("plan", MLP, "--cluster", folder / "cluster.json")  # a long list is cut short
    written = plan_file(folder / "b200.json", MLP, "--cluster b200:1")["cluster"]
    yield "cluster file", {*written, *(key.removesuffix(" and more") for key in listed)}
    (folder / "cluster.json").write_text(json.dumps(cluster | {"levels": [{"?": 0}]}))
    yield "cluster file's level", known("plan", MLP, "--cluster", folder / "cluster.json")
    yield "serve --json", keys(figures("serve", LLAMA, sizes, "--cluster cpu:1 --memory 2MiB"))
    service = (
        "serve",
        LLAMA,
        "--dim sequence=8 --cluster cpu:1 --rate 1 --price 1 -o",
        folder / "service.json",
    )
    yield "serve --json, for an engine", keys(figures(*service))
    saved = json.loads((folder / "service.json").read_text())
    yield "service file", keys({key: saved[key] for key in saved.keys() - {"cluster", "figures"}})
    sweeps = [figures("sweep", *model, "--cluster cpu:1") for model in ([MLP], [LLAMA, sizes])]
    yield "sweep --json", keys(sweeps)
    yield "solve --json", keys(figures("solve", ROOT / "tests/data/problem.json"))
    data = ("--inputs", MLP.parent / "test_data_set_0", "--outputs", folder)
    yield (
        "run --json",
        keys([figures("run", MLP, *data, f"--train {s}") for s in ("", "--steps 2")]),
    )


def python_names():
    """From the source, since the frameworks may be absent."""
    for path in sorted(PACKAGE.rglob("*.py")):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        if any(part.startswith("_") for part in path.relative_to(PACKAGE).parts[:-1]):
            continue
        for statement in ast.parse(path.read_text()).body:
            match statement:
                case ast.Assign(targets=[ast.Name("__all__")]):
                    yield module.removesuffix(".__init__"), ast.literal_eval(statement.value)
                case ast.ClassDef(name="Plan"):
                    names = [part.name for part in statement.body if hasattr(part, "name")]
                    yield "shardwright.Plan", [name for name in names if name[0] != "_"]


def groups(folder):
    yield "C", symbols()
    for name in commands():
        usage = run(name, "--help")
        synopsis = re.search(r"^usage: (.+?)( \[FLAGS\])?$", usage, re.MULTILINE)[1].strip()
        yield synopsis, re.findall(r"^  (-\S+)", usage, re.MULTILINE)
    yield "export --to", export_targets()
    yield "plan --recipe", known("plan", MLP, "--recipe ?=1")
    yield "plan --for", known("plan", MLP, "--for ?")
    yield "plan --search", known("plan", MLP, "--search ?")
    yield from json_keys(folder)
    yield from python_names()


def listing():
    with tempfile.TemporaryDirectory() as folder:
        return "".join(
            f"{title}\n" + "".join(sorted(f"    {name.removeprefix('[].')}\n" for name in names))
            for title, names in groups(Path(folder))
        )


if __name__ == "__main__":
    print(listing(), end="")
