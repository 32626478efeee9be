"""Killed ranks, full disks, damaged files and Ctrl-C: nothing hangs, and the last save still loads.

Each job is a fresh pair of forked ranks, so that a fault can end them.
"""

import contextlib
import copy
import datetime
import errno
import functools
import itertools
import json
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from unittest import mock

import forked
import peft
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import shardwright
import shardwright.torch as st
from shardwright.torch._program import saving

RANKS, CASES = 2, {}
CHANGES = {"os.rename", "os.remove", "os.link"}  # audit events
NOTES = "the user's own"


def case(function):
    CASES[function.__name__] = function
    return function


@functools.cache
def template():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 64}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, use_cache=False)
    return transformers.LlamaForCausalLM(config)


@functools.cache
def plan(lora):
    job = {"dim": {"batch": 2, "sequence": 4}, "train": True, "loss": "cross-entropy"}
    job |= {"lora": lora} if lora else {}
    return shardwright.plan(template(), cluster=f"cpu:{RANKS}", recipe="dp=2,zero=3", **job)


def plain(version):
    """Versions differ in every weight, so that a mixture is neither."""
    model = copy.deepcopy(template())
    for x in model.parameters():
        x.data += version
    return model


def split(version, lora=None):
    return st.parallelize(plain(version), plan(lora))


def version_of(state):
    for version in range(4):
        if all(torch.equal(state[name], x) for name, x in plain(version).state_dict().items()):
            return version
    raise AssertionError("these weights were never saved together")


def loaded(folder):
    """The checkpoint's version, as PyTorch's own converter reads it."""
    with tempfile.NamedTemporaryFile() as file, warnings.catch_warnings(action="ignore"):
        dcp_to_torch_save(folder, file.name)
        return version_of({k.removeprefix("model."): x for k, x in torch.load(file.name).items()})


def pretrained(folder):
    return version_of(transformers.LlamaForCausalLM.from_pretrained(folder).state_dict())


def whole(model):
    return {name: x.full_tensor() for name, x in model.state_dict().items()}


def files(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def run_ranks(work):
    """Each rank's exit code. No launcher ends the others when one dies."""

    def rank_main(rank, store):
        warnings.simplefilter("error", UserWarning)
        timeout = datetime.timedelta(seconds=600)
        dist.init_process_group("gloo", store, rank=rank, world_size=RANKS, timeout=timeout)
        work()
        dist.barrier()

    with tempfile.TemporaryDirectory() as folder:
        fork, store = multiprocessing.get_context("fork"), f"file://{folder}/store"
        ranks = [fork.Process(target=rank_main, args=(rank, store)) for rank in range(RANKS)]
        for process in ranks:
            process.start()
        try:
            for process in ranks:
                process.join(120)
                assert process.exitcode is not None, "a rank hangs"
        finally:
            for process in ranks:
                process.kill()
    return [process.exitcode for process in ranks]


def on_ranks(work):
    assert run_ranks(work) == [0] * RANKS


def before_each_change(folder, action):
    """Calls `action` whenever this process is about to write, rename or delete in the folder."""
    is_busy = False

    def hook(event, arguments):
        nonlocal is_busy
        changes = event in CHANGES or (event == "open" and arguments[2] & os.O_CREAT)
        if changes and not is_busy and str(arguments[0]).startswith(f"{folder}/"):
            is_busy = True
            action()
            is_busy = False

    sys.addaudithook(hook)


def signal_in_second_tensor(rank, number):
    """Rank `rank` gets the signal when its data file is partly written."""
    calls, save = itertools.count(), torch.save

    def interrupted(*arguments):
        if dist.get_rank() == rank and next(calls) == 1:
            arguments[1].flush()
            signal.raise_signal(number)
        save(*arguments)

    return mock.patch("torch.save", interrupted)


@contextlib.contextmanager
def room_for(size, rank):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    if dist.get_rank() == rank:
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def message(kind, function, *arguments):
    with pytest.raises(kind) as caught:
        function(*arguments)
    return str(caught.value)


def moments_of(save, folder):
    """Copies of the folder as a kill would leave it, before each change that rank 0 makes in it."""
    copies = []

    def work():
        def keep():
            copies.append(shutil.copytree(folder, f"{folder}-{len(copies):03}"))

        model = split(2)
        if not dist.get_rank():
            before_each_change(folder, keep)
        save(model, folder)

    (folder / "notes.txt").write_text(NOTES)
    on_ranks(work)
    return [*sorted(folder.parent.glob(f"{folder.name}-*")), folder]


def assert_switches_once(moments, read):
    versions = [read(moment) for moment in moments]
    assert versions == sorted(versions) and set(versions) == {1, 2}, versions
    assert {(moment / "notes.txt").read_text() for moment in moments} == {NOTES}


def save_checkpoint(model, folder):
    st.save_checkpoint(folder, model)


def save_as_pytorch_does(model, folder):
    dcp.save({f"model.{name}": x for name, x in model.state_dict().items()}, checkpoint_id=folder)


def save_in_several_files(model, folder):
    with mock.patch.object(saving, "FILE_BYTES", 24000):
        model.save_pretrained(folder)


@case
def a_checkpoint_is_whole_at_every_moment(root):
    for first in save_checkpoint, save_as_pytorch_does:
        folder = root / first.__name__
        on_ranks(lambda: first(split(1), folder))  # noqa: B023
        assert_switches_once(moments_of(save_checkpoint, folder), loaded)
        assert len(files(folder)) == RANKS + 2


@case
def a_rank_is_killed_while_it_saves(root):
    def killed(rank):
        model = split(2)
        with signal_in_second_tensor(rank, signal.SIGKILL):
            st.save_checkpoint(root, model)

    def resume():
        st.load_checkpoint(root, model := split(0))
        assert version_of(whole(model)) == 1
        st.save_checkpoint(root, split(3))

    on_ranks(lambda: save_as_pytorch_does(split(1), root))
    for rank in range(RANKS):
        endings = run_ranks(functools.partial(killed, rank))
        assert (endings[rank], endings[1 - rank]) == (-signal.SIGKILL, 1)
        assert RANKS + 1 < len(files(root)) <= 2 * RANKS + 1  # remains do not pile up
    on_ranks(resume)
    assert loaded(root) == 3 and len(files(root)) == RANKS + 1


@case
def a_failed_save_raises_on_every_rank_and_changes_nothing(root):
    def work():
        st.save_checkpoint(root, split(1))
        model, before = split(2), files(root)
        for rank, size in itertools.product(range(RANKS), (0, 3000, 20000)):
            with room_for(size, rank):
                said = message(shardwright.MachineError, st.save_checkpoint, root, model)
            assert said == f"cannot save a checkpoint in {root}: File too large"
            assert files(root) == before
        with mock.patch("pickle.dump", side_effect=OSError(errno.ENOSPC, "No space")):
            assert message(OSError, st.save_checkpoint, root, model).endswith(": No space")
        assert files(root) == before
        for rank in range(RANKS):
            with signal_in_second_tensor(rank, signal.SIGINT), pytest.raises(KeyboardInterrupt):
                st.save_checkpoint(root, model)
            assert files(root) == before
        said = message(shardwright.MachineError, st.save_checkpoint, root / ".metadata/a", model)
        assert said == f"cannot save a checkpoint in {root}/.metadata/a: Not a directory"

    on_ranks(work)
    assert loaded(root) == 1


@case
def damage_is_named_on_every_rank_and_nothing_is_loaded(root):
    def flip(path):
        data = bytearray(path.read_bytes())
        last_row = plain(1).lm_head.weight[-1].detach().numpy().tobytes()
        data[data.index(last_row)] ^= 1
        path.write_bytes(data)

    def halve(path):
        os.truncate(path, path.stat().st_size // 2)

    damages = [
        ("__1_*", flip, "is damaged: model.lm_head.weight in {} fails its checksum"),
        ("__1_*", halve, "is damaged: {} is cut short"),
        ("__0_*", Path.unlink, "is damaged: {} is missing"),
        (".metadata", halve, "is damaged: {} cannot be read"),
        (".metadata", Path.unlink, "holds no checkpoint"),
    ]

    def work():
        saved, model = split(1), split(0)
        for pattern, damage, words in damages:
            st.save_checkpoint(root, saved)
            (path,) = root.glob(pattern)
            dist.barrier()
            if not dist.get_rank():
                damage(path)
            dist.barrier()
            said = message(shardwright.InputError, st.load_checkpoint, root, model)
            assert f"{root} {words.format(path.name)}" in said, said
            assert version_of(whole(model)) == 0
        torch.serialization.set_crc32_options(False)
        st.save_checkpoint(root, saved)
        seen = root / "elsewhere" if dist.get_rank() else root
        assert "elsewhere holds no" in message(
            shardwright.InputError, st.load_checkpoint, seen, model
        )
        st.load_checkpoint(root, model)
        assert version_of(whole(model)) == 1

    on_ranks(work)


@case
def a_pretrained_model_is_whole_at_every_moment(root):
    on_ranks(lambda: save_in_several_files(split(1), root / "ours"))
    names = {*files(root / "ours"), "notes.txt"}
    assert "model-00002-of-00003.safetensors" in names
    plain(1).save_pretrained(root / "theirs")
    for folder in root / "theirs", root / "ours":
        assert_switches_once(moments := moments_of(save_in_several_files, folder), pretrained)
        assert files(folder).keys() == names

    def save_over_remains():
        model = split(3)
        for moment in moments:
            save_in_several_files(model, moment)
        with mock.patch("os.link", side_effect=PermissionError):
            save_in_several_files(model, root / "theirs")

    on_ranks(save_over_remains)
    assert all(files(moment).keys() == names for moment in moments)
    assert {pretrained(folder) for folder in [*moments, root / "theirs"]} == {3}


@case
def a_full_disk_leaves_the_pretrained_model_or_adapters(root):
    def work(folder, lora):
        split(1, lora).save_pretrained(folder)
        model, before = split(2, lora), files(folder)
        with room_for(1000, rank=0):
            said = message(shardwright.MachineError, model.save_pretrained, folder)
        assert said.startswith(f"cannot save the model in {folder}: ") and "too large" in said
        assert files(folder) == before
        with mock.patch.object(Path, "write_text", side_effect=OSError(errno.ENOSPC, "No space")):
            assert message(OSError, model.save_pretrained, folder).endswith(": No space")
        assert files(folder) == before

    on_ranks(lambda: (work(root / "model", None), work(root / "adapters", 2)))
    assert pretrained(root / "model") == 1
    assert peft.PeftConfig.from_pretrained(root / "adapters").r == 2


TRAIN = """
import os, signal, torch, torch.distributed as dist, shardwright.torch as st

def loss(*_):
    if dist.get_rank():
        print(*pids, flush=True)
        signal.pause()
    dist.barrier()  # rank 0 waits in a collective, where Python's handlers do not run

torch.manual_seed(0)
model, x = torch.nn.Linear(8, 8), torch.randn(4, 8)
model = st.parallelize(model, "plan.json")
dist.all_gather_object(pids := [None, None], os.getpid())
st.train_step(model, lambda y, _: y.square().mean(), x)
torch.optim.SGD(model.parameters(), lr=1).step()
st.save_checkpoint("checkpoint", model)
st.train_step(model, loss, x)
"""


@pytest.mark.parametrize("fault", ["kill", "ctrl-c"])
def test_torchrun_ends_every_rank_after_a_fault_in_a_step(fault, tmp_path):
    torch.manual_seed(0)
    model, x = nn.Linear(8, 8), torch.randn(4, 8)
    made = shardwright.plan(model, x, cluster=f"cpu:{RANKS}", train=True, recipe="dp=2,zero=3")
    made.save(tmp_path / "plan.json")
    (tmp_path / "train.py").write_text(TRAIN)
    flags = f"--nproc-per-node {RANKS} --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    words = f"-m torch.distributed.run {flags} --local-addr 127.0.0.1 train.py".split()
    how = {"cwd": tmp_path, "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, "text": True}
    with subprocess.Popen([sys.executable, *words], stdout=subprocess.PIPE, **how) as torchrun:
        try:
            ranks = [int(word) for word in torchrun.stdout.readline().split()]
            assert len(ranks) == RANKS
            if fault == "kill":
                os.kill(ranks[1], signal.SIGKILL)
            else:
                torchrun.send_signal(signal.SIGINT)  # the ranks are not in the terminal's group
            assert torchrun.wait(120) != 0
        finally:
            torchrun.terminate()
    assert not [pid for pid in ranks if Path(f"/proc/{pid}").exists()]
    model(x).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    dcp_to_torch_save(tmp_path / "checkpoint", tmp_path / "whole.pt")
    wanted = {f"model.{name}": x for name, x in model.state_dict().items()}
    torch.testing.assert_close(torch.load(tmp_path / "whole.pt"), wanted)


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    return forked.verdicts_of(__file__, tmp_path_factory.mktemp("faults"))


@pytest.mark.parametrize("name", CASES)
def test_on_ranks(name, verdicts):
    assert not verdicts[name], verdicts[name]


def verdict(name):
    """None, or why the case failed, with what its ranks printed."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("a+") as log:
        try:
            with contextlib.redirect_stderr(log):
                CASES[name](Path(folder))
        except (Exception, dcp.CheckpointException):
            log.seek(0)
            return log.read() + traceback.format_exc()
    return None


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    plan(None), plan(2)  # before the forks, so that one process traces
    Path(sys.argv[1]).write_text(
        json.dumps({name: verdict(name) for name in sys.argv[2:] or CASES})
    )
