"""A name that a screen prints can be pasted into --pin, --freeze and explain, and one that is
written into a program or a page stays text."""

import ast
import json
import keyword
import re
import shlex
import struct
import zlib
from html.parser import HTMLParser

import onnx
import pytest
from command import LLAMA, plan_file, refused, run
from evaluate_tool import ROOT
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
    screen = run("plan", *job, *(f"--freeze layers.{i}.fc.weight" for i in frozen), "-o", saved)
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


# Generated identifiers are in lower case, so ESCAPED outside a string has come out of one.
HOSTILE = [
    "a\"+ESCAPED+\"b'+ESCAPED+'c",
    'a"""+ESCAPED+"""b' + "'" * 3 + "+ESCAPED+" + "'" * 3,
    "a\nESCAPED\rESCAPED\u2028ESCAPED\x0c",
    'a\\"+ESCAPED#\\N{x}\\',
    "$(ESCAPED)`ESCAPED`;{ESCAPED}%s%n",
    "</script><ESCAPED>&lt;<!--<script>",
]
ALL_HOSTILE = "".join(HOSTILE)


def strings_of(source):
    """Checks the source, and the kernels' sources within it."""
    nodes = list(ast.walk(ast.parse(source)))
    assert not [n for n in nodes if "ESCAPED" in getattr(n, "id", getattr(n, "attr", ""))]
    texts = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    return texts.union(*(strings_of(text) for text in texts if "@triton.jit" in text))


def tags_of(page):
    parser, tags = HTMLParser(), []
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(page)
    return tags


def as_printed(name):
    return re.sub("[\x00-\x1f]", lambda found: f"%{ord(found[0]):02X}", name)


def hostile_cluster(folder):
    cluster = {"format": "shardwright-cluster", "version": 1, "preset": "h100:2"}
    (folder / "cluster.json").write_text(json.dumps(cluster | {"device": ALL_HOSTILE}))
    return folder / "cluster.json"


def hostile_onnx(path):
    """Returns its parameters' names, and its flags."""
    names = [*HOSTILE, *keyword.kwlist]
    weights, flow = [f"{name}.weight" for name in names], [f"{name}.x" for name in [*names, "y"]]
    nodes = []
    for name, weight, x, y in zip(names, weights, flow, flow[1:], strict=False):
        nodes += [node("MatMul", f"{x},{weight}", name, name=name)]
        nodes += [node("Tanh", name, y, name=f"/{name}/Tanh")]
    stored = {weight: normal(4, 4) for weight in weights}
    proto = model(nodes, {flow[0]: (HOSTILE[0], 4)}, stored, flow[-1:])
    proto.graph.metadata_props.add(key="shardwright.warning:a", value=ALL_HOSTILE)
    onnx.save(proto, path)
    return weights, f"--dim {shlex.quote(HOSTILE[0])}=2"


def hostile_program(path):
    """The same, of an .aten file."""
    contents = (ROOT / "tests/data/program-v1.aten").read_bytes()
    end = 24 + struct.unpack_from("<q", contents, 8)[0]
    program = json.loads(zlib.decompress(contents[24:end]))
    for entries in ("inputs", "stored", "operators", "outputs"):
        for i, entry in enumerate(program[entries]):
            for key in {"name", "module"} & entry.keys():
                entry[key] = f"{HOSTILE[i % len(HOSTILE)]}.{entry[key]}"
    text = json.dumps(program | {"interface": ALL_HOSTILE, "warnings": HOSTILE}).encode()
    packed = zlib.compress(text)
    sizes = struct.pack("<qq", len(packed), len(text))
    path.write_bytes(contents[:8] + sizes + packed + contents[end:])
    weights = [entry["name"] for entry in program["stored"] if entry["kind"] == "parameter"]
    return weights, "--dim batch=2 --dim sequence=4"


@pytest.mark.parametrize(("suffix", "write"), [("onnx", hostile_onnx), ("aten", hostile_program)])
def test_names_stay_text_in_programs_kernels_and_pages(suffix, write, tmp_path):
    source, saved = tmp_path / f"{ALL_HOSTILE.replace('/', '')}.{suffix}", tmp_path / "plan.json"
    weights, sizes = write(source)
    job = (source, sizes, "--train --cluster", hostile_cluster(tmp_path))
    plan_file(saved, *job, "--recipe dp=2,zero=3")
    program = run("export", saved, "--to torch-program -o /dev/stdout")
    assert "@triton.jit" in program
    assert set(map(as_printed, weights)) <= strings_of(program)
    run("kernels", source, "--plan", saved, "--target triton --emit", tmp_path / "kernels")
    kernels = (tmp_path / "kernels/kernels.py").read_text()
    assert "ESCAPED" in kernels and not any("ESCAPED" in text for text in strings_of(kernels))
    page = run("report", saved, "-o /dev/stdout")
    assert "ESCAPED" in page and "escaped" not in tags_of(page)
    assert tags_of(page).count("script") == 2


def test_an_axis_is_not_taken_for_the_encoding_of_a_program(tmp_path):
    plan_file(saved := tmp_path / "plan.json", chain(tmp_path), "--cluster cpu:2 --mesh decoding=2")
    program = run("export", saved, "--to torch-program -o /dev/stdout")
    assert "decoding=2" in program and "layers.0.fc.weight" in strings_of(program.encode())


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm"])
def test_no_name_reaches_a_launch_script_and_a_services_page_keeps_them_as_text(engine, tmp_path):
    source, saved = tmp_path / f"{ALL_HOSTILE.replace('/', '')}.onnx", tmp_path / "service.json"
    source.write_bytes(LLAMA.read_bytes())
    job = f"--dim sequence=8 --generate 2 --concurrency 1 --recipe tp=1 --for {engine} --cluster"
    run("serve", source, job, hostile_cluster(tmp_path), "-o", saved)
    script = run("export", saved, f"--to {engine} -o /dev/stdout")
    assert '"$model"' in script and "ESCAPED" not in script
    page = run("export", saved, "--to html -o /dev/stdout")
    assert "ESCAPED" in page and not {"escaped", "script"} & set(tags_of(page))


def test_names_stay_text_in_a_sweeps_page(tmp_path):
    source = tmp_path / f"{ALL_HOSTILE.replace('/', '')}.onnx"
    source.write_bytes(LLAMA.read_bytes())
    job = "--dim batch=2 --dim sequence=4 --train --search recursive --tokens 1B --cluster"
    run("sweep", source, job, hostile_cluster(tmp_path), "--report", tmp_path / "sweep.html")
    page = (tmp_path / "sweep.html").read_text()
    assert "ESCAPED" in page and not {"escaped", "script"} & set(tags_of(page))
