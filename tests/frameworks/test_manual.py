"""The manual's examples run as they are written.

A block marked `sh` runs here, after those before it on its page. One marked `bash` needs a GPU, the
network or a checkout's tools: its flags are checked, and some run elsewhere with stand-ins.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import small_models
import transformers
from installed import ROOT, SHARDWRIGHT, output
from test_torchrun import torchrun

PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
TRAINING = "docs/guides/training.md"  # test_examples.py runs it


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


@pytest.fixture
def checkout(tmp_path):
    """With the files that the pages take for the reader's own."""
    for name in "build", "tools":
        (tmp_path / name).mkdir()
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "build/shardwright").symlink_to(
        ROOT / os.getenv("SW_BUILD", "build") / "shardwright"
    )
    (tmp_path / "tools/shardwright").write_text(
        f'#!/bin/sh\nexec {sys.executable} -m shardwright "$@"'
    )
    (tmp_path / "tools/shardwright").chmod(0o755)
    shutil.copy(ROOT / "examples/tiny/llama/model.onnx", tmp_path)
    shutil.copytree(ROOT / "examples/tiny/llama/test_data_set_0", tmp_path / "in")
    small_models.build("llama").config.save_pretrained(tmp_path / "model")
    return tmp_path


def shell(script, folder):
    path = {"PATH": f"{folder / 'tools'}:{os.environ['PATH']}"}
    return output("sh -e", input=script, cwd=folder, env=os.environ | path)


def assert_shown(page, printed):
    """Each line that the page quotes from a screen is one that was printed."""
    quoted = {" ".join(line.split()) for line in "".join(blocks(page, "screen")).splitlines()}
    assert quoted <= {"", *(" ".join(line.split()) for line in printed.splitlines())}


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh") and p != TRAINING])
def test_a_pages_commands_run(page, checkout):
    script = "".join(blocks(page, "sh"))
    if page == "README.md":  # it shows the screen of a gated model, whose configuration is here
        script += "shardwright plan examples/configs/llama-3.1-8b --cluster h100:8"
    assert_shown(page, shell(script, checkout))
    for name in re.findall(r" (?:-o|--outputs|--emit|--report) (\S+)", script):
        assert (checkout / name).exists()


def test_commands_that_cannot_run_here_have_flags_that_exist():
    text = "".join(block for page in PAGES for block in blocks(page, "bash")).replace("\\\n", "")
    commands = re.findall(r"shardwright ([a-z-]+) (.*)", text)
    usages = {name: output(*SHARDWRIGHT, name, "--help").split() for name in dict(commands)}
    assert len(commands) > 10
    for name, rest in commands:
        assert set(re.findall(r"(?<!\S)--?[a-z][a-z-]*", rest)) <= set(usages[name]), rest


def test_the_readme_leads_from_a_model_to_a_trained_one(checkout):
    tokenizer, model = transformers.ByT5Tokenizer(extra_ids=0), small_models.build("llama")
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.config.max_position_embeddings = 32
    for own in model, tokenizer:
        own.save_pretrained(checkout / "model")
    shutil.copy(ROOT / "LICENSE", checkout / "my-text.txt")
    example = re.sub(r"(hf:)?\$model", "model", blocks("README.md", "bash")[0])
    *_, planning, training = example.replace("h100:8", "cpu:2").splitlines()
    assert "Assumed: --dim batch=512 --dim sequence=32 --train" in shell(planning, checkout)
    result = torchrun(2, training.partition(" 8 ")[2], "--steps 3 --rate 0.01", cwd=checkout)
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
    assert losses[-1] < losses[0] and (checkout / "run/model/config.json").exists()


def test_the_examples_of_the_python_page(checkout):
    (checkout / "example.py").write_text("\n".join(blocks("docs/reference/python.md", "python")))
    assert "Verified" in output(Path(sys.executable), "example.py", cwd=checkout)
