"""When the answer is no, each thing that the command suggests works."""

import pytest
from command import LLAMA, advice, figures, refused

PIN = "'*_proj.weight=_,_'"
JOBS = {
    "free": {"--cluster": "cpu:2", "--memory": "2.8MiB"},
    "two nodes": {"--cluster": "a100:2x2", "--memory": "1.5MiB"},
    "pinned": {"--cluster": "cpu:4", "--memory": "2.5MiB", "--mesh": "tp=4", "--pin": PIN},
}


def words(flags: dict[str, str]) -> str:
    return " ".join(f"{flag} {value}" for flag, value in flags.items())


@pytest.mark.parametrize("name", JOBS)
def test_each_piece_of_advice_works_when_nothing_fits(name: str) -> None:
    flags = JOBS[name] | {"--dim": "sequence=256"}
    job = ("plan", LLAMA, "--train --dim batch=8")
    why = refused(*job, words(flags), status=1)
    assert "The smallest found needs" in why and "Its largest tensors" in why
    assert (f"--pin {PIN}" in why) == ("--pin" in flags)
    offered = [(change.split(), alters) for change, _, alters in advice(why)]
    harmless = [line[0] for line, alters in offered if not alters]
    assert harmless[:2] == ["--memory", "--cluster"] and ("leaving" in harmless) == (
        "--pin" in flags
    )
    assert not {"--dim", "--lora", "--optimizer"} & set(harmless)
    assert offered[len(harmless)][0][0] == "--dim"
    for line, _ in offered:
        if line[0] == "leaving":
            followed = {flag: value for flag, value in flags.items() if flag != "--pin"}
        else:
            followed = flags | dict(zip(line[::2], line[1::2], strict=True))
        assert figures(*job, words(followed))["fits"]


def test_weights_that_outgrow_the_whole_cluster_are_a_proof() -> None:
    error = refused(
        "plan", LLAMA, "--dim batch=1 --dim sequence=1 --cluster cpu:8 --memory 99KiB", status=1
    )
    assert "no plan fits in 99 KiB" in error and "--dim" not in error
