"""The report, in headless Chromium."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import pytest
from playwright.sync_api import Browser, Page, sync_playwright

EXAMPLES = Path(__file__).parents[2] / "examples"
MLP = EXAMPLES / "tiny" / "mlp" / "model.onnx"
LLAMA = EXAMPLES / "llama-3-8b.onnx.gz"
LLAMA_JOB = "--dim batch=8 --dim sequence=2048 --dtype bf16 --train"


def command(*words: object) -> str:
    line = ["shardwright", *map(str, words)]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def report(folder: Path, model: Path, job: str) -> tuple[Path, str]:
    """The page, and what the command printed of its plan."""
    summary = command("plan", model, *job.split(), "-o", folder / "plan.json")
    command("report", folder / "plan.json", "-o", folder / "plan.html")
    return folder / "plan.html", summary


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """It fails the test on any error, and on any request but that for the file itself."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 900}, offline=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda asked: asked.url.endswith("plan.html") or faults.append(asked.url))
    yield page
    assert not re.search(r"NaN|undefined|Infinity|\[object", page.inner_text("body"))
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def pipelined(tmp_path_factory: Any) -> tuple[Path, str]:
    recipe = "dp=2,tp=2,pp=2,zero=1,sp=1,microbatch=1,interleave=1,recompute=selective"
    job = f"{LLAMA_JOB} --cluster h100:2x4 --time-limit 1 --recipe {recipe}"
    return report(tmp_path_factory.mktemp("page"), LLAMA, job)


def rows(page: Page, section: str) -> list[list[str]]:
    texts = page.locator(f"{section} tbody tr").all_inner_texts()
    return [[cell.strip() for cell in text.split("\t")] for text in texts]


def test_the_figures_are_those_that_the_command_prints(page: Page, pipelined: Any) -> None:
    path, summary = pipelined
    page.goto(path.as_uri())
    step, memory, mesh, traffic = page.locator("#headline .figure").all_inner_texts()
    assert re.search(rf"Step time +{step} +Peak memory +{memory} ", summary)
    assert f"Mesh {mesh.replace(' ', ',')} on" in summary and f"sends {traffic} in" in summary
    for name, size, _ in rows(page, "#memory")[:-1]:
        assert re.search(rf"{name} +{size}", summary)
    name, *_, waiting, _ = rows(page, "#time")[-1]
    assert re.search(rf"{name} +{waiting}", summary)
    assert page.inner_text("#curve-readout").count(memory) == 1
    assert [(row[0], row[3]) for row in rows(page, "#axes")] == [
        ("pp", "between nodes"),
        ("dp", "inside a node"),
        ("tp", "inside a node"),
    ]


def test_baselines_are_shown_until_the_plan_is_changed(page: Page, tmp_path: Path) -> None:
    path, summary = report(tmp_path, MLP, "--cluster cpu:4 --train")
    plan = json.loads((tmp_path / "plan.json").read_text())
    page.goto(path.as_uri())
    own, *others = rows(page, "#baselines")
    assert own[0] == "this plan" and len(others) == len(plan["figures"]["baselines"]) > 3
    for name, step, ratio, *_ in others:
        wanted = [name.split("\n")[0], step.replace("µ", "u"), ratio[:-1] + "x"]
        assert re.search(" +".join(map(re.escape, wanted)), summary)

    plan["cluster"]["levels"][0]["latency_s"] *= 2
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    command("report", tmp_path / "plan.json", "-o", path)
    page.reload()
    assert "has changed since the search" in page.inner_text("#baselines")


def test_the_keyboard_reaches_everything(page: Page, pipelined: Any) -> None:
    page.goto(pipelined[0].as_uri())

    def press(*keys: str) -> None:
        for key in keys:
            page.keyboard.press(key)

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    press("Tab", "Enter")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    press("Tab", "ArrowDown", "ArrowRight")
    assert page.inner_text("#timeline-readout").startswith("Stage 1, forward of micro-batch 0")
    fullest = page.inner_text("#curve-readout")
    press("Tab", "Tab", "Shift+ArrowRight")
    assert page.inner_text("#curve-readout") != fullest
    press("Tab", "ArrowDown", "ArrowRight")
    assert "Device 5, in node 1, is at pp=1 dp=0 tp=1" in page.inner_text("#devices-readout")
    press("Tab", "Enter")  # the costliest collective leads to its module
    assert page.input_value("#search").startswith("model.") and rows(page, "#tree")

    page.fill("#search", "")
    unfolded = len(rows(page, "#tree"))
    press("Tab", "Enter")
    assert [row[0] for row in rows(page, "#tree")] == ["model", "lm_head", "loss"]
    press("Space")
    assert len(rows(page, "#tree")) == unfolded
    press("/")
    page.keyboard.type("layers.7.*q_proj.weight")
    assert page.inner_text("#matches") == "1 match"
    name, kind, layouts, stage, parameters, *_ = rows(page, "#tree")[-1]
    assert (name, kind, stage, parameters) == ("weight", "parameter [4096,4096]", "0", "16.8M")
    plan = json.loads(pipelined[0].with_suffix(".json").read_text())
    assert layouts.split()[0] == plan["tensors"]["model.layers.7.self_attn.q_proj.weight"]["layout"]


def test_it_follows_a_dark_system_and_fits_a_narrow_window(page: Page, pipelined: Any) -> None:
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 420, "height": 800})
    page.goto(pipelined[0].as_uri())
    assert page.evaluate("getComputedStyle(document.documentElement).colorScheme") == "dark"
    assert page.evaluate("document.documentElement.scrollWidth") <= 420


def test_names_stay_text(page: Page, tmp_path: Path) -> None:
    names = ["</script><b id=bold>x</b>", "<!--<script>\"'&amp;{{plan}}\u2028é", "__proto__"]
    model = onnx.load(MLP)
    for node, name in zip(model.graph.node, names, strict=False):
        node.name = name
        del node.metadata_props[:]
    model.graph.metadata_props.add(key="shardwright.warning:a", value=names[0])
    onnx.save(model, source := tmp_path / "<i>model.onnx")
    path, _ = report(tmp_path, source, "--cluster cpu:2 --train --search random")
    page.goto(path.as_uri())
    assert page.inner_text("h1").startswith("<i>model on 2")
    assert page.inner_text("#warnings") == names[0]
    page.fill("#search", "*")
    assert set(names) <= set(page.locator("#tree .leaf").all_text_contents())
    assert page.locator("#bold").count() == 0 and page.locator("script").count() == 2


def test_one_device_and_a_plan_that_does_not_fit(page: Page, tmp_path: Path) -> None:
    path, _ = report(tmp_path, MLP, "--cluster cpu:1 --recipe dp=1 --memory 1KiB")
    page.goto(path.as_uri())
    assert "does not fit" in page.inner_text("#warnings")
    assert "no collectives" in page.inner_text("#collectives")
