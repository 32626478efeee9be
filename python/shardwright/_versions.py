"""The oldest supported release of each optional package, which pyproject.toml alone states."""

import contextlib
import functools
import importlib.metadata
import re
import sys
import tomllib
from pathlib import Path


def requirements() -> list[str]:
    """Of the checkout, if this is one; or else of the installed package."""
    with contextlib.suppress(OSError, KeyError, ValueError):
        text = (Path(__file__).resolve().parents[2] / "pyproject.toml").read_text("utf-8")
        project = tomllib.loads(text)["project"]
        if project["name"] == "shardwright":
            return [line for extra in project["optional-dependencies"].values() for line in extra]
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.requires("shardwright") or []
    return []


@functools.cache
def oldest() -> dict[str, str]:
    matches = (re.match(r"([\w-]+) *>= *([\d.]+)", line) for line in requirements())
    return {match[1]: match[2] for match in matches if match}


def installed(package: str) -> str:
    """Empty if it is not known. Nothing is imported, since PyTorch takes seconds."""
    if loaded := getattr(sys.modules.get(package), "__version__", None):
        return str(loaded)
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package) or ""
    return ""


def release(version: str) -> tuple[int, ...]:
    """A nightly or a vendor's build, such as 2.16.0a0+git1234, counts as the release it names."""
    match = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, match[0].split("."))) if match else ()


def shortfall(package: str) -> str | None:
    """What is needed and what was found, if the package is too old."""
    if not (needed := oldest().get(package)):
        return None
    found = installed(package)
    if release(found) and release(found) < release(needed):
        return f"{package} {needed} or later, but {found} is installed"
    return None
