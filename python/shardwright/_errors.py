"""The exceptions: one for each of the command's exit statuses."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ._versions import shortfall


class Error(Exception):
    """Base of this package's exceptions. `status` is the command's exit status for it."""

    status: int


class UnmetError(Error):
    """The answer is no: nothing fits, or verification failed."""

    status = 1


class InputError(Error, ValueError):
    """A model, plan, cluster or option is wrong."""

    status = 2


class MachineError(Error):
    """The machine failed us: memory, disk, network, or a package that is not installed."""

    status = 3


class MissingExtraError(MachineError, ImportError):
    """An optional dependency is not installed, or is too old."""


def needs_recent(purpose: str, *packages: str) -> None:
    """Refuses the first package that is too old. One that is absent passes."""
    for package in packages:
        if lack := shortfall(package):
            raise MissingExtraError(f"{purpose} needs {lack}; pip install --upgrade {package}")


def needs_recent_for(model: Any) -> None:
    """Only the libraries that a module is made of: an old one that it never uses does no harm."""
    kinds = {type(part) for part in model.modules()}
    used = {base.__module__.partition(".")[0] for kind in kinds for base in kind.__mro__}
    libraries = (name for name in ("torch", "transformers", "peft") if name in used)
    needs_recent(f"sharding a {type(model).__name__}", *libraries)


@contextlib.contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turns a failed import into advice on which extra to install. An extra that is named after a
    package, as torch is, also needs that to be recent."""
    needs_recent(purpose, extra)
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs {error.name}, which is not installed; "
            f"pip install 'shardwright[{extra}]'"
        ) from None


def first_line(error: BaseException) -> str:
    """Of the error that the others wrap."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__
