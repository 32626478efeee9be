"""Keyword arguments as the library's options, which are the command's flags."""

import difflib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

from ._errors import InputError
from ._library import Options

# Any other flag takes its items as one list, separated by commas.
REPEATABLE = ("dim", "freeze", "pin", "value")


class LoadOptions(TypedDict, total=False):
    cluster: str | os.PathLike[str] | None
    memory: str | int | None
    dim: Mapping[str, int] | None


class PriceOptions(LoadOptions, total=False):
    host_memory: str | int | None
    imbalance: float | None
    tokens: str | float | None
    price: float | None


class JobOptions(LoadOptions, total=False):
    value: Mapping[str, float] | None
    dtype: str | None


class LayoutOptions(JobOptions, total=False):
    mesh: str | Mapping[str, int] | None
    pin: Mapping[str, str] | None


class ServeOptions(LayoutOptions, total=False):
    generate: int | None
    goal: str | None
    weights: str | None
    cache: str | None
    concurrency: int | None
    rate: float | None
    trace: str | os.PathLike[str] | None
    ttft: str | None
    itl: str | None
    prefix: int | None
    speculate: str | None
    imbalance: float | None
    for_: str | None
    recipe: str | Mapping[str, int] | None
    price: float | None
    seed: int | None
    output: str | os.PathLike[str] | None


class SearchOptions(JobOptions, PriceOptions, total=False):
    document: int | None
    train: bool
    loss: str | None
    freeze: str | Sequence[str] | None
    lora: int | str | None
    weights: str | None
    optimizer: str | None
    offload: str | Sequence[str] | None
    search: str | None
    time_limit: float | None


class SweepOptions(SearchOptions, total=False):
    days: float | None
    report: str | os.PathLike[str] | None


class PlanOptions(LayoutOptions, SearchOptions, total=False):
    recipe: str | Mapping[str, int | str] | None
    allow_bf16: bool
    top: int | None
    seed: int | None
    for_: str | None
    dump: str | os.PathLike[str] | None


class VerifyOptions(TypedDict, total=False):
    seed: int | None
    inputs: str | os.PathLike[str] | None
    expect: str | os.PathLike[str] | None


def spell(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return str(int(value) if isinstance(value, bool) else value)


def settings(keyword: str, value: object) -> Iterator[tuple[str, str | None]]:
    name = keyword.rstrip("_").replace("_", "-")
    if isinstance(value, Mapping):
        value = [f"{key}={spell(item)}" for key, item in value.items()]
    if value is True:
        yield name, None
    elif isinstance(value, Sequence) and not isinstance(value, str):
        items = [spell(item) for item in value]
        yield from ((name, item) for item in (items if name in REPEATABLE else [",".join(items)]))
    elif value is not None and value is not False:
        yield name, spell(value)


def make(keywords: Mapping[str, object], kind: type[LoadOptions | VerifyOptions]) -> Options:
    known = kind.__annotations__
    for keyword in sorted(keywords.keys() - known.keys()):
        nearest = difflib.get_close_matches(keyword, known, n=1)
        advice = f"did you mean '{nearest[0]}'?" if nearest else f"there are {', '.join(known)}"
        raise InputError(f"unknown option '{keyword}'; {advice}")
    return Options(pair for item in keywords.items() for pair in settings(*item))
