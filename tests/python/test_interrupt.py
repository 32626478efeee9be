"""Ctrl-C ends a search with its best plan so far."""

import json
import re
import signal
import subprocess
import time
from pathlib import Path

from command import EXAMPLES, command_line, figures

JOB = "--cluster h100:4x8 --dim batch=32 --dim sequence=2048 --dtype bf16 --train --json"


def wait_until_ctrl_c(process, is_caught):
    while process.poll() is None:
        caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
        if (int(caught, 16) >> signal.SIGINT - 1 & 1) == is_caught:
            return
        time.sleep(0.001)


def interrupted(plan, times):
    line = command_line("plan", EXAMPLES / "llama-3-8b.onnx.gz", JOB, "-o", plan)
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        for press in range(times):
            wait_until_ctrl_c(process, is_caught=press == 0)
            process.send_signal(signal.SIGINT)
        return process.communicate()[0], process.returncode


def test_the_first_gives_the_best_plan_so_far(tmp_path):
    text, status = interrupted(tmp_path / "plan.json", 1)
    found, saved = json.loads(text), figures("price", tmp_path / "plan.json")
    assert status == 0 and found["fits"] and saved["step_time_s"] == found["step_time_s"]
    assert ["cut short" in warning for warning in found["warnings"]] == [True]
    assert saved["warnings"] == found["warnings"]


def test_the_second_ends_the_program(tmp_path):
    assert interrupted(tmp_path / "plan.json", 2) == (b"", -signal.SIGINT)
    assert list(tmp_path.iterdir()) == []
