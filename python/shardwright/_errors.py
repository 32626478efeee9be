"""The exceptions: one for each of the command's exit statuses."""

import contextlib
from collections.abc import Iterator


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
    """An optional dependency is not installed."""


@contextlib.contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turns a failed import into advice on which extra to install."""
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
