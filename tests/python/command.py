"""Runs the command as a user does."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path
from typing import Any

from evaluate_tool import ROOT, TOOL

COMMAND = TOOL.parents[1] / "shardwright"
EXAMPLES = ROOT / "examples"
MLP = EXAMPLES / "tiny" / "mlp" / "model.onnx"
LLAMA = EXAMPLES / "tiny" / "llama-dynamic" / "model.onnx"

Word = str | Path


def command_line(*words: Word) -> list[str]:
    """A string is split as a shell would split it; a path is one word."""
    pieces = (shlex.split(word) if isinstance(word, str) else [str(word)] for word in words)
    return [str(COMMAND), *(piece for some in pieces for piece in some)]


def run(*words: Word) -> str:
    result = subprocess.run(command_line(*words), capture_output=True, encoding="utf-8")
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


def verified(*words: Word, compiles: bool = False) -> str:
    """Compiling takes seconds, so most tests hide the compiler, unless SW_COMPILE_ALL is set."""
    hidden = {} if compiles or "SW_COMPILE_ALL" in os.environ else {"CC": "no-such-compiler"}
    result = subprocess.run(
        command_line("verify", *words), capture_output=True, text=True, env=os.environ | hidden
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "Verified" in result.stdout
    return result.stdout


def refused(*words: Word, status: int = 2) -> str:
    result = subprocess.run(command_line(*words), capture_output=True, encoding="utf-8")
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    return result.stderr


def advice(error: str) -> list[tuple[str, str, bool]]:
    """Each change that a refusal offers, with its step time, and whether it changes the result."""
    rows = [re.split(r"  +", line.strip()) for line in error.split("these fits:\n")[1].splitlines()]
    return [(row[0], row[1], "changes" in row[2]) for row in rows if len(row) == 3]


def figures(*words: Word) -> Any:
    return json.loads(run(*words, "--json"))


def plan_file(path: Path, *words: Word) -> Any:
    run("plan", *words, "-o", path)
    return json.loads(path.read_text())
