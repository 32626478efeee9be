"""Runs many cases on the same gloo ranks. Importing PyTorch and tracing are slow, so a script plans
first, and then forks its ranks."""

import datetime
import gc
import json
import multiprocessing
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from installed import output


def work(cases, first, rank, size, folder):
    torch.set_num_threads(1)
    warnings.simplefilter("error", UserWarning)
    store = f"file://{folder}/store-{first}"
    timeout = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", store, rank=rank, world_size=size, timeout=timeout)
    for number, case in list(enumerate(cases))[first:]:
        try:
            case()
            dist.barrier()
        except BaseException:
            Path(folder, f"failure-{number}-{rank}").write_text(traceback.format_exc())
            sys.exit(1)
        Path(folder, f"passed-{number}").touch()


def run(cases, size):
    """By name: None, or why the case failed. New ranks go on after a failure."""
    verdicts, names = {}, list(cases)
    gc.freeze()  # or each rank's collector would walk, and so copy, all that was imported
    with tempfile.TemporaryDirectory() as folder:
        while (first := len(verdicts)) < len(names):
            fork = multiprocessing.get_context("fork")
            ranks = [
                fork.Process(target=work, args=(cases.values(), first, rank, size, folder))
                for rank in range(size)
            ]
            for step in (fork.Process.start, fork.Process.join):
                for process in ranks:
                    step(process)
            while Path(folder, f"passed-{len(verdicts)}").exists():
                verdicts[names[len(verdicts)]] = None
            if len(verdicts) < len(names):
                failures = Path(folder).glob(f"failure-{len(verdicts)}-*")
                earliest = min(failures, key=lambda path: path.stat().st_mtime_ns, default=None)
                verdicts[names[len(verdicts)]] = earliest.read_text() if earliest else "it crashed"
    return verdicts


def main(make_cases):
    """`make_cases(names)` gives, by the number of ranks, the cases by name."""
    torch.set_num_threads(1)
    verdicts = {}
    for size, cases in make_cases(sys.argv[2:]).items():
        verdicts |= run(cases, size)
    Path(sys.argv[1]).write_text(json.dumps(verdicts))


def verdicts_of(script, folder, *names):
    output(Path(sys.executable), Path(script), folder / "verdicts.json", *names)
    return json.loads((folder / "verdicts.json").read_text())
