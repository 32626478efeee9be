"""The manual's examples run as they are written."""

import re
import sys
from pathlib import Path

from installed import ROOT, output


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def test_the_first_example_of_the_readme(tmp_path):
    example = next(block for block in blocks("README.md", "sh") if "shardwright plan" in block)
    script = re.sub(r"^(pip install|make)\b.*", "", example, flags=re.M)  # done already
    (tmp_path / "example.sh").write_text(script)
    for name in ("build", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    assert "Step time" in output("sh -e example.sh", cwd=tmp_path)
    assert '"shardwright-plan"' in (tmp_path / "plan.json").read_text()


def test_the_tutorial(tmp_path):
    (tmp_path / "tutorial.sh").write_text("\n".join(blocks("docs/start/tutorial.md", "sh")))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    assert "Verified" in output("sh -e tutorial.sh", cwd=tmp_path)
    for name in ("plan.html", "trained/trained.onnx", "parallel.py"):
        assert (tmp_path / name).stat().st_size


def test_the_examples_of_the_python_page(tmp_path):
    (tmp_path / "example.py").write_text("\n".join(blocks("docs/reference/python.md", "python")))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    assert "Verified" in output(Path(sys.executable), "example.py", cwd=tmp_path)
