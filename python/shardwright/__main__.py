"""The command: the compiled one, with MODEL also a .pt2, hf:NAME or a folder with a config.json."""

import contextlib
import gc
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import _check_memory, _models, _native
from ._errors import Error, needs_extra
from ._files import is_special
from ._modules import Purpose, image_sizes
from ._plan import load


def read_usage(program: Path, words: list[str]) -> dict[str, int]:
    """Where among `words` each operand and flag's value is, by its name in the command's help.

    Empty if the words ask for help or are wrong, which the command will then say itself.
    """
    flags_end = words.index("--") if "--" in words else len(words)
    if {"--help", "-h"} & set(words[:flags_end]):
        return {}
    usage = subprocess.run([program, *words[:flags_end], "--help"], capture_output=True).stdout
    synopsis = re.search(r"^usage: shardwright \S+(.*)", usage.decode(), re.MULTILINE)
    if not synopsis:
        return {}
    operands = iter(re.findall(r"[A-Z]+", synopsis[1]))
    with_values = re.findall(r"^  (-\S+) \S", usage.decode(), re.MULTILINE)
    places: dict[str, int] = {}
    positions = iter(range(1, len(words)))
    for at in positions:
        if at > flags_end or not words[at].startswith("-"):
            places[next(operands, "")] = at
        else:
            places[words[at].partition("=")[0]] = (
                next(positions) if words[at] in with_values else at
            )
    return places


@contextlib.contextmanager
def placed(model: _models.File, output: Path | None) -> Iterator[Path]:
    """Where the command is to read the model: beside the plan that will name it, if any."""
    if output is None:
        yield model.path
        return
    is_new = not model.place_beside(output).exists()
    copy = model.copy_beside(output)
    try:
        yield copy
    except BaseException:
        if is_new:
            copy.unlink()
        raise


def path_given(words: list[str], places: dict[str, int], name: str) -> Path | None:
    """The value of a flag, or an operand."""
    if not (at := places.get(name)):
        return None
    return Path(words[at] if words[at - 1] == name else words[at].removeprefix(f"{name}="))


def purpose_of(words: list[str], places: dict[str, int]) -> Purpose:
    if plan := path_given(words, places, "--plan") or path_given(words, places, "PLAN"):
        return Purpose.of_plan(plan)
    needs_onnx = "--value" in places or words[0] == "run"  # which then takes weights as inputs
    if words[0] == "serve":
        return Purpose(needs_onnx=needs_onnx, serves=True)
    dims = dict(re.findall(r"(?<![^ =,])(\w+)=(\d+)", " ".join(words)))
    purpose = Purpose("--train" in places, needs_onnx, image_sizes=image_sizes(dims))
    return purpose.of_first_plan(dims) if words[0] == "plan" else purpose


def run_on_export(program: Path, words: list[str], places: dict[str, int]) -> None:
    gc.disable()  # nothing that it would free matters, in a process that only converts one model
    output, purpose = path_given(words, places, "-o"), purpose_of(words, places)
    model = _models.as_file(words[places["MODEL"]], None, None, "--inputs" in places, purpose)
    with placed(model, None if purpose.serves else output) as path:  # a service names no file
        words[places["MODEL"]] = os.path.join(".", path) if str(path)[0] == "-" else str(path)
        # The terminal's Ctrl-C reaches the command too, which decides what it means.
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, lambda number, frame: None)
        subprocess.run([program, *words], check=True)


def export_program(program: Path, words: list[str]) -> bool:
    """Whether the words export the plan of an .aten file to ONNX, which needs PyTorch."""
    if words[:1] != ["export"] or not {"onnx", "--to=onnx"} & set(words):
        return False
    places = read_usage(program, words)
    plan, target, output = (path_given(words, places, name) for name in ("PLAN", "--to", "-o"))
    if len(places) != 3 or not plan or not output or str(target) != "onnx":
        return False
    if is_special(plan) or Purpose.of_plan(plan).needs_onnx:
        return False
    load(plan).export("onnx", output)
    return True


def check_memory(program: Path, words: list[str]) -> bool:
    """Whether the words are a whole `check-memory` command, which needs PyTorch."""
    places = read_usage(program, words) if words[:1] == ["check-memory"] else {}
    if "PLAN" not in places or "" in places:  # the latter is a word too many
        return False
    _check_memory.run(words[places["PLAN"]], "--json" in places)
    return True


def calibrate_gpu(program: Path, words: list[str]) -> bool:
    """Whether the words have `calibrate --gpu`. The command gets the timings as one more file."""
    if words[:1] != ["calibrate"] or "--gpu" not in read_usage(program, words):
        return False
    with needs_extra("torch", "calibrate --gpu"):
        from . import _survey
    timings = _survey.time_gpu(lambda why: print(f"shardwright: skipped: {why}", file=sys.stderr))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "gpu.json")
        file.write_text(json.dumps(timings))
        words = [f"--measured={file}" if word == "--gpu" else word for word in words]
        subprocess.run([program, *words], check=True)
    return True


def main() -> int:
    words = sys.argv[1:]
    try:
        program = _native.find("shardwright")
        if any(did(program, words) for did in (calibrate_gpu, check_memory, export_program)):
            return 0
        places = read_usage(program, words) if any(map(_models.needs_converting, words)) else {}
        if "MODEL" not in places or not _models.needs_converting(words[places["MODEL"]]):
            for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(ignored_by_python, signal.SIG_DFL)
            os.execv(program, [str(program), *words])
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
        run_on_export(program, words, places)
    except Error as error:
        print(f"shardwright: {error}", file=sys.stderr)
        return error.status
    except subprocess.CalledProcessError as error:
        return error.returncode if error.returncode > 0 else 128 - error.returncode
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main())
