"""What saving and loading share: files that outlast a crash, and failures that all ranks hear."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch.distributed as dist

from .._errors import Error, MachineError, first_line


class WriteError(MachineError, OSError):
    """A folder could not be written."""


def sync(path: Path) -> None:
    """Waits until a file, or the names in a folder, are on the disk."""
    # Some file systems cannot do so for a folder.
    with contextlib.suppress(OSError) if path.is_dir() else contextlib.nullcontext():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def publish(draft: Path, path: Path) -> None:
    """At any moment `path` is the old file or the whole new one."""
    sync(draft)
    draft.replace(path)
    sync(path.parent)


def cause(error: BaseException) -> str:
    return getattr(error, "strerror", None) or first_line(error)


@contextlib.contextmanager
def unwrapped() -> Iterator[None]:
    """torch.save buries a full disk, or a Ctrl-C, under a complaint about its archive."""
    outer = sys.exc_info()[1]
    try:
        yield
    except RuntimeError as error:
        inner = error.__context__
        while inner and inner is not outer:
            if isinstance(inner, OSError) or not isinstance(inner, Exception):
                raise inner from None
            inner = inner.__context__
        raise


@contextlib.contextmanager
def together(explain: Callable[[Exception], Error]) -> Iterator[None]:
    """Raises on every rank if the block fails on any, which the others would else wait for.
    The block must not communicate."""
    own: Exception | None = None
    try:
        yield
    except Exception as error:
        own = error
    errors: list[Error | None] = [None] * dist.get_world_size()
    dist.all_gather_object(errors, own if own is None or isinstance(own, Error) else explain(own))
    if first := next(filter(None, errors), None):
        raise first from own
